"""Which crashes of a pool that the workload creates are excused."""

import pytest

from crashline.util.errors import CrashlineError
from support import tracefile as tf
from support.harness import merged_shards, replayed
from support.programs import POOL_BYTES, Program

MAGIC = 0
ROUTES = {
    "lazy": lambda trace, check: replayed(trace, check, "lazy"),
    "eager": replayed,
    "shards": lambda trace, check: merged_shards(trace, check, 4),
}


@pytest.fixture(params=ROUTES)
def judged(request, here, build):
    return lambda program: ROUTES[request.param](
        program.write(here / "t.trace"), program.check(build("rules"))
    )


def format_pool(program):
    program.store(table := program.new_word(), at="format:1")
    program.persist(table)
    program.store(MAGIC, at="format:2")
    program.persist(MAGIC)
    program.rules.append(f"{MAGIC}:is-set:{MAGIC}")


def formatted(*, flushes=True):
    program = Program(creates_pool=True)
    format_pool(program)
    program.publish({"put:3": flushes})
    return program


def test_only_the_crashes_before_the_first_consistent_state_are_excused(judged):
    report = judged(formatted())
    assert report.verdict == "pass" and report.exhaustive and report.formatting_states
    (finding,) = judged(formatted(flushes=False)).findings
    assert "made-up.c:3" in finding.sources


@pytest.mark.parametrize(("old", "verdict"), [(b"\0", "pass"), (b"\1", "fail")])
def test_a_pool_that_had_contents_has_no_excuse(judged, old, verdict):
    program = formatted()
    program.initial = old * POOL_BYTES
    program.events.insert(0, tf.Event(tf.RESIZE, offset=0))
    assert judged(program).verdict == verdict


def test_a_whole_run_is_never_excused(judged):
    program = Program(creates_pool=True)
    program.publish({"put:3": False})
    format_pool(program)
    program.store(MAGIC)  # which changes nothing
    with pytest.raises(CrashlineError, match="--setup"):
        judged(program)


@pytest.mark.parametrize("verb", ["crashes", "needs"])
def test_a_recovery_that_dies_on_a_pool_that_it_has_recognised(judged, verb):
    """Until its first log is written, the pool is refused; or else it kills recovery."""
    program = Program(creates_pool=True)
    format_pool(program)
    program.store(log := program.new_word(), at="start_log:7")
    program.persist(log)
    program.rules.append(f"{MAGIC}:{verb}:{log}")
    program.publish({"put:3": True})
    outcomes = [finding.outcome for finding in judged(program).findings]
    assert outcomes == (["was killed by SIGSEGV"] if verb == "crashes" else [])


def test_the_first_consistent_state_may_be_left_again_before_any_fence(judged):
    program = Program(creates_pool=True)
    program.rules = [f"{MAGIC}:is-set:{MAGIC}", "1:equals:2"]
    for word in (MAGIC, 1, 2):
        program.store(word, at=f"format:{word + 1}")
    program.persist(MAGIC)
    program.publish({"put:9": True})
    assert judged(program).verdict == "fail"


def closed_at_the_end(program, closing_word, value):
    """Only the closed pool recovers, and a time stamp is stored after that."""
    program.store(closing_word, value, at="close:20")
    program.persist(closing_word)
    program.publish({"stamp:30": True})
    return program


@pytest.mark.parametrize("recovers", [False, True])
def test_a_recovery_that_refuses_every_pool_that_is_marked_open(judged, recovers):
    program = Program(creates_pool=True)
    program.store(is_open := program.new_word(), at="open:10")
    program.persist(is_open)
    format_pool(program)
    if not recovers:
        program.rules.append(f"{is_open}:equals:{program.new_word()}")
    closed_at_the_end(program, is_open, 0)
    if recovers:
        assert judged(program).verdict == "pass"
    else:
        with pytest.raises(CrashlineError, match="cannot be told"):
            judged(program)


@pytest.mark.parametrize("recovers", [False, True])
def test_a_recovery_that_refuses_every_pool_that_is_not_marked_closed(judged, recovers):
    program = Program(creates_pool=True)
    format_pool(program)
    for _ in range(2):
        program.publish({"put:3": True})
    is_closed = program.new_word()
    if not recovers:
        program.rules.append(f"{is_closed}:is-set:{is_closed}")
    closed_at_the_end(program, is_closed, 1)
    if recovers:
        assert judged(program).verdict == "pass"
    else:
        with pytest.raises(CrashlineError, match="cannot be told"):
            judged(program)
