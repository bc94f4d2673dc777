"""Holds one check's report against what is expected of it and against the baseline."""

from dataclasses import dataclass, field

from crashline.findings import FLAKY, fingerprint
from crashline.gate.baseline import Baseline
from crashline.gate.config import Check, Expect
from crashline.report import Finding, Report
from crashline.settings import Accepted
from crashline.terminal import counted

_NAMES_MAX = 3


@dataclass
class Judgement:
    check: Check
    report: Report
    new: list[Finding] = field(default_factory=list)
    accepted: list[Finding] = field(default_factory=list)
    stale: list[Accepted] = field(default_factory=list)
    worse: list[str] = field(default_factory=list)
    """Other ways in which it falls short of the baseline."""
    unmet: list[str] = field(default_factory=list)
    """What the configuration demands, and so no baseline can excuse."""

    @property
    def problems(self) -> list[str]:
        new = [f"new finding {finding.fingerprint}: {finding.summary}" for finding in self.new]
        return [*new, *self.worse, *self.unmet]

    @property
    def exhaustive_but(self) -> list[str] | None:
        """What a baseline would hold this check to from now on, if anything."""
        report, bounded = self.report, self.report.bounded_workloads or []
        left_out = report.left_out_workloads or []
        partly = 0 < len(bounded) < (report.workloads or 0)
        is_held = self.check.expect is Expect.PASS and (report.exhaustive or partly)
        return [*bounded, *left_out] if is_held else None


def _is_named(finding: Finding, name: str) -> bool:
    files = [source.rpartition(":")[0] for source in finding.sources]
    return name in (finding.kind, finding.fingerprint, *finding.sources, *files)


def _blames_the_checker(finding: Finding) -> bool:
    """It has no store at fault: the checker fails from the start, or gives two answers."""
    has_stores = any(step.role in ("lost", "survived") for step in finding.steps or [])
    return finding.fingerprint == fingerprint(finding.kind, []) and not has_stores


def _escape(check: Check, report: Report) -> str | None:
    escaped = "this known-bad case is no longer caught"
    findings = [
        each
        for each in report.findings
        if not _blames_the_checker(each) or check.finding in (each.fingerprint, FLAKY)
    ]
    if not findings:
        return escaped + ": its checker fails whatever was stored" * bool(report.findings)
    if check.finding and not any(_is_named(each, check.finding) for each in findings):
        return f"{escaped}: no finding names {check.finding}"
    return None


def _lost_coverage(report: Report, exceptions: list[str]) -> str | None:
    if not (report.exhaustive or report.bounded_workloads):
        return "this check was exhaustive and no longer is"
    excepted = set(exceptions)
    unsearched = [*(report.bounded_workloads or []), *(report.left_out_workloads or [])]
    lost = [name for name in unsearched if name not in excepted]
    if not lost:
        return None
    names = "; ".join(lost[:_NAMES_MAX]) + "; ..." * (len(lost) > _NAMES_MAX)
    return (
        f"this check was exhaustive and no longer is, for {counted(len(lost), 'workload')}: {names}"
    )


def judge(check: Check, report: Report, baseline: Baseline) -> Judgement:
    result = Judgement(check, report, stale=[e for e in baseline.accepted if e.check == check.name])
    if check.given.get("require-exhaustive") and not report.exhaustive:
        result.unmet.append("require-exhaustive was not met")
    if check.expect is Expect.FAIL:
        result.unmet += filter(None, [_escape(check, report)])
        return result
    for finding in report.findings:
        entry = next((e for e in result.stale if e.fingerprint == finding.fingerprint), None)
        if _blames_the_checker(finding):
            result.unmet.append(
                f"the checker can judge nothing, which cannot be accepted: {finding.summary}"
            )
        elif entry:
            result.stale.remove(entry)
            result.accepted.append(finding.model_copy(update={"reason": entry.reason}))
        else:
            result.new.append(finding)
    if check.name in baseline.exhaustive:
        result.worse += filter(None, [_lost_coverage(report, baseline.exhaustive[check.name])])
    if result.accepted and not result.new:
        failing, before = (
            report.failing_workloads or 0,
            baseline.failing_workloads.get(check.name, 0),
        )
        if failing > before:
            result.worse.append(f"new findings: {failing:,} workloads fail, and {before:,} did")
        if report.unexplained_states:
            result.unmet.append(
                f"{counted(report.unexplained_states, 'failing state')} were not traced to a "
                "cause, so the accepted findings may hide new ones. Use a smaller workload"
            )
    return result
