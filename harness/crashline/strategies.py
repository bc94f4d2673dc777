"""Hypothesis strategies for workloads of your own data structure. See docs/python.md."""

from collections.abc import Iterable

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st

_EDGES = (8, 64, 256, 4096)

SLOW_EXAMPLES = settings(
    max_examples=20,
    deadline=None,
    report_multiple_bugs=False,
    suppress_health_check=[HealthCheck.too_slow],
    phases=[Phase.explicit, Phase.reuse, Phase.generate, Phase.shrink],
)
"""Settings for examples that take a second or more each."""

Operation = tuple[object, ...]
"""Its name, then its arguments."""


class Script(tuple[Operation, ...]):
    """Operations in order, as a program takes them."""

    __slots__ = ()

    @property
    def words(self) -> list[str]:
        """For a command line: `put 1 10 get 1`."""
        return [str(word) for operation in self for word in operation]

    @property
    def text(self) -> str:
        """For standard input: one operation a line."""
        return "".join(" ".join(map(str, operation)) + "\n" for operation in self)

    def __repr__(self) -> str:
        return f"Script({list(self)!r})"


def operation(name: str, *arguments: st.SearchStrategy[object]) -> st.SearchStrategy[Operation]:
    return st.tuples(st.just(name), *arguments)


def scripts(
    *operations: st.SearchStrategy[Operation],
    start: Iterable[Operation] = (),
    min_size: int = 1,
    max_size: int = 8,
) -> st.SearchStrategy[Script]:
    """Each begins with `start`. A script that stores nothing is an error, not a pass, so put an
    operation that stores there if some do not."""
    if not operations:
        raise ValueError("scripts() needs at least one operation().")
    first = list(start)
    rest = st.lists(st.one_of(operations), min_size=min_size, max_size=max_size)
    return rest.map(lambda drawn: Script(first + drawn))


def keys(count: int = 8) -> st.SearchStrategy[int]:
    """From 0, and few enough that operations meet on them."""
    return st.integers(0, count - 1)


def sizes(most: int = 8192) -> st.SearchStrategy[int]:
    """From 1, and often just beside the size of a word, a cache line or a page."""
    near = [edge + by for edge in _EDGES for by in (-1, 0, 1) if edge + by <= most]
    return st.sampled_from([1, *near]) | st.integers(1, most)
