"""`crashline fs`: making, checking and using volumes of libsimurghfs."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from crashline.commands.command import Command, ReportingCommand
from crashline.fs.waits import Policy
from crashline.settings import require
from crashline.util.options import REQUIRED, Option, from_option, option
from crashline.util.terminal import counted, note, say

if TYPE_CHECKING:
    from crashline.result.result import Result


_POOL = Option("A file or a DAX device.", "POOL", is_operand=True)


@dataclass(frozen=True, kw_only=True)
class Mkfs(Command):
    """Make an empty volume."""

    words = "fs mkfs"
    pool: Path = from_option(_POOL, REQUIRED, None)
    size: str | None = option(None, "Such as 64M.  [default: the pool's size]", "SIZE")
    force: bool = option(False, "Erase what the pool holds.")

    def run(self) -> None:
        from crashline.fs import library

        require(
            self.size is not None or self.pool.exists(),
            f"there is no {self.pool} to take the size from. Give --size, such as 64M.",
        )
        size = 0 if self.size is None else library.parse_size(self.size)
        library.mkfs(self.pool, size, overwrite=self.force)
        note(f"Made an empty volume in {self.pool}.")


@dataclass(frozen=True, kw_only=True)
class Fsck(ReportingCommand):
    """Check a volume without changing it. Exits with 1 unless it is clean."""

    words = "fs fsck"
    pool: Path = from_option(_POOL, REQUIRED, None)

    def result(self) -> "Result":
        from crashline.fs import library
        from crashline.fs.simurgh.reporting import census_result

        census = library.fsck(self.pool)
        for problem in census.problems:
            text = problem.text.replace("\n", "\\n")
            say(f"{'damage' if problem.is_damage else 'leftover'}: {text}")
        if unlisted := census.damage + census.leftovers - len(census.problems):
            say(f"... and {unlisted:,} more")
        directories = f"{census.directories:,} director{'y' if census.directories == 1 else 'ies'}"
        say(
            f"{directories}, {counted(census.files, 'file')}, "
            f"{counted(census.symlinks, 'symbolic link')}; "
            f"{census.free_blocks:,} of {census.blocks:,} blocks free"
        )
        return census_result(census)


@dataclass(frozen=True, kw_only=True)
class Faults(Command):
    """List the faults that `fs test --fault` can seed."""

    words = "fs faults"
    drops: bool = option(False, "List those that drop one flush or fence instead.")

    def run(self) -> None:
        from crashline.fs import faults

        listed = faults.drops() if self.drops else list(faults.FAULTS.values())
        width = max(len(fault.name) for fault in listed)
        for fault in listed:
            say(f"{fault.name:<{width}}  {fault.about}")


@dataclass(frozen=True, kw_only=True)
class Exec(Command):
    """Run a program with the volume under a prefix, and exit as it does."""

    words = "fs exec"
    pool: Path = from_option(_POOL, REQUIRED, None)
    command: tuple[str, ...] = option((), "The program to run.", "-- CMD...", is_operand=True)
    at: str = option("/pmfs", "Where the volume appears.", "PREFIX")
    relaxed_writes: bool = option(False, "Let overwrites of one file run at once.")
    wait: Policy = option(Policy.ADAPTIVE, "How to wait for a lock.")
    counters: bool = option(False, "At the end, print how locks were waited for.")
    protect: bool = option(False, "Make stray accesses to the volume fault, or refuse.")

    def run(self) -> int:
        from crashline.fs.simurgh.preloading import checked_prefix, execute, host_state

        require(self.command, "there is no program to run. Put one after --.")
        prefix = checked_prefix(self.at, self.pool)
        before = host_state(prefix)
        if before:
            note(f"Warning: {prefix} exists on the host, where calls that bypass the layer land.")
        status = execute(
            self.pool,
            prefix,
            list(self.command),
            relaxed_writes=self.relaxed_writes,
            wait=self.wait,
            counters=self.counters,
            protect=self.protect,
        )
        if changed := [path for path, at in host_state(prefix).items() if before.get(path) != at]:
            note(f"Warning: {changed[-1]} was written on the host, not in the volume.")
        return status
