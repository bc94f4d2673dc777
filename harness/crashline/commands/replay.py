"""`crashline replay`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from crashline.commands import inputs
from crashline.commands.command import SearchingCommand
from crashline.settings import (
    LAYOUT,
    Oracle,
    Placement,
    Search,
    Words,
)
from crashline.util.options import REQUIRED, from_option, group, option
from crashline.util.programs import files_used

if TYPE_CHECKING:
    from crashline.result.result import Result


@dataclass(frozen=True, kw_only=True)
class Replay(SearchingCommand):
    """Check every state that a crash could leave in a recorded trace."""

    words = "replay"
    trace: Path = option(REQUIRED, "A trace from `record` or `run`.", "TRACE", is_operand=True)
    oracle: Oracle = group()
    search: Search = group()
    layouts: Words = from_option(LAYOUT, (), None)
    placement: Placement = group(without=["resume"])

    def inputs(self) -> Iterator[Path]:
        from crashline.pipeline.schedules import traces_in

        first, *others = traces_in(self.trace)
        yield from (*inputs.of_trace(first), *others, *files_used(self.oracle.all_commands))

    def result(self) -> "Result":
        from crashline.pipeline.dividing import replay_placed
        from crashline.pipeline.schedules import traces_in
        from crashline.trace.layout import name_fields
        from crashline.trace.reading import Trace

        search = replace(self.search, accepted=self.accepted)
        layouts = Trace(traces_in(self.trace)[0]).layouts(self.layouts) if self.layouts else []
        result = replay_placed(self.trace, self.oracle, search, self.placement)
        for finding in result.findings if layouts else []:
            name_fields([finding], layouts, Trace(Path(finding.trace or self.trace)).place_of)
        return result
