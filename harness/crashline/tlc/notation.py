"""Builds TLA+ values for TLC to read, and takes apart those that it prints."""

import re
from collections.abc import Iterable, Iterator, Mapping

from crashline.tlc.values import Function, Sequence, SetOf, Value, parse_value, show

NIL = "Nil"

_STRING = r'"(?:[^"\\]|\\.)*"'
_PLAIN_TEXT = re.compile(r"[ !#-\[\]-~]*")
# About a line's worth, up to a comma that is not in a string.
_LINE = re.compile(rf'((?:{_STRING}|[^"]){{80,}}?,) |.+')


def text(word: str | None) -> str:
    """A TLA+ string has only printable ASCII, so any other character is spelled as Python would."""
    if word is None:
        return NIL
    if not _PLAIN_TEXT.fullmatch(word):
        word = re.sub(r"[^ -~]", lambda it: it[0].encode("unicode_escape").decode(), word)
        word = word.replace("\\", "\\\\").replace('"', '\\"')
    return f'"{word}"'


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


def without_strings(source: str) -> str:
    return re.sub(_STRING, '""', source)


def definition(name: str, value: Value) -> str:
    """Defines `Given<name>`, to replace the constant `name`.

    TLC takes time in the square of a line's length to read it. It evaluates what replaces a
    constant at each use, but any other constant definition only once.
    """
    lines = _LINE.sub(lambda line: f"{line[1]}\n" if line[1] else line[0], show(value))
    return f"Data{name} == {lines}\nGiven{name} == Data{name}\n"


def printed_values(printed: str, tag: str) -> Iterator[Value]:
    """The tuples that a specification printed with PrintT(ToString(<<tag, ...>>))."""
    for line in re.findall(rf'^"(<<\\"{tag}\\", .*>>)"$', printed, re.MULTILINE):
        yield parse_value(re.sub(r"\\(.)", r"\1", line))
