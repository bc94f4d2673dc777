"""`crashline show`."""

from typing import Annotated

import typer

from crashline.commands import options
from crashline.terminal import say


def show(
    trace: options.TracePath,
    stacks: Annotated[bool, typer.Option("--stacks", help="List each event's callers.")] = False,
) -> None:
    """List a trace's events, with the source line of each."""
    from itertools import islice

    from crashline.listing import list_trace
    from crashline.trace import Trace

    lines = list_trace(Trace(trace), callers=stacks)
    while batch := list(islice(lines, 1000)):
        say("\n".join(batch))
