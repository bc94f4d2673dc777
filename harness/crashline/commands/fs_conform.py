"""`crashline fs conform`."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from crashline.commands.command import ReportingCommand
from crashline.settings import Search, require
from crashline.util.options import group, option

if TYPE_CHECKING:
    from crashline.result.result import Result


@dataclass(frozen=True, kw_only=True)
class FsConform(ReportingCommand):
    """Check that the file system and its TLA+ model are the same protocol, in both directions."""

    words = "fs conform"
    seed: int = option(0, "Chooses the schedules and the crashes.", "N")
    fault: str | None = option(None, "Check a build with one of `fs faults`.", "NAME")
    fresh: bool = option(False, "Have TLC find the published protocol's flaws anew.")
    search: Search = group(only=["seed", "jobs"])

    def result(self) -> "Result":
        from crashline.fs import faults
        from crashline.fs.conform.checking import conform

        if self.fault is not None:
            faults.find(self.fault)
            require(
                not self.fresh, "--fault leaves out the flaws that --fresh finds. Give just one."
            )
        return conform(replace(self.search, accepted=self.accepted), self.fault, fresh=self.fresh)
