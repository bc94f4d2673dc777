"""`crashline model`: checks TLA+ models with TLC."""

import time
from pathlib import Path
from typing import Annotated

import typer

from crashline.errors import CrashlineError, ExitStatus
from crashline.scratch import check_distinct
from crashline.terminal import counted, say


def model(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME... | FILE.tla]",
            help="Bundled models, by name or part of it, or your own module. "
            "Without any, the default set.",
            show_default=False,
        ),
    ] = None,
    deep: Annotated[
        bool, typer.Option("--deep", help="Use the set with three processes and two crashes.")
    ] = False,
    list_only: Annotated[
        bool, typer.Option("--list", help="List the models and their expected outcomes.")
    ] = False,
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The configuration for FILE.tla, if not FILE.cfg."),
    ] = None,
    all_variables: Annotated[
        bool, typer.Option("--all-variables", help="Leave nothing out of a counterexample.")
    ] = False,
    jobs: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Models at once. [default: the cores, up to 4]"),
    ] = None,
    workers: Annotated[
        int, typer.Option(min=1, max=1024, metavar="N", help="TLC threads for each model.")
    ] = 1,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="The longest that one model may take.")
    ] = 3600,
    memory: Annotated[str, typer.Option(metavar="SIZE", help="Java heap for each model.")] = "2G",
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the result as JSON.")
    ] = None,
) -> None:
    """Check TLA+ models with TLC: the file system's protocols, or your own."""
    from crashline.report import Report
    from crashline.tlc.catalogue import load_catalogue, select, tla_folder
    from crashline.tlc.checking import check_models, list_models, read_limits

    limits = read_limits(jobs, workers, timeout, memory)
    models = select(load_catalogue(tla_folder()), names or [], deep, config)
    if list_only:
        if report:
            raise CrashlineError("--list checks nothing, so it has no report. Leave one out.")
        list_models(models)
        return
    if report:
        check_distinct(report, *(path for each in models for path in each.files))

    started = time.monotonic()
    checked = check_models(models, limits, detailed=bool(names), all_variables=all_variables)
    seconds = time.monotonic() - started
    findings, total = checked.findings, counted(len(models), "model")
    if findings:
        say(f"FAIL: {counted(len(findings), 'finding')} in {total}.")
    else:
        held = sum(each.outcome == "holds" for each in checked.models)
        say(
            f"PASS: {total} in {seconds:.0f} s; {held} held within the "
            f"configured bounds, {len(models) - held} violated as expected."
        )
    if report:
        Report(
            verdict="fail" if findings else "pass",
            seconds=round(seconds, 3),
            findings=findings,
            models=checked.models,
        ).write(report)
    raise typer.Exit(ExitStatus.FINDINGS if findings else ExitStatus.PASS)
