"""Mappings, changes of size, the kernel's writes and syncs: P8 and P11."""

import os
import struct
import subprocess

import pytest

from crashline.recording.recorder import record
from crashline.settings import Target
from crashline.util.errors import CrashlineError
from support import tracefile as tf
from support.harness import crashline, events_of, images_seen, new_pool, recorded, replayed

PAGE = 4096


def stored(trace):
    return [(e.offset, int.from_bytes(e.payload, "little")) for e in events_of(trace, tf.STORE)]


def test_several_mappings_at_offsets_and_none_that_is_private(here, build):
    trace = recorded(build("files"), "offsets", size=3 * PAGE)
    assert stored(trace) == [(2 * PAGE + 8, 1), (16, 2), (2 * PAGE, 3)]
    mapped = [(e.offset, struct.unpack_from("<Q", e.payload)[0]) for e in events_of(trace, tf.MAP)]
    assert mapped == [(0, 3 * PAGE), (2 * PAGE, PAGE)]


def test_a_mapping_that_moves_and_grows(here, build):
    assert stored(recorded(build("files"), "remapped", size=3 * PAGE)) == [(PAGE, 1), (2 * PAGE, 2)]


def test_map_sync_is_granted(here, build):
    native = subprocess.run([build("files"), new_pool(), "synchronous_mapping"])
    assert native.returncode != 0
    assert stored(recorded(build("files"), "synchronous_mapping")) == [(0, 1)]


@pytest.mark.parametrize("search", ["eager", "lazy"])
def test_a_sparse_pool_of_64_gib_stays_sparse(here, build, search):
    trace = recorded(build("files"), "huge", size=64 << 30)
    assert stored(trace) == [((64 << 30) - 8, 1)]
    assert trace.stat().st_size < 2000
    report = replayed(trace, f"{build('files')} huge", search)
    assert (report.verdict, report.states_covered, report.search) == ("pass", "2", search)


def test_a_pool_that_is_created_and_grown(here, build):
    trace = recorded(build("files"), "created", size=None)
    assert [(e.kind, e.offset) for e in events_of(trace, tf.STORE, tf.RESIZE)] == [
        (tf.RESIZE, 0),
        (tf.RESIZE, PAGE),
        (tf.STORE, 0),
        (tf.RESIZE, 2 * PAGE),
        (tf.STORE, PAGE),
    ]


def test_shrinking_drops_what_lay_past_the_end(here, build, checks):
    _, images = images_seen(recorded(build("files"), "shrunk", size=128), checks)
    before = [(b"\xff" * 8 * x).ljust(64, b"\0") + bytes([y]) for x in (0, 1) for y in (0, 1)]
    assert set(images) == {
        *(image.ljust(128, b"\0") for image in before),
        bytes(4),
        b"\xff" * 4,
        b"\xff" * 4 + bytes(124),
    }


def test_the_kernels_writes(here, build):
    events = events_of(recorded(build("files"), "kernel_writes"), tf.STORE)
    assert {event.flags for event in events} == {tf.KERNEL}
    assert [(event.offset, event.payload) for event in events] == [
        (5, b"read"),
        (100, b"pwrite"),
        (200, b"write"),
        (205, b"writev"),
        (300, b"splice"),
        (400, b"pwrite"),
        (211, b"read"),
        (100, b"\0\0"),
        (PAGE, b"append"),
    ]


def test_syncs_of_the_pool_and_no_others(here, build):
    events = events_of(recorded(build("files"), "syncs", size=3 * PAGE), tf.SYNC)
    assert [(e.flags, e.offset, *struct.unpack("<Q", e.payload)) for e in events] == [
        (tf.MSYNC, PAGE, 2 * PAGE),
        (tf.FSYNC, 0, 3 * PAGE),
        (tf.FSYNC, 0, 3 * PAGE),
        (tf.SYNC_WRITE, 8, 5),
        (tf.SYNC_WRITE, 16, 4),
    ]


def test_a_file_moved_to_the_pools_path_is_refused(here, build):
    with pytest.raises(CrashlineError, match=r"moved or linked .* --setup"):
        recorded(build("files"), "moved_in")


def test_a_write_that_was_not_recorded_is_refused_with_its_offset(here, build):
    for name in ("go", "done"):
        os.mkfifo(name)
    script = "cat go; printf x | dd of=test.pool bs=1 seek=1234 conv=notrunc; : >done"
    pool = new_pool()
    with subprocess.Popen(script, shell=True):
        workload = [build("files"), "{pool}", "outsider"]
        result = crashline("record", "--pool", pool, "-o", "t.trace", "--", *workload)
    result.refused("offset 1234")
    assert not (here / "t.trace").exists()


@pytest.mark.parametrize("annotations", [False, True])
def test_pmdk_uses_clwb_and_annotates_only_when_asked(here, build, monkeypatch, annotations):
    monkeypatch.setenv("PMREORDER_EMIT_LOG", "1")
    workload = (str(build("applog", "-lpmem")), "run", "{pool}", "2")
    record(Target(new_pool(65536), workload, annotations=annotations), here / "t.trace")
    assert {event.flags for event in events_of(here / "t.trace", tf.FLUSH)} == {tf.CLWB}
    markers = {event.payload for event in events_of(here / "t.trace", tf.MARKER)}
    assert (b"pmem_memcpy_persist.BEGIN" in markers) == annotations
    assert f"annotations: {'on' if annotations else 'off'}" in crashline("show", "t.trace").out
