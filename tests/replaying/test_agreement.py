"""Every way to search a trace gives the same status."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crashline.util.errors import CrashlineError
from support import tracefile as tf
from support.harness import merged_shards, replayed
from support.programs import Program
from support.strategies import seeded

MAGIC = 0
WORDS = st.sampled_from([1, 8, 9, 16, 24])
RULES = st.builds("{}:{}:{}".format, WORDS, st.sampled_from(["needs", "equals", "crashes"]), WORDS)


@st.composite
def programs(draw):
    """Mostly careful ones, so that all three statuses are common."""
    program = Program(creates_pool=draw(st.booleans()))
    steps = draw(st.lists(st.tuples(WORDS, st.sampled_from([1, 1, 2, 0])), min_size=1, max_size=5))
    if not program.initial:
        steps.insert(draw(st.integers(0, len(steps))), (MAGIC, 1))
        program.rules.append(f"{MAGIC}:is-set:{MAGIC}")
    for line, (word, value) in enumerate(steps, 1):
        is_operation = word != MAGIC and draw(st.integers(0, 3)) == 0
        if is_operation:
            program.events.append(tf.Event(tf.MARKER, tf.BEGIN, payload=b"put"))
        program.store(word, value, at=f"main:{line}")
        if draw(st.integers(0, 3)) < 3:
            program.persist(word)
        if is_operation:
            program.events.append(tf.Event(tf.MARKER, tf.END))
    # The checker reads every word that is stored, and has some opinions.
    program.rules += [f"{word}:equals:{word}" for word, _ in steps]
    program.rules += draw(st.lists(RULES, max_size=2))
    return program


def status(route, *arguments):
    try:
        report = route(*arguments)
    except CrashlineError:
        return 2
    assert report.exhaustive
    return int(report.verdict == "fail")


def statuses_agreed_on(here, checker, examples):
    seen = set()

    @seeded(examples)
    @given(programs(), st.integers(2, 4))
    def agree(program, shards):
        trace, check = program.write(here / "t.trace"), program.check(checker)
        default = status(replayed, trace, check, "lazy")
        assert status(replayed, trace, check, "eager") == default
        assert status(merged_shards, trace, check, shards) == default
        seen.add(default)

    agree()
    return seen


def test_lazy_eager_and_merged_shards_agree(here, build):
    assert statuses_agreed_on(here, build("rules"), 12) == {0, 1, 2}


@pytest.mark.soak
def test_they_agree_at_length(here, build):
    assert statuses_agreed_on(here, build("rules"), 600) == {0, 1, 2}
