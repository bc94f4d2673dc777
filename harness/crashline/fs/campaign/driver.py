"""The command lines of harness/driver, and the plans that it reads."""

import os
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from crashline.fs.posix.workload import Call, Workload
from crashline.settings import Oracle, Target
from crashline.util.errors import CrashlineError
from crashline.util.paths import bundled

RESET = Call("reset", setup=True)
"""Starts a workload on the empty volume."""


def seeded(calls: Iterable[Call]) -> Iterator[tuple[Call, int]]:
    """Each call with the seed of what it writes: how many writes of its workload came before."""
    writes = 0
    for call in calls:
        if call is RESET:
            writes = 0
        yield call, writes
        writes += call.verb in ("write", "append")


def refuse_clones(workloads: Iterable[Workload]) -> None:
    for workload in workloads:
        if any(call.verb == "clone" for call in workload.calls):
            raise CrashlineError(
                f"{workload.name} has a clone, which libsimurghfs lacks. Take it out, or test "
                "another file system with --mount."
            )


def encode(call: Call, seed: int) -> bytes:
    fields = [
        call.verb,
        *(*call.paths, "", "")[:2],
        call.descriptor,
        *(*call.numbers, 0, 0)[:2],
        seed,
    ]
    return b"".join(os.fsencode(str(field)) + b"\0" for field in fields)


@dataclass(frozen=True)
class Driver:
    fault: str | None = None
    """With one, the test build of the library is used. Only the library looks at it."""

    def command(self, action: str, volume_bytes: int) -> list[str]:
        if self.fault is None:
            return [str(bundled("libexec/crashline-fs")), action, str(volume_bytes)]
        program = str(bundled("libexec/crashline-fs-steps"))
        return [program, f"--fault={self.fault}", action, str(volume_bytes)]

    def files(self) -> list[Path]:
        """The build that is tested."""
        library = "libsimurghfs.so" if self.fault is None else "libsimurghfs-steps.so"
        return [Path(self.command("", 0)[0]), bundled(f"simurghfs/lib/{library}")]

    def target(self, calls: Iterable[Call], volume_bytes: int, folder: Path) -> Target:
        """Writes the plan in `folder`, where `results` will be."""
        (folder / "plan").write_bytes(b"".join(encode(*pair) for pair in seeded(calls)))
        (folder / "results").write_bytes(b"")
        with (folder / "volume").open("wb") as pool:
            pool.truncate(volume_bytes)
        files = [str(folder / name) for name in ("plan", "results")]
        return Target(
            pool=str(folder / "volume"),
            workload=(*self.command("run", volume_bytes), "{pool}", *files),
            setup=shlex.join(Driver().command("prepare", volume_bytes)) + " {pool}",
        )

    def oracle(self, volume_bytes: int) -> Oracle:
        return Oracle(observe=shlex.join(self.command("inspect", volume_bytes)))
