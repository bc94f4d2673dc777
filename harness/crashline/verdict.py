"""Delivers a replay's report: on the terminal, as JSON and as an exit status."""

import shlex
from collections.abc import Callable
from decimal import MAX_EMAX, Context, Decimal, localcontext
from pathlib import Path

from crashline.errors import ExitStatus
from crashline.report import Finding, Report, Step
from crashline.symbols import place_and_function
from crashline.terminal import counted, say

_CALLERS_MAX = 3
_INDENT = " " * 12


def approximate(digits: str) -> str:
    """`4,096`, or for a number too long to read `3.1e40`. It never rounds up."""
    return f"{int(digits):,}" if len(digits) <= 12 else f"{digits[0]}.{digits[1]}e{len(digits) - 1}"


def repro_command(trace: Path, finding: Finding) -> str:
    argument = f"./{trace}" if str(trace).startswith("-") else str(trace)
    return shlex.join(["crashline", "repro", argument, finding.id, "-o", "crash.img"])


def attach_trace(report: Report, trace: Path) -> None:
    report.trace = str(trace.absolute())
    for finding in report.findings:
        finding.repro = repro_command(trace, finding)


def _print_step(step: Step) -> None:
    where = f"{place_and_function(step.stack[0])}: " if step.stack else ""
    say(f"  {step.role:<10}{where}{step.text}")
    for caller in step.stack[1 : 1 + _CALLERS_MAX]:
        say(f"{_INDENT}  called from {place_and_function(caller)}", style="dim")


def _print_finding(number: int, finding: Finding) -> None:
    say(f"Finding {number}: {finding.kind}", style="bold red")
    say(f"  {finding.summary}", style="bold")
    for index, line in enumerate((finding.workload or "").splitlines()):
        say(f"  {'' if index else 'workload':<10}{line}")
    steps = finding.steps or []
    for previous, step in zip([None, *steps], steps, strict=False):
        if previous and previous.role == "crash":
            say("  then, during recovery from that crash:")
        _print_step(step)
    told = " ".join(place_and_function(step.stack[0]) + " " for step in steps if step.stack)
    if others := [source for source in finding.sources if f"{source} " not in told]:
        say(f"  {'also':<10}{', '.join(others)}")
    if finding.outcome:
        say(f"  {'checker':<10}{finding.outcome}")
    for text in (finding.diff, finding.output):
        for line in text.split("\n") if text else []:
            say(f"{_INDENT}| {line}")
    if finding.repro:
        say(f"  {'repro':<10}{finding.repro}")
    if steps and not any(frame.file for step in steps for frame in step.stack):
        say("  Compile the workload with -g to see source lines.", style="dim")
    say()


def _difference(report: Report) -> str:
    """`int` refuses to read more than 4,300 digits."""
    total, covered = report.states_total or "0", report.states_covered or "0"
    with localcontext(Context(prec=len(total), Emax=MAX_EMAX)):
        return f"{Decimal(total) - Decimal(covered):f}"


def _coverage(report: Report) -> str:
    runs = report.states_checked or 0
    covered = approximate(report.states_covered or "0")
    points = counted(report.crash_points or 0, "crash point")
    if report.recovery_crash_points is not None:
        points += f" ({report.recovery_crash_points:,} during recovery)"
    covers = f"{counted(runs, 'run')} cover{'s' * (runs == 1)}"
    if report.exhaustive:
        allow = "allows" if report.crash_points == 1 else "allow"
        return f"Exhaustive: {covers} {covered} states, all that {points} {allow}."
    if not report.crash_points:
        return "The crash states were not searched."
    total = approximate(report.states_total) if report.states_total else "more"
    if covered == total and "e" in total:
        covered = f"all but {approximate(_difference(report))}"
    return (
        f"Bounded: {covers} {covered} of {total} states; "
        f"{report.bounded_crash_points:,} of {points} were not fully searched."
    )


def _print_places(report: Report) -> None:
    places = [report.recorded_on or "host", report.checked_on or "host"]
    if places != ["host", "host"]:
        recorded, checked = (
            "on the host" if place == "host" else f"in a guest ({place})" for place in places
        )
        say(f"Recorded {recorded}; checked {checked}.")


def print_findings(report: Report) -> None:
    for number, finding in enumerate(report.findings, 1):
        _print_finding(number, finding)
    for warning in report.warnings or []:
        say(f"warning: {warning}", style="yellow")
    _print_places(report)


def _print_schedules(report: Report) -> None:
    say(
        f"{counted(report.schedules or 0, 'schedule')} of {counted(report.threads or 0, 'thread')} "
        f"that store, with {counted(report.switches or 0, 'switch')} in all. Exhaustive means "
        "within each schedule; other interleavings were not tried."
    )
    if report.findings:
        say(f"--schedules 1 --seed {report.schedule_seed} records the failing schedule again.")
    elif not report.switches:
        say("No second thread used the pool, so the schedules made no difference.", style="yellow")


def print_report(report: Report) -> None:
    print_findings(report)
    if report.findings:
        say(f"FAIL: {counted(len(report.findings), 'finding')}.", style="bold red")
    elif report.exhaustive:
        formed = any("--setup" in warning for warning in report.warnings or [])
        say(
            f"PASS: every crash state{' of the formatted pool' * formed} recovers.",
            style="bold green",
        )
    else:
        say("PASS, bounded: every crash state that was checked recovers.", style="bold yellow")
    say(_coverage(report))
    scope = f"{report.search} search, domain {report.domain}, tearing by {report.tear}"
    scope += (
        f", {counted(report.operations, 'operation')}"
        if report.operations
        else ", no operations marked"
    )
    if report.schedules:
        _print_schedules(report)
    elif (report.threads or 0) > 1:
        scope += f", the one recorded interleaving of {report.threads} threads"
        scope += f" with {counted(report.switches or 0, 'switch')}; --schedules tries others"
    say(f"({scope}; runner: {report.runner}; {report.seconds:.1f} s)", style="dim")
    out_of_time = any("--time-limit" in warning for warning in report.warnings or [])
    if not (report.exhaustive or report.findings or out_of_time):
        step = "--search lazy or a higher" if report.search == "eager" else "A higher"
        say(f"{step} --max-states covers more.", style="dim")


def deliver(
    report: Report,
    json_path: Path | None,
    *,
    require_exhaustive: bool,
    printer: Callable[[Report], None] = print_report,
) -> ExitStatus:
    try:
        shard = report.shard
        printer(report.model_copy(update={"exhaustive": shard.exhaustive}) if shard else report)
        if shard:
            say(
                f"That is of shard {shard.number}/{shard.count} alone. "
                "`crashline merge` gives the verdict on all.",
                style="bold yellow",
            )
    finally:
        if json_path:
            report.write(json_path)
    if report.findings:
        return ExitStatus.FINDINGS
    if require_exhaustive and not report.exhaustive:
        say("--require-exhaustive was not met.", style="bold yellow")
        return ExitStatus.NOT_EXHAUSTIVE
    return ExitStatus.PASS
