"""The `crashline` program: how it starts, and how each way of ending becomes an exit status."""

import atexit
import gc
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

from crashline.util.errors import ExitStatus, as_crashline_error
from crashline.util.processes import exit_on_signals
from crashline.util.terminal import note

if TYPE_CHECKING:
    from crashline.commands.command import Command


def _collect_garbage_seldom() -> None:
    """Imports make many objects and no garbage. Searching them took a fifth of a short command."""
    gc.set_threshold(50_000, 2, 2)
    atexit.register(gc.freeze)


def _commands_for(arguments: list[str]) -> Iterable[type["Command"]]:
    """The commands that are run most often start without importing the others."""
    match arguments:
        case ["run", *_]:
            from crashline.commands.run import Run

            return [Run]
        case ["record", *_]:
            from crashline.commands.record import Record

            return [Record]
        case ["replay", *_]:
            from crashline.commands.replay import Replay

            return [Replay]
    from crashline.cli.all_commands import COMMANDS

    return COMMANDS


def main() -> None:
    exit_on_signals()
    _collect_garbage_seldom()
    try:
        from crashline.cli.parser import parser_for

        parser_for(_commands_for(sys.argv[1:]))(prog_name="crashline")
    except Exception as error:
        note(f"crashline: error: {as_crashline_error(error)}", style="red")
        sys.exit(ExitStatus.ERROR)
