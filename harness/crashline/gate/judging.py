"""Holds one check's report against what is expected of it and against the baseline."""

from dataclasses import dataclass, field

from crashline.gate.baseline import Baseline
from crashline.gate.config import Check, Expect
from crashline.gate.matching import Match, match
from crashline.result.decide import shortfall_of
from crashline.result.fingerprints import FLAKY, fingerprint
from crashline.result.report import Finding, Report, Subject
from crashline.result.variants import joined, variants_of
from crashline.settings import Accepted, Level
from crashline.util.terminal import counted

_NAMES_MAX = 3
_SHELL_CANNOT_RUN = (126, 127)


@dataclass
class Judgement:
    check: Check
    report: Report
    matches: list[Match] = field(default_factory=list)
    """The variants that a baseline can accept."""
    unacceptable: list[Finding] = field(default_factory=list)
    stale: list[Accepted] = field(default_factory=list)
    worse: list[str] = field(default_factory=list)
    """Other ways in which it falls short of the baseline."""
    unmet: list[str] = field(default_factory=list)
    """What the configuration demands, and so no baseline can excuse."""

    @property
    def new(self) -> list[Finding]:
        return _regrouped([each for each in self.matches if not each.entry])

    @property
    def accepted(self) -> list[Finding]:
        return _regrouped([each for each in self.matches if each.entry])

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

    @property
    def level_to_hold(self) -> Level | None:
        """How far a search gets within a time limit varies, so only `sites` is held then."""
        level = self.report.level
        if self.check.expect is not Expect.PASS or level in (None, Level.NONE):
            return None
        return Level.SITES if self.check.given.get("time-limit") else level


def _regrouped(matches: list[Match]) -> list[Finding]:
    """The findings that these belong to, each with only these variants."""
    groups: dict[int, list[Finding]] = {}
    for each in matches:
        reason = {"reason": each.entry.reason} if each.entry else {}
        groups.setdefault(id(each.finding), []).append(each.variant.model_copy(update=reason))
    return [joined(variants) for variants in groups.values()]


def _is_named(finding: Finding, name: str) -> bool:
    files = [source.rpartition(":")[0] for source in finding.sources]
    return name in (finding.kind, finding.fingerprint, finding.invariant, *finding.sources, *files)


def _fault_of_checker(finding: Finding) -> str | None:
    """How a finding shows a broken checker rather than a bug in recovery, if it does."""
    if finding.exit_status in _SHELL_CANNOT_RUN:
        return f"the checker cannot run a program, and exits with status {finding.exit_status}"
    has_stores = any(step.role in ("lost", "survived") for step in finding.steps or [])
    if finding.fingerprint == fingerprint(finding.kind, []) and not has_stores:
        return "the checker can judge nothing"
    if finding.needs_no_crash:
        return "the checker fails with no crash at all"
    return None


def _obstacle_to_accepting(finding: Finding, subject: Subject | None) -> str | None:
    """Why accepting it would hide other bugs, if it would."""
    if subject is Subject.TRACE_CONFORMANCE:
        return "nothing is checked past a rejected event"
    variants = variants_of([finding])
    if any(each.culprit and not each.culprit.callers for each in variants):
        return "the trace has no stacks to tell its stores apart"
    return next(filter(None, map(_fault_of_checker, variants)), None)


def _counts_as_catch(finding: Finding, name: str | None) -> bool:
    """A case may be about its checker. Then it says so, by the fingerprint."""
    is_meant = name == finding.fingerprint or name == finding.kind == FLAKY
    if finding.exit_status in _SHELL_CANNOT_RUN:
        return False
    return is_meant or not _fault_of_checker(finding)


def _escape(check: Check, report: Report) -> str | None:
    escaped = "this known-bad case is no longer caught"
    found = variants_of(report.findings)
    catches = [each for each in found if _counts_as_catch(each, check.finding)]
    if not catches:
        return f"{escaped}: {_fault_of_checker(found[0])}" if found else escaped
    if check.finding and not any(_is_named(each, check.finding) for each in catches):
        return f"{escaped}: no finding names {check.finding}"
    return None


def _unsearched_past_findings(report: Report) -> str | None:
    if report.unexplained_states:
        return (
            f"{counted(report.unexplained_states, 'failing state')} were not traced to a "
            "cause, so the accepted findings may hide new ones. Use a smaller workload"
        )
    if report.stopped_by == "hangs":
        return (
            "the search stopped after hangs that no lost store explains, so the accepted findings "
            "may hide new ones. Have the checker fail where it hangs"
        )
    return None


def _lost_coverage(report: Report, exceptions: list[str]) -> str | None:
    if not (report.exhaustive or report.bounded_workloads):
        return "this check was exhaustive and no longer is"
    excepted = set(exceptions)
    unsearched = [*(report.bounded_workloads or []), *(report.left_out_workloads or [])]
    lost = [name for name in unsearched if name not in excepted]
    if not lost:
        return None
    names = "; ".join([*lost[:_NAMES_MAX], "..."] if len(lost) > _NAMES_MAX else lost)
    return (
        f"this check was exhaustive and no longer is, for {counted(len(lost), 'workload')}: {names}"
    )


def judge(check: Check, report: Report, baseline: Baseline) -> Judgement:
    entries = [entry for entry in baseline.accepted if entry.check == check.name]
    result = Judgement(check, report, stale=entries)
    if check.given.get("require-exhaustive") and not report.exhaustive:
        result.unmet.append("require-exhaustive was not met")
    if check.expect is Expect.FAIL:
        result.unmet += filter(None, [_escape(check, report)])
        return result

    if report.stopped_by != "hangs":
        result.unmet += filter(None, [shortfall_of(report)])
    held = baseline.levels.get(check.name)
    if held and report.level and report.level.rank < held.rank:
        result.worse.append(f"this check reached level {held.value}, and now {report.level.value}")

    acceptable = []
    for finding in report.findings:
        if obstacle := _obstacle_to_accepting(finding, report.subject):
            result.unmet.append(f"{obstacle}, which cannot be accepted: {finding.summary}")
            result.unacceptable.append(finding)
        else:
            acceptable.append(finding)
    # In a campaign the number of failing workloads limits what an entry without callers covers.
    is_campaign = report.subject in (Subject.CAMPAIGN, Subject.PROCESS_CAMPAIGN)
    result.matches = match(acceptable, entries, any_caller=is_campaign)
    used = {id(each.entry) for each in result.matches}
    result.stale = [entry for entry in entries if id(entry) not in used]

    if check.name in baseline.exhaustive:
        result.worse += filter(None, [_lost_coverage(report, baseline.exhaustive[check.name])])
    if result.matches and all(each.entry for each in result.matches):
        failing, before = (
            report.failing_workloads or 0,
            baseline.failing_workloads.get(check.name, 0),
        )
        if failing > before:
            result.worse.append(f"new findings: {failing:,} workloads fail, and {before:,} did")
        result.unmet += filter(None, [_unsearched_past_findings(report)])
    return result
