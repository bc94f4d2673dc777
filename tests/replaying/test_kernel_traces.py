"""The search of a kernel's trace: its selection of states, torn sectors, and whole ones."""

import itertools
import sys
from pathlib import Path

import pytest

from crashline.settings import Level
from support import tracefile
from support.harness import images_seen, replayed
from support.tracefile import BEGIN, END, FENCE, MARKER, NON_TEMPORAL, Event, store

SECTOR = 512
SIZE = 4 * SECTOR
FENCED = Event(FENCE)


def trace_of(*events, recorded_on="qemu fsdax"):
    path = Path("kernel.trace")
    return tracefile.write(path, bytes(SIZE), events, kernel="6.1", recorded_on=recorded_on)


def copy(sector, byte, sectors=1):
    return store(sector * SECTOR, bytes([byte]) * SECTOR * sectors, NON_TEMPORAL)


def sectors_of(image):
    """The byte that fills each sector, or None if it is torn."""
    contents = [set(image[start : start + SECTOR]) for start in range(0, SIZE, SECTOR)]
    return tuple(min(each) if len(each) == 1 else None for each in contents)


def checker(condition):
    """`s` has the set of bytes in each sector."""
    sectors = "d = open(sys.argv[1], 'rb').read(); s = [set(d[n:n + 512]) for n in (0, 512, 1024)]"
    return f'{sys.executable} -S -c "import sys; {sectors}; sys.exit(not ({condition}))" {{pool}}'


def test_whole_sectors_hold_a_prefix_of_their_stores_until_a_fence(here, checks):
    events = copy(0, 1, sectors=2), copy(1, 2), FENCED, copy(3, 3), FENCED
    report, images = images_seen(trace_of(*events, recorded_on="qemu sector"), checks)
    assert (report.exhaustive, report.tear) == (True, "sector")
    unfenced = {(*first, 0, 0) for first in itertools.product((0, 1), (0, 1, 2))}
    assert set(map(sectors_of, images)) == unfenced | {(1, 2, 0, 3)}


def test_the_selection_has_each_sector_alone_missing_and_torn(here, checks):
    report, images = images_seen(trace_of(copy(0, 1, sectors=4), FENCED), checks, max_states=128)
    assert (report.exhaustive, report.level) == (False, Level.POINTS)
    seen = set(map(sectors_of, images))
    for sector in range(4):
        for ours, others in ((1, 0), (0, 1), (None, 1)):
            assert tuple(ours if n == sector else others for n in range(4)) in seen
    assert len(images) < 32 and all(state.count(None) < 2 for state in seen)


def test_the_selection_has_pairs_of_copies(here, checks):
    copies = [
        Event(tracefile.STORE, NON_TEMPORAL, n * SECTOR, b"\1" * SECTOR, stack=n + 1)
        for n in range(4)
    ]
    _, images = images_seen(trace_of(*copies, FENCED), checks, max_states=31)
    assert set(map(sectors_of, images)) >= set(itertools.product((0, 1), repeat=4))


@pytest.mark.parametrize(
    ("condition", "recorded_on", "kinds"),
    [
        ("len(s[0]) == 1", "qemu fsdax", ["torn-sector"]),
        ("len(s[0]) == 1", "qemu sector", []),
        ("s[1] == {1} or s[0] != {1}", "qemu fsdax", ["check-failed"]),
        ("s[1] == {1} or s[0] != {1}", "qemu sector", ["check-failed"]),
    ],
)
def test_only_a_failure_that_needs_a_tear_is_a_torn_sector(here, condition, recorded_on, kinds):
    trace = trace_of(copy(0, 1, sectors=2), FENCED, recorded_on=recorded_on)
    report = replayed(trace, checker(condition), max_states=128)
    assert [finding.kind for finding in report.findings] == kinds


def test_a_torn_sector_hides_no_later_failure_of_the_same_code(here):
    trace = trace_of(copy(0, 1), FENCED, copy(1, 1, sectors=2), FENCED)
    report = replayed(trace, checker("len(s[0]) == 1 and (s[2] != {1} or s[1] == {1})"))
    assert sorted(finding.kind for finding in report.findings) == ["check-failed", "torn-sector"]


def test_what_is_not_durable_at_a_return_is_tried_first(here, checks):
    first = Event(MARKER, BEGIN, payload=b"a"), copy(0, 1), FENCED, Event(MARKER, END)
    second = Event(MARKER, BEGIN, payload=b"b"), copy(1, 2), FENCED, copy(2, 3), Event(MARKER, END)
    _, images = images_seen(trace_of(*first, *second, FENCED), checks, level=Level.POINTS)
    states = list(dict.fromkeys(map(sectors_of, images)))
    assert states[:2] == [(1, 2, 3, 0), (1, 2, 0, 0)]  # the final image, as the oracle's trial
    assert (0, 0, 0, 0) in states
