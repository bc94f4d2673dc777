"""Reads `crashline.toml`."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from enum import Enum
from pathlib import Path
from typing import Any

from crashline.commands.command import ReportingCommand
from crashline.commands.conform import Conform
from crashline.commands.fs_conform import FsConform
from crashline.commands.fs_test import FsTest
from crashline.commands.lint import Lint
from crashline.commands.model import Model
from crashline.commands.replay import Replay
from crashline.commands.requests import keys_of, parse_keys
from crashline.commands.run import Run
from crashline.util.errors import CrashlineError
from crashline.util.options import parse_value
from crashline.util.toml_file import nearest, read_toml, refuse_unknown_keys

_NAME = re.compile(r"\w[\w.+-]{0,99}")
_DEFAULT_BUDGET_SECONDS = 600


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


COMMANDS: dict[Kind, type[ReportingCommand]] = {
    Kind.RUN: Run,
    Kind.REPLAY: Replay,
    Kind.LINT: Lint,
    Kind.MODEL: Model,
    Kind.FS: FsTest,
    Kind.CONFORM: Conform,
}
_COMMON = {"kind": Kind, "expect": Expect, "budget": float, "finding": str}
_TOP = ("build", "baseline")


@dataclass(frozen=True)
class Check:
    name: str
    kind: Kind
    command_type: type[ReportingCommand]
    expect: Expect
    budget: float
    finding: str | None
    """What a known-bad case must be caught by: a kind, a fingerprint or a source file."""
    given: Mapping[str, Any]
    """The options of its command."""
    environment: Mapping[str, str]

    def command(self) -> ReportingCommand:
        return self.command_type.from_options(self.given)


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


def _environment(table: object, where: str) -> dict[str, str]:
    if not isinstance(table, dict):
        raise CrashlineError(f'{where} is not a table. Write it as {{NAME = "value"}}.')
    for name in table:
        if not re.fullmatch(r"[^=\0]+", name):
            raise CrashlineError(f"{where} has the name {name!r}, which no variable can. Mend it.")
    return {name: parse_value(value, str, f"{where}.{name}") for name, value in table.items()}


def _command_for(kind: Kind, keys: set[str]) -> type[ReportingCommand]:
    """A conform check that names nothing of the user's is about libsimurghfs."""
    if kind is Kind.CONFORM and keys <= keys_of(FsConform).keys():
        return FsConform
    return COMMANDS[kind]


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
    common = {
        k: parse_value(table[k], kind, where + k) for k, kind in _COMMON.items() if k in table
    }
    kind = common["kind"]
    command_type = _command_for(kind, table.keys() - {*_COMMON, "env"})
    keys = keys_of(command_type)
    refuse_unknown_keys(table, [*_COMMON, "env", *keys], where)
    required = [key for key, option in keys.items() if option.is_required]
    for key in [*required, *(["workload"] if kind is Kind.RUN else [])]:
        if key not in table:
            raise CrashlineError(f"{where}{key} is missing. A {kind.value} check needs it.")

    expect = common.get("expect", Expect.PASS)
    budget = float(common.get("budget", _DEFAULT_BUDGET_SECONDS))
    if not 0 < budget < math.inf:
        raise CrashlineError(f"{where}budget is out of range. Give a number of seconds above 0.")
    if "finding" in common and expect is Expect.PASS:
        raise CrashlineError(f'{where}finding is for a known-bad case. Add expect = "fail".')
    return Check(
        name=name,
        kind=kind,
        command_type=command_type,
        expect=expect,
        budget=budget,
        finding=common.get("finding"),
        given=parse_keys(command_type, {k: v for k, v in table.items() if k in keys}, where),
        environment=_environment(table.get("env", {}), f"{where}env"),
    )


def load_config(path: Path) -> Config:
    if not path.exists():
        raise CrashlineError(f"there is no {path}. `crashline gate --init` writes a starter.")
    document = read_toml(path)
    refuse_unknown_keys(document, [*_TOP, "checks"], f"{path}: ")
    top = {k: parse_value(document[k], str, f"{path}: {k}") for k in _TOP if k in document}
    tables = document.get("checks")
    if not tables or not isinstance(tables, dict):
        raise CrashlineError(f"{path} has no checks. Start each with a line [checks.NAME].")
    return Config(
        path=path,
        build=top.get("build"),
        baseline=path.parent / top.get("baseline", f"{path.stem}-baseline.toml"),
        checks=tuple(_check(path, name, table) for name, table in tables.items()),
    )
