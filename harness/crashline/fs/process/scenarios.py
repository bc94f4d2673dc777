"""The workloads that `--crash process` runs."""

from dataclasses import replace

from crashline.fs.posix.workload import Workload, load, parse
from crashline.fs.workloads.choice import Choice
from crashline.fs.workloads.sequences import SAME_ROW

_FULL_ROW = "create n0; " + "; ".join(f"link n0 {name}" for name in SAME_ROW[1:7])
_TWO_FULL_ROWS = _FULL_ROW + "".join(f"; link n0 m{n}" for n in (0, 33, 36, 50, 73, 119, 165))

# A name, the set-up, and the calls of each process.
_SCENARIOS = [
    ("create and its rival", "", "create a", "create a"),
    ("mkdir and a create in it", "", "mkdir D", "create D/a"),
    ("symlink and a lookup", "", "symlink target s", "stat s"),
    ("a row grows", _FULL_ROW, "create n184", "link n0 n193"),
    ("two rows grow", _TWO_FULL_ROWS, "create n184", "create m166"),
    ("a row grows beside an unlink", f"{_FULL_ROW}; create a", "create n184", "unlink a"),
    ("unlink, and its objects used again", "create a", "unlink a", "create b; create a"),
    ("both names of a file go", "create a; link a b", "unlink a", "unlink b"),
    ("link and unlink", "create a; link a b", "link a c", "unlink b; stat a"),
    ("rmdir and a create in it", "mkdir D", "rmdir D", "create D/a"),
    ("rename and lookups", "create a", "rename a b", "stat a; stat b"),
    ("rename within a row", _FULL_ROW, "rename n0 n184", "stat n184"),
    ("rename and a create of its target", "create a", "rename a b", "create b"),
    ("rename over a file", "create a; create b; append b 10", "rename a b", "read b"),
    ("opposite moves", "mkdir D; create a; create D/a", "rename a D/a", "rename D/a a"),
    (
        "two moves out of a directory",
        "mkdir D; mkdir E; create D/a; create D/b",
        "rename D/a E/a",
        "rename D/b b",
    ),
    (
        "directories move into each other",
        "mkdir D; mkdir N; mkdir N/E",
        "rename D N/E/D",
        "rename N/E D/E",
    ),
    ("two appends", "create a; append a 100", "append a 5000", "append a 5000"),
    ("truncate and append", "create a; append a 9000", "truncate a 10", "append a 7"),
    ("overwrite and read", "create a; append a 4100", "write a 4090 8", "read a"),
    ("a hole is filled", "create a; truncate a 8192", "write a 4096 8", "write a 4104 8"),
    ("punch and fallocate", "create a; append a 8192", "punch a 0 4096", "fallocate a 0 9000"),
    ("chmod and chown", "create a", "chmod a 600", "chown a 7 7"),
    ("an open file loses its name", "create a", "open a @1; append @1 9; close @1", "unlink a"),
    ("two waiters", "create a", "unlink a", "unlink a", "unlink a"),
    ("a rename and two waiters", "create a", "rename a b", "stat a", "stat b"),
]


def _workload(name: str, *parts: str) -> Workload:
    prefixes = ("setup", "1:", "2:", "3:")
    lines = [
        f"{prefix} {call}"
        for prefix, part in zip(prefixes, parts, strict=False)
        for call in part.split(";")
        if call
    ]
    return parse("\n".join(lines), name)


def scenarios() -> list[Workload]:
    return [_workload(*scenario) for scenario in _SCENARIOS]


def _racing_the_last_call(workload: Workload) -> Workload:
    """A random workload is too long to race whole. Each process has descriptors of its own."""
    *before, last = workload.calls
    shared = [replace(call, setup=True) for call in before if not call.descriptor]
    return replace(workload, calls=(*shared, replace(last, setup=False)))


def chosen(choice: Choice, seed: int) -> list[Workload]:
    if choice.files:
        return [load(path) for path in choice.files]
    if choice.random:
        return [_racing_the_last_call(workload) for workload in choice.workloads(seed)]
    return scenarios() if choice == Choice() else choice.workloads(seed)
