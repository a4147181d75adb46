"""Measures stepc against its targets for speed, memory and compile time, and says which hold.

Each result is saved as it arrives. With --resume, only what the file lacks is measured.
"""

import argparse
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from contenders import CONTENDERS, Entry, Job, Runner
from goals import BUDGET_SHARE, FULL_BATCH, FULL_IMAGE, GROUPS, HEAVY_MODELS, Setting, Target
from processes import CommandError, add_build_option, positive
from results import Results, peak_rss_bytes
from tables import describe_machine, measure_peak, print_machine, print_table
from verdicts import detail, judge

SETTINGS = {"batch_size": FULL_BATCH, "img_size": FULL_IMAGE, "steps": 3}
# What `stepc bench` holds outside its budget and its images: code, libraries and the graph.
PROGRAM_BYTES = 32 << 20


def entries_by_job(targets: list[Target]) -> dict[Job, list[Entry]]:
    """An entry that several targets need appears once."""
    jobs: dict[Job, list[Entry]] = {}
    for entry in dict.fromkeys(e for target in targets for e in (*target.entries, *target.beside)):
        jobs.setdefault(entry.job, []).append(entry)
    order = list(CONTENDERS)
    return {
        job: sorted(entries, key=lambda entry: (order.index(entry.contender), entry.variation))
        for job, entries in jobs.items()
    }


def turns(entries: list[Entry], rounds: int) -> Iterator[Entry]:
    """We run before and after the peers. That evens out a drift in the machine's speed, and gives
    a compile from the cache. Every other round is reversed."""
    variations = [entry for entry in entries if entry.variation]
    ours = [e for e in entries if e.contender in ("stepc", "python") and not e.variation]
    jax = [entry for entry in entries if entry.contender == "jax"]
    peers = [entry for entry in entries if entry not in (*ours, *variations, *jax)]
    order = [*ours, *peers, *reversed(ours), *variations, *jax]
    for index in range(rounds):
        yield from reversed(order) if index % 2 else order


def plan(options: argparse.Namespace, targets: list[Target], measured: Results) -> list[Entry]:
    """The turns that `measured` lacks, once it has forgotten those to measure again."""
    planned = []
    for job, entries in entries_by_job(targets).items():
        if options.models and job.model not in options.models:
            continue
        chosen = [entry for entry in entries if entry.contender in options.contenders]
        for entry in chosen if options.again else []:
            measured.forget(entry)
        taken: Counter[Entry] = Counter()
        for entry in turns(chosen, options.rounds):
            taken[entry] += 1
            if taken[entry] > len(measured.of(entry)):
                planned.append(entry)
    return planned


def budget_for(job: Job, measured: Results) -> int:
    stock = peak_rss_bytes(measured.of(Entry(job, "stock")))
    if stock is None:
        raise CommandError("the budget follows from the stock contender's peak, which is missing")
    images = 4 * 3 * job.batch_size * job.img_size**2
    return int(BUDGET_SHARE * stock) - PROGRAM_BYTES - images


def shares_cache(entry: Entry, setting: Setting) -> bool:
    """Where no target needs its cold compile, Inductor keeps its cache from run to run."""
    return entry.contender == "compile" and entry.job not in map(setting.job, HEAVY_MODELS)


def measure_all(
    options: argparse.Namespace, setting: Setting, planned: list[Entry], measured: Results
) -> None:
    runner = Runner(options.build, setting.cores)
    run, start = datetime.now(UTC).isoformat(timespec="seconds"), time.monotonic()
    failed = set()
    with tempfile.TemporaryDirectory() as caches:
        for index, entry in enumerate(planned):
            if entry in failed:
                continue
            if shares_cache(entry, setting):
                folder, cache = options.build.resolve() / "inductor-cache", "shared"
            else:
                folder = Path(caches, str(planned.index(entry)))
                cache = "full" if folder.exists() and entry.contender != "jax" else "empty"
            try:
                budget = budget_for(entry.job, measured) if entry.has_budget else None
                result = runner.measure(entry, folder, budget)
                measured.add(entry, result | {"run": run, "cache": cache, "memory_budget": budget})
                outcome = f"{result['images_per_second']:.2f} images/s"
            except CommandError as error:
                failed.add(entry)
                outcome = measured.failures[str(entry)] = str(error)
            if index + 1 == len(planned) or planned[index + 1].job != entry.job:
                keep_highest_peak(options.build, measured)
            measured.save(options.results)
            progress = f"{index + 1} of {len(planned)}, {(time.monotonic() - start) / 60:.1f} min"
            print(f"[{progress}] {entry}: {outcome}", file=sys.stderr)


def keep_highest_peak(build: Path, measured: Results) -> None:
    peaks = (measured.machine["fma_peak"], measure_peak(build))
    measured.machine["fma_peak"] = max(peaks, key=lambda peak: peak["flops_per_second"])


def print_report(groups: dict[str, list[Target]], measured: Results) -> None:
    jobs = entries_by_job([target for targets in groups.values() for target in targets])
    entries = [entry for entries in jobs.values() for entry in entries]
    rounds = [result for entry in entries for result in measured.of(entry)]
    others = sorted({result["version"] for result in rounds if "version" in result})
    print_machine(measured.machine | {"versions": measured.machine["versions"] + others})
    if any(measured.settings[name] != SETTINGS[name] for name in ("batch_size", "img_size")):
        print("These are not the sizes that the targets are set for.")
    print()
    print_table(
        [
            {"group": group} | judge(target, measured)
            for group, targets in groups.items()
            for target in targets
        ]
    )
    if rounds:
        print()
        print_table([detail(entry, measured) for entry in entries if measured.of(entry)])
    for entry in entries:
        if str(entry) in measured.failures:
            print(f"\n{entry} failed: {' '.join(measured.failures[str(entry)].splitlines()[-2:])}")


def create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--groups", nargs="+", choices=GROUPS, default=list(GROUPS), help="default: all")
    add("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS), help="who runs")
    add("--models", nargs="+", help="measure only the jobs on these models")
    add("--rounds", type=positive, default=1, help="turns of each peer at each job (1)")
    add("--steps", type=positive, help="timed in a turn, at batch 16 (3)")
    add("--batch-size", type=positive, help="for a trial: scales every batch, as if for 16")
    add("--img-size", type=positive, help="for a trial: scales every image, as if for 224")
    add("--results", type=Path, help="the JSON file (targets.json in the build folder)")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--overwrite", action="store_true", help="start anew though the file exists")
    add("--resume", action="store_true", help="measure only what the file lacks")
    add("--again", action="store_true", help="measure what is selected anew, and keep the rest")
    add("--report", action="store_true", help="print the file's tables, and measure nothing")
    add_build_option(parser)
    return parser


def open_results(options: argparse.Namespace) -> Results:
    given = {name: getattr(options, name) for name in SETTINGS if getattr(options, name)}
    if not (options.resume or options.again or options.report):
        if options.results.exists() and not options.overwrite:
            sys.exit(f"{options.results} exists: give --resume, --again, --report or --overwrite")
        machine = describe_machine(options.build, measure_peak(options.build))
        measured = Results(SETTINGS | given, machine)
        measured.save(options.results)
        return measured
    measured = Results.load(options.results)
    if measured.settings | given != measured.settings:
        sys.exit(f"{options.results} was measured with other settings: {measured.settings}")
    return measured


def main() -> None:
    options = create_parser().parse_args()
    options.results = options.results or options.build / "targets.json"
    try:
        measured = open_results(options)
    except (OSError, ValueError, TypeError) as error:
        sys.exit(f"cannot use {options.results} for results: {error}")
    peak = measured.machine["fma_peak"]
    setting = Setting(
        **measured.settings, cores=peak["threads"], instruction_set=peak["instruction_set"]
    )
    groups = {name: list(GROUPS[name](setting)) for name in options.groups}
    targets = [target for targets in groups.values() for target in targets]
    unknown = set(options.models or []) - {job.model for job in entries_by_job(targets)}
    if unknown:
        sys.exit(f"no target of these groups is on {', '.join(sorted(unknown))}")
    if not options.report:
        measure_all(options, setting, plan(options, targets, measured), measured)
    print_report(groups, measured)


if __name__ == "__main__":
    main()
