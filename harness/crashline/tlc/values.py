"""Reads the values that TLC prints in a state, and prints them again compactly."""

import re
from dataclasses import dataclass
from typing import TypeAlias

_TOKEN = re.compile(
    r'\s*("(?:[^"\\]|\\.)*"|-?\d+\.\.-?\d+|-?\w+|<<|>>|\|->|:>|@@|[][{}(),])', re.DOTALL
)
_ATOM = re.compile(r'["\w-]')
_NAME = re.compile(r"\w+")
_VARIABLE = re.compile(r"^(?:/\\ )?(\w+) =(?=\s)", re.MULTILINE)
_MAX_NESTING = 100


@dataclass(frozen=True)
class SetOf:
    members: tuple["Value", ...]


@dataclass(frozen=True)
class Sequence:
    items: tuple["Value", ...]


@dataclass(frozen=True)
class Function:
    """A record is a function whose keys are strings."""

    pairs: tuple[tuple["Value", "Value"], ...]


Value: TypeAlias = str | SetOf | Sequence | Function
"""A `str` is a number, a quoted string, a Boolean or a model value, as TLC spelled it."""

State: TypeAlias = dict[str, Value]


class _Reader:
    def __init__(self, text: str) -> None:
        self._tokens: list[str] = []
        position, end = 0, len(text.rstrip())
        while position < end:
            match = _TOKEN.match(text, position)
            if not match:
                raise ValueError(f"no token at offset {position}")
            self._tokens.append(match[1])
            position = match.end()
        self._tokens.reverse()

    def whole(self) -> Value:
        value = self._value(0)
        if self._tokens:
            raise ValueError("text after the value")
        return value

    def _next(self) -> str:
        if not self._tokens:
            raise ValueError("the value is cut off")
        return self._tokens.pop()

    def _accept(self, token: str) -> bool:
        found = self._tokens[-1:] == [token]
        if found:
            self._tokens.pop()
        return found

    def _expect(self, token: str) -> None:
        if not self._accept(token):
            raise ValueError(f"expected {token}")

    def _items(self, closer: str, depth: int) -> tuple[Value, ...]:
        items: list[Value] = []
        while not self._accept(closer):
            if items:
                self._expect(",")
            items.append(self._value(depth))
        return tuple(items)

    def _pairs(self, record: bool, depth: int) -> Function:
        arrow, separator, closer = ("|->", ",", "]") if record else (":>", "@@", ")")
        pairs: list[tuple[Value, Value]] = []
        while not self._accept(closer):
            if pairs:
                self._expect(separator)
            key = self._value(depth)
            if record:
                if not (isinstance(key, str) and _NAME.fullmatch(key)):
                    raise ValueError("a field needs a name")
                key = f'"{key}"'
            self._expect(arrow)
            pairs.append((key, self._value(depth)))
        if not pairs:
            raise ValueError("a function needs a pair")
        return Function(tuple(pairs))

    def _value(self, depth: int) -> Value:
        if depth > _MAX_NESTING:
            raise ValueError("nested too deeply")
        token = self._next()
        if token == "{":
            return SetOf(self._items("}", depth + 1))
        if token == "<<":
            return Sequence(self._items(">>", depth + 1))
        if token in ("[", "("):
            return self._pairs(token == "[", depth + 1)
        if _ATOM.match(token):
            return token
        raise ValueError(f"unexpected {token}")


def parse_value(text: str) -> Value:
    """What is in a form not known here, such as `SUBSET S`, stays one piece of text."""
    try:
        return _Reader(text).whole()
    except ValueError:
        return " ".join(text.split())


def parse_state(text: str) -> State:
    """Reads `/\\ x = 1` and the lines that follow it, or the `x = 1` of a lone variable."""
    pieces = _VARIABLE.split(text)[1:]
    return {name: parse_value(body) for name, body in zip(pieces[::2], pieces[1::2], strict=True)}


def field_name(key: Value) -> str | None:
    """`name` for the key `"name"`; None for a key that cannot follow a dot."""
    if isinstance(key, str) and key[:1] == '"' and _NAME.fullmatch(key[1:-1]):
        return key[1:-1]
    return None


def show(value: Value) -> str:
    """The value in TLA+ notation, on one line."""
    if isinstance(value, str):
        return value
    if isinstance(value, SetOf):
        return "{" + ", ".join(map(show, value.members)) + "}"
    if isinstance(value, Sequence):
        return "<<" + ", ".join(map(show, value.items)) + ">>"
    if all(field_name(key) for key, _ in value.pairs):
        return "[" + ", ".join(f"{field_name(k)} |-> {show(v)}" for k, v in value.pairs) + "]"
    return "(" + " @@ ".join(f"{show(k)} :> {show(v)}" for k, v in value.pairs) + ")"
