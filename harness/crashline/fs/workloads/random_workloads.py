"""Random workloads, longer than `--seq` can reach.

They depend on the seed alone. Hypothesis would not give that: its examples change with its
version, and with the constants in whatever modules are imported.
"""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from random import Random

from crashline.fs.posix.workload import SIGNATURES, Call, Workload
from crashline.fs.workloads.sequences import SAME_ROW, Builder

DEFAULT_WEIGHTS = {
    **dict.fromkeys(("create", "rename", "append"), 3),
    **dict.fromkeys(("mkdir", "unlink", "link", "write", "truncate"), 2),
    **dict.fromkeys(("rmdir", "symlink", "chmod", "utimens", "fallocate", "punch", "remount"), 1),
    **dict.fromkeys(("open", "close"), 1),
}

_FILES = ["foo", "bar", "A/foo", "B/bar", "A/C/foo", "o" * 100, *(f"A/{n}" for n in SAME_ROW)]
_DIRECTORIES = ["A", "B", "A/C", "B/C"]
_EDGES = [1, 7, 64, 1024, 4095, 4096, 4097, 9000]
_CALLS_MAX = 12
_SMALLER_NUMBERS = (1, 64, 4096)
_SHRINKING_SECONDS_MAX = 30


def _call(verb: str, rng: Random) -> Call:
    on_directories = verb in ("mkdir", "rmdir") or (verb == "rename" and rng.random() < 0.5)
    paths, numbers, descriptor = [], [], 0
    for kind in SIGNATURES[verb].split():
        if kind == "@N" or (kind == "FILE" and rng.random() < 0.2):
            descriptor = rng.randint(1, 2)
        elif kind in ("PATH", "FILE", "TARGET"):
            paths.append(rng.choice(_DIRECTORIES if on_directories else _FILES))
        elif kind == "MODE":
            numbers.append(rng.choice([0o600, 0o755, 0o6777]))
        elif kind == "LENGTH" and verb in ("write", "punch"):
            # Each word that is overwritten doubles the states that recovery can tell apart.
            numbers.append(rng.randint(1, 24))
        else:
            edges = _EDGES if kind == "LENGTH" else [0, *_EDGES]
            numbers.append(rng.choice(edges) if rng.random() < 0.5 else rng.randint(1, 12000))
    return Call(verb, tuple(paths), tuple(numbers), descriptor)


def _workload(weights: Mapping[str, int], rng: Random) -> Workload:
    verbs = sorted(weights)
    chosen = rng.choices(verbs, [weights[verb] for verb in verbs], k=rng.randint(1, _CALLS_MAX))
    calls = [_call(verb, rng) for verb in chosen]
    builder = Builder()
    for call in calls:
        builder.add_operation(call, [])
    return Workload(builder.calls, 512 << 10, "random: " + "; ".join(map(str, calls))[:100])


def random_workloads(count: int, seed: int, weights: Mapping[str, int] | None) -> list[Workload]:
    """Each kind of call comes about as often as its weight says. Repeats are left out."""
    rng = Random(seed)
    return list(dict.fromkeys(_workload(weights or DEFAULT_WEIGHTS, rng) for _ in range(count)))


def with_smaller_numbers(
    workload: Workload, last: int, still_fails: Callable[[Workload], bool]
) -> Workload:
    """Shrinks the offsets and lengths of the calls up to the one whose index is `last`."""
    deadline = time.monotonic() + _SHRINKING_SECONDS_MAX

    def with_number(index: int, position: int, number: int) -> Workload:
        calls, numbers = list(workload.calls), list(workload.calls[index].numbers)
        numbers[position] = number
        calls[index] = replace(calls[index], numbers=tuple(numbers))
        return replace(workload, calls=tuple(calls))

    for index, call in enumerate(workload.calls[: last + 1]):
        if call.setup or call.verb == "chmod":
            continue
        for position, number in enumerate(call.numbers):
            trials = (with_number(index, position, n) for n in _SMALLER_NUMBERS if n < number)
            failing = (each for each in trials if time.monotonic() < deadline and still_fails(each))
            workload = next(failing, workload)
    return workload
