"""One finding for one bug, told in the user's lines, with an image that shows it."""

import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crashline.settings import Oracle
from crashline.trace.reading import Trace
from crashline.trace.symbols import place
from support import brute
from support import tracefile as tf
from support.harness import (
    compile_program,
    crashline,
    line_of,
    recorded,
    replayed,
    source_of,
)
from support.strategies import initial_images, seeded, traces

BUGS = {
    "payload": ("check_payload", [("the payload */", "its flag")]),
    "undo": ("check_undo", [("no longer busy", "wipe the log")]),
    "many_records": ("check_records", [("first field", "second field", "the record's flag")]),
    "two_bugs": (
        "check_records",
        [("never flushed", "first flag"), ("flushed too late", "second flag")],
    ),
    "through_helper": ("check_records", [("field by helper", "flag by helper")]),
}
SIZE = 8192


@pytest.fixture
def protocols(build):
    return build("protocols", "-lpmem")


def lines(*tags):
    return {line_of("protocols", tag) for tag in tags}


def image_of(trace, finding):
    Trace(trace).native.write_image(finding.id.encode(), b"crash.img", b"crash.img")
    return trace.with_name("crash.img")


@pytest.mark.parametrize("search", ["lazy", "eager"])
@pytest.mark.parametrize("case", BUGS)
def test_each_bug_is_one_finding_and_its_twin_passes(here, protocols, monkeypatch, case, search):
    checker, expected = BUGS[case]
    trace = recorded(protocols, case, size=SIZE)
    report = replayed(trace, f"{protocols} {checker}", search)
    assert [set(finding.sources) for finding in report.findings] == [lines(*t) for t in expected]
    for finding in report.findings:
        assert [step.role for step in finding.steps] == ["lost", "survived", "crash"]
        assert subprocess.run([protocols, checker, image_of(trace, finding)]).returncode == 1

    monkeypatch.setenv("FIXED", "1")
    twin = replayed(recorded(protocols, case, size=SIZE), f"{protocols} {checker}", search)
    assert twin.verdict == "pass"
    assert twin.exhaustive or (case, search) == ("payload", "eager")


def test_a_finding_is_shrunk_to_one_lost_store_of_a_large_copy(here, protocols):
    trace = recorded(protocols, "payload", size=SIZE)
    (finding,) = replayed(trace, f"{protocols} check_payload").findings
    image, final = image_of(trace, finding).read_bytes(), (here / "test.pool").read_bytes()
    assert 0 < sum(a != b for a, b in zip(image, final, strict=True)) <= 32
    assert {place(finding.steps[-1].stack[0])} == lines("the flag's persist")


def test_a_bug_with_nothing_out_of_order_is_one_finding(here, protocols):
    (finding,) = replayed(recorded(protocols, "in_steps"), f"{protocols} check_equal").findings
    assert set(finding.sources) == lines("first step")
    assert "program order" in finding.summary


def test_a_wide_store_tears_unless_told_otherwise(here, protocols):
    trace = recorded(protocols, "at_once")
    (finding,) = replayed(trace, f"{protocols} check_equal").findings
    assert "torn" in finding.summary and set(finding.sources) == lines("/* wide */")
    assert replayed(trace, f"{protocols} check_equal", tear="line").verdict == "pass"


def test_a_missing_flush_is_harmless_when_caches_survive(here, protocols):
    trace = recorded(protocols, "two_bugs")
    assert replayed(trace, f"{protocols} check_records", domain="eadr").verdict == "pass"


@pytest.mark.parametrize("search", ["lazy", "eager"])
@pytest.mark.parametrize("case", ["payload", "two_bugs"])
def test_findings_do_not_depend_on_the_number_of_workers(here, protocols, case, search):
    trace = recorded(protocols, case, size=SIZE)
    checker = f"{protocols} {BUGS[case][0]}"
    one, three = (replayed(trace, checker, search, jobs=jobs, max_states=200) for jobs in (1, 3))
    assert one.findings and one.findings == three.findings
    assert (one.states_checked, one.states_covered) == (three.states_checked, three.states_covered)


def test_a_fingerprint_survives_moving_lines_and_tells_bugs_apart(here, protocols):
    moved = here / "elsewhere" / "protocols.c"
    moved.parent.mkdir()
    moved.write_text("\n\n\n" + source_of("protocols").read_text())
    rebuilt = compile_program(moved, here / "rebuilt", "-O0", "-lpmem")
    first, second, other = (
        replayed(recorded(program, case), f"{protocols} check_records").findings[0]
        for program, case in (
            (protocols, "many_records"),
            (rebuilt, "many_records"),
            (protocols, "two_bugs"),
        )
    )
    assert first.sources != second.sources
    assert first.fingerprint == second.fingerprint != other.fingerprint


def test_a_trace_needs_neither_the_workload_nor_its_pool(here, protocols):
    copy = shutil.copy(protocols, here / "workload")
    trace = recorded(copy, "undo")
    for name in ("workload", "test.pool"):
        (here / name).unlink()
    (finding,) = replayed(trace, f"{protocols} check_undo").findings
    assert set(finding.sources) == lines("no longer busy", "wipe the log")
    assert not (here / "test.pool").exists()


def test_without_debug_information_functions_are_named(here, build):
    program = build("protocols", "-g0", "-lpmem")
    result = crashline("replay", recorded(program, "undo"), "--check", f"{program} check_undo")
    assert result.findings[0]["sources"] == ["undo (protocols)"]
    assert "with -g" in result.out


@seeded(100)
@given(initial_images, traces(), st.sampled_from(["word", "line"]), st.integers(0, 10**6))
def test_a_findings_image_is_allowed_and_fails(
    here, checks, monkeypatch, initial, events, tear, seed
):
    monkeypatch.setenv("WALK_SEED", str(seed))
    trace = tf.write(here / "t.trace", initial, events)
    oracle = Oracle(check_lib=f"{checks}:random_walk")
    for finding in replayed(trace, oracle, tear=tear).findings:
        image = image_of(trace, finding).read_bytes()
        assert image in brute.all_images(initial, events, tear=tear)
        only_this = tf.write(here / "one.trace", image, [tf.store(0, image[:1])])
        assert replayed(only_this, oracle).verdict == "fail"


@pytest.mark.parametrize("search", ["lazy", "eager"])
class TestNewPool:
    @pytest.fixture
    def check(self, here, protocols, monkeypatch, search):
        def run(*settings):
            for setting in settings:
                monkeypatch.setenv(setting, "1")
            trace = recorded(protocols, "format", size=None)
            return replayed(trace, f"{protocols} check_formatted", search)

        return run

    def test_failures_before_it_is_formatted_are_one_warning(self, check):
        report = check("FIXED")
        (warning,) = report.warnings
        assert report.verdict == "pass" and "--setup" in warning

    @pytest.mark.parametrize("settings", [(), ("HASTY",)])
    def test_a_later_bug_is_still_a_finding(self, check, settings):
        (finding,) = check(*settings).findings
        assert lines("fields of a new pool") <= set(finding.sources)

    def test_a_format_that_never_becomes_durable_is_a_finding(self, check):
        (finding,) = check("HASTY", "FORGETFUL").findings
        assert set(finding.sources) == lines("the magic number")

    def test_one_that_never_recovers_is_a_finding(self, here, protocols, search):
        trace = recorded(protocols, "format", size=None)
        assert len(replayed(trace, "cat {pool}; false", search).findings) == 1


def test_a_libpmemobj_pool_made_by_the_workload_gets_the_warning(here, build):
    program = build("txlist", "-lpmem", "-lpmemobj")
    options = ["--check", f"{program} check", "--search", "eager", "--max-states", "8"]
    result = crashline("run", "--pool", "new.pool", *options, "--", program, "init", "{pool}")
    assert result.status == 0, result
    assert result.out.count("warning:") == 1 and "--setup" in result.out
