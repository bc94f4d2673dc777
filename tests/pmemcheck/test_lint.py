"""Each diagnostic, its correct twin, suppressions, and programs that must lint clean."""

import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crashline.pmemcheck.lint import lint
from crashline.pmemcheck.suppressions import Suppression, load_suppressions
from crashline.recording.recorder import record
from crashline.settings import Domain, Target
from crashline.util.errors import CrashlineError
from pmemcheck.common import PMEMCHECK, at, found, linted, real_notes, with_report
from support import tracefile as tf
from support.harness import crashline, new_pool

WRONG = ["missing-fence", "missing-flush", "open-transaction"]
WRONG += ["outside-transaction", "overlapping-transactions"]
SLOW = ["needless-fence", "needless-flush", "overwritten-store", "redundant-flush"]
PLATFORM = ("mapping-without-map-sync", at("faults", "the first flush"))


def expected(kinds):
    return [(kind, at("faults", kind)) for kind in kinds]


def test_each_diagnostic_names_its_line_live_and_from_the_trace(here, program):
    report = linted(program("faults"), "all", output=here / "t.trace")
    assert report.verdict == "fail" and found(report.findings) == expected(WRONG)
    assert found(report.advice) == [PLATFORM, *expected(SLOW)]
    assert [finding.count for finding in report.advice] == [3, 3, 3, 3, 1]
    again = lint(here / "t.trace")
    assert (again.findings, again.advice) == (report.findings, report.advice)
    assert len({finding.fingerprint for finding in report.findings + report.advice}) == 10
    assert "tx add" in crashline("show", "t.trace").out


@pytest.mark.parametrize("case", ["correct", "own_lock_after_printf", "spin_lock"])
def test_correct_twins_are_clean_even_when_strict(here, program, case):
    assert linted(program("faults"), case, strict=True).findings == []


@pytest.mark.parametrize(
    ("case", "kind", "tags"),
    [
        ("taken_out", "outside-transaction", ["partly taken out"]),
        ("past_volatile", "missing-flush", ["half volatile", "registered again"]),
        ("removes_pool", "missing-flush", ["before the removal"]),
    ],
)
def test_an_excuse_covers_only_its_own_bytes(here, program, case, kind, tags):
    assert found(linted(program("faults"), case).findings) == [
        (kind, at("faults", t)) for t in tags
    ]


def test_a_lock_inside_exit_is_no_fence_in_a_static_program_either(here, program):
    assert found(linted(program("faults", "-static"), "all").findings) == expected(WRONG)


def test_waste_warns_and_fails_only_when_strict(here, program):
    workload = ["--", program("faults"), "{pool}", "wasteful"]
    result = with_report("lint", "--pool", new_pool(), "-o", "t.trace", *workload)
    assert (result.status, result.findings, result.report["stores"]) == (0, [], 6)
    assert f"needless-flush, 3 times: The flush at {at('faults', 'needless-flush')}" in result.out
    result = with_report("lint", "t.trace", "--strict")
    assert (result.status, sorted(f["kind"] for f in result.findings)) == (1, SLOW)
    assert "outside-transaction" in {
        f.kind for f in lint(here / "t.trace", transactions_only=True).findings
    }


def test_suppressions_go_by_kind_and_function_or_file(here, program):
    linted(program("faults"), "all", output=here / "t.trace")
    Path("known.toml").write_bytes(
        b'\xef\xbb\xbf[[suppress]]\r\nkind = "missing-flush"\r\nfunction = "unpers*"\r\n'
        b'reason = "a hint"\r\n'
        b'[[suppress]]\nkind = "missing-fence"\nfile = "programs/faults.c"\nreason = "known"\n'
        b'[[suppress]]\nkind = "open-transaction"\nfile = "aults.c"\nreason = "stale"\n'
    )
    result = with_report("lint", "t.trace", "--suppressions", "known.toml")
    assert result.status == 1 and sorted(f["kind"] for f in result.findings) == WRONG[2:]
    assert sorted(f["reason"] for f in result.report["suppressed"]) == ["a hint", "known"]
    assert "open-transaction in aults.c matched nothing" in result.out
    everything = [Suppression(kind, "known", function="all") for kind in WRONG]
    assert lint(here / "t.trace", suppressions=everything).verdict == "pass"


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ('[[suppress]]\nkind = "missing-flush"\nfile = "a.c"', "has no reason"),
        ('[[suppress]]\nkind = "missing-flush"\nreason = "x"', "no function and no file"),
        ('[[suppress]]\nkind = "flush"\nfile = "a.c"\nreason = "x"', "unknown kind"),
        ('[[suppress]]\nfunc = "f"', "unknown key"),
        ("[[suppress]]\nreason = 3", "no text for reason"),
        ("[[supress]]", "no .+ table"),
        ("{\n Memcheck:Leak\n}", "not valid TOML"),
        ("a = " + "[" * 100000, "not valid TOML"),
    ],
    ids=range(8),
)
def test_bad_suppressions_are_refused(here, text, phrase):
    Path("bad.toml").write_text(text)
    with pytest.raises(CrashlineError, match=phrase):
        load_suppressions(here / "bad.toml")


@pytest.mark.parametrize("library", ["libpmem", "libpmem2", "libpmemobj"])
def test_correct_pmdk_programs_are_clean(here, program, library):
    report = linted(program("pmdk"), f"with_{library}", size=None)
    assert report.findings == [] and report.stores > 100
    assert bool(report.excused_bytes) == (library == "libpmemobj")
    if PMEMCHECK:
        assert real_notes(program("pmdk"), "other.pool", f"with_{library}") == []


def test_libpmemobj_needs_annotations_and_shows_a_forgotten_range(here, program):
    txlist = program("txlist")
    subprocess.run([txlist, "init", "first.pool"], check=True)
    reports = {}
    for mode in ("run", "forget"):
        shutil.copy("first.pool", "p")
        reports[mode] = lint(Target("p", (txlist, mode, "p")), strict=True)
    assert reports["run"].findings == []
    counts = {finding.kind: finding.count for finding in reports["forget"].findings}
    assert counts == {"outside-transaction": 5, "missing-flush": 1, "overwritten-store": 4}
    record(Target("p", (txlist, "run", "p")), here / "t.trace")
    with_report("lint", "t.trace").refused("libpmemobj", "--annotations")


def test_lint_never_passes_on_nothing(here):
    with_report("lint").refused("TRACE", "--pool")
    with_report("lint", "--pool", new_pool(), "--", "true").refused("stored nothing")
    with pytest.raises(CrashlineError, match="no store"):
        lint(tf.write(here / "t.trace", bytes(64), tf.persist(0)))


def pending_by_bytes(events, domain):
    """P4 to P12 once more, for each byte's latest store: the threads whose fence completes it."""
    pending, owners = {}, {}
    if domain is Domain.DISK:
        return {"missing-flush"}  # none of these events is a sync
    for event in events:
        whole_line = range(event.offset, event.offset + 64)
        line = [byte for byte in whole_line if owners.get(byte) in (None, event.thread)]
        if event.kind == tf.STORE:
            for byte in range(event.offset, event.offset + len(event.payload)):
                pending[byte] = {event.thread} if event.flags == tf.NON_TEMPORAL else set()
                owners[byte] = event.thread if event.flags == tf.NON_TEMPORAL else None
                if domain is Domain.EADR and not event.flags:
                    del pending[byte]
        elif event.kind == tf.FLUSH and event.flags == tf.CLFLUSH:
            pending = {byte: who for byte, who in pending.items() if byte not in line}
        elif event.kind == tf.FLUSH:
            pending = {b: who | {event.thread} if b in line else who for b, who in pending.items()}
        else:
            pending = {byte: who for byte, who in pending.items() if event.thread not in who}
    return {"missing-fence" if who else "missing-flush" for who in pending.values()}


_THREADS = st.sampled_from([1, 2])
_STORES = st.builds(
    tf.store, st.integers(50, 70), st.binary(min_size=1, max_size=9), st.integers(0, 1), _THREADS
)
_FLUSHES = st.builds(
    tf.Event, st.just(tf.FLUSH), st.integers(0, 2), st.sampled_from([0, 64]), st.just(b""), _THREADS
)
_FENCES = st.builds(tf.Event, st.just(tf.FENCE), st.integers(0, 2), thread=_THREADS)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(_STORES, st.lists(_STORES | _FLUSHES | _FENCES, max_size=10), st.sampled_from(Domain))
def test_what_is_not_durable_agrees_with_a_model_of_bytes(tmp_path_factory, first, rest, domain):
    trace = tf.write(tmp_path_factory.getbasetemp() / "random.trace", bytes(128), [first, *rest])
    kinds = {finding.kind for finding in lint(trace, domain=domain).findings}
    assert kinds == pending_by_bytes([first, *rest], domain)
