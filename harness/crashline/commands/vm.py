"""`crashline vm`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from crashline.commands.command import Command, ReportingCommand
from crashline.settings import Guest
from crashline.util.options import group, option

if TYPE_CHECKING:
    from crashline.result.result import Result


@dataclass(frozen=True, kw_only=True)
class Shell(Command):
    """Open a shell in the guest, and exit as it does. $POOL is on the NVDIMM."""

    words = "vm shell"
    command: tuple[str, ...] = option(
        (), "Runs in place of a shell. It may use {pool}.", "[-- CMD...]", is_operand=True
    )
    pool: Path | None = option(None, "Copied to the NVDIMM, and never changed.", "FILE")
    guest: Guest = group()

    def run(self) -> int:
        from crashline.vm.shell import open_shell

        return open_shell(self.guest, self.pool, list(self.command))


@dataclass(frozen=True, kw_only=True)
class PullPlug(ReportingCommand):
    """Kill QEMU while libsimurghfs is at work, boot again, and check what was acknowledged."""

    words = "vm pull-plug"
    pulls: int = option(1, "Each costs a boot.", "N")
    seed: int = option(0, "For the workloads.", "N")
    guest: Guest = group(without=["nvdimm-size"])

    def result(self) -> "Result":
        from crashline.fs.simurgh.plug import pull_plugs

        return pull_plugs(self.guest, self.pulls, self.seed)
