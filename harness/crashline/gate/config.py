"""Reads `crashline.toml`."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from enum import Enum
from pathlib import Path

from crashline.commands.fs_conform import fs_conform
from crashline.commands.fs_test import fs_test
from crashline.commands.keys import Key, arguments, options_of, workload_words
from crashline.commands.lint import lint
from crashline.commands.model import model
from crashline.commands.replay import replay
from crashline.commands.run import run
from crashline.errors import CrashlineError
from crashline.toml_file import nearest, read_toml, refuse_unknown_keys

_NAME = re.compile(r"\w[\w.+-]{0,99}")
_DEFAULT_BUDGET_SECONDS = 600
_ONE, _MANY = Key(str, is_option=False), Key(str, repeats=True, is_option=False)


class Kind(str, Enum):
    RUN = "run"
    REPLAY = "replay"
    LINT = "lint"
    MODEL = "model"
    FS = "fs"
    CONFORM = "conform"


class Expect(str, Enum):
    PASS = "pass"
    FAIL = "fail"


@dataclass(frozen=True)
class _Command:
    words: tuple[str, ...]
    function: Callable[..., None]
    operands: dict[str, Key]
    required: tuple[str, ...] = ()


_COMMANDS = {
    Kind.RUN: _Command(("run",), run, {"workload": _MANY}, ("pool", "workload")),
    Kind.REPLAY: _Command(("replay",), replay, {"trace": _ONE}, ("trace",)),
    Kind.LINT: _Command(("lint",), lint, {"trace": _ONE, "workload": _MANY}),
    Kind.MODEL: _Command(("model",), model, {"models": _MANY}),
    Kind.FS: _Command(("fs", "test"), fs_test, {"workloads": _MANY}),
    Kind.CONFORM: _Command(("fs", "conform"), fs_conform, {}),
}
_COMMON = {"kind": Key(Kind), "expect": Key(Expect), "budget": Key(float), "finding": Key(str)}
_TOP = {"build": Key(str), "baseline": Key(str)}


@dataclass(frozen=True)
class Check:
    name: str
    kind: Kind
    expect: Expect
    budget: float
    finding: str | None
    """What a known-bad case must be caught by: a kind, a fingerprint or a source file."""
    options: tuple[str, ...]
    """The command's name and its options."""
    operands: tuple[str, ...]


@dataclass(frozen=True)
class Config:
    path: Path
    build: str | None
    baseline: Path
    checks: tuple[Check, ...]

    def chosen(self, names: Sequence[str]) -> list[Check]:
        known = [check.name for check in self.checks]
        for name in names:
            if name not in known:
                raise CrashlineError(
                    f"{self.path} has no check {name}. The nearest is {nearest(name, known)}."
                )
        return [check for check in self.checks if not names or check.name in names]


def _check(path: Path, name: str, table: object) -> Check:
    where = f"{path}: checks.{name}."
    if not _NAME.fullmatch(name):
        raise CrashlineError(
            f"{path}: the check {name!r:.110} needs another name: up to 100 letters, digits or _.+-"
        )
    if not isinstance(table, dict):
        raise CrashlineError(f"{path}: checks.{name} is not a table. Start it with [checks.NAME].")
    if "kind" not in table:
        refuse_unknown_keys([k for k in table if get_close_matches(k, ["kind"])], ["kind"], where)
        kinds = ", ".join(kind.value for kind in Kind)
        raise CrashlineError(f"{where}kind is missing. Give one of {kinds}.")
    common = {k: key.words(table[k], where + k)[0] for k, key in _COMMON.items() if k in table}
    command = _COMMANDS[Kind(common["kind"])]
    keys = options_of(command.function) | command.operands
    refuse_unknown_keys(table, [*_COMMON, *keys], where)
    for key in command.required:
        if key not in table:
            raise CrashlineError(f"{where}{key} is missing. A {common['kind']} check needs it.")

    expect = Expect(common.get("expect", Expect.PASS))
    budget = float(common.get("budget", _DEFAULT_BUDGET_SECONDS))
    if not 0 < budget < math.inf:
        raise CrashlineError(f"{where}budget is out of range. Give a number of seconds above 0.")
    if "finding" in common and expect is Expect.PASS:
        raise CrashlineError(f'{where}finding is for a known-bad case. Add expect = "fail".')
    if isinstance(table.get("workload"), str):
        table["workload"] = workload_words(table["workload"], f"{where}workload")
    options, operands = arguments({k: v for k, v in table.items() if k in keys}, keys, where)
    return Check(
        name=name,
        kind=Kind(common["kind"]),
        expect=expect,
        budget=budget,
        finding=common.get("finding"),
        options=(*command.words, *options),
        operands=tuple(operands),
    )


def load_config(path: Path) -> Config:
    if not path.exists():
        raise CrashlineError(f"there is no {path}. `crashline gate --init` writes a starter.")
    document = read_toml(path)
    refuse_unknown_keys(document, [*_TOP, "checks"], f"{path}: ")
    top = {k: key.words(document[k], f"{path}: {k}")[0] for k, key in _TOP.items() if k in document}
    tables = document.get("checks")
    if not tables or not isinstance(tables, dict):
        raise CrashlineError(f"{path} has no checks. Start each with a line [checks.NAME].")
    return Config(
        path=path,
        build=top.get("build"),
        baseline=path.parent / top.get("baseline", f"{path.stem}-baseline.toml"),
        checks=tuple(_check(path, name, table) for name, table in tables.items()),
    )
