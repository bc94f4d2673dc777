"""The search goes through levels, and says which it reached."""

from pathlib import Path

import pytest

from crashline.settings import Level, Oracle
from support import tracefile as tf
from support.harness import crashline, line_of, logged, recorded, replayed


@pytest.fixture
def program(here, build):
    return build("long_run")


def test_a_late_bug_is_found_in_few_runs(program, monkeypatch):
    monkeypatch.setenv("CARELESS", "1")
    report = replayed(recorded(program, "count"), f"{program} check", level=Level.SITES)
    assert line_of("long_run", "never flushed") in report.findings[0].sources
    assert report.crash_points > 1900 and report.states_checked < 50


def test_each_level_covers_more(program):
    trace = recorded(program, "publish")
    sites, points, whole = (
        replayed(trace, f"{program} print", level=level)
        for level in (Level.SITES, Level.POINTS, None)
    )
    assert [it.level for it in (sites, points, whole)] == ["sites", "points", "exhaustive"]
    assert [it.exhaustive for it in (sites, points, whole)] == [False, False, True]
    assert int(sites.states_covered) < int(points.states_covered) < int(whole.states_total)
    assert int(points.states_covered) >= 2 * points.crash_points


def test_without_stacks_only_every_crash_point_is_sure_to_reach_every_site(here, program):
    count = 64
    events = [event for i in range(1, 9) for event in (tf.store(count, i), *tf.persist(count))]
    trace = tf.write(here / "t.trace", bytes(4096), [tf.store(0, 1), *events])
    assert replayed(trace, f"{program} print", level=Level.SITES).level == "points"


@pytest.mark.parametrize("operations", [("step",), ()], ids=["marked", "unmarked"])
def test_reference_outputs_are_made_when_needed(here, build, operations):
    program = build("long_run", "-fno-inline")
    trace = recorded(program, "count", op_functions=operations)
    report = replayed(trace, Oracle(observe=f"{program} print"), level=Level.SITES)
    assert (report.verdict, report.level) == ("pass", "sites") and report.states_checked < 50


def test_too_little_is_status_3(program):
    options = [recorded(program, "publish"), "--check", f"{program} print", "--search", "eager"]
    stopped = crashline("replay", *options, "--time-limit", "0.000001", "--html", "page.html")
    assert (stopped.status, stopped.report["level"], stopped.report["verdict"]) == (
        3,
        "none",
        "fail",
    )
    assert "NO VERDICT" in stopped.out and "PASS" not in stopped.out
    assert "no verdict" in Path("page.html").read_text()

    short = crashline("replay", *options, "--max-states", "2", "--level", "exhaustive")
    assert (short.status, short.report["level"]) == (3, "points")
    assert "Level points:" in short.out and "--level exhaustive was not met" in short.out
    crashline("replay", *options, "--level", "none").refused("--level none")


def test_the_level_of_shards_is_the_lowest(program):
    options = [recorded(program, "publish"), "--check", f"{program} print", "--search", "eager"]
    options += ["--level", "sites"]
    for number in (1, 2):
        assert crashline("replay", *options, "--shard", f"{number}/2").status == 0
        Path("report.json").rename(f"{number}.json")
    merged = crashline("merge", "1.json", "2.json")
    assert merged.status == 0 and "Level sites:" in merged.out


def test_the_gate_holds_a_check_to_its_level(program):
    def gate(level, *more):
        Path("crashline.toml").write_text(
            f'[checks.log]\nkind = "replay"\ntrace = "test.trace"\nsearch = "eager"\n'
            f'check = "{program} print"\nlevel = "{level}"\n'
        )
        return crashline("gate", *more)

    recorded(program, "publish")
    assert gate("points", "--update-baseline", "--reason", "first").status == 0
    lower = gate("sites")
    assert lower.status == 1 and "reached level points, and now sites" in lower.out


def test_one_hang_costs_two_timeouts_and_hides_nothing(program):
    trace = recorded(program, "publish")
    result = crashline("replay", trace, "--check", f"{program} hang", "--timeout", "3", "-j", "1")
    found = {finding["kind"]: finding["sources"] for finding in result.findings}
    assert line_of("long_run", "overtaken") in found["check-hung"]
    assert line_of("long_run", "never flushed") in found["check-failed"]
    assert logged().count("waited long") <= 2
    assert "Found: The store at" in result.err


def test_a_hang_that_lasts_and_is_in_the_reference_images_costs_two_timeouts(here, build):
    program = build("long_run", "-fno-inline")
    trace = recorded(program, "count", op_functions=("step",))
    oracle = Oracle(observe=f"{program} hang_in_order")
    report = replayed(trace, oracle, timeout=2, level=Level.SITES)
    assert [finding.kind for finding in report.findings] == ["check-hung"]
    assert logged().count("waited long") <= 2


def test_a_slow_run_is_not_reported_as_a_hang(program):
    report = replayed(
        recorded(program, "publish"), f"{program} dawdle", timeout=2, level=Level.SITES
    )
    (finding,) = report.findings
    assert line_of("long_run", "overtaken") in finding.sources
