"""`crashline model`: checks TLA+ models with TLC."""

import math
import os
import re
import time
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from crashline.errors import CrashlineError, ExitStatus
from crashline.scratch import check_distinct
from crashline.terminal import counted, note, progress, say

if TYPE_CHECKING:
    from crashline.model.catalogue import Model
    from crashline.model.tlc import Run

_MAX_DEFAULT_JOBS = 4


def _megabytes(size: str) -> int:
    match = re.fullmatch(r"0*([1-9]\d{0,6}) ?([MG])(?:i?B)?", size.strip(), re.IGNORECASE)
    if not match:
        raise CrashlineError(f"--memory {size} is not a size. Write it like 512M or 4G.")
    return int(match[1]) * (1024 if match[2] in "Gg" else 1)


def _list(models: "list[Model]") -> None:
    width = max(len(each.name) for each in models)
    for each in models:
        expected = f"violates {each.violates}" if each.violates else "holds"
        say(f"{each.name:{width}}  {expected:24}  {each.about}".rstrip())


def _print_run(run: "Run", width: int, detailed: bool, all_variables: bool) -> None:
    from crashline.model.counterexample import render
    from crashline.model.judge import as_expected, describe, what_held

    good = as_expected(run)
    states = counted(run.verdict.distinct_states, "state")
    say(
        f"{'ok  ' if good else 'FAIL'}  {run.model.name:{width}}  {states:>16}  "
        f"{run.seconds:5.1f} s  {describe(run)}",
        style=None if good else "bold red",
    )
    for warning in run.verdict.warnings:
        say(f"      TLC warns: {warning}", style="yellow")
    if good and not detailed:
        return
    if run.model.about:
        say(f"      About: {run.model.about}.")
    if run.verdict.violated:
        for line in render(run.verdict.counterexample, run.model.display, all_variables):
            say(line)
    else:
        say(f"      {what_held(run)}")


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
    from crashline.model import judge
    from crashline.model.catalogue import load_catalogue, select, tla_folder
    from crashline.model.tlc import Limits, find_tools, run_models
    from crashline.report import Report

    if math.isnan(timeout) or timeout <= 0:
        raise CrashlineError(f"--timeout {timeout:g} leaves no time. Give a positive number.")
    cores = len(os.sched_getaffinity(0))
    limits = Limits(jobs or min(cores, _MAX_DEFAULT_JOBS), workers, timeout, _megabytes(memory))
    catalogue = load_catalogue(tla_folder())
    models = select(catalogue, names or [], deep, config)
    if list_only:
        if report:
            raise CrashlineError("--list checks nothing, so it has no report. Leave one out.")
        _list(models)
        return
    if report:
        check_distinct(report, *(path for each in models for path in each.files))
    tools = find_tools()
    note(tools.origin)
    if workers > 1 and any(each.config.properties for each in models):
        note("A model with a PROPERTY gets one worker: with more, TLC can miss a violation.")

    started = time.monotonic()
    width = max(len(each.name) for each in models)
    runs = []
    with (
        progress(f"Checking {counted(len(models), 'model')}") as status,
        closing(run_models(models, tools, limits, status)) as results,
    ):
        for run in results:
            runs.append(run)
            _print_run(run, width, bool(names), all_variables)

    findings = [finding for run in runs if (finding := judge.run_finding(run))]
    for covered in judge.coverage(catalogue, runs):
        if finding := judge.coverage_finding(covered):
            findings.append(finding)
            say(f"FAIL  {finding.summary}", style="bold red")
        else:
            say(f"ok    {covered.module.stem}: all {len(covered.declared)} actions fire")

    seconds = time.monotonic() - started
    if findings:
        say(f"FAIL: {counted(len(findings), 'finding')} in {counted(len(runs), 'model')}.")
    else:
        held = sum(run.verdict.outcome == "holds" for run in runs)
        say(
            f"PASS: {counted(len(runs), 'model')} in {seconds:.0f} s; {held} held within the "
            f"configured bounds, {len(runs) - held} violated as expected."
        )
    if report:
        Report(
            verdict="fail" if findings else "pass",
            seconds=round(seconds, 3),
            findings=findings,
            models=[judge.model_result(run) for run in runs],
        ).write(report)
    raise typer.Exit(ExitStatus.FINDINGS if findings else ExitStatus.PASS)
