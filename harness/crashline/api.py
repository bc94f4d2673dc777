"""`crashline.record`, `replay` and `run`: the commands of the same names, for Python."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from crashline.commands.keys import arguments, options_of, workload_words
from crashline.commands.record import record as record_command
from crashline.commands.replay import replay as replay_command
from crashline.commands.run import run as run_command
from crashline.launching import Launch
from crashline.report import Report
from crashline.toml_file import refuse_unknown_keys

if TYPE_CHECKING:
    from typing_extensions import Unpack

StrPath = str | os.PathLike[str]
Words = Sequence[StrPath | int]
Command = str | Words
"""Its words, or a string. A workload's string may use quotes, but no other syntax of the shell."""

_COMMANDS = ("setup", "check", "observe")


class _Anywhere(TypedDict, total=False):
    cwd: StrPath | None
    env: Mapping[str, str] | None
    """Added to this process's."""
    volatile: StrPath | Sequence[StrPath]
    seed: int
    domain: Literal["adr", "eadr", "disk"]
    on: Literal["host", "qemu"]
    nvdimm: Literal["fsdax", "devdax"]
    nvdimm_size: str | None
    kernel: StrPath | None


class RecordOptions(_Anywhere, total=False):
    stdin: str | bytes
    """The workload's input."""
    setup: Command | None
    op_function: str | Sequence[str]
    annotations: bool
    as_: StrPath | Sequence[StrPath]
    schedules: int | None


class _SearchOptions(_Anywhere, total=False):
    check: Command | None
    check_lib: str | None
    observe: Command | None
    ignore_lines: str | Sequence[str]
    unordered: bool
    oracle_stdin: StrPath | None
    search: Literal["lazy", "eager"]
    jobs: int | None
    timeout: float
    max_states: int | None
    time_limit: float | None
    depth: int
    tear: Literal["word", "line"]


class ReplayOptions(_SearchOptions, total=False):
    scheduler: str | None
    upload: StrPath | Sequence[StrPath]


class RunOptions(RecordOptions, _SearchOptions, total=False):
    pass


def _words(command: Command) -> list[str]:
    if isinstance(command, os.PathLike):
        return [os.fspath(command)]
    return workload_words(command) if isinstance(command, str) else list(map(str, command))


def _plain(name: str, value: Any) -> object:
    if name in _COMMANDS and not isinstance(value, str):
        return shlex.join(_words(value))
    if isinstance(value, list | tuple):
        return [_plain(name, each) for each in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _prepare(command: Callable[..., None], given: Mapping[str, Any]) -> tuple[Launch, list[str]]:
    options = {name: value for name, value in given.items() if value is not None}
    stdin = options.pop("stdin", b"")
    launch = Launch(
        folder=Path(options.pop("cwd", ".")),
        stdin=stdin.encode() if isinstance(stdin, str) else stdin,
        environment=options.pop("env", {}),
    )
    keys, where = options_of(command), f"crashline.{command.__name__}: "
    spelt = {key.replace("-", "_") + "_" * (key == "as"): key for key in keys}
    refuse_unknown_keys(options, spelt, where)
    table = {spelt[name]: _plain(name, value) for name, value in options.items()}
    return launch, [command.__name__, *arguments(table, keys, where)[0]]


def record(
    workload: Command,
    *,
    pool: StrPath | Sequence[StrPath],
    output: StrPath,
    **options: Unpack[RecordOptions],
) -> Path:
    """Records the workload, and returns the trace's path."""
    launch, words = _prepare(record_command, {"pool": pool, "output": output, **options})
    launch.command(words, _words(workload))
    return Path(options.get("cwd") or ".", output).absolute()


def replay_and_tell(trace: StrPath, options: Mapping[str, Any]) -> tuple[Report, str]:
    launch, words = _prepare(replay_command, options)
    return launch.judging(words, [os.fspath(trace)])


def run_and_tell(workload: Command, options: Mapping[str, Any]) -> tuple[Report, str]:
    launch, words = _prepare(run_command, options)
    return launch.judging(words, _words(workload))


def replay(trace: StrPath, **options: Unpack[ReplayOptions]) -> Report:
    """Checks every state that a crash could leave. With no verdict, raises CrashlineError."""
    return replay_and_tell(trace, options)[0]


def run(
    workload: Command,
    *,
    pool: StrPath | Sequence[StrPath],
    output: StrPath | None = None,
    **options: Unpack[RunOptions],
) -> Report:
    """Records, then replays. Without `output`, the trace is kept only if there are findings."""
    return run_and_tell(workload, {"pool": pool, "output": output, **options})[0]
