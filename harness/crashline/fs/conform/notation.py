"""Builds TLA+ values, and has TLC evaluate a module that is made of them."""

import re
from collections.abc import Iterable, Mapping
from contextlib import closing

from crashline.tlc.catalogue import Model
from crashline.tlc.config import parse_config
from crashline.tlc.running import run_models
from crashline.tlc.tools import find_tools
from crashline.tlc.values import Function, Sequence, SetOf, Value, parse_value, show
from crashline.tlc.workspace import Limits
from crashline.util.errors import CrashlineError
from crashline.util.scratch import scratch_folder
from crashline.util.terminal import Progress

NIL = "Nil"

_PRINTED = re.compile(r'^"(<<.*>>)"$', re.MULTILINE)


def text(word: str | None) -> str:
    return NIL if word is None else f'"{word}"'


def plain(value: Value) -> str:
    assert isinstance(value, str)
    return value.strip('"')


def boolean(holds: object) -> str:
    return "TRUE" if holds else "FALSE"


def sequence(items: Iterable[Value]) -> Sequence:
    return Sequence(tuple(items))


def set_of(members: Iterable[Value]) -> SetOf:
    return SetOf(tuple(sorted(set(members), key=show)))


def function(pairs: Mapping[Value, Value]) -> Value:
    """Equal functions come out equal, whatever the order of their pairs."""
    ordered = tuple(sorted(pairs.items(), key=lambda pair: show(pair[0])))
    return Function(ordered) if ordered else Sequence(())


def record(**fields: Value) -> Value:
    return function({text(name): value for name, value in fields.items()})


def pairs_of(value: Value) -> dict[Value, Value]:
    return dict(value.pairs) if isinstance(value, Function) else {}


def fields_of(value: Value) -> dict[str, Value]:
    return {plain(key): item for key, item in pairs_of(value).items()}


def items_of(value: Value) -> tuple[Value, ...]:
    assert isinstance(value, Sequence | SetOf)
    return value.items if isinstance(value, Sequence) else value.members


def renamed(value: Value, names: Mapping[Value, Value]) -> Value:
    """With those atoms replaced."""
    if isinstance(value, str):
        return names.get(value, value)
    if isinstance(value, Function):
        return function({renamed(key, names): renamed(item, names) for key, item in value.pairs})
    inner = (renamed(item, names) for item in items_of(value))
    return sequence(inner) if isinstance(value, Sequence) else set_of(inner)


def _definition(name: str, value: Value) -> str:
    """TLC takes time in the square of a line's length to read it. It evaluates what replaces a
    constant at each use, but any other constant definition only once."""
    lines = re.sub(r"(.{80,}?,) ", "\\1\n", show(value))
    return f"Data{name} == {lines}\nGiven{name} == Data{name}\n"


def evaluate(
    kind: str, constants: Mapping[str, Value], overrides: Mapping[str, str], heartbeat: Progress
) -> list[tuple[Value, ...]]:
    """Explores tla/conformance/`kind`Hardened.tla, and returns the tuples that it prints."""
    definitions = "".join(_definition(name, value) for name, value in constants.items())
    replaced = {**{name: f"Given{name}" for name in constants}, **overrides}
    config = (
        f"INIT {kind}Init\nNEXT {kind}Next\nVIEW {kind}View\nINVARIANTS {kind}TypeOK Printed\n"
        "CHECK_DEADLOCK FALSE\nCONSTANTS Nil = Nil  Omit = {}  SplitRows = TRUE  Crashes = {}\n"
        "LoseCache <- MayLeaveImage  EntryOrders <- EitherOrder\n"
        + "".join(f"{name} <- {other}\n" for name, other in replaced.items())
    )
    with scratch_folder() as folder:
        module = folder / "Given.tla"
        module.write_text(f"---- MODULE Given ----\nEXTENDS {kind}Hardened\n{definitions}====\n")
        model = Model(f"{kind}Hardened", module, parse_config(config), module, brief=True)
        with closing(run_models([model], find_tools(), Limits(), heartbeat)) as runs:
            run = next(runs)
    printed = [parse_value(line.replace('\\"', '"')) for line in _PRINTED.findall(run.printed)]
    whole = [value.items for value in printed if isinstance(value, Sequence)]
    if run.verdict.outcome != "holds" or len(whole) != run.verdict.distinct_states:
        raise CrashlineError(
            f"TLC printed {len(whole):,} of the {run.verdict.distinct_states:,} states of "
            f"{model.name}, so there is no verdict. Check TLA2TOOLS, or unset it."
        )
    return whole
