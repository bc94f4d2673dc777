"""Operations, and judging them by what --observe prints."""

import subprocess

import pytest

from crashline.settings import Oracle
from crashline.util.errors import CrashlineError
from support import tracefile as tf
from support.harness import crashline, events_of, line_of, logged, new_pool, recorded, replayed

MARKS = {"plain": {"op_functions": ("insert",)}, "by_header": {}, "by_pmdk": {}}


@pytest.fixture
def program(build):
    return build("operations", "-O2")


@pytest.fixture
def observe(here, program, monkeypatch):
    def run(case, mode, search="lazy", command=None, target=None, **oracle):
        monkeypatch.setenv("MODE", mode)
        trace = recorded(program, case, **(target or {}))
        return replayed(trace, Oracle(observe=command or f"{program} dump", **oracle), search)

    return run


@pytest.mark.parametrize("search", ["lazy", "eager"])
@pytest.mark.parametrize("case", MARKS)
def test_not_atomic_and_not_durable_are_told_apart(observe, case, search):
    correct = observe(case, "correct", search, target=MARKS[case])
    assert (correct.verdict, correct.exhaustive, correct.operations) == ("pass", True, 3)

    (finding,) = observe(case, "unordered", search, target=MARKS[case]).findings
    assert finding.kind == "not-atomic" and "insert" in finding.summary
    assert finding.sources == [line_of("operations", tag) for tag in ("the value", "the flag")]
    assert "-slot 0: 10\n+slot 0: 0" in finding.diff

    (finding,) = observe(case, "unflushed", search, target=MARKS[case]).findings
    assert finding.kind == "not-durable"
    assert finding.sources[0] == line_of("operations", "the flag")
    assert "\n-slot " in finding.diff


def test_without_marks_any_prefix_will_do(observe):
    assert observe("plain", "correct").verdict == "pass"
    (finding,) = observe("plain", "unordered").findings
    assert finding.kind == "unexpected-output" and "+slot 0: 0" in finding.diff


def test_overlapping_operations_may_each_have_happened_or_not(observe):
    correct = observe("overlapping", "correct")
    assert (correct.verdict, correct.exhaustive, correct.threads) == ("pass", True, 2)
    assert "not-atomic" in {f.kind for f in observe("overlapping", "unordered").findings}
    assert "not-durable" in {f.kind for f in observe("overlapping", "unflushed").findings}


def test_overlapping_operations_that_cannot_be_judged_ask_for_a_checker(observe):
    with pytest.raises(CrashlineError, match=r"cannot be judged.* --check"):
        observe("overlapping", "tangled")


def test_an_operation_that_leans_on_another_is_no_reference(observe):
    with pytest.raises(CrashlineError, match=r"cannot be judged.* --check"):
        observe("dependent", "correct")


def observe_dirty_reads(build, monkeypatch, how):
    monkeypatch.setenv("HOW", how)
    program = build("dirty_reads")
    return replayed(recorded(program, "work"), Oracle(observe=f"{program} dump"), "lazy")


@pytest.mark.parametrize("how", ["load", "pread", "process"])
def test_persisting_what_another_operation_has_not_asks_for_a_checker(
    here, build, monkeypatch, how
):
    with pytest.raises(CrashlineError, match=r"cannot be judged.* --check"):
        observe_dirty_reads(build, monkeypatch, how)


@pytest.mark.parametrize("how", ["flushes", "independent", "neighbour", "reads_last"])
def test_an_operation_that_flushes_or_does_not_use_that_value_passes(here, build, monkeypatch, how):
    report = observe_dirty_reads(build, monkeypatch, how)
    assert (report.verdict, report.exhaustive, report.operations) == ("pass", True, 2)


def test_an_operation_that_never_ends_is_refused(observe):
    with pytest.raises(CrashlineError, match=r"operation forgotten, .* had not ended"):
        observe("unended", "unflushed")


@pytest.mark.parametrize("mode", ["exits", "exec", "returns", "running"])
def test_no_thread_may_leave_an_operation_open(observe, mode):
    with pytest.raises(CrashlineError, match=r"operation forgotten, .* had not ended"):
        observe("left_open", mode, "eager")


@pytest.mark.parametrize("mode", ["killed", "terminated"])
def test_an_operation_that_a_signal_cuts_short_is_in_flight(observe, mode):
    assert observe("left_open", mode, "eager").verdict == "pass"


def test_chatter_and_order_can_be_ignored(observe, program):
    command = f"echo pid $$; {program} dump {{pool}} | shuf"
    (finding,) = observe("by_header", "correct", "eager", command).findings
    assert finding.kind == "flaky-checker" and "+pid" in finding.diff
    options = {"ignore_lines": ("^pid ",), "unordered": True}
    assert observe("by_header", "correct", "eager", command, **options).verdict == "pass"
    assert observe("by_header", "unordered", "eager", command, **options).verdict == "fail"


def test_an_observer_that_prints_nothing_is_refused(observe, program):
    with pytest.raises(CrashlineError, match="printed nothing"):
        observe("by_header", "unordered", "eager", ignore_lines=("slot",))


def test_an_observer_that_fails_is_a_finding(observe, program):
    command = f"{program} dump {{pool}} && ! {program} dump {{pool}} | grep -q ': 0'"
    report = observe("by_header", "unordered", "eager", command)
    assert [finding.kind for finding in report.findings] == ["check-failed"]


def marks_and_stores(trace):
    names = {tf.BEGIN: "(", tf.END: ")"}
    events = events_of(trace, tf.MARKER, tf.STORE)
    return "".join(names[e.flags] if e.kind == tf.MARKER else str(e.payload[0]) for e in events)


def test_the_outermost_call_counts_until_its_frame_unwinds(here, program):
    trace = recorded(program, "unwinding", op_functions=("nested",))
    assert marks_and_stores(trace) == "(1212)3(12)4"


@pytest.mark.parametrize("name", ["store::Table::put", "_ZNK5store5Table3putEm"])
def test_a_cpp_operation_that_throws(here, build, name):
    assert marks_and_stores(recorded(build("throwing"), op_functions=(name,))) == "(1)1"


@pytest.mark.parametrize(
    ("case", "name", "phrase"),
    [("plain", "insret", "never entered"), ("partly_inlined", "sometimes_inlined", "was inlined")],
)
def test_an_op_function_that_misses_calls_is_refused(here, program, case, name, phrase):
    options = ["--pool", new_pool(), "--op-function", name, "--observe", f"{program} dump"]
    crashline("run", *options, "--", program, "{pool}", case).refused(name, phrase)


def test_marks_do_nothing_outside_crashline(here, program):
    subprocess.run([program, new_pool(), "by_header"], check=True)
    assert subprocess.check_output([program, "test.pool", "dump"]).count(b"slot") == 3


@pytest.mark.parametrize("search", ["lazy", "eager"])
def test_a_checker_is_told_how_many_operations_had_completed(
    here, program, build, monkeypatch, search
):
    count = f"[ $({program} dump {{pool}} | wc -l) -ge $CRASHLINE_OPS_DONE ]"
    assert replayed(recorded(program, "by_header"), count, search).verdict == "pass"
    monkeypatch.setenv("MODE", "unflushed")
    trace = recorded(program, "by_header")
    assert replayed(trace, count, search).verdict == "fail"

    # Also if it asks before main, which is earlier than the fork server forks.
    monkeypatch.setenv("STARTUP", "operations")
    replayed(trace, f"{build('checker')} operations", search)
    assert {f"{flag} {done}" for flag in (0, 1) for done in range(4)} <= set(logged())


def test_a_missing_tx_add_is_caught_with_no_checker(here, build):
    example = build("map", "-lpmemobj")
    options = ["--pool", "map.pool", "--setup", f"{example} create {{pool}}"]
    options += ["--op-function", "map_put", "--observe", f"{example} dump {{pool}}"]
    buggy = crashline("run", *options, "--", example, "buggy", "{pool}")
    assert buggy.status == 1
    assert sorted(finding["kind"] for finding in buggy.findings) == ["not-atomic", "not-durable"]
    assert all(line_of("map", "without TX_ADD") in f["sources"] for f in buggy.findings)
    assert "| -1 = 10" in buggy.out
    fixed = crashline("run", *options, "--require-exhaustive", "--", example, "fixed", "{pool}")
    assert fixed.status == 0, fixed
