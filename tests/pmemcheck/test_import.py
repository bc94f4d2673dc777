"""Real store logs in all their forms, and damaged ones."""

import bz2
import gzip
import lzma
from pathlib import Path

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from crashline.pmemcheck import log_stream
from crashline.pmemcheck.importing import import_log
from crashline.pmemcheck.lint import lint
from crashline.trace.reading import Trace
from crashline.util.errors import CrashlineError
from pmemcheck.common import LOGS, fixture, found
from support import tracefile as tf
from support.harness import crashline, new_pool, replayed

HEAD = b"==1== START|REGISTER_FILE;/p;0x1000;0x2000;0x0|"


def imported(text, size=8192, **options):
    Path("stores.log").write_bytes(text)
    result = import_log(Path("stores.log"), Path(new_pool(size)), Path("t.trace"), **options)
    return result, tf.read_events(Path("t.trace"))


def shape(events):
    return [(e.kind, e.offset if e.kind in (tf.STORE, tf.FLUSH) else e.payload) for e in events]


@pytest.mark.parametrize(
    ("log", "checker", "verdict"),
    [
        ("record-good.log", "record", "pass"),
        ("record-good.weak.log", "record", "pass"),
        ("record-noflush.weak.log", "record", "fail"),
        ("applog.stacks.log.gz", "applog", "pass"),
    ],
)
def test_verdicts_on_real_logs(here, program, log, checker, verdict):
    import_log(LOGS / log, LOGS / f"{log.split('.')[0]}.pool.gz", here / "t.trace")
    report = replayed(here / "t.trace", f"{program(checker)} check", search="lazy")
    assert report.verdict == verdict and (report.exhaustive or report.findings)


def test_the_command_says_what_a_log_cannot_show_and_keeps_source_lines(here, program):
    pool = LOGS / "record-noflush.pool.gz"
    result = crashline("import", LOGS / "record-noflush.stacks.log", "--pool", pool, "-o", "t")
    assert result.status == 0 and "5 stores" in result.err and "threads, non-temporal" in result.err
    report = replayed(here / "t", f"{program('record')} check")
    assert report.findings[0].sources == ["record.c:26", "record.c:29"]
    assert found(lint(here / "t").findings) == [("missing-flush", "record.c:26")]


def test_an_imported_libpmemobj_log_is_not_linted(here):
    import_log(LOGS / "txlist-good.log.gz", LOGS / "txlist-good.pool.gz", here / "t")
    with pytest.raises(CrashlineError, match="A store log holds none"):
        lint(here / "t")


@pytest.mark.parametrize(
    "change",
    [
        lambda log: log.replace(b"\n", b"\r\n"),
        lambda log: b"\xef\xbb\xbf" + log,
        lambda log: log[: log.index(b"STOP") + 4],
        lambda log: b"==2347== a banner\n==2347== \n" + log.replace(b"|STOP", b"\n==2347== |STOP"),
        lambda log: log.replace(b"|FLUSH", b"[0] Mapping base: 0x1\tsize: 2\n==2347== |FLUSH"),
        gzip.compress,
        bz2.compress,
        lzma.compress,
        lambda log: zstandard.compress(log[:99]) + zstandard.compress(log[99:]),
    ],
)
def test_other_forms_of_a_log_give_the_same_events(here, change):
    log = fixture("record-noflush.stacks.log")
    assert imported(change(log))[1] == imported(log)[1]


@pytest.mark.parametrize("block_bytes", [1 << 20, 1031])
def test_what_fork_repeats_is_read_once(here, monkeypatch, block_bytes):
    monkeypatch.setattr(log_stream, "_BLOCK_BYTES", block_bytes)
    result, events = imported(fixture("two_children.log"))
    words = [*range(30), *range(100, 120), 200, *range(120, 140), 201]
    assert [e.offset // 8 for e in events if e.kind == tf.STORE] == words
    assert result.processes == 3 and result.flushes == len(words)
    stores = [e.offset for e in imported(fixture("forks.log"))[1] if e.kind == tf.STORE]
    assert stores == [0, 64]


def test_logs_that_pmreorder_misreads(here):
    persisted = [(tf.FLUSH, 0), (tf.FENCE, b"")]
    assert shape(imported(fixture("midline_flush.log"))[1])[2:] == persisted
    assert shape(imported(fixture("deep_sync.log"))[1])[1:] == persisted
    marked = [(tf.STORE, 0), *persisted, (tf.MARKER, b"RESTART.BEGIN")]
    assert shape(imported(fixture("marker_start.log"))[1])[:4] == marked
    assert "libpmem2" in imported(fixture("pmem2_offset.log"))[0].warnings[0]


def test_separators_in_names_and_a_choice_of_file(here):
    log = HEAD + b"REGISTER_FILE;/a|b;c;0x9000;0x1000;0x1000|STORE;0x1000;0x1;0x8|"
    log += b"STORE;0x9008;0x2;0x4;0x1A: operator||(A, B) (x.cpp:3);0x2B: ??? (in /l.so)|STOP\n"
    with pytest.raises(CrashlineError, match="--file"):
        imported(log)
    (store,) = imported(log, file="/a|b;c")[1]
    assert (store.offset, store.payload) == (0x1008, b"\2\0\0\0")
    names = [frame.function for frame in Trace(here / "t.trace").stack(1)]
    assert names == ["operator||(A, B)", "0x2b"]


@pytest.mark.parametrize(
    ("log", "phrase"),
    [
        (b"", "no START"),
        (HEAD + b"STORE;0x1000;0x1;0x8|FEN", "cut off at byte 71"),
        (HEAD + b"FENCE|STOP\n", "no store"),
        (HEAD + b"STORE;0x1000;0x1|STOP\n", "damaged at byte 47"),
        (HEAD + b"STORE;0x1000;0x1;0x10|STOP\n", "impossible size"),
        (HEAD + b"FENCE|STXRE;0x1000;0x1;0x8|STOP\n", "damaged at byte 53"),
        (HEAD + b"FENCEhello|STOP\n", "damaged at byte 47"),
        (HEAD + b"STORE;0x1000;0x1;0x8;0x1A: f (a|FENCE|STOP\n", "breaks off"),
        (HEAD + b"REGISTER_FILE;/p;0x9000;0x1000;0x2000|STORE;0x9000;0x1;0x8|STOP\n", "full size"),
        (HEAD + b"x" * (3 << 20), "longer than 1 MiB"),
        (fixture("x87_float.log"), "could not log a store"),
        (fixture("forks.log").partition(b"errors\n")[0], "cut off"),
        (gzip.compress(fixture("record-good.log"))[:-20], "cannot be read past"),
        (zstandard.compress(fixture("record-good.log"))[:-9], "cannot be read past"),
    ],
    ids=range(14),
)
def test_damaged_logs_are_refused_and_leave_no_trace(here, log, phrase):
    with pytest.raises(CrashlineError, match=phrase):
        imported(log)
    assert sorted(path.name for path in here.iterdir()) == ["stores.log", "test.pool"]


_PIECES = [b"|", b";", b"\n", b"|STOP\n", b"f" * 17, b"\0", b"|FLUSH;0x0;0xffffffffffffffff|"]
_EDITS = st.tuples(
    st.integers(0, 1 << 13), st.integers(0, 9), st.sampled_from(_PIECES) | st.binary()
)


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from(["record-noflush.stacks.log", "two_children.log"]), st.lists(_EDITS, max_size=4)
)
def test_fuzzed_logs_give_a_readable_trace_or_a_refusal(tmp_path_factory, name, edits):
    text, folder = fixture(name), tmp_path_factory.getbasetemp()
    for position, dropped, inserted in edits:
        position %= len(text)
        text = text[:position] + inserted + text[position + dropped :]
    (folder / "fuzzed.log").write_bytes(text)
    try:
        result = import_log(folder / "fuzzed.log", new_pool(8192, folder / "p"), folder / "t")
    except CrashlineError as error:
        assert edits and "fuzzed.log" in str(error)
    else:
        assert lint(folder / "t").stores == result.stores
