"""Checks models with TLC, prints a line for each as it ends, and collects the findings."""

import math
import os
import re
from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass

from crashline.result.report import Finding, ModelResult
from crashline.tlc import judge
from crashline.tlc.catalogue import Model, load_catalogue, tla_folder
from crashline.tlc.counterexample import render
from crashline.tlc.running import run_models
from crashline.tlc.tools import find_tools
from crashline.tlc.workspace import Limits, Run
from crashline.util.errors import CrashlineError
from crashline.util.terminal import counted, note, progress, say

_MAX_DEFAULT_JOBS = 4


@dataclass(frozen=True)
class CheckedModels:
    findings: list[Finding]
    models: list[ModelResult]
    """One for each model, in the order given."""


def read_limits(jobs: int | None, workers: int, timeout: float, memory: str) -> Limits:
    """From the options of these names."""
    if math.isnan(timeout) or timeout <= 0:
        raise CrashlineError(f"--timeout {timeout:g} leaves no time. Give a positive number.")
    size = re.fullmatch(r"0*([1-9]\d{0,6}) ?([MG])(?:i?B)?", memory.strip(), re.IGNORECASE)
    if not size:
        raise CrashlineError(f"--memory {memory} is not a size. Write it like 512M or 4G.")
    megabytes = int(size[1]) * (1024 if size[2] in "Gg" else 1)
    cores = len(os.sched_getaffinity(0))
    return Limits(jobs or min(cores, _MAX_DEFAULT_JOBS), workers, timeout, megabytes)


def list_models(models: list[Model]) -> None:
    width = max(len(each.name) for each in models)
    for each in models:
        expected = f"violates {each.violates}" if each.violates else "holds"
        say(f"{each.name:{width}}  {expected:24}  {each.about}".rstrip())


def _print_run(run: Run, width: int, detailed: bool, all_variables: bool) -> None:
    good = judge.as_expected(run)
    states = counted(run.verdict.distinct_states, "state")
    say(
        f"{'ok  ' if good else 'FAIL'}  {run.model.name:{width}}  {states:>16}  "
        f"{run.seconds:5.1f} s  {judge.describe(run)}",
        style=None if good else "bold red",
    )
    if run.left_out:
        say(f"      Without what the baseline accepts: {', '.join(run.left_out)}.")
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
        say(f"      {judge.what_held(run)}")


def check_models(
    models: list[Model],
    limits: Limits,
    *,
    accepted: Collection[str] = (),
    detailed: bool = False,
    all_variables: bool = False,
) -> CheckedModels:
    """A violation whose fingerprint is in `accepted` is a finding like any other, but the model
    is then checked again without that property, and so may have several findings.

    With `detailed`, an expected outcome is explained as fully as an unexpected one.
    """
    tools = find_tools()
    note(tools.origin)
    if limits.workers > 1 and any(each.config.properties for each in models):
        note("A model with a PROPERTY gets one worker: with more, TLC can miss a violation.")

    width = max(len(each.name) for each in models)
    runs = []
    with (
        progress(f"Checking {counted(len(models), 'model')}") as status,
        closing(run_models(models, tools, limits, status, accepted)) as results,
    ):
        for run in results:
            runs.append(run)
            _print_run(run, width, detailed, all_variables)

    findings: list[Finding] = []
    for run in runs:
        # An invariant that is also part of a PROPERTY is violated in two runs.
        known = {each.fingerprint for each in findings} if run.left_out else set()
        if (finding := judge.run_finding(run)) and finding.fingerprint not in known:
            findings.append(finding)
    for covered in judge.coverage(load_catalogue(tla_folder()), runs):
        if finding := judge.coverage_finding(covered):
            findings.append(finding)
            say(f"FAIL  {finding.summary}", style="bold red")
        else:
            say(f"ok    {covered.module.stem}: all {len(covered.declared)} actions fire")
    first_runs = [run for run in runs if not run.left_out]
    return CheckedModels(findings, [judge.model_result(run) for run in first_runs])
