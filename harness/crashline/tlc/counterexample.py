"""Shows a counterexample as numbered steps that show only what changed."""

from collections.abc import Iterator

from crashline.result.report import Behaviour, ModelStep
from crashline.tlc.catalogue import Display
from crashline.tlc.output import Counterexample
from crashline.tlc.values import Function, Sequence, SetOf, State, Value, field_name, show

_MAX_INITIAL_CHARACTERS = 200


def _subscript(key: Value) -> str:
    if name := field_name(key):
        return f".{name}"
    if isinstance(key, Sequence) and len(key.items) > 1:
        return "[" + ", ".join(map(show, key.items)) + "]"
    return f"[{show(key)}]"


def _pairs(value: Value) -> dict[Value, Value] | None:
    if isinstance(value, Function):
        return dict(value.pairs)
    if isinstance(value, Sequence):
        return {str(index): item for index, item in enumerate(value.items, 1)}
    return None


def changes(path: str, old: Value, new: Value) -> Iterator[str]:
    """One line for each innermost part of `old` that differs in `new`."""
    if old == new:
        return
    if isinstance(old, SetOf) and isinstance(new, SetOf):
        yield from (f"{path}: - {show(x)}" for x in old.members if x not in new.members)
        yield from (f"{path}: + {show(x)}" for x in new.members if x not in old.members)
        return
    before, after = _pairs(old), _pairs(new)
    # A sequence that grew or shrank may have shifted, and is clearer whole.
    resized = isinstance(old, Sequence) and isinstance(new, Sequence)
    if before is None or after is None or (resized and len(before) != len(after)):
        yield f"{path}: {show(old)} -> {show(new)}"
        return
    for key in before | after:
        inner = path + _subscript(key)
        if key not in after:
            yield f"{inner}: {show(before[key])} -> (none)"
        elif key not in before:
            yield f"{inner}: (none) -> {show(after[key])}"
        else:
            yield from changes(inner, before[key], after[key])


def _actor(display: Display, old: State, new: State) -> str | None:
    """PlusCal, and most who write by hand, keep each process's place in `pc`."""
    before, after = (_pairs(state.get(display.actor or "pc", "")) or {} for state in (old, new))
    moved = [key for key in after if before.get(key) != after[key]]
    return (field_name(moved[0]) or show(moved[0])) if len(moved) == 1 else None


def _initial(state: State, everything: bool) -> Iterator[str]:
    for name, value in sorted(state.items()):
        text = show(value)
        if not everything and len(text) > _MAX_INITIAL_CHARACTERS:
            text = text[:_MAX_INITIAL_CHARACTERS] + " ..."
        yield f"{name} = {text}"


def behaviour(trace: Counterexample, display: Display, everything: bool = False) -> Behaviour:
    """With `everything`, no variable is hidden and no value is shortened."""
    if not trace.steps:
        return Behaviour(steps=[], ending=["TLC did not report the steps that lead there."])
    hidden = () if everything else display.hidden
    steps: list[ModelStep] = []
    previous: State = {}
    for step in trace.steps:
        shown = {name: value for name, value in step.state.items() if name not in hidden}
        actor = None
        if not steps:
            details = list(_initial(shown, everything))
        else:
            if step.action not in display.actorless:
                actor = _actor(display, previous, step.state)
            details = [
                line
                for name in sorted(shown)
                for line in changes(name, previous.get(name, "(none)"), shown[name])
            ]
        steps.append(ModelStep(action=step.action, actor=actor, changes=details))
        previous = step.state
    ending = []
    if trace.loops_to == len(trace.steps) - 1:
        ending.append("Then nothing changes any more.")
    elif trace.loops_to is not None:
        ending.append(f"Then back to step {trace.loops_to + 1}, for ever.")
    if hidden:
        ending.append(f"Not shown: {', '.join(hidden)}. --all-variables shows them.")
    return Behaviour(steps=steps, ending=ending)


def render(trace: Counterexample, display: Display, everything: bool = False) -> list[str]:
    shown = behaviour(trace, display, everything)
    lines = []
    for number, step in enumerate(shown.steps, 1):
        lines.append(f"{number:4}. {step.action}" + (f" ({step.actor})" if step.actor else ""))
        lines += [f"        {change}" for change in step.changes]
    return lines + [f"      {sentence}" for sentence in shown.ending]
