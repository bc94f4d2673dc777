"""What makes runs fewer or cheaper hides no read, and raises no false alarm."""

import os

import pytest

from support import tracefile as tf
from support.harness import logged, replayed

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


@pytest.mark.parametrize("way", ["mapping", "by_descriptor", "by_advice", "remotely"])
def test_what_a_tracked_run_changed_is_undone(search, way):
    report = search(CORRECT, f"changing_{way}", initial=bytes(4096) + 7 * b"d".ljust(4096, b"\0"))
    assert (report.verdict, report.exhaustive, report.search) == ("pass", True, "lazy")


def test_a_run_in_which_the_access_log_let_a_signal_fail_a_call_is_repeated(search):
    states = [tf.store(NAME + 64 * line, 1) for line in range(7)]
    report = search(states, "amid_signals", "eager")
    assert (report.verdict, report.exhaustive) == ("pass", True)
    assert search(BUGGY, "amid_signals", "eager").verdict == "fail"


def test_a_large_heap_is_put_in_huge_pages_and_is_new_in_each_run(search, monkeypatch):
    monkeypatch.delenv("GLIBC_TUNABLES", raising=False)
    assert_told_apart(search, "large_heap")
    assert "glibc.malloc.hugetlb=1" in logged()


def test_the_users_own_tunables_stand(search, monkeypatch):
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.malloc.perturb=0")
    assert search(CORRECT, "large_heap", "eager").verdict == "pass"
    assert set(logged()) == {"glibc.malloc.perturb=0"}


def test_the_holes_that_a_scan_fills_stay_filled_but_for_the_changed_pages(search):
    zeroed = [tf.store(PAYLOAD, 1), *tf.persist(PAYLOAD), tf.store(PAYLOAD, 0)]
    for events, verdict in ((BUGGY, "fail"), (zeroed + CORRECT, "pass")):
        assert search(events, "scanning", "eager", initial=bytes(4 << 20)).verdict == verdict
    assert {"sparse", "filled"} == set(logged())


def test_a_large_crash_point_gets_few_runs_once_there_is_a_finding(search):
    broken = [tf.store(FLAG, 1), *tf.persist(FLAG), tf.store(FLAG, 0), *tf.persist(FLAG)]
    large = [tf.store(NAME + 64 * line, 1) for line in range(10)]
    failed, passed = (
        search(events, "counting_words", max_states=1000) for events in (broken + large, large)
    )
    assert (failed.verdict, passed.verdict) == ("fail", "pass")
    assert failed.states_checked < 400 and passed.states_checked > 750


def test_only_a_word_that_leads_to_memory_under_valgrind_is_taken_for_an_address(search):
    def report_on(*values):
        events = [event for value in values for event in (tf.store(FLAG, value), *tf.persist(FLAG))]
        return search(events, "following_pointer", initial=b"\1")

    numbers = [(40 + n << 32) + 1 for n in range(42)]
    assert report_on(*numbers).states_checked < 1.5 * len(numbers)
    in_scratch_mapping = 0x14000000
    (finding,) = report_on(*numbers[:35], in_scratch_mapping, *numbers[35:]).findings
    assert "SIGSEGV" in finding.outcome


def test_a_run_may_use_all_processors(search):
    assert search(CORRECT, "counting_processors").verdict == "pass"
    assert set(logged()) == {str(len(os.sched_getaffinity(0)))}


def many_crash_points(stores_before=lambda _: []):
    """More of them than a line must stay undecided for before it is set aside."""
    events = []
    for number in range(600):
        events += [*stores_before(number), tf.store(NAME, number % 2 + 1), *tf.persist(NAME)]
    return events


def test_a_long_trace_that_needs_few_runs_has_all_its_states_tried(search):
    """Neither extreme state fails, and no sparse pass visits that crash point."""
    before, after = many_crash_points()[:900], many_crash_points()[900:]
    undo = [*tf.persist(FLAG), tf.store(FLAG, 0), *tf.persist(FLAG), *tf.persist(PAYLOAD)]
    buggy, correct = (before + events + undo + after for events in (BUGGY, CORRECT))
    report = assert_told_apart(search, "mapped", buggy, correct)
    assert report.states_covered == search(correct, "mapped", "eager").states_covered


@pytest.mark.parametrize("tear", ["word", "line"])
def test_the_states_of_lines_that_are_set_aside_are_counted_exactly(search, tear):
    def stores_before(number):
        stores = [tf.store(256, number % 7), tf.store(320, bytes([number % 3]) * 16)]
        stores.append(tf.store(384, number // 50, tf.NON_TEMPORAL if number == 550 else 0))
        stores += tf.persist(256) if number == 570 else []
        return [*stores, tf.store(1024 + 64 * number, 1)] if number < 20 else stores

    events = many_crash_points(stores_before) + CORRECT
    listed = search(events, "mapped", "eager", max_states=1, tear=tear)
    report = search(events, "mapped", tear=tear)
    assert report.exhaustive and report.states_covered == listed.states_total


@pytest.mark.parametrize("case", ["mapped", "by_late_splice"])
def test_a_line_that_is_set_aside_and_then_read_is_searched_after_all(search, case):
    early = [tf.store(PAYLOAD, 1), *many_crash_points()]
    late = [tf.store(FLAG, 1), *tf.persist(FLAG), tf.store(FLAG, 0), *tf.persist(FLAG)]
    assert_told_apart(search, case, early + late, early + tf.persist(PAYLOAD) + late)
