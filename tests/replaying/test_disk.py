"""P12, against a second model of it and on LMDB."""

from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crashline.replaying.reproducing import reproduce
from support import tracefile as tf
from support.harness import crashline, events_of, images_seen, recorded, replayed
from support.strategies import seeded

SECTOR, POOL_BYTES = 512, 1100


def part_in(sector, event):
    low = max(event.offset, sector * SECTOR)
    high = min(event.offset + len(event.payload), (sector + 1) * SECTOR)
    return low, event.payload[low - event.offset : max(low, high) - event.offset]


def is_synced(low, data, later):
    """The engine takes a sync to cover whole words."""
    for events_since, event in enumerate(later):
        if event.kind == tf.SYNC:
            length, events_during = tf.sync_fields(event)
            overlaps = event.offset < low + len(data) and low < event.offset + length
            if overlaps and events_since > events_during:
                return True
    return False


def contents_of(sector, events):
    """Each prefix of the sector's stores that has all that were synced."""
    image, contents = bytearray(POOL_BYTES), []
    contents.append(bytes(image[sector * SECTOR :][:SECTOR]))
    for time, event in enumerate(events):
        low, data = part_in(sector, event) if event.kind == tf.STORE else (0, b"")
        if data:
            image[low : low + len(data)] = data
            contents = [] if is_synced(low, data, events[time:]) else contents
            contents.append(bytes(image[sector * SECTOR :][:SECTOR]))
    return contents


def all_images(events):
    return {
        b"".join(sectors)
        for count in range(len(events) + 1)
        for sectors in product(*(contents_of(n, events[:count]) for n in range(3)))
    }


_STORES = st.builds(
    tf.store,
    st.sampled_from([0, 8, 300, 440, 508, 512, 1020, 1024]),
    st.builds(lambda n, size: bytes([n]) * size, st.integers(0, 2), st.sampled_from([1, 8, 76])),
    st.sampled_from([0, tf.NON_TEMPORAL]),
)
_SYNCS = st.builds(
    tf.sync, st.sampled_from([0, 296, 512]), st.sampled_from([8, 512, 2048]), st.integers(0, 2)
)
_IGNORED = st.sampled_from([tf.Event(tf.FLUSH, tf.CLFLUSH), *tf.persist(0)])


@seeded(60)
@given(
    _STORES.filter(lambda store: any(store.payload)),
    st.lists(_STORES | _STORES | _SYNCS | _IGNORED, min_size=3, max_size=9),
)
def test_the_images_are_those_of_p12(here, checks, first, rest):
    trace = tf.write(here / "t.trace", bytes(POOL_BYTES), [first, *rest])
    report, images = images_seen(trace, checks, domain="disk")
    assert report.exhaustive and set(images) == all_images([first, *rest])


def test_only_a_sync_makes_anything_durable(here, build):
    program = build("foreign")
    check = f"{program} check_sectors"
    trace = recorded(program, "flushed_only")
    assert replayed(trace, check).verdict == "pass"
    lazy, eager = (replayed(trace, check, search, "disk") for search in ("lazy", "eager"))
    assert lazy.verdict == eager.verdict == "fail" and lazy.states_covered == eager.states_covered
    reproduce(trace, lazy.findings[0].id, here / "crash")
    assert (here / "crash").read_bytes() == b"\1" + bytes(4095)
    report = replayed(recorded(program, "synced", on_disk=True), check, "lazy", "disk")
    assert (report.verdict, report.tear) == ("pass", "sector")


def lmdb(program, oracle, *workload):
    target = ["--pool", "db", "--volatile", "db-lock", "--setup", f"{program} {{pool}} 1"]
    options = ["--domain", "disk", "--op-function", "mdb_txn_commit", "-j", "1", "-o", "t"]
    return crashline("run", *target, *oracle, *options, "--", program, "{pool}", *workload)


DUMP = ["--observe", "mdb_dump -n -p {pool}"]
# In either meta page: the main tree's root, and the number of the transaction.
ROOT_AT, NUMBER_AT = 0x80, 0x90


def test_lmdb_is_atomic_and_durable(here, build):
    result = lmdb(build("lmdb", "-llmdb"), DUMP, "3")
    assert (result.status, result.report["exhaustive"], result.report["operations"]) == (0, True, 3)


def test_lmdb_with_a_writable_map_can_be_read_and_is_sound_if_it_stores_the_number_last(
    here, build
):
    program = build("lmdb", "-llmdb")
    result = lmdb(program, ["--check", f"{program} {{pool}} check"], "3", "writemap")
    assert (result.status, result.report["exhaustive"]) == (0, True)

    # That order is the compiler's choice, and Debian 12's build has it wrong.
    stores = [e for e in events_of(here / "t", tf.STORE) if e.offset < 4096]
    root, number = (
        max(n for n, e in enumerate(stores) if 0 <= at - e.offset < len(e.payload))
        for at in (ROOT_AT, NUMBER_AT)
    )
    findings = crashline("replay", "t", "--domain", "disk", *DUMP).findings
    survivors = [s["offset"] for f in findings for s in f["steps"] if s["role"] == "survived"]
    assert survivors == ([NUMBER_AT] if number < root else [])
    # The old root is on the new free list, which only a further commit notices.
    writer = crashline("replay", "t", "--domain", "disk", "--check", f"{program} {{pool}} 1")
    assert writer.status == (number < root)


@pytest.mark.parametrize("flags", [["nosync"], ["writemap", "nosync"]], ids=" ".join)
def test_lmdb_loses_commits_without_syncs(here, build, flags):
    result = lmdb(build("lmdb", "-llmdb"), DUMP, "1", *flags)
    assert result.status == 1 and "not-durable" in {f["kind"] for f in result.findings}


def test_lmdb_must_have_its_lock_file_declared(here, build):
    workload = [build("lmdb", "-llmdb"), "{pool}", "1"]
    crashline("run", "--pool", "db", *DUMP, "--", *workload).refused("db-lock", "--volatile")


def test_a_pass_in_another_domain_than_the_traces_says_so(here, build):
    trace = recorded(build("foreign"), "flushed_only", on_disk=True)
    report = replayed(trace, f"{build('foreign')} check_sectors")
    assert report.verdict == "pass" and "recorded for a disk" in " ".join(report.warnings or [])
