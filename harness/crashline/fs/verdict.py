"""Delivers a campaign's report."""

from pathlib import Path

from crashline.errors import ExitStatus
from crashline.report import Report
from crashline.terminal import counted, say
from crashline.verdict import approximate, deliver, print_findings

_NAMES_MAX = 10


def _print(report: Report) -> None:
    print_findings(report)
    total, bounded = report.workloads or 0, report.bounded_workloads or []
    if report.findings:
        failing = f"{report.failing_workloads:,} of {counted(total, 'workload')}"
        say(
            f"FAIL: {counted(len(report.findings), 'finding')}; {failing} failed.", style="bold red"
        )
    elif bounded:
        say("PASS, bounded: every crash state that was checked recovers.", style="bold yellow")
    else:
        say("PASS: every crash state recovers.", style="bold green")
    say(
        f"Exhaustive for {total - len(bounded):,} of {counted(total, 'workload')}: "
        f"{counted(report.states_checked or 0, 'run')} cover "
        f"{approximate(report.states_covered or '0')} states at "
        f"{counted(report.crash_points or 0, 'crash point')}."
    )
    for name in bounded[:_NAMES_MAX]:
        say(f"  bounded: {name}")
    if len(bounded) > _NAMES_MAX:
        say(f"  and {len(bounded) - _NAMES_MAX:,} more, which --report lists")
    scope = f"{report.search} search, depth {report.depth}, domain {report.domain}"
    say(f"({scope}, tearing by {report.tear}; {report.seconds:.1f} s)", style="dim")


def deliver_campaign(report: Report, path: Path | None, *, require_exhaustive: bool) -> ExitStatus:
    return deliver(report, path, require_exhaustive=require_exhaustive, printer=_print)
