"""Has TLC check recorded traces, and tampered ones to show that the check can fail."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from crashline.fs.conform.abstraction import line_of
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
from crashline.fs.conform.outcome import Outcome, finding
from crashline.fs.conform.plays import PLAYS, SINGLES, Play, setup_constant, takes
from crashline.fs.conform.recording import Recording, Step, blank, record_takes
from crashline.result.report import Finding
from crashline.tlc.values import Value
from crashline.util.terminal import Progress


@dataclass(frozen=True)
class Trace:
    start: Value
    steps: tuple[Step, ...]
    judged: bool = True
    """Whether the model's invariants are checked along it."""


@dataclass(frozen=True)
class Judgement:
    consumed: int = -1
    expected: str = ""
    """What the model has next for the process whose step comes then."""
    broken: tuple[str, ...] = ()
    """The invariants that fail there. What follows is not looked at."""


def judge(traces: Sequence[Trace], heartbeat: Progress) -> list[Judgement]:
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
    judgements = [Judgement()] * len(traces)
    for _, trace, consumed, broken, expected in evaluate("Trace", constants, overrides, heartbeat):
        best = judgements[number := int(plain(trace)) - 1]
        if int(plain(consumed)) > best.consumed and not best.broken:
            names = tuple(map(plain, items_of(broken)))
            judgements[number] = Judgement(int(plain(consumed)), plain(expected), names)
    return judgements


def _alterations(steps: Sequence[Step], at: int) -> Iterator[Step]:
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


def tampered(recording: Recording) -> Iterator[tuple[str, Trace]]:
    """Each has one step dropped, swapped or altered, and ends just after it."""
    steps = recording.steps
    for at in range(len(steps) - 1):
        endings = [
            ("dropped", (steps[at + 1],)),
            ("swapped with the next", (steps[at + 1], steps[at])),
            *(("altered", (other, steps[at + 1])) for other in _alterations(steps, at)),
        ]
        for how, ending in endings:
            yield how, Trace(recording.start, (*steps[:at], *ending), judged=False)


def _objection(recording: Recording, judgement: Judgement) -> Finding | None:
    steps, at = recording.steps, judgement.consumed
    story = [(step.by, step.action) for step in steps]
    subject = f"The run of {recording.take}"
    if judgement.broken:
        summary = f"{subject} breaks {', '.join(judgement.broken)} at step {at}."
        return finding("invariant-broken", summary, story[:at], steps[at - 1].place if at else 0)
    if at == len(steps):
        summary = f"{subject} ends early. {recording.accident}"
        return finding("not-a-behaviour", summary, story) if recording.accident else None
    step = steps[at]
    if step.action == "End":
        what = "a process waits for ever"
    elif judgement.expected in (step.action, "Idle"):
        what = f"{step.action} has other stores, flushes, fences, locks or results than the model's"
    else:
        what = f"{step.by} takes {step.action} where the model has {judgement.expected}"
    summary = f"{subject} is no behaviour of the model. At step {at + 1}, {what}."
    return finding("not-a-behaviour", summary, story[: at + 1], step.place)


def check(seed: int, fault: str | None, heartbeat: Progress, plays: list[Play] = PLAYS) -> Outcome:
    recordings = record_takes(takes(plays, seed), fault, heartbeat)
    singles = [r for r in recordings if r.take.play in SINGLES and not r.take.crashes]
    forged = [(r, how, trace) for r in singles if not fault for how, trace in tampered(r)]
    real = [Trace(recording.start, recording.steps) for recording in recordings]
    judgements = judge([*real, *(trace for _, _, trace in forged)], heartbeat)
    objections = list(map(_objection, recordings, judgements))
    outcome = Outcome([found for found in objections if found])
    rejected = 0
    for (recording, how, trace), judgement in zip(forged, judgements[len(real) :], strict=True):
        at = len(trace.steps) - (1 if how == "dropped" else 2)
        rejected += judgement.consumed == at
        if judgement.consumed != at and not outcome.findings:
            summary = (
                f"With step {at + 1} {how}, the run of {recording.take} is not rejected there, so "
                "the check of traces is too weak."
            )
            story = [(step.by, step.action) for step in trace.steps]
            outcome.findings.append(finding("check-too-weak", summary, story))
    steps = [s for r, j in zip(recordings, judgements, strict=False) for s in r.steps[: j.consumed]]
    outcome.coverage = {
        "recorded runs": len(recordings),
        "recorded runs that TLC consumed to the end": objections.count(None),
        "recorded steps consumed": len(steps),
        "actions among them": len({step.action for step in steps} - {"End"}),
        "tampered traces rejected at their step": rejected,
    }
    return outcome
