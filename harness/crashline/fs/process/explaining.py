"""From a schedule that fails to a finding, with a small workload and source lines."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from crashline.fs.campaign.driver import Driver
from crashline.fs.library import installed
from crashline.fs.posix.reference import describe_result
from crashline.fs.process import power
from crashline.fs.process.cast import Cast
from crashline.fs.process.conductor import Line, conducting
from crashline.fs.process.exploring import Exploration, Failure, explore, venue_of
from crashline.fs.process.judging import name_of
from crashline.fs.process.schedules import Schedule
from crashline.replaying.keeping import keep, set_repro
from crashline.result.fingerprints import fingerprint
from crashline.result.report import Behaviour, Finding, ModelStep, Step
from crashline.settings import Search
from crashline.trace.symbols import place, symbolize
from crashline.util.scratch import scratch_folder

_TRIES_MAX, _TRIES_WITH_POWER_MAX = 30, 5
_UNEXPLAINED = "No order of the calls explains the tree after a power failure"
_SIGNALS = {"killed": "is killed", "stopped": "is stopped"}

_Found = TypeVar("_Found")


def _smallest(
    cast: Cast, found: _Found, fails: Callable[[Cast], _Found | None], tries: int
) -> tuple[Cast, _Found]:
    """Leaves out each call that the failure does not need, from the last one back."""
    for number in range(len(cast.workload.calls))[::-1][:tries]:
        calls = cast.workload.calls[:number] + cast.workload.calls[number + 1 :]
        smaller = Cast(replace(cast.workload, calls=calls))
        if smaller.processes and (again := fails(smaller)):
            cast, found = smaller, again
    return cast, found


def _turning_points(log: Sequence[Line], blamed: int | None) -> Iterator[tuple[str, Line]]:
    """What happens, and the step at which the process stands."""
    last: dict[int, Line] = {}
    for line in log:
        process = line.numbers[0] if line.numbers else -1
        if line.kind == "step":
            last[process] = line
        if process not in last or last[process].action in ("Idle", "Begin"):
            continue
        if line.kind in _SIGNALS:
            yield (
                f"{name_of(process)} {_SIGNALS[line.kind]} before {last[process].action}",
                last[process],
            )
        elif line.action.endswith("_Claim"):
            yield f"{name_of(process)} takes over another's call", line
        elif line.kind in ("stuck", "hung", "died") and process == blamed:
            yield f"{name_of(process)} gets no further than {last[process].action}", last[process]
            return


def _story(log: Sequence[Line], blamed: int | None = None) -> list[Step]:
    points = list(dict(_turning_points(log, blamed)).items())
    library = os.fsencode(installed("lib/libsimurghfs-steps.so"))
    stacks = symbolize([[(line.numbers[2], library, b"")] for _, line in points])
    return [
        Step(role="here", text=text, stack=[frame for frame in stack if frame.file])
        for (text, _), stack in zip(points, stacks, strict=True)
    ]


def _behaviour(log: Sequence[Line], cast: Cast) -> Behaviour:
    steps = []
    for line in log:
        if line.kind in ("call", "return") and line.numbers[0]:
            call = replace(cast.parts[line.numbers[0]][line.numbers[1]][0], process=0)
            result = [f"returns {describe_result(n)}" for n in line.numbers[2:]]
            action, changes = line.kind.capitalize(), result or [str(call)]
        elif line.kind in ("step", "killed", "stopped", "continued"):
            action, changes = line.action or line.kind.capitalize(), []
        else:
            continue
        steps.append(ModelStep(action=action, actor=name_of(line.numbers[0]), changes=changes))
    return Behaviour(steps=steps, ending=["A step is listed when its process arrives before it."])


def _sources(steps: Sequence[Step]) -> list[str]:
    return list(dict.fromkeys(place(frame) for step in steps for frame in step.stack))


def finding_of(cast: Cast, failure: Failure) -> Finding:
    wrong = failure.objection
    steps = _story(failure.log, wrong.process)
    mark = fingerprint(wrong.kind, (frame for step in steps for frame in step.stack))
    return Finding(
        id=mark,
        fingerprint=mark,
        kind=wrong.kind,
        summary=wrong.summary,
        sources=_sources(steps),
        steps=steps,
        diff=wrong.diff,
        workload=str(cast.workload),
        counterexample=_behaviour(failure.log, cast),
    )


def findings_of(found: Exploration) -> list[Finding]:
    """One for each fingerprint among the schedules that failed with the power on."""
    distinct: dict[object, Failure] = {}
    for failure in found.failures:
        points = _turning_points(failure.log, failure.objection.process)
        addresses = frozenset(line.numbers[2] for _, line in points)
        distinct.setdefault((failure.objection.kind, addresses), failure)
    findings = (finding_of(found.cast, failure) for failure in distinct.values())
    return list({finding.fingerprint: finding for finding in findings}.values())


def explain(cast: Cast, driver: Driver, search: Search) -> list[Finding]:
    """The findings of a workload that has failed, with the power on or off."""
    found = explore(cast, driver, search)
    if not found.failure:
        schedule = _first_to_fail(found, found.for_power, driver, search)
        return _explain_power(found, schedule, driver, search) if schedule else []

    def fails(smaller: Cast) -> Failure | None:
        return explore(smaller, driver, search).failure

    return [finding_of(*_smallest(cast, found.failure, fails, _TRIES_MAX))]


def _first_to_fail(
    found: Exploration, schedules: Sequence[Schedule], driver: Driver, search: Search
) -> Schedule | None:
    """The first of these schedules after which a power failure leaves a wrong volume."""
    if found.failure or not schedules:
        return None
    trials = [(found.cast, schedule) for schedule in schedules]
    with scratch_folder(found.cast.workload.volume_bytes) as folder:
        failing = power.check(
            trials, {found.cast: found.power_judge}, driver, search, folder
        ).failing
    return schedules[min(failing)] if failing else None


def _explain_power(
    found: Exploration, schedule: Schedule, driver: Driver, search: Search
) -> list[Finding]:
    """The trace is kept in the current folder."""

    def fails(smaller: Cast) -> tuple[Exploration, Schedule] | None:
        again = explore(smaller, driver, search)
        alike = [other for other in again.for_power if other.kind is schedule.kind]
        first = _first_to_fail(again, alike, driver, search)
        return (again, first) if first else None

    cast, (found, least) = _smallest(found.cast, (found, schedule), fails, _TRIES_WITH_POWER_MAX)
    with conducting(venue_of(cast, driver, search)) as conductor:
        story = _story(conductor.obey(least.commands(cast)))
    with scratch_folder(cast.workload.volume_bytes) as folder:
        judges = {cast: found.power_judge}
        checked = power.check([(cast, least)], judges, driver, search, folder, explains=True)
        if findings := checked.result.findings:
            set_repro(findings, keep(folder / "trace", findings[0]))
    for finding in findings:
        if finding.kind in ("not-atomic", "not-durable"):
            # The engine takes the marks between calls for operations, and words it so.
            finding.summary = _UNEXPLAINED + finding.summary[finding.summary.index(": ") :]
        finding.steps = [*story, *(finding.steps or [])]
        finding.sources = list(dict.fromkeys([*finding.sources, *_sources(story)]))
        finding.workload = str(cast.workload)
    return findings
