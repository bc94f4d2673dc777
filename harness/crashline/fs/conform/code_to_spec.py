"""Has TLC check recorded traces, and tampered ones to show that the check can fail."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from crashline.fs.conform.abstraction import line_of
from crashline.fs.conform.findings import PartResult, finding
from crashline.fs.conform.notation import (
    boolean,
    evaluate,
    items_of,
    plain,
    record,
    sequence,
    set_of,
    text,
)
from crashline.fs.conform.recording import RecordedStep, Recording, blank, record_runs
from crashline.fs.conform.scenarios import (
    SCENARIOS,
    SINGLE_CALLS,
    Scenario,
    scenario_runs,
    setup_constant,
)
from crashline.result.report import Finding
from crashline.tlc.values import Value
from crashline.util.terminal import Progress


@dataclass(frozen=True)
class StepTrace:
    start: Value
    steps: tuple[RecordedStep, ...]
    judged: bool = True
    """Whether the model's invariants are checked along it."""


@dataclass(frozen=True)
class Validation:
    consumed: int = -1
    expected: str = ""
    """What the model has next for the process whose step comes then."""
    broken: tuple[str, ...] = ()
    """The invariants that fail there. What follows is not looked at."""


def validate(traces: Sequence[StepTrace], heartbeat: Progress) -> list[Validation]:
    starts = {it: n for n, it in enumerate(dict.fromkeys(t.start for t in traces), 1)}
    steps = {it: n for n, it in enumerate(dict.fromkeys(s for t in traces for s in t.steps), 1)}
    listed = (
        record(
            start=str(starts[trace.start]),
            steps=sequence(str(steps[step]) for step in trace.steps),
            judged=boolean(trace.judged),
        )
        for trace in traces
    )
    constants = {
        "Setup": setup_constant(),
        "Starts": sequence(starts),
        "Recorded": sequence(step.value for step in steps),
        "Traces": sequence(listed),
    }
    overrides = {"Choices": "RecordedChoice", "Candidates": "AnyFree", "Suspects": "Anyone"}
    validations = [Validation()] * len(traces)
    for _, trace, consumed, broken, expected in evaluate("Trace", constants, overrides, heartbeat):
        best = validations[number := int(plain(trace)) - 1]
        if int(plain(consumed)) > best.consumed and not best.broken:
            names = tuple(map(plain, items_of(broken)))
            validations[number] = Validation(int(plain(consumed)), plain(expected), names)
    return validations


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


def tampered(recording: Recording) -> Iterator[tuple[str, StepTrace]]:
    """Traces that have one step dropped, swapped or altered, and end just after it."""
    steps = recording.steps
    for at in range(len(steps) - 1):
        endings = [
            ("dropped", (steps[at + 1],)),
            ("swapped with the next", (steps[at + 1], steps[at])),
            *(("altered", (other, steps[at + 1])) for other in _alterations(steps, at)),
        ]
        for how, ending in endings:
            yield how, StepTrace(recording.start, (*steps[:at], *ending), judged=False)


def _finding_of(recording: Recording, validation: Validation) -> Finding | None:
    steps, at = recording.steps, validation.consumed
    actions = [(step.by, step.action) for step in steps]
    subject = f"The run of {recording.scenario_run}"
    if validation.broken:
        summary = f"{subject} breaks {', '.join(validation.broken)} at step {at}."
        return finding(
            "invariant-broken", summary, actions[:at], steps[at - 1].address if at else 0
        )
    if at == len(steps):
        summary = f"{subject} ends early. {recording.divergence}"
        return finding("not-a-behaviour", summary, actions) if recording.divergence else None
    step = steps[at]
    if step.action == "End":
        what = "a process waits for ever"
    elif validation.expected in (step.action, "Idle"):
        what = f"{step.action} has other stores, flushes, fences, locks or results than the model's"
    else:
        what = f"{step.by} takes {step.action} where the model has {validation.expected}"
    summary = f"{subject} is no behaviour of the model. At step {at + 1}, {what}."
    return finding("not-a-behaviour", summary, actions[: at + 1], step.address)


def check(
    seed: int, fault: str | None, heartbeat: Progress, scenarios: list[Scenario] = SCENARIOS
) -> PartResult:
    recordings = record_runs(scenario_runs(scenarios, seed), fault, heartbeat)
    singles = [
        r
        for r in recordings
        if r.scenario_run.scenario in SINGLE_CALLS and not r.scenario_run.crashes
    ]
    tampered_traces = [(r, how, trace) for r in singles if not fault for how, trace in tampered(r)]
    real = [StepTrace(recording.start, recording.steps) for recording in recordings]
    validations = validate([*real, *(trace for _, _, trace in tampered_traces)], heartbeat)
    rejections = list(map(_finding_of, recordings, validations))
    part = PartResult([found for found in rejections if found])
    rejected = 0
    for (recording, how, trace), validation in zip(
        tampered_traces, validations[len(real) :], strict=True
    ):
        at = len(trace.steps) - (1 if how == "dropped" else 2)
        rejected += validation.consumed == at
        if validation.consumed != at and not part.findings:
            summary = (
                f"With step {at + 1} {how}, the run of {recording.scenario_run} is not rejected "
                "there, so the check of traces is too weak."
            )
            actions = [(step.by, step.action) for step in trace.steps]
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
