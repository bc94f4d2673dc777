"""From a result to its verdict. Every command and the API go through `decide`."""

from dataclasses import dataclass
from decimal import Decimal

from crashline.result.report import Evidence, Finding, Report, Shard, Subject
from crashline.result.result import Result
from crashline.result.variants import joined, variants_of
from crashline.settings import Level
from crashline.util.errors import CrashlineError, ExitStatus
from crashline.util.terminal import counted


@dataclass(frozen=True)
class Decision:
    report: Report
    status: ExitStatus
    missing_evidence: str | None = None
    """Why work that has findings would be no pass even if a baseline accepted them all."""
    shortfall: str | None = None
    """Why the status is 3."""


def _missing_evidence(result: Result, evidence: Evidence) -> str | None:
    """Why a search that has no finding is no pass either."""
    stopped_by, counts = result.conditions.stopped_by, result.counts
    if not evidence.changed_pools:
        if result.subject not in (Subject.TRACE, Subject.DEATHS):
            return (
                "no call of any workload changed the volume, so there was nothing to crash. "
                "Give a workload whose calls succeed and write."
            )
        return (
            "no store changed a byte of the pool, so there is nothing to check. Have --setup make "
            "the pool anew, so that it does not hold what the workload stores."
        )
    if evidence.deaths == 0:
        cause = "--time-limit ran out" if stopped_by else "no run reached its death point"
        step = "Raise it" if stopped_by else "Make the workload do the same in each run"
        return f"{cause}, so no process was killed. {step}."
    if stopped_by == "hangs":
        return (
            "the checker hung so often before the pool was formatted that the search stopped. "
            "Create the pool with --setup."
        )
    if result.level is Level.NONE:
        return None  # it is no pass anyway, and the search stopped before it could gather the rest
    if stopped_by and (evidence.undecided_states or not counts.states_covered):
        return "--time-limit ran out before the crash states were judged. Raise it."
    if not counts.states_covered:
        return "no crash state was judged. Give a workload that has crash points."
    if evidence.formatting_may_include_use:
        return (
            "no crash of the new pool recovers until the workload seems to have used it, so "
            "formatting cannot be told from a recovery that always fails. "
            "Create the pool with --setup."
        )
    if not evidence.formatted:
        return (
            "the search stopped before the new pool was seen to recover. "
            "Create the pool with --setup, or raise --time-limit."
        )
    if evidence.undecided_states:
        return (
            f"the output of {counted(evidence.undecided_states, 'crash state')} cannot be judged: "
            "operations overlap there, and the outputs do not show them to be independent. "
            "Use --check, which decides by itself what is consistent."
        )
    if evidence.distinct_outputs == 0:
        return (
            "the --observe command printed nothing for any image, so nothing was compared. "
            "Have it print the pool's contents to standard output, and check --ignore-lines."
        )
    if unread := [pool for pool in evidence.changed_pools if pool not in evidence.read_pools]:
        return (
            f"the checker never read what the workload changes in {unread[0]}. Have it read each "
            "of {pool}, {pool2} and so on, or declare that file --volatile instead."
        )
    if not evidence.saw_change:
        return (
            "the checker never read what the workload changes: it opens the crash image, but uses "
            "only other bytes. Have it check what the workload stores."
        )
    if evidence.distinct_outputs == 1:
        return (
            "the --observe command printed the same for every image, so it shows nothing that the "
            "workload changes. Have it print that. If the contents are meant to stay the same, "
            "use a --check that compares them with what they should be."
        )
    return None


def _refusal(result: Result, failed: bool) -> str | None:
    evidence = result.evidence
    if evidence and evidence.unended_operations:
        return (
            f"the operation {evidence.unended_operations[0]}, had not ended when its thread or "
            "process exited, so nothing after it had to be durable. End it on every path."
        )
    # The evidence of a shard is judged when it is merged with that of the others.
    if failed or result.share:
        return None
    if result.counts.stores == 0:
        return (
            "the trace holds no store to the pool, so there is nothing to check. "
            "Record a workload that changes the pool."
        )
    if result.counts.rejected_tamperings == 0:
        return (
            "the mapping also accepts the trace with any event dropped, swapped or altered, so it "
            "checks nothing. Have Match(e) tie each event's kind, field and value to an action."
        )
    return _missing_evidence(result, evidence) if evidence else None


def _digits(count: int | None) -> str | None:
    """`str` refuses to write more than 4,300 digits."""
    return None if count is None else f"{Decimal(count):f}"


def _reported_findings(result: Result) -> list[Finding]:
    if result.subject not in (Subject.CAMPAIGN, Subject.PROCESS_CAMPAIGN):
        return result.findings
    # Several workloads often show one bug.
    by_fingerprint: dict[str, list[Finding]] = {}
    for finding in result.findings:
        by_fingerprint.setdefault(finding.fingerprint, []).append(finding)
    return [joined(variants_of(alike)) for alike in by_fingerprint.values()]


def _warnings(result: Result) -> list[str]:
    excused = result.counts.formatting_states
    # A shard's count is only a part, and its warnings are merged as they are.
    if not excused or result.share:
        return result.warnings
    return [
        f"{counted(excused, 'crash state')} failed before the new pool first became recoverable. "
        "Create the pool with --setup to leave that stage out.",
        *result.warnings,
    ]


def _report(result: Result, failed: bool) -> Report:
    counts, shard = result.counts, None
    if share := result.share:
        shard = Shard(
            **vars(share),
            exhaustive=bool(result.exhaustive),
            explained=result.failures,
            evidence=result.evidence,
        )
    figures = {name: value and round(value, 3) for name, value in vars(counts).items()}
    figures["states_covered"] = _digits(counts.states_covered)
    figures["states_total"] = _digits(counts.states_total)
    return Report(
        **figures,
        **vars(result.conditions),
        verdict="fail" if failed or result.level is Level.NONE else "pass",
        subject=result.subject,
        exhaustive=False if shard else result.exhaustive,
        level=result.level,
        checksums=result.checksums or None,
        shard=shard,
        seconds=round(result.seconds, 3),
        findings=_reported_findings(result),
        warnings=_warnings(result) or None,
        advice=result.advice or None,
        suppressed=result.suppressed or None,
        coverage=result.coverage or None,
        bounded_workloads=result.bounded_workloads,
        left_out_workloads=result.left_out_workloads,
        models=result.models,
        checks=result.checks,
        profiles=result.profiles,
    )


def shortfall_of(report: Report) -> str | None:
    """How a search fell short of the level that it had to reach, if it did."""
    level, wanted = report.level, report.level_wanted
    if level is Level.NONE:
        return "The search did not reach level sites, the least for a pass. Raise --time-limit."
    if level and wanted and level.rank < wanted.rank:
        return f"--level {wanted.value} was not met: the search reached {level.value}."
    return None


def decide(result: Result, *, require_exhaustive: bool = False) -> Decision:
    """A pass needs evidence. Without it there is no verdict, and this raises CrashlineError."""
    failed = bool(
        result.failures
        or result.counts.failing_workloads
        or any(not check.passed for check in result.checks or [])
    )
    if refusal := _refusal(result, failed):
        raise CrashlineError(refusal)
    report = _report(result, failed)
    if failed:
        return Decision(report, ExitStatus.FINDINGS, _refusal(result, failed=False))
    if shortfall := shortfall_of(report):
        return Decision(report, ExitStatus.NOT_EXHAUSTIVE, shortfall=shortfall)
    if require_exhaustive and not report.exhaustive:
        return Decision(
            report, ExitStatus.NOT_EXHAUSTIVE, shortfall="--require-exhaustive was not met."
        )
    return Decision(report, ExitStatus.PASS)
