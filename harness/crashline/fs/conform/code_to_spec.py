"""Has TLC check recorded traces, and tampered ones to show that the check can fail."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from crashline.fs.conform.abstraction import line_of
from crashline.fs.conform.findings import PartResult, finding
from crashline.fs.conform.hardened import hardened_model
from crashline.fs.conform.recording import RecordedStep, Recording, blank, record_runs
from crashline.fs.conform.scenarios import (
    SCENARIOS,
    SINGLE_CALLS,
    Scenario,
    scenario_runs,
    setup_constant,
)
from crashline.result.report import Finding
from crashline.tlc.notation import items_of, plain, sequence, set_of, text
from crashline.tlc.validating import EventMapping, EventTrace, Validation, validate
from crashline.tlc.workspace import Limits, workspace_for
from crashline.util.terminal import Progress

_STATEMENTS = """
    INIT TraceInit  VIEW TraceView
    INVARIANTS Refines MutualExclusion NoDangling NoSharing NoDoubleFree NoLeak LinkCounts NoCycle
               NoDeadlock
"""
_OVERRIDES = {"Choices": "RecordedChoice", "Candidates": "AnyFree", "Suspects": "Anyone"}


def _validate(
    recordings: Sequence[Recording], branches: Sequence[EventTrace], heartbeat: Progress
) -> list[Validation]:
    starts = {it: n for n, it in enumerate(dict.fromkeys(it.start for it in recordings), 1)}
    mapping = EventMapping(
        hardened_model("TraceHardened", _STATEMENTS, _OVERRIDES),
        variables=("vars",),
        shown="Expected",
        constants={"Setup": setup_constant(), "Starts": sequence(starts)},
    )
    traces = [
        EventTrace(
            [step.event for step in each.steps],
            start=str(starts[each.start]),
            shows=range(len(each.steps)),
        )
        for each in recordings
    ]
    with workspace_for(mapping.model, Limits(), lambda: heartbeat("checking traces", None)) as it:
        return validate(mapping, [*traces, *branches], it)


def _alterations(steps: Sequence[RecordedStep], at: int) -> Iterator[RecordedStep]:
    step = steps[at]
    if step.stores:
        (line, content), *rest = step.stores
        yield replace(step, stores=() if content == blank(line) else ((line, blank(line)), *rest))
    elif step.action == "Flush":
        line, _ = next(earlier.stores[0] for earlier in steps[at::-1] if earlier.stores)
        yield replace(step, flushed=step.flushed - {line})
    elif step.action == "Fence":
        yield replace(step, fenced=False)
    elif step.action == "Return":
        yield replace(step, operand=text("EEXIST"))
    elif step.action in ("Lock", "Unlock"):
        yield replace(step, locks=steps[at - 1].locks)
    elif step.action in ("Announce", "Retract"):
        stray = line_of(text("i1"), text("head"))
        yield replace(step, stores=((stray, blank(stray)),))
    else:
        tree = line_of(text("volume"), text("tree"))
        yield replace(step, locks=set_of([*items_of(step.locks), sequence([tree, text(step.by)])]))


def _tampered(steps: Sequence[RecordedStep]) -> Iterator[tuple[str, int, tuple[RecordedStep, ...]]]:
    """For each way to drop, swap or alter a step: which, its position, and what stands there."""
    for at in range(len(steps) - 1):
        yield "dropped", at, (steps[at + 1],)
        yield "swapped with the next", at, (steps[at + 1], steps[at])
        yield from (("altered", at, (other, steps[at + 1])) for other in _alterations(steps, at))


def _finding_of(recording: Recording, validation: Validation) -> Finding | None:
    steps, at = recording.steps, validation.consumed
    actions = [(step.by, step.action) for step in steps]
    subject = f"The run of {recording.scenario_run}"
    if validation.broken:
        summary = f"{subject} breaks {validation.broken} at step {at}."
        return finding(
            "invariant-broken", summary, actions[:at], steps[at - 1].address if at else 0
        )
    if at == len(steps):
        summary = f"{subject} ends early. {recording.divergence}"
        return finding("not-a-behaviour", summary, actions) if recording.divergence else None
    step, expected = steps[at], plain(validation.states[0])
    if step.action == "End":
        what = "a process waits for ever"
    elif expected in (step.action, "Idle"):
        what = f"{step.action} has other stores, flushes, fences, locks or results than the model's"
    else:
        what = f"{step.by} takes {step.action} where the model has {expected}"
    summary = f"{subject} is no behaviour of the model. At step {at + 1}, {what}."
    return finding("not-a-behaviour", summary, actions[: at + 1], step.address)


def check(
    seed: int, fault: str | None, heartbeat: Progress, scenarios: list[Scenario] = SCENARIOS
) -> PartResult:
    recordings = record_runs(scenario_runs(scenarios, seed), fault, heartbeat)
    tampered = [
        (number, *tampering)
        for number, each in enumerate(recordings)
        if each.scenario_run.scenario in SINGLE_CALLS and not (each.scenario_run.crashes or fault)
        for tampering in _tampered(each.steps)
    ]
    branches = [
        EventTrace([step.event for step in ending], parent=number, after=at)
        for number, _, at, ending in tampered
    ]
    validations = _validate(recordings, branches, heartbeat)
    rejections = list(map(_finding_of, recordings, validations))
    part = PartResult([found for found in rejections if found])
    rejected = 0
    for (number, how, at, ending), validation in zip(
        tampered, validations[len(recordings) :], strict=True
    ):
        recording = recordings[number]
        rejected += validation.consumed == 0
        if validation.consumed != 0 and not part.findings:
            summary = (
                f"With step {at + 1} {how}, the run of {recording.scenario_run} is not rejected "
                "there, so the check of traces is too weak."
            )
            actions = [(step.by, step.action) for step in (*recording.steps[:at], *ending)]
            part.findings.append(finding("check-too-weak", summary, actions))
    steps = [
        s for r, j in zip(recordings, validations, strict=False) for s in r.steps[: j.consumed]
    ]
    part.coverage = {
        "recorded runs": len(recordings),
        "recorded runs that TLC consumed to the end": rejections.count(None),
        "recorded steps consumed": len(steps),
        "actions among them": len({step.action for step in steps} - {"End"}),
        "tampered traces rejected at their step": rejected,
    }
    return part
