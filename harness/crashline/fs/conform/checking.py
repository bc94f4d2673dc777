"""Runs the parts of `fs conform` side by side, and delivers their report."""

import time
from collections.abc import Callable
from pathlib import Path

from crashline.errors import ExitStatus
from crashline.fs.conform import code_to_spec, counterexamples, published, spec_to_code
from crashline.fs.conform.outcome import Outcome
from crashline.fs.process.campaign import on_all_cores
from crashline.report import Report
from crashline.settings import Search
from crashline.terminal import Progress, counted, say
from crashline.tlc.running import find_tools
from crashline.verdict import deliver, print_findings

_FINDINGS_PER_PART_MAX = 3


def conform(search: Search, fault: str | None = None, *, fresh: bool = False) -> Report:
    """With a fault the counterexamples are left out, since they bring their own."""
    began = time.monotonic()
    find_tools()

    def flaws(heartbeat: Progress) -> Outcome:
        models = published.violated_models()
        outlines = (
            published.fresh(models, search.workers, heartbeat) if fresh else published.stored()
        )
        return counterexamples.check(outlines, heartbeat)

    parts: list[Callable[[Progress], Outcome]] = [
        lambda heartbeat: code_to_spec.check(search.seed, fault, heartbeat),
        lambda heartbeat: spec_to_code.check(search.seed, fault, heartbeat),
        *([] if fault else [flaws]),
    ]
    title = "Holding the library and its model against each other"
    outcomes = on_all_cores(title, lambda part, heartbeat: part(heartbeat), parts, search.workers)
    distinct = ({it.fingerprint: it for it in outcome.findings[::-1]} for outcome in outcomes)
    findings = [it for part in distinct for it in [*part.values()][::-1][:_FINDINGS_PER_PART_MAX]]
    return Report(
        verdict="fail" if findings else "pass",
        exhaustive=False,
        findings=findings,
        coverage={what: n for outcome in outcomes for what, n in outcome.coverage.items()},
        seed=search.seed,
        seconds=round(time.monotonic() - began, 3),
    )


def _print(report: Report) -> None:
    print_findings(report)
    if report.findings:
        say(f"FAIL: {counted(len(report.findings), 'finding')}.", style="bold red")
    else:
        say("PASS: in every run, the library and the hardened model agree.", style="bold green")
    for what, count in (report.coverage or {}).items():
        say(f"  {count:>7,}  {what}")
    scope = f"a sample by seed {report.seed}; names only, no file data"
    say(f"({scope}; {report.seconds:.1f} s)", style="dim")


def deliver_conformance(report: Report, path: Path | None) -> ExitStatus:
    return deliver(report, path, require_exhaustive=False, printer=_print)
