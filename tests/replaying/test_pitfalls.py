"""Failures that a search could overlook, or explain away."""

import pytest

from crashline.settings import Oracle
from crashline.util.errors import CrashlineError
from support.harness import recorded, replayed


@pytest.fixture
def program(here, build):
    return build("pitfalls", "-pie", "-fPIE")


def test_a_raw_pointer_that_works_only_under_valgrind(program, monkeypatch):
    check = f"{program} follow_pointer"
    (finding,) = replayed(recorded(program, "raw_pointer"), check, "lazy").findings
    assert "SIGSEGV" in finding.outcome
    monkeypatch.setenv("FIXED", "1")
    assert replayed(recorded(program, "raw_pointer"), check, "lazy").verdict == "pass"


def test_a_raw_pointer_on_a_code_path_that_was_confirmed_natively(program, monkeypatch):
    check = f"{program} follow_offset_or_pointer"
    (finding,) = replayed(recorded(program, "offsets_and_a_pointer"), check, "lazy").findings
    assert "SIGSEGV" in finding.outcome
    monkeypatch.setenv("FIXED", "1")
    report = replayed(recorded(program, "offsets_and_a_pointer"), check, "lazy")
    assert (report.verdict, report.exhaustive) == ("pass", True)
    assert report.states_checked < 1.25 * report.crash_points


def test_an_unformatted_pool_is_no_excuse_once_an_operation_has_returned(program, monkeypatch):
    check = f"{program} is_formatted"
    assert replayed(recorded(program, "format_late"), check).verdict == "fail"
    monkeypatch.setenv("FIXED", "1")
    report = replayed(recorded(program, "format_late"), check)
    assert report.verdict == "pass" and "--setup" in report.warnings[0]


def test_an_observer_that_hangs_on_reference_images(program):
    trace = recorded(program, "count_under_lock")
    report = replayed(trace, Oracle(observe=f"{program} print_count"), timeout=0.3)
    assert [finding.kind for finding in report.findings] == ["check-hung"]


def test_references_that_never_ran_raise_no_alarm(program):
    trace = recorded(program, "count_under_lock")
    report = replayed(trace, Oracle(observe=f"{program} print_slowly"), time_limit=0.01)
    assert (report.level, report.findings) == ("none", [])


def test_a_failing_final_image_counts_though_time_ran_out(program):
    trace = recorded(program, "count_under_lock")
    report = replayed(trace, f"{program} fail_at_the_end", time_limit=0.5)
    assert (report.verdict, report.exhaustive) == ("fail", False)


def test_a_checker_that_reads_nothing_is_refused(program):
    trace = recorded(program, "raw_pointer")
    with pytest.raises(CrashlineError, match="never read"):
        replayed(trace, "head -c0", "lazy")
