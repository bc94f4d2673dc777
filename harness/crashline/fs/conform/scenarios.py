"""The scenarios that both directions run, in the terms of tla/abstract/Operations.tla."""

import ctypes
import stat
from dataclasses import dataclass
from functools import cache
from itertools import count
from random import Random
from typing import NamedTuple

from crashline.fs.library import installed
from crashline.tlc.notation import (
    NIL,
    function,
    record,
    sequence,
    set_of,
    text,
)
from crashline.tlc.values import Value

ROWS, SLOTS = 29, 7
ROOT = "root"
PROCESSES = ("p1", "p2", "p3")
OBJECTS = {"i": 7, "e": 14, "b": 2}

DIRECTORY_IDS = ("D", "E", "N")
MODES = {
    ROOT: stat.S_IFDIR | 0o755,
    **{name: stat.S_IFDIR | 0o700 + n for n, name in enumerate(DIRECTORY_IDS)},
    **{name: stat.S_IFREG | 0o600 + n for n, name in enumerate("FGKXY")},
}
"""An inode has no room for the model's id, so its mode stands for it."""

FILLERS = [[f"{letter}{n}" for n in range(1, SLOTS)] for letter in "fg"]
_FIRST_ROWS = {3: ["a", "c", *FILLERS[0]], 17: ["b", "d", *FILLERS[1]]}


def _rows_of(spelling: str) -> list[int]:
    """The rows of a name at the first three levels of a directory, from 0 (spec/fs-format.md)."""
    digest = ctypes.CDLL(str(installed("lib/libsimurghfs.so"))).XXH3_64bits
    digest.restype = ctypes.c_uint64
    hashed: int = digest(spelling.encode(), ctypes.c_size_t(len(spelling)))
    return [(hashed * ROWS**level >> 64) % ROWS for level in (1, 2, 3)]


@cache
def spellings() -> dict[str, str]:
    """Real names for those of the spec, which share rows as they do: `a` with `c`, `b` with `d`."""
    return {
        name: next(it for n in count() if _rows_of(it := f"{name}-{n}")[0] == row)
        for row, names in _FIRST_ROWS.items()
        for name in names
    }


def setup_constant() -> Value:
    rows = {name: [str(row + 1) for row in _rows_of(it)] for name, it in spellings().items()}
    return record(
        tree=sequence([]),
        script=function({text(process): sequence([]) for process in PROCESSES}),
        dirs=set_of(map(text, DIRECTORY_IDS)),
        inodes=str(OBJECTS["i"]),
        entries=str(OBJECTS["e"]),
        blocks=str(OBJECTS["b"]),
        rows=str(ROWS),
        width=str(SLOTS),
        hash=record(**{name: sequence(levels) for name, levels in rows.items()}),
    )


Place = tuple[str, str]
"""A directory's id and a name."""


class Operation(NamedTuple):
    kind: str
    source: Place | None
    target: Place | None
    id: str | None = None

    @property
    def places(self) -> list[Place]:
        return [place for place in (self.source, self.target) if place]

    @property
    def value(self) -> Value:
        source, target = (sequence(map(text, p)) if p else NIL for p in (self.source, self.target))
        return record(kind=text(self.kind), id=text(self.id), to=target, **{"from": source})

    def __str__(self) -> str:
        places = [name if where == ROOT else f"{where}/{name}" for where, name in self.places]
        return " ".join([self.kind, *places, *filter(None, [self.id])])


def parse_operation(words: str) -> Operation:
    """As `Operation` prints: `create a F`, `rename a D/b`. D is an id and no path."""
    kind, *rest = words.split()
    places = [(word.rpartition("/")[0] or ROOT, word.rpartition("/")[2]) for word in rest]
    if kind == "create":
        return Operation(kind, None, places[0], rest[1])
    return Operation(kind, places[0], places[1] if len(places) > 1 else None)


@dataclass(frozen=True)
class Scenario:
    name: str
    setup: tuple[Operation, ...]
    scripts: tuple[tuple[Operation, ...], ...]
    steps: int
    """The first crash comes within this many steps. With 0 the scenario is never crashed."""
    full: bool = False
    """The file `a` takes all free blocks. The library tries a call again after ENOSPC."""
    allocation_independent: bool = True
    """Whether the outcome is independent of which objects the allocator picks."""

    @property
    def processes(self) -> tuple[str, ...]:
        return PROCESSES[: len(self.scripts)]


def _scenario(
    name: str, steps: int, *parts: str, full: bool = False, allocation_independent: bool = True
) -> Scenario:
    setup, *scripts = (tuple(map(parse_operation, filter(None, p.split(";")))) for p in parts)
    return Scenario(name, setup, tuple(scripts), steps, full, allocation_independent)


def _full_row(where: str = "") -> str:
    return f"create {where}a F;" + ";".join(f"link {where}a {where}{f}" for f in FILLERS[0])


_GROWN = f"create b D;{_full_row('D/')};link D/a D/c;" + ";".join(
    f"unlink D/{name}" for name in ("a", "c", *FILLERS[0])
)

SINGLE_CALLS = [
    _scenario("create", 14, "", "create a X"),
    _scenario("unlink", 14, "create a F", "unlink a"),
    _scenario("replace", 24, "create a F;create b G", "rename b a"),
]
"""Short, so that every one of their steps can be tampered with."""

SCENARIOS = [
    *SINGLE_CALLS,
    _scenario("rival creates", 20, "", "create a X", "lookup a;create a Y", "lookup a"),
    _scenario("mkdir", 30, "", "create a N;create N/b X", "lookup a"),
    _scenario("a row grows", 25, _full_row(), "create c X", "link a c;lookup c"),
    _scenario("a rename grows a row", 30, _full_row(), "rename a c", "lookup c;lookup a"),
    _scenario("two names go", 25, "create a F;link a b", "unlink a", "unlink b", "lookup a"),
    _scenario("link", 30, "create a F", "link a b", "unlink a;create a X"),
    _scenario(
        "opposite renames", 30, "create a F;create b G", "rename a b", "rename b a", "lookup b"
    ),
    _scenario(
        "opposite moves", 40, "create a F;create b D;create D/a G", "rename a D/a", "rename D/a a"
    ),
    _scenario("directories move", 40, "create a D;create b E", "rename a E/a", "rename b D/a"),
    _scenario("a grown directory goes", 90, _GROWN, "rmdir b", "lookup D/a;lookup b"),
    _scenario("rmdir and a create in it", 50, "create a D", "rmdir a", "create D/a X"),
    _scenario("no room", 0, _full_row(), "create c X;create c X", "lookup c", full=True),
    _scenario(
        "two renames at once",
        35,
        "create a F;create b G",
        "rename a c",
        "rename b d",
        allocation_independent=False,
    ),
    _scenario(
        "a directory's inode is used again",
        90,
        "create a D",
        "rmdir a",
        "create D/a X",
        "create b N;lookup a",
        allocation_independent=False,
    ),
]

_CRASHES = [
    (),
    ("death",),
    ("death", "death"),
    ("power",),
    ("death", "power"),
    ("power", "death", "power"),
]
_LATER_STEPS_MAX = 9


class ScenarioRun(NamedTuple):
    """One run of a scenario. Each crash has a kind, and its distance in steps from the last."""

    scenario: Scenario
    seed: int
    crashes: tuple[tuple[str, int], ...]

    def __str__(self) -> str:
        crashes = ", then ".join(kind for kind, _ in self.crashes) or "no crash"
        return f"'{self.scenario.name}' with {crashes}"


def scenario_runs(scenarios: list[Scenario], seed: int) -> list[ScenarioRun]:
    rng = Random(seed)
    return [
        ScenarioRun(
            scenario,
            rng.randrange(1, 1 << 16),
            tuple(
                (kind, rng.randint(1, _LATER_STEPS_MAX) if n else rng.randint(3, scenario.steps))
                for n, kind in enumerate(kinds)
            ),
        )
        for scenario in scenarios
        for kinds in (_CRASHES if scenario.steps else _CRASHES[:1])
    ]
