"""One order of events across threads and processes, each with its stack."""

import struct

import pytest

from crashline.trace.reading import Trace
from crashline.trace.symbols import place
from support import tracefile as tf
from support.harness import events_of, images_seen, line_of, recorded


def test_racing_increments_are_logged_in_the_order_that_memory_saw(here, build):
    stores = events_of(recorded(build("processes"), "racing"), tf.STORE)
    assert [struct.unpack("<Q", e.payload)[0] for e in stores] == list(range(1, 80001))
    assert len({event.thread for event in stores}) == 4
    assert len({event.pid for event in stores}) == 3


def test_children_that_are_stopped_and_killed_lose_no_store(here, build):
    stores = events_of(recorded(build("processes"), "killing"), tf.STORE)
    for offset in (0, 64):
        values = {struct.unpack("<Q", e.payload)[0] for e in stores if e.offset == offset}
        assert values == set(range(1, max(values) + 1))
    assert max(values) == 40


def test_a_child_that_outlives_the_workload_is_waited_for(here, build):
    assert len(events_of(recorded(build("processes"), "orphan"), tf.STORE)) == 1


def test_a_death_flushes_nothing(here, build, checks):
    trace = recorded(build("processes"), "dying_flusher")
    assert len(events_of(trace, tf.DEATH)) == 2
    _, images = images_seen(trace, checks)
    assert (0, 1) in {(image[0], image[64]) for image in images}


@pytest.mark.parametrize("flags", [(), ("-O2",), ("-static",), ("-gdwarf-4", "-no-pie")])
def test_one_instruction_gets_the_stack_of_each_caller(here, build, flags):
    path = recorded(build("processes", *flags), "callers")
    trace = Trace(path)
    stacks = [[place(f) for f in trace.users_stack(e.stack)[:2]] for e in events_of(path, tf.STORE)]
    inside, first, second = (
        line_of("processes", tag) for tag in ("inside put", "first caller", "second caller")
    )
    assert stacks == [[inside, first], [inside, second]] * 2


def test_a_file_lock_on_the_pool_outlasts_a_recorded_write(here, build):
    assert len(events_of(recorded(build("file_lock")), tf.STORE)) == 1
