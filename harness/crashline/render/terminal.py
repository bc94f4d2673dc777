"""A report as lines of text: its findings, its warnings, and a summary of its subject."""

from collections.abc import Iterable, Iterator

from crashline.render.summaries import Line, summary_lines
from crashline.result.report import Finding, Report, Step, Subject
from crashline.trace.symbols import place_and_function
from crashline.util.terminal import counted, inert, say

_CALLERS_MAX = 3
_ADVICE_MAX = 40
_INDENT = " " * 12
_SHOWN_AS_THEY_ARE_FOUND = (Subject.MODELS, Subject.GATE, Subject.VOLUME)


def _step_lines(step: Step) -> Iterator[Line]:
    where = f"{place_and_function(step.stack[0])}: " if step.stack else ""
    yield Line(f"  {step.role:<10}{where}{step.full_text}")
    for caller in step.stack[1 : 1 + _CALLERS_MAX]:
        yield Line(f"{_INDENT}  called from {place_and_function(caller)}", "dim")


def finding_lines(finding: Finding) -> Iterator[Line]:
    """All but its heading."""
    yield Line(f"  {finding.summary}", "bold")
    for index, line in enumerate((finding.workload or "").splitlines()):
        yield Line(f"  {'' if index else 'workload':<10}{line}")
    steps = finding.steps or []
    for previous, step in zip([None, *steps], steps, strict=False):
        if previous and previous.role == "crash":
            yield Line("  then, during recovery from that crash:")
        yield from _step_lines(step)
    shown = " ".join(place_and_function(step.stack[0]) + " " for step in steps if step.stack)
    if others := [source for source in finding.sources if f"{source} " not in shown]:
        yield Line(f"  {'also':<10}{', '.join(others)}")
    if finding.outcome:
        yield Line(f"  {finding.program or 'checker':<10}{finding.outcome}")
    if finding.needs_no_crash:
        yield Line(f"{_INDENT}It also fails with no crash at all, on the workload's final image.")
    for text in filter(None, (finding.diff, finding.output)):
        yield from (Line(f"{_INDENT}| {line}") for line in text.split("\n"))
    if finding.also_ordered is not None:
        seen = "found too" if finding.also_ordered else "not found in a short search"
        yield Line(f"  {'ordered':<10}{seen} under --fs-model ordered")
    if finding.repro:
        yield Line(f"  {'repro':<10}{finding.repro}")
    frames = [frame for step in steps for frame in step.stack]
    if frames and not any(frame.file or frame.is_of_kernel for frame in frames):
        yield Line("  Compile the workload with -g to see source lines.", "dim")


def _warning_lines(report: Report) -> Iterator[Line]:
    advice = report.advice or []
    for finding in advice[:_ADVICE_MAX]:
        times = counted(finding.count or 1, "time")
        yield Line(f"warning: {finding.kind}, {times}: {finding.summary}", "yellow")
    if len(advice) > _ADVICE_MAX:
        yield Line(f"warning: {len(advice) - _ADVICE_MAX:,} more; --report lists them all.")
    yield from (Line(f"warning: {warning}", "yellow") for warning in report.warnings or [])


def _report_lines(report: Report) -> Iterator[Line]:
    if report.subject not in _SHOWN_AS_THEY_ARE_FOUND:
        for number, finding in enumerate(report.findings, 1):
            yield Line(f"Finding {number}: {finding.kind}", "bold red")
            yield from finding_lines(finding)
            yield Line("")
    yield from _warning_lines(report)
    yield from summary_lines(report)


def as_text(lines: Iterable[Line]) -> str:
    return "\n".join(inert(line.text) for line in lines)


def report_text(report: Report) -> str:
    return as_text(_report_lines(report))


def print_report(report: Report) -> None:
    for line in _report_lines(report):
        say(line.text, style=line.style)
