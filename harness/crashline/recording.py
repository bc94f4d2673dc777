"""Runs the set-up and the workload, and writes the trace."""

import os
import re
import shutil
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext
from pathlib import Path

from crashline import _engine, medium
from crashline.errors import CrashlineError
from crashline.processes import describe_status, run_supervised
from crashline.scratch import atomic_output, scratch_folder
from crashline.settings import Target
from crashline.shell import fill_arguments, fill_script
from crashline.symbols import Stack, place, plain_name, symbolize, users_part
from crashline.terminal import counted, note
from crashline.trace import PoolNames, TraceInfo
from crashline.valgrind import SESSION_NAME, find_valgrind, tool_command, tool_setting

_LOG_MAX_CHARACTERS = 2000
_PATIENCE_SECONDS = 3.0


def data_bytes(pool: Path) -> int:
    """How much of a possibly sparse file is data."""
    return pool.stat().st_blocks * 512 if pool.is_file() else 0


def _check_pool(pool: Path) -> None:
    if pool.exists() and not pool.is_file() and not medium.is_dax_device(pool):
        raise CrashlineError(f"the pool {pool} is not a regular file. Name the file to be mapped.")


def _run_setup(script: str, pool: Path) -> None:
    status = run_supervised(
        ["/bin/sh", "-c", fill_script(script, str(pool))], stdin=subprocess.DEVNULL
    )
    if status != 0:
        raise CrashlineError(f"--setup {describe_status(status)}. Make it succeed by itself first.")


def _collecting(recording: _engine.Recording) -> Callable[[int, bool], None]:
    """A `wait` for run_supervised that also explains a long one for the workload's children."""
    explain_at = time.monotonic()

    def wait(fd: int, ended: bool) -> None:
        nonlocal explain_at
        recording.collect(fd, 0.1)
        if not ended:
            explain_at = time.monotonic() + _PATIENCE_SECONDS
        elif time.monotonic() > explain_at:
            explain_at = float("inf")
            note("The workload has ended; waiting for the processes that it left running...")

    return wait


def valgrind_log(scratch: Path) -> str:
    text = "".join(log.read_text(errors="replace") for log in sorted(scratch.glob("log-*")))
    lines = [line for line in re.sub(r"(?m)^(==|--)\d+\1 ?", "", text).splitlines() if line.strip()]
    said = "".join(f"\n  {line}" for line in lines)[:_LOG_MAX_CHARACTERS]
    return said and f" Valgrind said:{said}"


def _check_operations(target: Target, recording: _engine.Recording, stacks: list[Stack]) -> None:
    advice = "Declare it __attribute__((noinline)), or mark operations with crashline.h."
    for name, entered in zip(target.op_functions, recording.op_functions_entered(), strict=True):
        if not entered:
            raise CrashlineError(
                f"--op-function {name} was never entered. Check the spelling, and that the program "
                f"is not stripped. It may have been inlined: {advice}"
            )
    outside = [stacks[n - 1] for n in sorted(recording.tally().stacks_outside_operations - {0})]
    names = {plain_name(name): name for name in target.op_functions} if outside else {}
    for frame in {frame: None for stack in outside for frame in stack}:
        if name := names.get(plain_name(frame.function), ""):
            raise CrashlineError(
                f"--op-function {name} was inlined into some of its callers, so its store at "
                f"{place(frame)} is in no operation. {advice}"
            )
    if unknown := [stack for stack in outside if stack and not any(f.file for f in stack)]:
        note(
            f"warning: a store in {place(users_part(unknown[0])[0])} is in no operation, and "
            "without line information an inlined --op-function is not noticed. Compile with -g.",
            style="yellow",
        )


def run_recorded(
    command: Sequence[str], recording: _engine.Recording, scratch: Path, prefix: Sequence[str] = ()
) -> int:
    """Returns the wait status. `command` may begin with more options for Valgrind."""
    status = run_supervised(
        [*prefix, *tool_command(scratch / SESSION_NAME, scratch / "log-%p"), *command],
        options=["wait-all", "env", tool_setting(scratch)],
        wait=_collecting(recording),
    )
    if refusal := recording.stop():
        raise CrashlineError(refusal.decode(errors="replace"))
    return status


def _run_workload(command: list[str], recording: _engine.Recording, scratch: Path) -> None:
    if (status := run_recorded(command, recording, scratch)) != 0:
        raise CrashlineError(
            f"the workload {describe_status(status)}, so there is no verdict. "
            f"Make it succeed by itself first.{valgrind_log(scratch)}"
        )


def prepare(target: Target) -> tuple[Path, list[str]]:
    """Runs the set-up, and returns the pool and the workload's command line."""
    find_valgrind()
    pool = Path(target.pool).absolute()
    command = fill_arguments(target.workload, str(pool))
    _check_pool(pool)
    if target.setup is not None:
        _run_setup(target.setup, pool)
        _check_pool(pool)
    if not shutil.which(command[0]):
        raise CrashlineError(
            f"the workload {command[0]} is not an executable file. Check its path and its mode."
        )
    return pool, command


def capture(
    target: Target,
    output: Path | None,
    on_start: Callable[[_engine.Recording], None] = lambda _: None,
) -> tuple[list[Stack], _engine.Tally]:
    """Without `output` there is no trace, and the events go only to `on_start`'s listeners."""
    pool, command = prepare(target)
    with (
        atomic_output(output, streams=False) if output else nullcontext("") as partial,
        scratch_folder(data_bytes(pool)) as scratch,
        closing(
            _engine.Recording(
                pool=os.fsencode(pool),
                trace=os.fsencode(partial),
                trace_label=os.fsencode(output or ""),
                session=os.fsencode(scratch / SESSION_NAME),
                image=os.fsencode(scratch / "image"),
                op_functions=[os.fsencode(name) for name in target.op_functions],
                annotations=target.annotations,
            )
        ) as recording,
    ):
        on_start(recording)
        _run_workload(command, recording, scratch)
        tally = recording.tally()
        # Only a replay needs the pool to be there at the end.
        if output or pool.exists() or tally.stores == 0:
            recording.verify()
        if tally.stores == 0:
            raise CrashlineError(
                f"the workload stored nothing to {target.pool}, so there is nothing to check. "
                "Give --pool the file that it maps with MAP_SHARED, and pass that to it as {pool}."
            )
        stacks = symbolize(recording.stacks())
        _check_operations(target, recording, stacks)
        if output:
            path, given = target.on_host or (str(pool.resolve()), target.pool)
            info = TraceInfo(
                pools=[PoolNames(path=path, given=given)],
                recorded_on=medium.current.name,
                workload=command,
                annotations=target.annotations,
            )
            info.set_stacks(stacks)
            recording.finish(info.encode())
    return stacks, tally


def describe_tally(stores: int, flushes: int, fences: int) -> str:
    return f"{counted(stores, 'store')}, {counted(flushes, 'flush')} and {counted(fences, 'fence')}"


def record(target: Target, output: Path) -> str:
    """Returns what was recorded, in words."""
    _, tally = capture(target, output)
    return describe_tally(tally.stores, tally.flushes, tally.fences)
