"""`crashline show`."""

from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from crashline.commands.command import Command
from crashline.settings import LAYOUT, Words
from crashline.util.options import REQUIRED, from_option, option
from crashline.util.terminal import say


@dataclass(frozen=True, kw_only=True)
class Show(Command):
    """List a trace's events, with the source line of each."""

    words = "show"
    trace: Path = option(REQUIRED, "A trace from `record` or `run`.", "TRACE", is_operand=True)
    stacks: bool = option(False, "List each event's callers.")
    layouts: Words = from_option(LAYOUT, (), None)
    json: bool = option(False, "Print each event that `conform` would get as a line of JSON.")

    def run(self) -> None:
        from crashline.trace.listing import json_lines, list_trace
        from crashline.trace.reading import Trace

        trace = Trace(self.trace)
        listing = json_lines if self.json else list_trace
        lines = listing(trace, trace.layouts(self.layouts), callers=self.stacks)
        while batch := list(islice(lines, 1000)):
            say("\n".join(batch))
