"""Judges the targets by the measurements, and lays out both as tables."""

import statistics

import results
from contenders import Entry
from goals import Ratio, Target
from results import Results
from tables import optional

Cells = dict[str, str]


def value_of(ratio: Ratio, measured: Results) -> float | None:
    figures = [ratio.quantity(measured.of(entry)) for entry in ratio.above]
    above = [figure for figure in figures if figure is not None]
    below = (ratio.quantity_below or ratio.quantity)(measured.of(ratio.below))
    return min(above) / below if above and below else None


def describe_bound(target: Target) -> str:
    if target.least == target.most:
        return f"exactly {target.least:g}"
    return f"at least {target.least:g}" if target.least else f"at most {target.most:g}"


def spans_runs(ratio: Ratio, measured: Results) -> bool:
    entries = (*ratio.above, ratio.below)
    return len({result["run"] for entry in entries for result in measured.of(entry)}) > 1


def judge(target: Target, measured: Results) -> Cells:
    cells = {"target": target.title, "bound": describe_bound(target)}
    values = [value_of(ratio, measured) for ratio in target.ratios]
    known = [value for value in values if value is not None]
    if len(known) < len(values):
        failed = any(str(entry) in measured.failures for entry in target.entries)
        return cells | {"measured": "", "holds": "failed to run" if failed else "not measured"}

    figure = statistics.geometric_mean(known) if len(known) > 1 else known[0]
    verdict = "yes" if target.least <= figure <= target.most else "NO"
    # A peer that did not run could only have lowered the figure.
    missing = sorted({entry.contender for entry in target.entries if not measured.of(entry)})
    if missing and verdict == "yes":
        verdict = f"unknown without {' and '.join(missing)}"
    if any(spans_runs(ratio, measured) for ratio in target.ratios):
        verdict += " (across runs)"
    # A step that overflows in f16 makes no update, so it takes a little less time.
    if any(
        result.get("skipped_steps") for entry in target.entries for result in measured.of(entry)
    ):
        verdict += " (some updates skipped)"
    return cells | {"measured": f"{figure:.4g}", "holds": verdict}


def share_of_peak(entry: Entry, measured: Results) -> float | None:
    """All contenders are credited with the same arithmetic, which stepc counts."""
    counted = measured.of(Entry(entry.job, "stepc")) or measured.of(Entry(entry.job, "python"))
    flops, seconds = results.flops_per_step(counted), results.step_seconds(measured.of(entry))
    if not flops or not seconds or entry.instruction_set:
        return None
    peak = measured.machine["fma_peak"]
    cores = min(entry.threads or peak["threads"], peak["threads"]) / peak["threads"]
    return float(flops / seconds / (cores * peak["flops_per_second"]))


def detail(entry: Entry, measured: Results) -> Cells:
    def gigabytes(size: float | None) -> str:
        return optional("{:.2f} GB", size and size / 1e9)

    rounds = measured.of(entry)
    speeds = [result["images_per_second"] for result in rounds]
    peers = (Entry(entry.job, "tuned"), Entry(entry.job, "compile"))
    return {
        "job": str(entry.job),
        "contender": entry.name,
        "images/s": f"{statistics.median(speeds):.2f}",
        "range": f"{min(speeds):.2f}-{max(speeds):.2f}" if len(speeds) > 1 else "",
        "vs best": optional(
            "{:.2f}x", value_of(Ratio(results.step_seconds, peers, entry), measured)
        ),
        "of peak": optional("{:.0%}", share_of_peak(entry, measured)),
        "compile": optional("{:.2f} s", results.cold_compile_seconds(rounds)),
        "cached": optional("{:.2f} s", results.cached_compile_seconds(rounds)),
        "memory": gigabytes(results.peak_rss_bytes(rounds)),
        "arena": gigabytes(results.arena_bytes(rounds)),
    }
