"""`crashline run`."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from crashline.commands import inputs
from crashline.commands.command import SearchingCommand
from crashline.settings import (
    GUEST_OPTIONS,
    Oracle,
    Placement,
    Search,
    Target,
)
from crashline.util.options import group, option
from crashline.util.shell import files_named

if TYPE_CHECKING:
    from crashline.result.result import Result


@dataclass(frozen=True, kw_only=True)
class Run(SearchingCommand):
    """Record a workload, then check every state that a crash could leave."""

    words = "run"
    target: Target = group()
    oracle: Oracle = group()
    search: Search = group()
    output: Path | None = option(
        None,
        "Keep the trace here.  [default: in this folder, if there are findings]",
        "TRACE",
        short="o",
        is_output=True,
    )
    placement: Placement = group(only=GUEST_OPTIONS)

    def inputs(self) -> Iterable[Path]:
        return (*inputs.of_target(self.target), *files_named(self.oracle.command))

    def result(self) -> "Result":
        from crashline.pipeline.running import record_and_replay

        search = replace(self.search, accepted=self.accepted)
        if guest := self.placement.guest:
            from crashline.vm import api

            return api.run(self.target, self.oracle, search, guest, self.output)
        return record_and_replay(self.target, self.oracle, search, self.output)
