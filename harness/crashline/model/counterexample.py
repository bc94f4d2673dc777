"""Prints a counterexample as numbered steps that show only what changed."""

from collections.abc import Iterator

from crashline.model.catalogue import Display
from crashline.model.output import Counterexample
from crashline.model.values import Function, Sequence, SetOf, State, Value, field_name, show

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


def _actor(display: Display, old: State, new: State) -> str:
    before, after = (_pairs(state.get(display.actor or "", "")) or {} for state in (old, new))
    moved = [key for key in after if before.get(key) != after[key]]
    return f" ({field_name(moved[0]) or show(moved[0])})" if len(moved) == 1 else ""


def _initial(state: State, everything: bool) -> Iterator[str]:
    for name, value in sorted(state.items()):
        text = show(value)
        if not everything and len(text) > _MAX_INITIAL_CHARACTERS:
            text = text[:_MAX_INITIAL_CHARACTERS] + " ..."
        yield f"{name} = {text}"


def render(trace: Counterexample, display: Display, everything: bool = False) -> list[str]:
    """With `everything`, no variable is hidden and no value is shortened."""
    if not trace.steps:
        return ["      TLC did not report the steps that lead there."]
    hidden = () if everything else display.hidden
    lines: list[str] = []
    previous: State = {}
    for number, step in enumerate(trace.steps, 1):
        shown = {name: value for name, value in step.state.items() if name not in hidden}
        if number == 1:
            title, details = step.action, list(_initial(shown, everything))
        else:
            title = step.action
            if title not in display.actorless:
                title += _actor(display, previous, step.state)
            details = [
                line
                for name in sorted(shown)
                for line in changes(name, previous.get(name, "(none)"), shown[name])
            ]
        lines += [f"{number:4}. {title}", *(f"        {detail}" for detail in details)]
        previous = step.state
    if trace.loops_to == len(trace.steps) - 1:
        lines.append("      Then nothing changes any more.")
    elif trace.loops_to is not None:
        lines.append(f"      Then back to step {trace.loops_to + 1}, for ever.")
    if hidden:
        lines.append(f"      Not shown: {', '.join(hidden)}. --all-variables shows them.")
    return lines
