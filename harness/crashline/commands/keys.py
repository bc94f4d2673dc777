"""A command's options as typed keys, which the gate's checks and the Python API are given."""

import re
import shlex
import types
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from typer.models import OptionInfo

from crashline.errors import CrashlineError
from crashline.toml_file import nearest

# The caller reads the report, and takes it for a verdict on the whole.
_LEFT_OUT = ("report", "list", "shard", "resume")
_WANTED = {bool: "true or false", int: "a whole number", float: "a number"}


@dataclass(frozen=True)
class Key:
    scalar: type
    repeats: bool = False
    is_option: bool = True

    def words(self, value: object, where: str) -> list[str]:
        """Checks the value's type. `where` names the file and the key."""
        values = value if self.repeats and isinstance(value, list) else [value]
        return [self._word(each, where) for each in values]

    def _word(self, value: object, where: str) -> str:
        accepted = {bool: (bool,), int: (int,), float: (int, float)}.get(self.scalar, (str,))
        if type(value) not in accepted:
            wanted = _WANTED.get(self.scalar, "text in quotes") + self.repeats * ", or a list of it"
            raise CrashlineError(f"{where} has the wrong type: {value!r:.60}. Give {wanted}.")
        if "\0" in str(value):
            raise CrashlineError(f"{where} holds a NUL character. Take it out.")
        if issubclass(self.scalar, Enum):
            names = [member.value for member in self.scalar]
            if value not in names:
                raise CrashlineError(
                    f"{where} cannot be {value!r:.60}. The nearest is "
                    f'"{nearest(str(value), names)}", of {", ".join(names)}.'
                )
        return str(value)


def _key(annotation: Any) -> Key:
    if get_origin(annotation) in (Union, types.UnionType):
        return _key(next(each for each in get_args(annotation) if each is not type(None)))
    if get_origin(annotation) is list:
        return Key(get_args(annotation)[0], repeats=True)
    return Key(annotation)


def options_of(command: Callable[..., None]) -> dict[str, Key]:
    keys = {}
    for name, hint in get_type_hints(command, include_extras=True).items():
        if get_origin(hint) is Annotated and isinstance(info := get_args(hint)[1], OptionInfo):
            flags = [info.default, *(info.param_decls or ())]
            long = [flag[2:] for flag in flags if isinstance(flag, str) and flag.startswith("--")]
            keys[long[0] if long else name.replace("_", "-")] = _key(get_args(hint)[0])
    return {name: key for name, key in keys.items() if name not in _LEFT_OUT}


def arguments(
    table: Mapping[str, object], keys: Mapping[str, Key], where: str
) -> tuple[list[str], list[str]]:
    """Returns the options, and what goes after `--`."""
    options: list[str] = []
    operands: list[str] = []
    for name, value in table.items():
        key = keys[name]
        words = key.words(value, where + name)
        if not key.is_option:
            operands += words
        elif key.scalar is bool:
            options += [f"--{name}"] if value else []
        else:
            options += [part for word in words for part in (f"--{name}", word)]
    return options, operands


def workload_words(text: str, where: str = "the workload") -> list[str]:
    """No shell reads it, so `a && b` would run only `a`."""
    try:
        unquoted = re.sub(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", "", text.strip(), flags=re.DOTALL)
        if syntax := re.search(r"[|&;<>$`*\n]", unquoted):
            raise ValueError(f"it has the shell's {syntax[0]!r}, and no shell runs it")
        return shlex.split(text)
    except ValueError as error:
        raise CrashlineError(
            f'{where}: {error}. Write it as a list, or as ["sh", "-c", "..."].'
        ) from None
