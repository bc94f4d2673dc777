"""Delivers the report of a campaign of process crashes."""

from pathlib import Path

from crashline.errors import ExitStatus
from crashline.report import Report
from crashline.terminal import counted, say
from crashline.verdict import approximate, deliver, print_findings


def _print(report: Report) -> None:
    print_findings(report)
    workloads = counted(report.workloads or 0, "workload")
    if report.findings:
        findings = counted(len(report.findings), "finding")
        say(
            f"FAIL: {findings}; {report.failing_workloads} of {workloads} failed.", style="bold red"
        )
    else:
        say(
            "PASS, bounded: in every schedule that was run, the living finish and some order of "
            "the calls explains the results.",
            style="bold green",
        )
    counts = dict(report.coverage or {})
    say(f"{counted(counts.pop('schedules', 0), 'schedule')} of {workloads}. Of these:")
    for what, count in counts.items():
        say(f"  {count:>7,}  {what}")
    if report.crash_points:
        say(
            f"Power failures: {counted(report.states_checked or 0, 'run')} cover "
            f"{approximate(report.states_covered or '0')} states at "
            f"{counted(report.crash_points, 'crash point')}"
            + ("." if report.bounded_workloads else ", all that they allow.")
        )
    for name in report.bounded_workloads or []:
        say(f"  bounded: {name}")
    scope = "one process is disturbed at a time, not all interleavings"
    power = f"depth {report.depth}, domain {report.domain}, tearing by {report.tear}"
    say(f"({scope}; {power}; {report.seconds:.1f} s)", style="dim")


def deliver_processes(report: Report, path: Path | None, *, require_exhaustive: bool) -> ExitStatus:
    return deliver(report, path, require_exhaustive=require_exhaustive, printer=_print)
