"""`crashline.record`, `replay`, `run` and `conform`: the commands of the same names, for Python."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, TypeVar

from crashline.commands import requests
from crashline.commands.command import Command as _AnyCommand
from crashline.commands.conform import Conform
from crashline.commands.record import Record
from crashline.commands.replay import Replay
from crashline.commands.run import Run
from crashline.execute.child import call_in_child
from crashline.result.report import Report
from crashline.util.toml_file import refuse_unknown_keys

if TYPE_CHECKING:
    from typing_extensions import Unpack

StrPath = str | os.PathLike[str]
Words = Sequence[StrPath | int]
Command = str | Words
"""Its words, or a string. A workload's string may use quotes, but no other syntax of the shell."""

_Value = TypeVar("_Value")
_COMMANDS = ("setup", "check", "observe", "then", "server")


class _Anywhere(TypedDict, total=False):
    cwd: StrPath | None
    env: Mapping[str, str] | None
    """Added to this process's."""
    volatile: StrPath | Sequence[StrPath]
    server: Command | None
    ready: int | StrPath | None
    layout: str | Sequence[str]
    seed: int
    domain: str


class _Placement(TypedDict, total=False):
    on: Literal["host", "qemu"]
    nvdimm: Literal["fsdax", "devdax"]
    nvdimm_size: str | None
    kernel: StrPath | None


class _TargetOptions(_Anywhere, total=False):
    stdin: str | bytes
    """The workload's input."""
    setup: Command | None
    op_function: str | Sequence[str]
    annotations: bool
    as_: StrPath | Sequence[StrPath]
    schedules: int | None


class RecordOptions(_TargetOptions, _Placement):
    pass


class ConformOptions(_TargetOptions, total=False):
    workload: Command
    pool: StrPath | Sequence[StrPath]
    deaths: bool
    config: StrPath | None
    constant: str | Sequence[str]
    library: StrPath | Sequence[StrPath]
    timeout: float
    memory: str


class _SearchOptions(_Anywhere, _Placement, total=False):
    check: Command | None
    check_lib: str | None
    observe: Command | None
    then: Command | None
    ignore_lines: str | Sequence[str]
    unordered: bool
    oracle_stdin: StrPath | None
    search: Literal["lazy", "eager"]
    jobs: int | None
    timeout: float
    max_states: int | None
    level: Literal["sites", "points", "checksums", "exhaustive"] | None
    time_limit: float | None
    depth: int
    tear: Literal["word", "line"]
    fs_model: Literal["posix", "ordered"]


class ReplayOptions(_SearchOptions, total=False):
    scheduler: str | None
    upload: StrPath | Sequence[StrPath]


class RunOptions(RecordOptions, _SearchOptions, total=False):
    crash: Literal["power", "process", "both"]
    death: int | None


def _words(command: Command) -> list[str]:
    return [os.fspath(command)] if isinstance(command, os.PathLike) else list(map(str, command))


def _as_key(name: str, value: Any) -> object:
    """A command given as words becomes what a gate's check would have."""
    if isinstance(value, str) or name not in ("workload", *_COMMANDS):
        return value
    return _words(value) if name == "workload" else shlex.join(_words(value))


def _call(
    function: Callable[[Any, Mapping[str, Any]], _Value],
    command: type[_AnyCommand],
    arguments: Mapping[str, Any],
) -> tuple[_Value, str]:
    """Returns the function's value, and what the command printed."""
    options = {name: value for name, value in arguments.items() if value is not None}
    stdin, folder, environment = (options.pop(name, None) for name in ("stdin", "cwd", "env"))
    keys = {
        "as_" if key == "as" else key.replace("-", "_"): key for key in requests.keys_of(command)
    }
    where = f"crashline.{command.words}: "
    refuse_unknown_keys(options, keys, where)
    table = {keys[name]: _as_key(name, value) for name, value in options.items()}
    return call_in_child(
        partial(function, command, requests.parse_keys(command, table, where)),
        folder=folder and Path(folder),
        environment=environment,
        stdin=stdin.encode() if isinstance(stdin, str) else stdin or b"",
    )


def record(
    workload: Command,
    *,
    pool: StrPath | Sequence[StrPath],
    output: StrPath,
    **options: Unpack[RecordOptions],
) -> Path:
    """Records the workload, and returns the trace's path."""
    _call(
        requests.execute, Record, {"workload": workload, "pool": pool, "output": output, **options}
    )
    return Path(options.get("cwd") or ".", output).absolute()


def report_and_output(
    command: type[Run | Replay | Conform], arguments: Mapping[str, Any]
) -> tuple[Report, str]:
    """Also returns what the workload printed, with crashline's notes on its progress."""
    decision, printed = _call(requests.decision_of, command, arguments)
    return decision.report, printed


def replay(trace: StrPath, **options: Unpack[ReplayOptions]) -> Report:
    """Checks every state that a crash could leave. With no verdict, raises CrashlineError."""
    return report_and_output(Replay, {"trace": trace, **options})[0]


def run(
    workload: Command,
    *,
    pool: StrPath | Sequence[StrPath],
    output: StrPath | None = None,
    **options: Unpack[RunOptions],
) -> Report:
    """Records, then replays. Without `output`, the trace is kept only if there are findings."""
    arguments = {"workload": workload, "pool": pool, "output": output, **options}
    return report_and_output(Run, arguments)[0]


def conform(
    trace: StrPath | None = None, *, module: StrPath, **options: Unpack[ConformOptions]
) -> Report:
    """Holds a trace to a TLA+ module; or without one, the runs of `workload` on `pool`."""
    return report_and_output(Conform, {"trace": trace, "module": module, **options})[0]
