"""Runs the parts of `fs conform` side by side."""

from crashline.execute.executor import Context, Job, Threads, run_all
from crashline.fs.conform import code_to_spec, counterexamples, published, spec_to_code
from crashline.fs.conform.findings import PartResult
from crashline.result.report import Finding, Subject
from crashline.result.result import Conditions, Result, failures_of
from crashline.settings import Search
from crashline.tlc.tools import find_tools

_FINDINGS_PER_PART_MAX = 3


def _distinct(part: PartResult, limit: int | None) -> list[Finding]:
    distinct: dict[str, Finding] = {}
    for finding in part.findings:
        distinct.setdefault(finding.fingerprint, finding)
    return list(distinct.values())[:limit]


def conform(search: Search, fault: str | None = None, *, fresh: bool = False) -> Result:
    """With a fault the counterexamples are left out, since they bring their own."""
    find_tools()

    def flaws(context: Context) -> PartResult:
        models, heartbeat = published.violated_models(), context.heartbeat
        outlines = (
            published.fresh(models, search.workers, heartbeat) if fresh else published.stored()
        )
        return counterexamples.check(outlines, heartbeat)

    parts: list[Job[PartResult]] = [
        lambda context: code_to_spec.check(search.seed, fault, context.heartbeat),
        lambda context: spec_to_code.check(search.seed, fault, context.heartbeat),
        *([] if fault else [flaws]),
    ]
    title = "Comparing the library with its model"
    results = run_all(Threads(search.workers), parts, title)
    limit = None if search.accepted else _FINDINGS_PER_PART_MAX
    return Result(
        Subject.CONFORMANCE,
        failures=failures_of(finding for part in results for finding in _distinct(part, limit)),
        exhaustive=False,
        coverage={what: n for part in results for what, n in part.coverage.items()},
        conditions=Conditions(seed=search.seed),
    )
