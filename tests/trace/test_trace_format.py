"""Traces that are old, newer, cut off, corrupt or hostile."""

import json
import struct
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crashline.trace.listing import list_trace
from crashline.trace.reading import Trace
from crashline.util.errors import CrashlineError
from support import tracefile as tf
from support.harness import ROOT, crashline, images_seen, replayed
from support.strategies import seeded

VERSION_1 = ROOT / "traces/undo-v1.trace"
VERSION_2 = ROOT / "traces/rename-v2.trace"
EVENTS = [tf.store(0, 1), *tf.persist(0), tf.store(64, 2)]
CHUNKS = tf.chunks_for(bytes(128), EVENTS)


def test_version_1_opens_whole(here, build):
    expected = json.loads(VERSION_1.with_suffix(".json").read_text())
    program = build("protocols", "-lpmem")
    report = replayed(VERSION_1, f"{program} check_undo")
    (finding,) = report.findings
    assert report.states_covered == expected["states_covered"]
    assert (finding.sources, finding.fingerprint) == (expected["sources"], expected["fingerprint"])
    assert crashline("repro", VERSION_1, expected["id"], "-o", "image").status == 0
    assert (here / "image").read_bytes()[:129:64] == bytes([1, 0, 1])
    assert len(list(list_trace(Trace(VERSION_1), callers=True))) == 4 + expected["events"]


def test_version_2_opens_whole(here):
    assert crashline("repro", VERSION_2, "a5xvbynr7041r1gw0g201008", "-o", "crash").status == 0
    assert [(path.name, path.read_bytes()) for path in (here / "crash").iterdir()] == [("toc", b"")]
    report = replayed(VERSION_2, "grep -qax -e old -e new {pool}/toc", domain="disk")
    assert (report.verdict, report.states_total, report.warnings) == ("fail", "20", None)


def test_version_1_says_that_its_names_do_not_crash(here):
    report = replayed(tf.write(here / "t.trace", bytes(128), EVENTS), "cat", domain="disk")
    assert report.fs_model is None and "no syncs of folders" in report.warnings[0]


def with_table(change):
    chunks = tf.unpack(VERSION_2.read_bytes())
    return tf.pack([(tag, change(raw) if tag == b"TREE" else raw) for tag, raw in chunks], 2)


@pytest.mark.parametrize("name", [b"\2..", b"\4../x", b"\1.", b"\0", b"\2a\0", b"\3toc"])
def test_no_name_in_a_trace_leads_out_of_its_folder(here, name):
    (here / "t.trace").write_bytes(with_table(lambda raw: raw.replace(b"\3tmp", name)))
    with pytest.raises(CrashlineError, match="corrupt"):
        Trace(here / "t.trace")


@seeded(200)
@given(st.lists(st.tuples(st.integers(1, 60), st.integers(0, 70)), min_size=1, max_size=3))
def test_a_changed_table_of_files_is_refused_or_listed(here, changes):
    def change(raw):
        table = bytearray(raw)
        for from_end, value in changes:
            table[-from_end] = value
        return bytes(table)

    (here / "t.trace").write_bytes(with_table(change))
    with suppress(CrashlineError):
        assert len(list(list_trace(Trace(here / "t.trace"), callers=False))) > 4


def test_every_cut_and_every_flipped_bit_is_refused(here):
    whole = tf.pack(CHUNKS)
    path = here / "t.trace"
    cuts = [whole[:size] for size in range(len(whole))]
    flips = [
        whole[:at] + bytes([whole[at] ^ 1 << bit]) + whole[at + 1 :]
        for at in range(len(whole))
        for bit in range(8)
    ]
    for damaged in (*cuts, *flips, whole + b"\0"):
        path.write_bytes(damaged)
        with pytest.raises(CrashlineError):
            Trace(path)


def with_event(event):
    return tf.pack(tf.chunks_for(bytes(128), [*EVENTS, event]))


@pytest.mark.parametrize(
    ("data", "phrase"),
    [
        (b"", "not a crashline trace"),
        (b"==1== START|FENCE|STOP\n", "not a crashline trace"),
        (tf.pack(CHUNKS).replace(b"\r\n", b"\n", 1), "not a crashline trace"),
        (tf.pack(CHUNKS)[:-30], "cut off"),
        (tf.pack(CHUNKS[:-1]), "cut off"),
        (tf.pack(CHUNKS)[:-1] + b"\xff", "corrupt at byte"),
        (tf.pack(CHUNKS, version=3), "newer crashline"),
        (tf.pack([(b"NEXT", b"x"), *CHUNKS]), "newer crashline"),
        (with_event(tf.Event(12)), "newer crashline"),
        (with_event(tf.Event(tf.FLUSH, 3)), "newer crashline"),
        (with_event(tf.store(124, 1)), "outside the pool"),
        (tf.pack([*CHUNKS[:-1], (b"DONE", b"\x09")]), "count of events"),
        (tf.pack([*CHUNKS[:3], (b"INFO", b"[" * 100000), CHUNKS[-1]]), "symbols cannot be read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_trace_gets_its_cause(here, data, phrase):
    (here / "t.trace").write_bytes(data)
    crashline("replay", "t.trace", "--check", "cat").refused("t.trace", phrase)


def test_optional_chunks_and_events_are_skipped(here, checks):
    chunks = tf.chunks_for(bytes(128), [tf.Event(200, 7, 5, b"later"), *EVENTS])
    (here / "t.trace").write_bytes(tf.pack([(b"next", b"x"), *chunks]))
    report, images = images_seen(here / "t.trace", checks)
    assert report.exhaustive and len(images) == 3


def test_the_format_has_room_for_several_pools(here):
    switch = tf.Event(tf.POOL, payload=struct.pack("<I", 1))
    info = {"pools": [{"path": name, "given": name} for name in ("/a", "/b")]}
    events = tf.encode_events([tf.store(0, 1), switch, tf.store(0, 2)])
    chunks = [CHUNKS[0], CHUNKS[0], (b"EVNT", events), (b"INFO", json.dumps(info).encode())]
    (here / "t.trace").write_bytes(tf.pack([*chunks, (b"DONE", b"\2")]))
    assert "pool 2 0x0 +8 = 02" in crashline("show", "t.trace").out
    result = crashline("replay", "t.trace", "--check", "cat")
    assert (result.status, result.report["states_covered"]) == (0, "4")


_edits = st.lists(
    st.tuples(st.integers(0, 4), st.integers(0, 400), st.integers(0, 2), st.binary(max_size=3)),
    min_size=1,
    max_size=3,
)


def check_mutant(here, checks, edits):
    """The checksums are made to fit, so that the damage reaches the parsers and the engine."""
    events = [
        tf.Event(tf.MARKER, tf.BEGIN, payload=b"op"),
        *EVENTS,
        tf.Event(tf.RESIZE, offset=70),
        tf.store(3, b"abcdefghijk", tf.NON_TEMPORAL, thread=2),
        tf.Event(tf.SYNC, payload=struct.pack("<Q", 64)),
        tf.Event(tf.MARKER, tf.END),
    ]
    chunks = tf.chunks_for(bytes(range(128)), events)
    for number, at, removed, added in edits:
        tag, raw = chunks[2 if at % 2 else number]
        at = at // 2 % (len(raw) + 1)
        chunks[[name for name, _ in chunks].index(tag)] = (
            tag,
            raw[:at] + added + raw[at + removed :],
        )
    path = here / "t.trace"
    path.write_bytes(tf.pack(chunks))
    try:
        assert len(list(list_trace(Trace(path), callers=True))) >= 4
        assert images_seen(path, checks, max_states=16)[0].verdict == "pass"
    except CrashlineError as error:
        assert "trace" in str(error)


@seeded(1000)
@given(_edits)
def test_a_mutated_trace_is_refused_or_replayed(here, checks, edits):
    check_mutant(here, checks, edits)


@pytest.mark.soak
@seeded(50000)
@given(_edits)
def test_mutated_traces_at_length(here, checks, edits):
    check_mutant(here, checks, edits)
