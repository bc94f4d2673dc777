"""Declares options as the fields of dataclasses, and builds those dataclasses from given values.

The command line, the gate's checks and the Python API all take their options from here.
"""

import os
import types
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import MISSING, Field, dataclass, field, fields, replace
from enum import Enum
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin

from crashline.util.errors import CrashlineError
from crashline.util.toml_file import nearest

REQUIRED: Any = ...
"""The default of an option that must be given."""

_Settings = TypeVar("_Settings")
_TYPE_NAMES = {bool: "true or false", int: "a whole number", float: "a number"}


@dataclass(frozen=True)
class Option:
    help: str
    metavar: str | None = None
    name: str = ""
    """Without dashes in front. By default it is the field's name, with `-` for `_`."""
    short: str | None = None
    annotation: Any = None
    """The type of the value that is given. By default it is the field's type."""
    default: Any = REQUIRED
    is_operand: bool = False
    """On the command line it is given by position."""
    is_output: bool = False
    """The command writes the file that it names."""
    is_hidden: bool = False
    on_command_line: bool = True
    is_key: bool = True
    """The gate and the API take it."""

    @property
    def repeats(self) -> bool:
        return get_origin(_without_none(self.annotation)) is tuple

    @property
    def scalar(self) -> Any:
        annotation = _without_none(self.annotation)
        return get_args(annotation)[0] if self.repeats else annotation

    @property
    def is_required(self) -> bool:
        return self.default is REQUIRED

    def parse(self, value: object, where: str) -> Any:
        """Checks a value from TOML or Python. `where` names the file and the key."""
        if not self.repeats:
            return parse_value(value, self.scalar, where)
        values = value if isinstance(value, list | tuple) else [value]
        return tuple(parse_value(each, self.scalar, where) for each in values)


@dataclass(frozen=True)
class _Group:
    only: Collection[str] | None
    without: Collection[str]
    when: str | None
    also_alone: Collection[str]


def _without_none(annotation: Any) -> Any:
    return get_args(annotation)[0] if isinstance(annotation, types.UnionType) else annotation


def parse_value(value: object, scalar: Any, where: str) -> Any:
    """Checks one value from TOML or Python, and converts it to the type `scalar`."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    accepted = {bool: (bool,), int: (int,), float: (int, float)}.get(scalar, (str,))
    if type(value) not in accepted:
        wanted = _TYPE_NAMES.get(scalar, "text in quotes")
        raise CrashlineError(f"{where} has the wrong type: {value!r:.60}. Give {wanted}.")
    if "\0" in str(value):
        raise CrashlineError(f"{where} holds a NUL character. Take it out.")
    if issubclass(scalar, Enum) and value not in (names := [each.value for each in scalar]):
        raise CrashlineError(
            f"{where} cannot be {value!r:.60}. The nearest is "
            f'"{nearest(str(value), names)}", of {", ".join(names)}.'
        )
    return scalar(value)


def option(
    default: Any, help: str, metavar: str | None = None, *, convert: Any = None, **details: Any
) -> Any:
    """A field that an option sets."""
    return from_option(Option(help, metavar, default=default, **details), default, convert)


def from_option(source: Option, default: Any, convert: Callable[[Any], Any] | None) -> Any:
    """A field whose value `convert` makes from the value of an option."""
    metadata = {"option": source, "convert": convert}
    return field(default=MISSING if default is REQUIRED else default, metadata=metadata)


def by_name(options: Iterable[Option]) -> Any:
    """A field that maps the name of each of these options that is given to its value."""
    return field(default_factory=dict, metadata={"options": {it.name: it for it in options}})


def group(
    *,
    only: Collection[str] | None = None,
    without: Collection[str] = (),
    when: str | None = None,
    also_alone: Collection[str] = (),
    default: Any = MISSING,
) -> Any:
    """A field whose type is a dataclass with options of its own.

    With `when`, the field is None unless that option is given, and the group's other options are
    then refused, but for those in `also_alone`.
    """
    return field(default=default, metadata={"group": _Group(only, without, when, also_alone)})


def _options_of_field(declared: "Field[Any]") -> Mapping[str, Option]:
    if own := declared.metadata.get("option"):
        name = own.name or declared.name.replace("_", "-")
        return {name: replace(own, name=name, annotation=own.annotation or declared.type)}
    if part := declared.metadata.get("group"):
        return {
            name: replace(each, default=None) if part.when and each.is_required else each
            for name, each in options_of(_without_none(declared.type)).items()
            if name not in part.without and (part.only is None or name in part.only)
        }
    named: Mapping[str, Option] = declared.metadata.get("options", {})
    return named


@cache
def options_of(settings: type) -> dict[str, Option]:
    """By name. Where several fields share an option, the first one describes it."""
    found: dict[str, Option] = {}
    for declared in fields(settings):
        for name, each in _options_of_field(declared).items():
            found.setdefault(name, each)
    return found


def _build_group(declared: "Field[Any]", given: Mapping[str, Any]) -> Any:
    part, settings = declared.metadata["group"], _without_none(declared.type)
    if part.when and part.when not in given:
        if alone := [name for name in given if name not in part.also_alone]:
            raise CrashlineError(f"--{alone[0]} needs --{part.when}. Add it.")
        return None
    for name, each in options_of(settings).items():
        if part.when and each.is_required and name not in given:
            raise CrashlineError(f"--{part.when} needs --{name}. Add it.")
    return build(settings, given)


def build(settings: type[_Settings], given: Mapping[str, Any], /, **others: Any) -> _Settings:
    """`given` has the values of the options that were given. `others` are plain fields."""
    values = dict(others)
    for declared in fields(settings):  # type: ignore[arg-type]
        ours = {name: given[name] for name in _options_of_field(declared) if name in given}
        if "group" in declared.metadata:
            values[declared.name] = _build_group(declared, ours)
        elif "options" in declared.metadata:
            values[declared.name] = ours
        elif ours:
            (value,) = ours.values()
            convert = declared.metadata["convert"]
            values[declared.name] = convert(value) if convert else value
    return settings(**values)


def named_files(settings: type, given: Mapping[str, Any], *, outputs: bool) -> list[Path]:
    """The paths that the given options name: either those that are written, or the others."""
    return [
        path
        for name, each in options_of(settings).items()
        if name in given and each.scalar is Path and each.is_output == outputs
        for path in (given[name] if each.repeats else [given[name]])
    ]
