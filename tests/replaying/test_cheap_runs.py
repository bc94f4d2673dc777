"""What makes runs fewer or cheaper hides no read, and raises no false alarm."""

import pytest

from support import tracefile as tf
from support.harness import replayed

FLAG, PAYLOAD, NAME = 0, 64, 128
BUGGY = [tf.store(PAYLOAD, 1), tf.store(FLAG, 1)]
CORRECT = [tf.store(PAYLOAD, 1), *tf.persist(PAYLOAD), tf.store(FLAG, 1)]


@pytest.fixture
def search(here, build):
    checker = build("cheap_runs", "-fno-builtin")

    def run(events, case, kind="lazy", initial=b"", **options):
        trace = tf.write(here / "t.trace", initial.ljust(1 << 16, b"\0"), events)
        return replayed(trace, f"{checker} {case}", kind, **options)

    return run


def assert_told_apart(search, case, buggy=BUGGY, correct=CORRECT, **options):
    """Returns the report on the correct twin."""
    failed = search(buggy, case, **options)
    assert [finding.kind for finding in failed.findings] == ["check-failed"]
    report = search(correct, case, **options)
    assert (report.verdict, report.exhaustive, report.search) == ("pass", True, "lazy")
    return report


@pytest.mark.parametrize("scan", ["memcmp", "strlen", "strnlen", "memchr", "strcmp", "strncmp"])
def test_a_scan_reads_up_to_the_byte_that_decides_it_and_no_further(search, scan):
    initial = bytes(NAME) + b"abcdefgh".ljust(10, b"\0") + b"_" * 54
    beyond = [tf.store(NAME + offset, 1, tf.NON_TEMPORAL) for offset in range(16, 64, 8)]
    buggy = [*beyond, tf.store(NAME + 8, b"i"), tf.store(NAME + 9, b"j\0")]
    correct = [*beyond, tf.store(NAME + 8, b"ij\0")]
    report = assert_told_apart(search, f"by_{scan}", buggy, correct, initial=initial)
    assert report.states_covered == "128" and report.states_checked <= 6


def test_a_tracked_checker_has_threads_on_both_sides_of_a_fork(search):
    assert_told_apart(search, "threads_and_forks")


def test_a_run_in_which_the_access_log_let_a_signal_fail_a_call_is_repeated(search):
    states = [tf.store(NAME + 64 * line, 1) for line in range(7)]
    report = search(states, "amid_signals", "eager")
    assert (report.verdict, report.exhaustive) == ("pass", True)
    assert search(BUGGY, "amid_signals", "eager").verdict == "fail"
