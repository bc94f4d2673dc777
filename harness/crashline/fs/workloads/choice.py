"""Which workloads a campaign runs: files, all sequences of some length, or random ones."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from crashline.fs.posix.workload import Workload, load
from crashline.fs.workloads.random_workloads import random_workloads
from crashline.fs.workloads.sequences import CLONES, FAMILIES, SEQ_MAX, sequences
from crashline.util.errors import CrashlineError
from crashline.util.paths import bundled

RANDOM_MAX = 100_000


def application_workloads() -> tuple[Workload, ...]:
    """What `crashline profile` made of real programs."""
    paths = sorted(bundled("fs/workloads/applications").glob("*.workload"))
    return tuple(replace(load(path), name=path.stem) for path in paths)


@dataclass(frozen=True)
class Choice:
    """At most one is given. With none, sequences of one operation."""

    files: tuple[Path, ...] = ()
    seq: int | None = None
    random: int | None = None
    picked: tuple[Workload, ...] = ()
    """Those that reach a seeded fault, or those of `applications`."""
    weights: Mapping[str, int] | None = None
    """For the random ones."""

    def __post_init__(self) -> None:
        if sum(map(bool, (self.files, self.seq is not None, self.random is not None))) > 1:
            raise CrashlineError("give just one of workload files, --seq and --random.")
        if self.picked and (self.files or self.seq is not None or self.random is not None):
            raise CrashlineError("--applications are the workloads. Leave out the other choice.")
        if self.weights and self.random is None:
            raise CrashlineError("--weights steers random workloads. Add --random N.")
        for flag, count, most in (
            ("--seq", self.seq, SEQ_MAX),
            ("--random", self.random, RANDOM_MAX),
        ):
            if count is not None and not 1 <= count <= most:
                raise CrashlineError(f"{flag} {count} is out of range. Give 1 to {most}.")

    def workloads(self, seed: int, *, with_clones: bool = False) -> list[Workload]:
        if self.picked:
            return list(self.picked)
        if self.random:
            return random_workloads(self.random, seed, self.weights)
        if not self.files:
            return list(sequences(self.seq or 1, FAMILIES + [CLONES] * with_clones))
        loaded = [load(path) for path in self.files]
        for workload in loaded:
            if any(call.process for call in workload.calls):
                raise CrashlineError(f"{workload.name} has processes. Use --crash process.")
        return loaded
