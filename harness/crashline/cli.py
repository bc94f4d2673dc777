"""The `crashline` program: its commands, and how each way of ending becomes an exit status."""

import os
import signal
import sys
from types import FrameType
from typing import Annotated, NoReturn

import typer

from crashline.commands.demo import demo
from crashline.commands.doctor import doctor
from crashline.commands.fs import fs
from crashline.commands.fs_conform import fs_conform
from crashline.commands.fs_test import fs_test
from crashline.commands.gate import gate
from crashline.commands.import_log import import_log
from crashline.commands.lint import lint
from crashline.commands.merge import merge
from crashline.commands.model import model
from crashline.commands.pmemcheck import CONTEXT, pmemcheck
from crashline.commands.pmreorder import pmreorder
from crashline.commands.profile import profile
from crashline.commands.record import record
from crashline.commands.replay import replay
from crashline.commands.report import add_formats, convert
from crashline.commands.repro import repro
from crashline.commands.run import run
from crashline.commands.show import show
from crashline.commands.vm import vm
from crashline.errors import CrashlineError, ExitStatus
from crashline.paths import bundled
from crashline.terminal import note, say

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command in (run, record, replay, repro, show, lint, model, gate, merge, doctor, demo):
    app.command()(_command)
app.command("import")(import_log)
app.command(context_settings=CONTEXT)(pmemcheck)
app.command()(pmreorder)
app.command()(profile)
app.command("report")(convert)
fs.command("test")(fs_test)
fs.command("conform")(fs_conform)
app.add_typer(fs, name="fs")
app.add_typer(vm, name="vm")
add_formats(app)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        say(f"crashline {version('crashline')}")
        raise typer.Exit


def _print_include_dir(wanted: bool) -> None:
    if wanted:
        say(str(bundled("include/crashline.h").parent))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, help="Print the version and exit."),
    ] = False,
    include_dir: Annotated[
        bool,
        typer.Option(
            "--include-dir", callback=_print_include_dir, help="Print where crashline.h is."
        ),
    ] = False,
) -> None:
    """Find out whether persistent-memory software recovers from every crash.

    Exit status: 0 no finding, 1 findings, 2 bad input or the tool's own failure,
    3 no finding but --require-exhaustive was not met.
    """


def _terminate(number: int, _frame: FrameType | None) -> NoReturn:
    """Unwinds as Ctrl-C does, so that every clean-up runs."""
    sys.exit(128 + number)


def _fail(message: str) -> NoReturn:
    note(f"crashline: error: {message}", style="red")
    sys.exit(ExitStatus.ERROR)


def main() -> None:
    signal.signal(signal.SIGTERM, _terminate)
    for number in (signal.SIGHUP, signal.SIGQUIT):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _terminate)
    try:
        app(prog_name="crashline")
    except CrashlineError as error:
        _fail(str(error))
    except MemoryError:
        _fail("out of memory. Use a smaller workload or fewer --jobs.")
    except OSError as error:
        _fail(f"{error}. Put that right and try again.")
    except Exception as error:
        # A traceback would end with status 1, which means "findings".
        if os.environ.get("CRASHLINE_DEBUG"):
            raise
        _fail(f"internal failure: {error!r}. Please report it; CRASHLINE_DEBUG=1 shows where.")
