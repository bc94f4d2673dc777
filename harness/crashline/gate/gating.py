"""Runs the checks, tells what became of each, and updates the baseline if asked to."""

import os
import shlex
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from crashline.commands.requests import decision_of
from crashline.execute.child import call_in_child
from crashline.gate.accepting import accept
from crashline.gate.baseline import Baseline, load_baseline
from crashline.gate.config import Check, Config, Expect
from crashline.gate.judging import Judgement, judge
from crashline.render.summaries import approximate
from crashline.render.terminal import report_text
from crashline.replaying.keeping import set_repro
from crashline.result import report as schema
from crashline.result.decide import Decision
from crashline.result.report import Report, Subject
from crashline.result.result import Result, failures_of
from crashline.result.variants import variants_of
from crashline.settings import Accepted
from crashline.util.errors import CrashlineError
from crashline.util.paths import working_folder
from crashline.util.processes import describe_status, run_captured
from crashline.util.terminal import counted, note, say, tail

_UPDATE_ROUNDS_MAX = 20


def _build(config: Config, script: str) -> None:
    note("Building...")
    with working_folder(config.path.parent):
        status, printed = run_captured(["/bin/sh", "-ec", script], os.environ)
    if status != 0:
        raise CrashlineError(
            f"{config.path}: build {describe_status(status)}. Make it succeed.{tail(printed)}"
        )


def _no_verdict(config: Config, check: Check, cause: object) -> CrashlineError:
    return CrashlineError(f"{config.path}: the check {check.name} has no verdict: {cause}")


def _run_check(
    config: Config, check: Check, baseline: Baseline, traces: Path
) -> tuple[Decision, str]:
    """Also returns what the check printed while it ran."""
    accepted = tuple(entry for entry in baseline.accepted if entry.check == check.name)
    deadline = time.monotonic() + check.budget

    def keep_to_budget() -> None:
        if time.monotonic() > deadline:
            raise TimeoutError

    try:
        return call_in_child(
            partial(decision_of, check.command_type, check.given, accepted),
            folder=config.path.parent,
            environment={**check.environment, "CRASHLINE_TRACES": str(traces.absolute())},
            on_tick=keep_to_budget,
        )
    except TimeoutError:
        raise CrashlineError(
            f"{config.path}: the check {check.name} did not end within its budget of "
            f"{check.budget:g} s. Raise `budget`, or bound the search."
        ) from None
    except CrashlineError as error:
        raise _no_verdict(config, check, error) from None


def _covered(report: Report) -> str:
    if report.coverage:
        return "; ".join(f"{label}: {count:,}" for label, count in report.coverage.items())
    if report.models is not None:
        return f"{counted(len(report.models), 'model')}, as far as the bounds reach"
    if report.bounded_workloads is not None:
        whole = (report.workloads or 0) - len(report.bounded_workloads)
        return f"exhaustive for {whole:,} of {counted(report.workloads or 0, 'workload')}"
    if report.states_covered is not None:
        extent = "exhaustive" if report.exhaustive else "bounded"
        if report.level and not report.exhaustive:
            extent += f" at level {report.level.value}"
        return f"{extent}, {approximate(report.states_covered)} states"
    if report.stores is not None:
        return counted(report.stores, "store")
    return counted(report.workloads or 0, "run")


def _print(judgement: Judgement, printed: str, width: int) -> None:
    check, report, problems = judgement.check, judgement.report, judgement.problems
    facts = [_covered(report)]
    if check.expect is Expect.FAIL and not problems:
        facts = [f"caught, with {counted(len(report.findings), 'finding')}"]
    if judgement.accepted:
        facts.append(counted(len(judgement.accepted), "accepted finding"))
    say(
        f"{'FAIL' if problems else 'ok  '}  {check.name:{width}}  {check.kind.value:7} "
        f"{report.seconds:6.1f} s  {'; '.join(facts)}",
        style="bold red" if problems else None,
    )
    for warning in [] if problems else report.warnings or []:
        say(f"      warning: {warning}", style="yellow")
    if unaccepted := [*judgement.new, *judgement.unacceptable]:
        report = report.model_copy(update={"findings": unaccepted})
    for line in (printed + report_text(report)).splitlines() if problems else []:
        say(f"      | {line}".rstrip())
    for problem in problems:
        say(f"      {problem}", style="red")


def _repro_from_anywhere(report: Report, working: Path) -> None:
    for finding in variants_of(report.findings):
        if finding.trace and report.subject is not Subject.TRACE_CONFORMANCE:
            set_repro([finding], Path(finding.trace))
        elif finding.repro and report.subject in (Subject.TRACE_CONFORMANCE, Subject.DEATHS):
            finding.repro = f"cd {shlex.quote(str(working))} && {finding.repro}"


def _judge_all(
    config: Config, checks: Sequence[Check], baseline: Baseline, traces: Path
) -> list[Judgement]:
    judgements = []
    width = max(len(check.name) for check in config.checks)
    for check in checks:
        folder = traces / check.name
        _discard_traces(folder)
        decision, printed = _run_check(config, check, baseline, folder)
        report = decision.report
        # The check ran in the configuration's folder, which need not be the user's.
        if (working := config.path.parent.resolve()) != Path.cwd():
            _repro_from_anywhere(report, working)
        judgements.append(judge(check, report, baseline))
        if judgements[-1].accepted and not judgements[-1].problems and decision.missing_evidence:
            raise _no_verdict(config, check, decision.missing_evidence)
        _print(judgements[-1], printed, width)
        if not (judgements[-1].problems or judgements[-1].accepted):
            _discard_traces(folder)
            if report.trace and not Path(report.trace).exists():
                report.trace = None
                for finding in variants_of(report.findings):
                    finding.repro = finding.trace = None
    return judgements


def _discard_traces(folder: Path) -> None:
    for trace in folder.glob("crashline-*.trace"):
        trace.unlink()
    with suppress(OSError):
        folder.rmdir()
        folder.parent.rmdir()


def _warnings(
    config: Config, baseline: Baseline, judgements: Sequence[Judgement], stale: Sequence[Accepted]
) -> list[str]:
    names = {check.name for check in config.checks}
    texts = [
        f"stale in {config.baseline}: {entry.check} has no finding {entry.fingerprint} any more."
        for entry in stale
    ]
    texts += [
        f"stale in {config.baseline}: there is no check {name} to be exhaustive."
        for name in baseline.exhaustive
        if name not in names
    ]
    texts += [
        f"stale in {config.baseline}: fewer workloads of {each.check.name} fail than it accepts, "
        "which leaves room for new failures."
        for each in judgements
        if baseline.failing_workloads.get(each.check.name, 0) > (each.report.failing_workloads or 0)
    ]
    texts += [
        f"{config.baseline} has entries for {each.check.name} without callers. Each accepts one "
        "store, so the other stores of its finding count as new: run --update-baseline."
        for each in judgements
        if any(it.entry and it.variant.culprit and not it.entry.callers for it in each.matches)
    ]
    unheld = [
        each.check.name
        for each in judgements
        if each.exhaustive_but is not None and each.check.name not in baseline.exhaustive
    ]
    if unheld:
        texts.append(
            f"Nothing holds {', '.join(unheld)} to being exhaustive: run --update-baseline."
        )
    return texts


def _stale(config: Config, baseline: Baseline, judgements: Sequence[Judgement]) -> list[Accepted]:
    names = {check.name for check in config.checks}
    orphans = [entry for entry in baseline.accepted if entry.check not in names]
    return [entry for each in judgements for entry in each.stale] + orphans


def _update(
    config: Config, baseline: Baseline, judgements: list[Judgement], traces: Path, reason: str
) -> tuple[Baseline, list[Judgement]]:
    """A check searches on only past accepted findings, so one with new ones has to run again."""
    stale, accepted = _stale(config, baseline, judgements), 0
    for number in range(_UPDATE_ROUNDS_MAX):
        accept(config, baseline, judgements, [] if number else stale, reason)
        accepted += sum(len(each.new) for each in judgements)
        again = [each.check for each in judgements if each.new]
        baseline = load_baseline(config.baseline)
        if again:
            say("Searching on, past the findings that are now accepted:")
        reports = {each.check.name: each.report for each in judgements}
        reports |= {it.check.name: it.report for it in _judge_all(config, again, baseline, traces)}
        judgements = [judge(each.check, reports[each.check.name], baseline) for each in judgements]
        if not again:
            break
    say(
        f"Updated {config.baseline}: {counted(accepted, 'finding')} accepted, {len(stale):,} "
        f"stale removed, {counted(len(baseline.exhaustive), 'check')} held to being exhaustive."
    )
    return baseline, judgements


def gate(config: Config, names: Sequence[str], traces: Path, accept_for: str | None) -> Result:
    """With `accept_for`, the baseline is updated, and that is the reason for what it accepts."""
    checks = config.chosen(names)
    baseline = load_baseline(config.baseline)
    if config.build:
        _build(config, config.build)
    judgements = _judge_all(config, checks, baseline, traces)
    if accept_for is not None:
        baseline, judgements = _update(config, baseline, judgements, traces, accept_for)
    warnings = _warnings(config, baseline, judgements, _stale(config, baseline, judgements))
    return Result(
        Subject.GATE,
        failures=failures_of(finding for each in judgements for finding in each.new),
        suppressed=[finding for each in judgements for finding in each.accepted],
        warnings=warnings,
        checks=[
            schema.Check(
                name=each.check.name,
                kind=each.check.kind.value,
                expected=each.check.expect.value,
                passed=not each.problems,
                problems=each.problems,
                report=each.report,
            )
            for each in judgements
        ],
    )
