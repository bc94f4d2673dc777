"""What the recorder logs for each kind of instruction. Every recording also checks that the
events add up to the final pool."""

import struct

import pytest

from support import tracefile as tf
from support.harness import crashline, events_of, new_pool, recorded
from support.tracefile import ATOMIC, JOINED, NON_TEMPORAL

PATTERN = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdef"


def word(value):
    return struct.pack("<Q", value)


def masked(offset):
    return [(offset, b"AB", NON_TEMPORAL), (offset + 3, b"D", NON_TEMPORAL | JOINED)]


STORES = {
    "scalars": [(1, b"\1", 0), (2, b"\2\0", 0), (4, b"\3\0\0\0", 0), (60, word(4), 0)],
    "vectors": [(3, PATTERN[:16], 0), (64, PATTERN, 0)],
    "masked_lanes": [(0, PATTERN[:8], 0), (16, PATTERN[16:24], JOINED)],
    "masked_bytes": [*masked(0), *masked(64), *masked(128)],
    "strings": [(0, PATTERN[:20], 0), (20, b"\xff" * 24, 0), (44, b"\xff", 0)],
    "backwards": [(0, PATTERN[:20], 0)],
    "x87": [
        (0, struct.pack("<f", 1), 0),
        (8, struct.pack("<d", 1), 0),
        (16, word(1 << 63) + b"\xff\x3f", 0),
    ],
    "atomics": [
        (0, word(5), ATOMIC),
        (8, b"\7\0\0\0", ATOMIC),
        (0, word(6), ATOMIC),
        (32, word(1) + word(6), ATOMIC),
    ],
    "non_temporal": [
        (0, b"\x09\0\0\0", NON_TEMPORAL),
        (16, PATTERN[:16], NON_TEMPORAL),
        (32, PATTERN[:16], NON_TEMPORAL),
        (64, PATTERN, NON_TEMPORAL),
    ],
    "faulting": [(8, word(2), 0)],
    "features": [(0, word(3 << 23), 0)],
}


def whole_stores(trace):
    """Valgrind may pause within a rep, and the trace then has it in adjoining events."""
    stores = []
    for event in events_of(trace, tf.STORE):
        offset, data, flags = stores[-1] if event.flags & JOINED else (-1, b"", 0)
        if offset + len(data) == event.offset:
            stores[-1] = (offset, data + event.payload, flags)
        elif event.offset + len(event.payload) == offset:
            stores[-1] = (event.offset, event.payload + data, flags)
        else:
            stores.append((event.offset, event.payload, event.flags))
    return stores


@pytest.mark.parametrize("case", STORES)
def test_stores(here, build, case):
    assert whole_stores(recorded(build("instructions"), case)) == STORES[case]


def test_a_rep_that_outlasts_a_time_slice_is_one_store_cut_between_words(here, build):
    trace = recorded(build("instructions"), "long_string", size=1 << 20)
    events = events_of(trace, tf.STORE)
    assert whole_stores(trace) == [(3, b"\7" * 1_000_000, 0)]
    assert len(events) > 1
    assert all(event.offset % 8 == 0 for event in events[1:])


def test_fxsave_is_one_store(here, build):
    first, *rest = events_of(recorded(build("instructions"), "saved_state"), tf.STORE)
    assert not first.flags & JOINED and all(event.flags & JOINED for event in rest)
    assert sum(len(event.payload) for event in (first, *rest)) >= 416


@pytest.mark.parametrize("kind", ["clflush", "clflushopt", "clwb"])
def test_each_addressing_form_of_a_flush(here, build, kind):
    flushes = events_of(recorded(build("instructions"), f"{kind}_forms"), tf.FLUSH)
    flags = getattr(tf, kind.upper())
    assert [(e.flags, e.offset) for e in flushes] == [(flags, 64 * line) for line in range(12)]


def test_only_real_fences_are_logged(here, build):
    events = events_of(recorded(build("instructions"), "fences"), tf.FLUSH, tf.FENCE)
    assert [(event.kind, event.flags) for event in events] == [
        (tf.FENCE, tf.SFENCE),
        (tf.FENCE, tf.MFENCE),
        (tf.FLUSH, tf.CLWB),
        (tf.FENCE, tf.LOCKED),
    ]


def test_an_instruction_that_cannot_be_decoded_is_refused(here, build):
    workload = [build("instructions"), "{pool}", "undecodable"]
    result = crashline("record", "--pool", new_pool(), "-o", "t.trace", "--", *workload)
    result.refused("could not decode", "undecodable", "AVX-512")
    assert not (here / "t.trace").exists()
