"""Every way to write a pool is recorded, or refused by name."""

from itertools import accumulate
from pathlib import Path

import pytest

from crashline.util.errors import CrashlineError
from support import tracefile as tf
from support.harness import crashline, events_of, new_pool, recorded, replayed

PAGE = 4096
LAST_STORE = (0, b"\1" + bytes(7))


def stores(build, case):
    trace = recorded(build("writers"), case, size=2 * PAGE)
    return [(event.offset, event.payload) for event in events_of(trace, tf.STORE)]


def test_the_kernels_stores_to_the_callers_own_memory(here, build):
    assert stores(build, "own_memory") == [
        (PAGE, b"wr"),
        (PAGE + 8, b"itten\0"),
        (PAGE + 16, b"wri"),
        (PAGE + 24, b"f\0\0\0"),
        (8, b"writ"),
        LAST_STORE,
    ]


def test_the_kernels_stores_to_another_process(here, build):
    assert stores(build, "childs_memory") == [
        (PAGE, b"wr"),
        (PAGE + 8, b"itten\0"),
        (PAGE + 16, b"p" + bytes(7)),
        LAST_STORE,
    ]


def test_threads_and_processes_that_share_a_position(here, build):
    offsets, payloads = zip(*stores(build, "shared_position"), strict=True)
    assert offsets == tuple(accumulate(map(len, payloads), initial=0))[:-1]
    assert len(payloads) == 800 and all(b"written".startswith(each) for each in payloads)


@pytest.mark.parametrize(
    "case",
    [
        "uring_elsewhere",
        "uring_offering_stack",
        "aio_elsewhere",
        "harmless_ioctls",
        "many_threads",
        pytest.param("most_threads", marks=pytest.mark.soak),
    ],
)
def test_what_leaves_the_pool_alone_goes_ahead(here, build, case):
    assert stores(build, case) == [LAST_STORE]


@pytest.mark.parametrize(
    ("case", "name"),
    [
        ("uring_write", "through io_uring"),
        ("uring_polled_write", "through io_uring"),
        ("uring_sync", "through io_uring"),
        ("uring_read_into_mapping", "through io_uring"),
        ("uring_fixed_file", "through io_uring"),
        ("uring_truncating_open", "through io_uring"),
        ("uring_offering_pool", "to io_uring as a buffer"),
        ("aio_write", "io_submit"),
        ("aio_read_into_mapping", "io_submit"),
        ("loop_device", "a loop device"),
        ("punching_ioctl", "ioctl 0x40305829"),
        ("second_mapping", "mremap"),
        ("clzero", "does not know clzero"),
        ("movdiri", "does not know movdiri"),
        pytest.param("too_many_threads", "more than 4096 threads", marks=pytest.mark.soak),
    ],
)
def test_what_cannot_be_recorded_is_refused_by_name(here, build, case, name):
    with pytest.raises(CrashlineError, match=name):
        stores(build, case)


@pytest.mark.parametrize(("read_only", "status"), [("0", 2), ("1", 0)])
def test_a_pool_that_already_backs_a_loop_device(here, build, read_only, status):
    # Attaching a real one takes root, so this folder stands for /sys/block.
    Path("block/loop3/loop").mkdir(parents=True)
    Path("block/loop3/loop/backing_file").write_text(f"{here / new_pool()}\n")
    Path("block/loop3/ro").write_text(f"{read_only}\n")
    prefix = ["unshare", "-rm", "sh", "-c", 'mount --bind block /sys/block && exec "$@"', "sh"]
    workload = [build("writers"), "{pool}", "harmless_ioctls"]
    result = crashline("record", "--pool", "test.pool", "-o", "t", "--", *workload, prefix=prefix)
    assert result.status == status
    assert ("/dev/loop3" in result.err) == (status == 2)


def test_a_dax_device_has_no_sync(here, build):
    trace = recorded(build("writers"), "failing_syncs", aliases=("/dev/dax0.0",))
    assert [event.kind for event in events_of(trace, tf.STORE, tf.SYNC)] == [tf.STORE]


@pytest.mark.parametrize(("alias", "verdict"), [("/dev/dax0.0", "fail"), ("/dev/pool", "pass")])
def test_recovery_on_a_dax_device_has_no_sync_either(here, build, alias, verdict):
    trace = recorded(build("writers"), "harmless_ioctls", aliases=(alias,))
    check = f"{build('writers')} recover_with_msync {alias} #{{pool}}"
    assert replayed(trace, check, "lazy", depth=2).verdict == verdict
