"""Runs the set-up and the workload, and writes the trace."""

import os
import re
import shutil
import subprocess
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from crashline import _engine
from crashline.errors import CrashlineError
from crashline.processes import describe_status, run_supervised
from crashline.scratch import atomic_output, scratch_folder
from crashline.settings import Target
from crashline.shell import fill_arguments, fill_script
from crashline.symbols import Stack, place, symbolize
from crashline.terminal import counted, note
from crashline.trace import PoolNames, TraceInfo
from crashline.valgrind import SESSION_NAME, find_valgrind, tool_command, tool_setting

_LOG_MAX_CHARACTERS = 2000
_PATIENCE_SECONDS = 3.0


def data_bytes(pool: Path) -> int:
    """How much of a possibly sparse file is data."""
    return pool.stat().st_blocks * 512 if pool.is_file() else 0


def _check_pool(pool: Path) -> None:
    if pool.exists() and not pool.is_file():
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


def _valgrind_log(scratch: Path) -> str:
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
    for number in sorted(recording.tally().stacks_outside_operations - {0}):
        for frame in stacks[number - 1]:
            if (name := frame.function.partition("(")[0]) in target.op_functions:
                raise CrashlineError(
                    f"--op-function {name} was inlined into some of its callers, so its store at "
                    f"{place(frame)} is in no operation. {advice}"
                )


def _run_workload(
    target: Target, command: list[str], recording: _engine.Recording, scratch: Path
) -> None:
    status = run_supervised(
        [*tool_command(scratch / SESSION_NAME, scratch / "log-%p"), *command],
        options=["wait-all", "env", tool_setting(scratch)],
        wait=_collecting(recording),
    )
    if refusal := recording.stop():
        raise CrashlineError(refusal.decode(errors="replace"))
    if status != 0:
        raise CrashlineError(
            f"the workload {describe_status(status)}, so there is no verdict. "
            f"Make it succeed by itself first.{_valgrind_log(scratch)}"
        )
    recording.verify()
    if recording.tally().stores == 0:
        raise CrashlineError(
            f"the workload stored nothing to {target.pool}, so there is nothing to check. "
            "Give --pool the file that it maps with MAP_SHARED, and pass that to it as {pool}."
        )


def record(target: Target, output: Path) -> str:
    """Returns what was recorded, in words."""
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

    with (
        atomic_output(output, streams=False) as partial,
        scratch_folder(data_bytes(pool)) as scratch,
        closing(
            _engine.Recording(
                pool=os.fsencode(pool),
                trace=os.fsencode(partial),
                trace_label=os.fsencode(output),
                session=os.fsencode(scratch / SESSION_NAME),
                image=os.fsencode(scratch / "image"),
                op_functions=[os.fsencode(name) for name in target.op_functions],
                annotations=target.annotations,
            )
        ) as recording,
    ):
        _run_workload(target, command, recording, scratch)
        stacks = symbolize(recording.stacks())
        _check_operations(target, recording, stacks)
        info = TraceInfo(
            pools=[PoolNames(path=str(pool.resolve()), given=target.pool)],
            workload=command,
            annotations=target.annotations,
        )
        info.set_stacks(stacks)
        recording.finish(info.encode())
        tally = recording.tally()
    return (
        f"{counted(tally.stores, 'store')}, {counted(tally.flushes, 'flush')} "
        f"and {counted(tally.fences, 'fence')}"
    )
