"""`crashline pmreorder`."""

from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from crashline.commands import options
from crashline.errors import CrashlineError
from crashline.scratch import check_distinct
from crashline.settings import Oracle, Search
from crashline.terminal import say


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        say(f"crashline {version('crashline')}, in place of pmreorder")
        raise typer.Exit


def pmreorder(
    logfile: Annotated[Path, Option("--logfile", "-l", metavar="LOG", help="The store log.")],
    path: Annotated[
        str, Option("--path", "-p", metavar="CHECKER", help="With its arguments; the file is last.")
    ],
    more: Annotated[list[str] | None, Argument(metavar="[CHECKER'S ARGUMENTS]...")] = None,
    checker: Annotated[
        Literal["prog", "lib"], Option("--checker", "-c", help="A program, or a library.")
    ] = "prog",
    name: Annotated[
        str | None, Option("--name", "-n", metavar="FUNCTION", help="The library's function.")
    ] = None,
    default_engine: Annotated[
        str, Option("--default-engine", "-r", metavar="ENGINE", help="Outside configured markers.")
    ] = "NoReorderNoCheck",
    extended_macros: Annotated[
        str | None,
        Option(
            "--extended-macros", "-x", metavar="PAIRS", help="MARKER=Engine,... or a JSON file."
        ),
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Append the result here.")
    ] = None,
    output_level: Annotated[
        Literal["debug", "info", "warning", "error", "critical"],
        Option("--output-level", "-e", help="With debug or info, a pass goes to -o too."),
    ] = "warning",
    _version: Annotated[
        bool,
        Option("--version", "-v", callback=_print_version, is_eager=True, help="Print and exit."),
    ] = False,
    search: options.Kind = Search.kind,
    jobs: options.Jobs = None,
    timeout: options.Timeout = Search.timeout,
    max_states: options.MaxStates = None,
    time_limit: options.TimeLimit = None,
    seed: options.Seed = Search.seed,
    require_exhaustive: options.RequireExhaustive = False,
    report: options.ReportPath = None,
) -> None:
    """Stand in for pmreorder: check a store log with crashline's search."""
    from crashline.pmemcheck.engines import parse_marker_engines, scope_of
    from crashline.pmemcheck.reorder import check_log
    from crashline.verdict import deliver, print_report

    if checker == "lib" and not name:
        raise CrashlineError("-c lib needs a function. Name it with -n.")
    command = " ".join([path, *(more or [])])
    oracle = Oracle(check_lib=f"{path}:{name}") if checker == "lib" else Oracle(check=command)
    for written in filter(None, (output, report)):
        check_distinct(written, logfile)
    result = check_log(
        logfile,
        oracle,
        Search(search, jobs, timeout, max_states, time_limit, seed),
        scope_of(default_engine, "-r"),
        parse_marker_engines(extended_macros) if extended_macros else {},
    )
    if output:
        with output.open("a") as file, redirect_stdout(file):
            if result.findings or output_level in ("debug", "info"):
                print_report(result)
    raise typer.Exit(deliver(result, report, require_exhaustive=require_exhaustive))
