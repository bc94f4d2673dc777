"""`crashline show`."""

from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from crashline.commands.command import Command
from crashline.util.options import REQUIRED, option
from crashline.util.terminal import say


@dataclass(frozen=True, kw_only=True)
class Show(Command):
    """List a trace's events, with the source line of each."""

    words = "show"
    trace: Path = option(REQUIRED, "A trace from `record` or `run`.", "TRACE", is_operand=True)
    stacks: bool = option(False, "List each event's callers.")

    def run(self) -> None:
        from crashline.trace.listing import list_trace
        from crashline.trace.reading import Trace

        lines = list_trace(Trace(self.trace), callers=self.stacks)
        while batch := list(islice(lines, 1000)):
            say("\n".join(batch))
