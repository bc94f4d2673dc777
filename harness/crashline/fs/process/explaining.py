"""From a schedule that fails to a finding, with a small workload and source lines."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from crashline.fs.campaign.driver import Driver
from crashline.fs.library import installed
from crashline.fs.posix.reference import describe_result
from crashline.fs.process import power
from crashline.fs.process.exploring import Exploration, FailedSchedule, explore, run_config
from crashline.fs.process.process_plan import ProcessPlan
from crashline.fs.process.schedules import Schedule
from crashline.fs.process.step_scheduler import LogEntry, running_scheduler
from crashline.fs.process.violations import name_of
from crashline.result.fingerprints import fingerprint
from crashline.result.report import Behaviour, Finding, ModelStep, Step
from crashline.settings import Search
from crashline.trace.symbols import place, symbolize
from crashline.util.scratch import scratch_folder

_TRIES_MAX, _TRIES_WITH_POWER_MAX = 30, 5
_SIGNALS = {"killed": "is killed", "stopped": "is stopped"}

_Found = TypeVar("_Found")


def _smallest(
    plan: ProcessPlan, found: _Found, fails: Callable[[ProcessPlan], _Found | None], tries: int
) -> tuple[ProcessPlan, _Found]:
    """Leaves out each call that the failure does not need, from the last one back."""
    for number in range(len(plan.workload.calls))[::-1][:tries]:
        calls = plan.workload.calls[:number] + plan.workload.calls[number + 1 :]
        smaller = ProcessPlan(replace(plan.workload, calls=calls))
        if smaller.processes and (again := fails(smaller)):
            plan, found = smaller, again
    return plan, found


def _key_steps(log: Sequence[LogEntry], blamed: int | None) -> Iterator[tuple[str, LogEntry]]:
    """Each kill, stop, takeover and hang in words, with the step at which its process stands."""
    last: dict[int, LogEntry] = {}
    for entry in log:
        process = entry.numbers[0] if entry.numbers else -1
        if entry.kind == "step":
            last[process] = entry
        if process not in last or last[process].action in ("Idle", "Begin"):
            continue
        if entry.kind in _SIGNALS:
            yield (
                f"{name_of(process)} {_SIGNALS[entry.kind]} before {last[process].action}",
                last[process],
            )
        elif entry.action.endswith("_Claim"):
            yield f"{name_of(process)} takes over another's call", entry
        elif entry.kind in ("stuck", "hung", "died") and process == blamed:
            yield f"{name_of(process)} gets no further than {last[process].action}", last[process]
            return


def _finding_steps(log: Sequence[LogEntry], blamed: int | None = None) -> list[Step]:
    points = list(dict(_key_steps(log, blamed)).items())
    library = os.fsencode(installed("lib/libsimurghfs-steps.so"))
    stacks = symbolize([[(entry.numbers[2], library, b"")] for _, entry in points])
    return [
        Step(role="here", text=text, stack=[frame for frame in stack if frame.file])
        for (text, _), stack in zip(points, stacks, strict=True)
    ]


def _behaviour(log: Sequence[LogEntry], plan: ProcessPlan) -> Behaviour:
    steps = []
    for entry in log:
        if entry.kind in ("call", "return") and entry.numbers[0]:
            call = replace(plan.calls_of[entry.numbers[0]][entry.numbers[1]][0], process=0)
            result = [f"returns {describe_result(n)}" for n in entry.numbers[2:]]
            action, changes = entry.kind.capitalize(), result or [str(call)]
        elif entry.kind in ("step", "killed", "stopped", "continued"):
            action, changes = entry.action or entry.kind.capitalize(), []
        else:
            continue
        steps.append(ModelStep(action=action, actor=name_of(entry.numbers[0]), changes=changes))
    return Behaviour(steps=steps, ending=["A step is listed when its process arrives before it."])


def _sources(steps: Sequence[Step]) -> list[str]:
    return list(dict.fromkeys(place(frame) for step in steps for frame in step.stack))


def finding_of(plan: ProcessPlan, failure: FailedSchedule) -> Finding:
    wrong = failure.violation
    steps = _finding_steps(failure.log, wrong.process)
    mark = fingerprint(wrong.kind, (frame for step in steps for frame in step.stack))
    return Finding(
        id=mark,
        fingerprint=mark,
        kind=wrong.kind,
        summary=wrong.summary,
        sources=_sources(steps),
        steps=steps,
        diff=wrong.diff,
        workload=str(plan.workload),
        counterexample=_behaviour(failure.log, plan),
    )


def findings_of(found: Exploration) -> list[Finding]:
    """One for each fingerprint among the schedules that failed with the power on."""
    distinct: dict[object, FailedSchedule] = {}
    for failure in found.failures:
        points = _key_steps(failure.log, failure.violation.process)
        addresses = frozenset(entry.numbers[2] for _, entry in points)
        distinct.setdefault((failure.violation.kind, addresses), failure)
    findings = (finding_of(found.plan, failure) for failure in distinct.values())
    return list({finding.fingerprint: finding for finding in findings}.values())


def explain(plan: ProcessPlan, driver: Driver, search: Search) -> tuple[list[Finding], bytes]:
    """The findings of a workload that has failed, and their trace if the power failed in them."""
    found = explore(plan, driver, search)
    if not found.failure:
        schedule = _first_to_fail(found, found.for_power, driver, search)
        return _explain_power(found, schedule, driver, search) if schedule else ([], b"")

    def fails(smaller: ProcessPlan) -> FailedSchedule | None:
        return explore(smaller, driver, search).failure

    return [finding_of(*_smallest(plan, found.failure, fails, _TRIES_MAX))], b""


def _first_to_fail(
    found: Exploration, schedules: Sequence[Schedule], driver: Driver, search: Search
) -> Schedule | None:
    """The first of these schedules after which a power failure leaves a wrong volume."""
    if found.failure or not schedules:
        return None
    trials = [(found.plan, schedule) for schedule in schedules]
    with scratch_folder(found.plan.workload.volume_bytes) as folder:
        failing = power.check(
            trials, {found.plan: found.power_checker}, driver, search, folder
        ).failing
    return schedules[min(failing)] if failing else None


def _explain_power(
    found: Exploration, schedule: Schedule, driver: Driver, search: Search
) -> tuple[list[Finding], bytes]:
    def fails(smaller: ProcessPlan) -> tuple[Exploration, Schedule] | None:
        again = explore(smaller, driver, search)
        alike = [other for other in again.for_power if other.kind is schedule.kind]
        first = _first_to_fail(again, alike, driver, search)
        return (again, first) if first else None

    plan, (found, least) = _smallest(found.plan, (found, schedule), fails, _TRIES_WITH_POWER_MAX)
    with running_scheduler(run_config(plan, driver, search)) as scheduler:
        actions = _finding_steps(scheduler.execute(least.commands(plan)))
    with scratch_folder(plan.workload.volume_bytes) as folder:
        checkers = {plan: found.power_checker}
        checked = power.check([(plan, least)], checkers, driver, search, folder, explains=True)
        findings = checked.result.findings
        trace = (folder / "trace").read_bytes() if findings else b""
    for finding in findings:
        finding.steps = [*actions, *(finding.steps or [])]
        finding.sources = list(dict.fromkeys([*finding.sources, *_sources(actions)]))
        finding.workload = str(plan.workload)
    return findings, trace
