"""The cases in which pmemcheck or pmreorder differ from x86, as docs/migration.md lists them."""

import struct

import pytest

from pmemcheck.common import PMEMCHECK, at, found, linted, real_notes
from support import tracefile as tf
from support.harness import events_of, images_seen, new_pool

FLUSH, FENCE = "missing-flush", "missing-fence"
# What lint must find, and how many errors pmemcheck 1.0 counts (None: it crashes).
ROWS = {
    "evict": ([], 0),
    "nodrain": ([(FENCE, "A"), (FENCE, "B")], 0),
    "twolines": ([], 0),
    "opt_then_clflush": ([(FENCE, "A")], 0),
    "other_thread_fence": ([(FENCE, "A")], 0),
    "read_into": ([(FLUSH, "A")], 0),
    "x87": ([(FLUSH, "A")], 0),
    "x87_float": ([(FLUSH, "A")], 0),
    "straddle": ([(FLUSH, "A")], 1),
    "midline_flush": ([(FLUSH, "B")], 1),
    "movnt": ([], 1),
    "opt_then_lock": ([], 1),
    "raw_msync": ([], 1),
    "sameline": ([], 0),
    "wide": ([], 0),
    "forks": ([], 1),
    "cas16": ([], None),
    "pmem2_offset": ([], 0),
    "set_clean": ([], 0),
    "opt_nofence": ([(FENCE, "A")], 1),
    "marker_start": ([], 0),
    "deep_sync": ([], 0),
}
ONES = 2**64 - 1
# For the rows about images: two offsets, and every pair of words that a crash leaves there.
IMAGES = {
    "evict": (0, 64, {(0, 0), (0, 1), (1, 0), (1, 1)}),
    "twolines": (0, 64, {(0, 0), (0, 1), (1, 0), (1, 1)}),
    "sameline": (0, 8, {(0, 0), (1, 0), (1, 1)}),
    "wide": (0, 24, {(0, 0), (ONES, 0), (0, ONES), (ONES, ONES)}),
    "straddle": (56, 64, {(a, b) for a in (0, ONES >> 32 << 32) for b in (0, ONES >> 32)}),
    "set_clean": (0, 8, {(0, 0), (1, 0)}),
    "marker_start": (0, 64, {(0, 0), (1, 0), (1, 1)}),
}


@pytest.mark.parametrize("case", ROWS)
def test_row(here, program, checks, case):
    faults, pmemcheck_errors = ROWS[case]
    report = linted(program("gaps"), case, output=here / "t.trace")
    assert found(report.findings) == [(kind, at("gaps", f"{case} {tag}")) for kind, tag in faults]
    if case in IMAGES:
        *offsets, pairs = IMAGES[case]
        _, images = images_seen(here / "t.trace", checks)
        assert {tuple(struct.unpack_from("<Q", i, o)[0] for o in offsets) for i in images} == pairs
    if case == "pmem2_offset":
        assert [store.offset for store in events_of(here / "t.trace", tf.STORE)] == [4104]
    if PMEMCHECK:
        notes = real_notes(program("gaps"), new_pool(8192), case)
        assert (None if notes is None else len(notes)) == pmemcheck_errors
