"""Every sequence of N operations over a small tree, with what each needs put before it.

An operation is a call, and after `|` the state that it needs beyond the obvious: `file PATH`, or
`size PATH BYTES`. The first family follows the Automatic Crash Explorer of CrashMonkey and
Chipmunk; the others reach what that leaves out.
"""

import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache

from crashline.fs.posix.reference import State, step
from crashline.fs.posix.workload import DEFAULT_VOLUME_BYTES, Call, Workload, parse_call

SEQ_MAX = 3

SAME_ROW = ["n0", "n4", "n9", "n25", "n92", "n129", "n169", "n184", "n193", "n202"]
"""Names that share a row of a directory's first hash block. Seven fill it."""

_LONG = "long" * 40
_FILE_BYTES = 100


@dataclass(frozen=True)
class Family:
    name: str
    operations: list[str]
    setup: tuple[str, ...] = ()
    volume_bytes: int = DEFAULT_VOLUME_BYTES
    alone: bool = False
    """Each operation is tried by itself, whatever N is."""


_BASIC = """
    create foo; create bar; create A/foo; create A/bar; mkdir A; mkdir B; mkdir A/C; mkdir B/C
    unlink foo; unlink bar; unlink A/foo; unlink A/bar; rmdir A; rmdir B; rmdir A/C
    link foo bar; link foo A/bar; link A/foo bar; link A/foo A/bar; link bar foo
    rename foo bar; rename foo A/bar; rename A/foo bar; rename A/foo A/bar; rename bar foo
    rename A/foo B/foo; rename A/bar foo; rename foo bar | file bar
    rename foo A/bar | file A/bar; rename A/foo bar | file bar
    rename A B; rename B A; rename A/C B/C; rename B A/C; rename A/C B
    symlink foo s; symlink A/foo A/s; rename s A/s; unlink s; chmod foo 600; utimens A 7
    append foo 1; append foo 1024; append A/foo 4096; append A/foo 13
    write foo 59 11 | size foo 100; write A/foo 4090 13 | size A/foo 4097; write foo 8190 7
    truncate foo 0; truncate foo 33; truncate A/foo 9000; truncate A/foo 4096 | size A/foo 4097
    fallocate foo 0 8192; fallocate A/foo 4000 200; punch foo 61 9 | size foo 100
    punch A/foo 4096 4096 | size A/foo 8193
"""


def _split(text: str) -> list[str]:
    return [part.strip() for part in text.replace("\n", ";").split(";") if part.strip()]


FAMILIES = [
    Family("basic", _split(_BASIC)),
    Family(
        "long names",
        _split(
            f"create {_LONG}; rename foo {_LONG}; rename {_LONG} A/{'x' * 255}; unlink {_LONG};"
            f"link {_LONG} {'y' * 47}; symlink {_LONG}/{_LONG} s"
        ),
    ),
    Family(
        "two descriptors",
        _split(
            "append @1 1024; truncate @2 10; write @2 5000 9; unlink foo; close @1; rename bar foo"
        ),
        ("create foo", "open foo @1", "open foo @2", "append @1 1"),
    ),
    Family(
        "full row",
        _split(
            "create A/n184; mkdir A/n193; rename foo A/n202; rename A/n0 A/n184; unlink A/n4;"
            "link A/n9 A/n193; rename A/n25 A/n92"
        ),
        ("mkdir A", *(f"create A/{name}" for name in SAME_ROW[:7])),
    ),
    Family(
        "full slab",
        _split("create foo; symlink f0 s; unlink f1; link f2 bar"),
        tuple(f"create f{number}" for number in range(32)),
    ),
    Family(
        "full volume",
        _split(
            "create bar; mkdir A; mkdir B; append foo 5000; truncate big 4000; unlink big;"
            "fallocate foo 0 20000"
        ),
        ("create foo", "create big", "append big 65536"),
        volume_bytes=64 << 10,
    ),
    Family(
        "reuse",
        _split(
            "truncate foo 10; append bar 5000; write foo 6000 9; truncate foo 8000;"
            "unlink foo; remount"
        ),
        ("create foo", "append foo 9000", "create bar"),
    ),
    Family(
        "attributes",
        _split(
            "chown foo 2 3; write foo 60 9; truncate foo 50; utimens foo 7; create A/bar;"
            "rename A/foo bar"
        ),
        _setup := (
            *("mkdir A", "create A/foo", "create foo", "append foo 100", "chmod . 777"),
            *("chmod A 777", "chmod foo 6777", "utimens A 5", "utimens . 5", "utimens foo 5"),
        ),
    ),
    Family(
        "another user", _split("write foo 60 9; truncate foo 50"), (*_setup, "su 1"), alone=True
    ),
    Family(
        "holes",
        _split(
            "write foo 4100 9; write foo 3M 9; fallocate foo 4096 1; write bar 50 9; truncate bar 0"
        ),
        ("create foo", "append foo 9", "truncate foo 9000", "create bar", "fallocate bar 0 5000"),
        alone=True,
    ),
    Family("sparse", ["write foo 5000 9"], ("create foo", "truncate foo 2M"), alone=True),
    Family(
        "large overwrites",
        _split("write foo 3900 400; punch foo 4000 4300"),
        ("create foo", "append foo 9000"),
        alone=True,
    ),
]


CLONES = Family(
    "clones",
    _split(
        "clone foo A/foo; write bar 1000 100; write foo 4096 4096; append bar 13;"
        "truncate bar 5000; punch bar 61 9; unlink foo"
    ),
    ("create foo", "append foo 9000", "clone foo bar"),
)
"""Only for a kernel's file system."""


class Builder:
    """A workload so far. Paths that end in a capital letter are directories, and in s a link."""

    def __init__(self, calls: tuple[Call, ...] = (), state: State | None = None) -> None:
        self.calls = calls
        self.state = state or State()

    def add(self, call: Call) -> None:
        self.calls += (call,)
        self.state = step(self.state, call)[1]

    def prepare(self, verb: str, *paths: str, numbers: tuple[int, ...] = ()) -> None:
        self.add(Call(verb, paths, numbers, setup=True))

    def make_parent(self, path: str) -> None:
        if "/" in path:
            self.make(path.rpartition("/")[0])

    def make(self, path: str, size: int = 0) -> None:
        self.make_parent(path)
        if not self.state.find(path):
            if path[-1].isupper():
                self.prepare("mkdir", path)
            elif path[-1] == "s":
                self.prepare("symlink", "foo", path)
            else:
                self.prepare("create", path)
                size = max(size, _FILE_BYTES)
        node = self.state.find(path)
        if node and stat.S_ISREG(node.mode) and len(node.data) < size:
            self.prepare("append", path, numbers=(size - len(node.data),))

    def empty(self, path: str) -> None:
        node = self.state.find(path)
        for name in node.children if node else ():
            self.remove(f"{path}/{name}")

    def remove(self, path: str) -> None:
        self.empty(path)
        if node := self.state.find(path):
            self.prepare("rmdir" if node.is_dir else "unlink", path)

    def add_operation(self, call: Call, needs: list[str]) -> None:
        if call.paths and call.verb not in ("create", "mkdir", "symlink"):
            self.make(call.paths[0])
        if needs:
            self.make(needs[1], int(needs[2]) if needs[0] == "size" else 0)
        if call.verb in ("create", "mkdir", "symlink", "link", "rename"):
            self.make_parent(call.paths[-1])
            (self.empty if call.verb == "rename" else self.remove)(call.paths[-1])
        elif call.verb == "clone":
            self.make_parent(call.paths[-1])
        elif call.verb == "rmdir":
            self.empty(call.paths[0])
        self.add(call)


@cache
def _operation(text: str) -> tuple[Call, list[str]]:
    call, _, needs = text.partition("|")
    return parse_call(call), needs.split()


def _extend(family: Family, start: Builder, chosen: list[int], left: int) -> Iterator[Workload]:
    if left == 0:
        name = "; ".join(family.operations[index].replace(_LONG, "LONG")[:60] for index in chosen)
        yield Workload(start.calls, family.volume_bytes, f"{family.name}: {name}")
        return
    for index, text in enumerate(family.operations):
        # What came before has been crashed in the first workload that it began.
        calls = start.calls if index == 0 else tuple(replace(c, setup=True) for c in start.calls)
        longer = Builder(calls, start.state)
        longer.add_operation(*_operation(text))
        yield from _extend(family, longer, [*chosen, index], left - 1)


def sequences(length: int, families: Iterable[Family] = FAMILIES) -> Iterator[Workload]:
    for family in families:
        start = Builder()
        for line in family.setup:
            start.add(parse_call(f"setup {line}"))
        yield from _extend(family, start, [], 1 if family.alone else length)
