"""How bench/targets.py plans its turns and judges figures. No time is measured."""

from argparse import Namespace
from collections import Counter

import pytest

import goals
import targets
from contenders import CONTENDERS, Entry
from results import Results
from verdicts import judge

SETTING = goals.Setting(16, 224, steps=3, cores=2, instruction_set="avx512")
EVERY_TARGET = [target for group in goals.GROUPS.values() for target in group(SETTING)]
RESNET = SETTING.job("resnet50")


def record(measured, entry, run="first", cache="empty", **figures):
    measured.add(entry, {"run": run, "cache": cache, **figures})


def timed(**seconds):
    measured = Results({}, {})
    for contender, value in seconds.items():
        record(measured, Entry(RESNET, contender), step_seconds=value)
    return measured


def verdict(target, measured):
    cells = judge(target, measured)
    return cells["measured"], cells["holds"]


def plan(measured, **changes):
    options = {"models": None, "contenders": CONTENDERS, "again": False, "rounds": 1} | changes
    return targets.plan(Namespace(**options), EVERY_TARGET, measured)


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [
        ({"stepc": 2, "tuned": 3, "compile": 4}, ("1.5", "yes")),
        ({"stepc": 2, "tuned": 3, "compile": 2.5}, ("1.25", "NO")),
        ({"stepc": 2, "tuned": 3}, ("1.5", "unknown without compile")),
        ({"stepc": 2, "tuned": 2}, ("1", "NO")),
        ({"stepc": 2, "stock": 9}, ("", "not measured")),
    ],
)
def test_speed_is_judged_against_the_faster_peer(seconds, expected):
    assert verdict(goals.faster(1.3, RESNET), timed(**seconds)) == expected


def test_a_figure_from_two_runs_says_so():
    measured = timed(tuned=3, compile=3)
    record(measured, Entry(RESNET, "stepc"), run="second", step_seconds=2)
    assert verdict(goals.faster(1.3, RESNET), measured) == ("1.5", "yes (across runs)")


def test_the_geometric_mean_needs_every_model():
    mean = list(goals.speed(SETTING))[-1]
    measured = Results({}, {})
    for ratio, seconds in zip(mean.ratios, (1, 1, 1, 4, 4, 4), strict=True):
        assert verdict(mean, measured) == ("", "not measured")
        record(measured, ratio.below, step_seconds=1)
        for peer in ratio.above:
            record(measured, peer, step_seconds=seconds)
    assert verdict(mean, measured) == ("2", "yes")


def test_cold_and_cached_compiles_are_kept_apart():
    cold, _, cached, *_ = goals.compile_time(SETTING)
    measured = Results({}, {})
    record(measured, Entry(RESNET, "compile"), compile_seconds=50)
    record(measured, Entry(RESNET, "compile"), cache="full", compile_seconds=5)
    record(measured, Entry(RESNET, "stepc"), compile_seconds=2)
    record(measured, Entry(RESNET, "stepc"), cache="full", compile_seconds=1)
    assert verdict(cold, measured) == ("0.04", "yes")
    assert verdict(cached, measured) == ("0.02", "NO")


def test_targets_share_their_measurements():
    planned = plan(Results({}, {}))
    assert set(planned) >= {entry for target in EVERY_TARGET for entry in target.entries}
    assert len({str(entry) for entry in planned}) == len(set(planned))
    assert all(count == 1 for e, count in Counter(planned).items() if e.contender == "compile")
    budgeted = Entry(RESNET, "stepc", has_budget=True)
    assert planned.index(Entry(RESNET, "stock")) < planned.index(budgeted)


def test_a_saved_run_goes_on_where_it_stopped(tmp_path):
    measured = Results({}, {})
    planned = plan(measured, rounds=2)
    for entry in planned[:20]:
        record(measured, entry)
    measured.save(tmp_path / "results.json")
    loaded = Results.load(tmp_path / "results.json")
    assert plan(loaded, rounds=2) == planned[20:]
    assert plan(loaded, rounds=2, again=True) == planned
