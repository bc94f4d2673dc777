"""Hypothesis strategies for workloads that are longer than `--seq` can reach."""

import random
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from hypothesis import HealthCheck, Phase, find, settings
from hypothesis import strategies as st
from hypothesis.errors import Flaky, NoSuchExample

from crashline.fs.sequences import SAME_ROW, Builder
from crashline.fs.workload import SIGNATURES, Call, Workload

DEFAULT_WEIGHTS = {
    **dict.fromkeys(("create", "rename", "append"), 3),
    **dict.fromkeys(("mkdir", "unlink", "link", "write", "truncate"), 2),
    **dict.fromkeys(("rmdir", "symlink", "chmod", "utimens", "fallocate", "punch", "remount"), 1),
    **dict.fromkeys(("open", "close"), 1),
}

_FILES = ["foo", "bar", "A/foo", "B/bar", "A/C/foo", "o" * 100, *(f"A/{n}" for n in SAME_ROW)]
_DIRECTORIES = ["A", "B", "A/C", "B/C"]
_EDGES = [1, 7, 64, 1024, 4095, 4096, 4097, 9000]
_SHRINKING_SECONDS_MAX = 30


@st.composite
def _calls(draw: st.DrawFn, verbs: list[str]) -> Call:
    verb = draw(st.sampled_from(verbs))
    on_directories = verb in ("mkdir", "rmdir") or (verb == "rename" and draw(st.booleans()))
    paths, numbers, descriptor = [], [], 0
    for kind in SIGNATURES[verb].split():
        if kind == "@N" or (kind == "FILE" and draw(st.integers(0, 4)) == 4):
            descriptor = draw(st.integers(1, 2))
        elif kind in ("PATH", "FILE", "TARGET"):
            paths.append(draw(st.sampled_from(_DIRECTORIES if on_directories else _FILES)))
        elif kind == "MODE":
            numbers.append(draw(st.sampled_from([0o600, 0o755, 0o6777])))
        elif kind == "LENGTH" and verb in ("write", "punch"):
            # Each word that is overwritten doubles the states that recovery can tell apart.
            numbers.append(draw(st.integers(1, 24)))
        else:
            numbers.append(draw(st.sampled_from(_EDGES) | st.integers(kind == "LENGTH", 12000)))
    return Call(verb, tuple(paths), tuple(numbers), descriptor)


def _with_prerequisites(calls: list[Call]) -> Workload:
    builder = Builder()
    for call in calls:
        builder.add_operation(call, [])
    return Workload(builder.calls, 512 << 10, "random: " + "; ".join(map(str, calls))[:100])


def workloads(
    length: int = 12, weights: Mapping[str, int] = DEFAULT_WEIGHTS
) -> st.SearchStrategy[Workload]:
    """Up to `length` calls, each kind about as often as its weight says."""
    verbs = [verb for verb, weight in weights.items() for _ in range(weight)]
    return st.lists(_calls(verbs), min_size=1, max_size=length).map(_with_prerequisites)


def _search(
    strategy: st.SearchStrategy[Workload], count: int, seed: int, fails: Callable[[Workload], bool]
) -> None:
    options = settings(
        max_examples=count,
        database=None,
        deadline=None,
        phases=[Phase.generate, Phase.shrink],
        suppress_health_check=list(HealthCheck),
    )
    with suppress(NoSuchExample, Flaky):
        find(strategy, fails, settings=options, random=random.Random(seed))


def examples(strategy: st.SearchStrategy[Workload], count: int, seed: int) -> list[Workload]:
    """The same for the same seed. They are gathered first, to be checked in batches."""
    found: dict[Workload, None] = {}
    _search(strategy, count, seed, lambda workload: bool(found.setdefault(workload)))
    return list(found)


def shrink(
    strategy: st.SearchStrategy[Workload],
    count: int,
    seed: int,
    known: Mapping[Workload, int | None],
    failing_call: Callable[[Workload], int | None],
) -> list[tuple[Workload, int]]:
    """Takes Hypothesis through the same examples, whose failing calls are now `known`, and lets it
    shrink the first that fails. Returns all that failed on the way."""
    answers = dict(known)
    deadline = time.monotonic() + _SHRINKING_SECONDS_MAX

    def fails(workload: Workload) -> bool:
        if workload not in answers:
            answers[workload] = failing_call(workload) if time.monotonic() < deadline else None
        return answers[workload] is not None

    _search(strategy, count, seed, fails)
    return [(workload, number) for workload, number in answers.items() if number is not None]
