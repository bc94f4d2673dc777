"""Delivers lint's report: on the terminal, as JSON and as an exit status."""

from pathlib import Path
from typing import TextIO

from crashline.errors import ExitStatus
from crashline.report import Finding, Report
from crashline.symbols import place_and_function
from crashline.terminal import counted, say

_CALLERS_MAX = 3
_ADVICE_MAX = 40


def _print_finding(number: int, finding: Finding, file: TextIO | None) -> None:
    say(f"Finding {number}: {finding.kind}", style="bold red", file=file)
    say(f"  {finding.summary}", style="bold", file=file)
    steps = finding.steps or []
    for step in steps:
        where = f"{place_and_function(step.stack[0])}: " if step.stack else ""
        say(f"  {step.role:<10}{where}{step.text}", file=file)
        for caller in step.stack[1 : 1 + _CALLERS_MAX]:
            say(f"{'':<14}called from {place_and_function(caller)}", style="dim", file=file)
    frames = [frame for step in steps for frame in step.stack]
    if frames and not any(frame.file for frame in frames):
        say("  Compile the workload with -g to see source lines.", style="dim", file=file)
    say(file=file)


def print_lint_report(report: Report, file: TextIO | None = None) -> None:
    for number, finding in enumerate(report.findings, 1):
        _print_finding(number, finding, file)
    advice = report.advice or []
    for finding in advice[:_ADVICE_MAX]:
        times = counted(finding.count or 1, "time")
        say(f"warning: {finding.kind}, {times}: {finding.summary}", style="yellow", file=file)
    if len(advice) > _ADVICE_MAX:
        say(f"warning: {len(advice) - _ADVICE_MAX:,} more; --report lists them all.", file=file)
    for warning in report.warnings or []:
        say(f"warning: {warning}", style="yellow", file=file)

    counts = [
        counted(len(report.findings), "finding") if report.findings else "no finding",
        *([counted(len(advice), "warning") + " about speed"] if advice else []),
        *([f"{len(report.suppressed):,} suppressed"] if report.suppressed else []),
    ]
    scope = "" if report.stores is None else f" in {counted(report.stores, 'store')}"
    if report.schedule_seed is not None:
        scope += f" of the last of {counted(report.schedules or 1, 'schedule')}"
        scope += f" (--seed {report.schedule_seed})"
    if report.excused_bytes:
        excused = counted(report.excused_bytes, "stored byte")
        say(f"Not checked: {excused} that the program declared volatile or clean.", file=file)
    if report.findings:
        say(f"FAIL{scope}: {', '.join(counts)}.", style="bold red", file=file)
    else:
        say(f"PASS{scope}: {', '.join(counts)}.", style="bold green", file=file)
        say(
            "This says that stores become durable, not that they do so in a safe order; "
            "`crashline run` checks that.",
            style="dim",
            file=file,
        )


def deliver_lint(report: Report, json_path: Path | None) -> ExitStatus:
    try:
        print_lint_report(report)
    finally:
        if json_path:
            report.write(json_path)
    return ExitStatus.FINDINGS if report.findings else ExitStatus.PASS
