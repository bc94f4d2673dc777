"""Tells on one screen where a run leaves its specification."""

import re
import textwrap
from collections.abc import Iterator
from typing import Literal

from crashline.pipeline.conform.runs import RecordedRun
from crashline.result.fingerprints import fingerprint
from crashline.result.report import Behaviour, Finding, ModelStep, Step
from crashline.tlc.notation import fields_of as variables_of
from crashline.tlc.validating import Validation
from crashline.tlc.values import show
from crashline.trace.events import Event, fields_of
from crashline.trace.reading import mark_text
from crashline.trace.symbols import place
from crashline.util.terminal import counted

_EARLIER_EVENTS = 3
_STATE_LINES_MAX = 14
_STATE_WIDTH = 100
_WORD_BYTES = 8


def event_text(run: RecordedRun, event: Event) -> str:
    """`store slot[2].seq = 3`."""
    fields = fields_of(event, run.layouts)
    where = fields["field"] or f"{event.offset:#x}"
    if len(run.trace.info.pools) > 1 or run.trace.info.folders:
        where += f" of {event.file}"
    match event.kind:
        case "store" if event.size <= _WORD_BYTES:
            return f"{event.name} {where} = {fields['value']}"
        case "sync" if not event.size:
            return f"{event.name} of {event.file}"
        case "store" | "sync":
            return f"{event.name} of {counted(event.size, 'byte')} at {where}"
        case "flush":
            return f"{event.name} {where}"
        case "resize":
            return f"{event.name} {event.file} to {counted(event.size, 'byte')}"
        case "change":
            return " ".join(filter(None, [event.name, event.old_file, event.file]))
        case "begin" | "end" | "step":
            return f"{event.kind} {mark_text(event.name, event.args)}"
    return event.name


def event_place(run: RecordedRun, event: Event) -> str:
    stack = run.trace.users_stack(event.stack)
    return place(stack[0]) if stack else "an unknown place"


def event_label(run: RecordedRun, event: Event) -> str:
    return f"event {event.index} ({event_text(run, event)}, at {event_place(run, event)})"


def _step(role: Literal["earlier", "here", "death"], run: RecordedRun, event: Event) -> Step:
    who = f"process {event.process}"
    if event.thread != event.process:
        who += f", thread {event.thread}"
    stack = run.trace.users_stack(event.stack)
    return Step(
        role=role,
        text=f"event {event.index}, {who}: {event_text(run, event)}",
        stack=stack if role == "here" else stack[:1],
        event=event.index,
    )


def _steps(run: RecordedRun, at: int) -> Iterator[Step]:
    first = max(at - _EARLIER_EVENTS, 0)
    deaths = [event for event in run.events[:first] if event.kind == "death"]
    for event in (*deaths[-1:], *run.events[first:at]):
        yield _step("death" if event.kind == "death" else "earlier", run, event)
    yield _step("here", run, run.events[at])


def _wrapped(variable: str) -> list[str]:
    """Lines break only between the items of a value."""
    start = variable[: 2 * _STATE_WIDTH * _STATE_LINES_MAX]
    tied = re.sub(r" (\|->|:>) ", "\0\\1\0", start)
    lines = textwrap.wrap(tied, _STATE_WIDTH, subsequent_indent="    ", break_on_hyphens=False)
    return [line.replace("\0", " ") for line in lines]


def _on_one_screen(variables: list[str]) -> Iterator[str]:
    """Each variable gets as many lines as there is room for."""
    shown = variables[:_STATE_LINES_MAX]
    wrapped = list(map(_wrapped, shown))
    most = max(
        count
        for count in range(1, _STATE_LINES_MAX + 1)
        if sum(min(len(lines), count) for lines in wrapped) <= _STATE_LINES_MAX
    )
    for lines in wrapped:
        yield from lines[: most - 1]
        yield from (line + " ..." * (len(lines) > most) for line in lines[most - 1 : most])
    if len(variables) > len(shown):
        yield f"and {counted(len(variables) - len(shown), 'more variable')}, which --report has"


def rejection(run: RecordedRun, validation: Validation, module: str) -> Finding:
    """The run has consumed an event if it breaks an invariant."""
    broken = validation.broken
    at = validation.consumed - bool(broken)
    label = event_label(run, run.events[at])
    if broken:
        kind, summary = "invariant-broken", f"{broken} fails after {label}."
    else:
        kind, summary = "not-a-behaviour", f"No behaviour of {module} goes on with {label}."
    heading = f"The state {'after' if broken else 'before'} it"
    if len(validation.states) > 1:
        heading += f", one of {len(validation.states):,}"
    state = variables_of(validation.states[-1])
    variables = [f"{name} = {show(value)}" for name, value in sorted(state.items())]
    ending = []
    if validation.cut_short and not broken:
        consumed, name = validation.cut_short
        when = f"after event {run.events[consumed - 1].index}" if consumed else "at its start"
        ending.append(f"Another behaviour was given up {when}, as it broke {name}.")
    steps = list(_steps(run, at))
    frames = steps[-1].stack[:1]
    mark = fingerprint(f"{kind} {module} {broken or run.events[at].kind}", frames)
    return Finding(
        id=mark,
        fingerprint=mark,
        kind=kind,
        summary=summary,
        sources=[*map(place, frames)],
        invariant=broken,
        steps=steps,
        output="\n".join([f"{heading}:", *_on_one_screen(variables), *ending]),
        counterexample=Behaviour(
            steps=[ModelStep(action=heading, changes=variables)], ending=ending
        ),
    )
