"""Runs the set-up and the workload, and writes the trace."""

import os
import re
import shutil
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from pathlib import Path

from crashline import _engine, medium
from crashline.errors import CrashlineError
from crashline.pools import check_pool, check_volatile, describe_pools
from crashline.processes import describe_status, run_supervised
from crashline.scratch import atomic_output, check_distinct, scratch_folder
from crashline.settings import Target
from crashline.shell import fill_arguments, fill_script
from crashline.symbols import Stack, place, plain_name, symbolize, users_part
from crashline.terminal import counted, note
from crashline.trace import PoolNames, TraceInfo
from crashline.valgrind import SESSION_NAME, find_valgrind, tool_command, tool_setting
from crashline.views import View, lent, lies_in

_LOG_MAX_CHARACTERS = 2000
_PATIENCE_SECONDS = 3.0


def data_bytes(pool: Path) -> int:
    """How much of a possibly sparse file is data."""
    return pool.stat().st_blocks * 512 if pool.is_file() else 0


def _handed(target: Target) -> list[str]:
    """What `{pool}`, `{pool2}`... stand for in the set-up and the workload."""
    paths = [str(Path(pool).absolute()) for pool in target.pools]
    return [*target.alias_paths, *paths[len(target.aliases) :]]


def _lent(target: Target) -> AbstractContextManager[tuple[View, list[Path]]]:
    return lent([Path(pool).resolve() for pool in target.pools], target.alias_paths)


def set_up(target: Target) -> None:
    """Runs the set-up, if there is one."""
    find_valgrind()
    fill_arguments(target.workload, *_handed(target))
    for pool in target.pools:
        check_pool(Path(pool).absolute())
    if target.setup is None:
        return
    with _lent(target) as (view, _):
        status = run_supervised(
            ["/bin/sh", "-c", fill_script(target.setup, *_handed(target))],
            options=view.options(),
            stdin=subprocess.DEVNULL,
            on_disk=target.on_disk,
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
    command: Sequence[str],
    recording: _engine.Recording,
    scratch: Path,
    prefix: Sequence[str] = (),
    *,
    options: Sequence[str] = (),
    on_disk: bool = False,
) -> int:
    """Returns the wait status. `command` may begin with more options for Valgrind."""
    status = run_supervised(
        [*prefix, *tool_command(scratch / SESSION_NAME, scratch / "log-%p"), *command],
        options=["wait-all", "env", tool_setting(scratch), *options],
        on_disk=on_disk,
        wait=_collecting(recording),
    )
    if refusal := recording.stop():
        raise CrashlineError(refusal.decode(errors="replace"))
    return status


def _refuse_side_files(recording: _engine.Recording, info: TraceInfo) -> None:
    """Their contents would outlive every crash unchanged, and so could hide any bug."""
    declared = [Path(path) for path in info.volatile]
    others = [
        path
        for path in map(os.fsdecode, recording.side_files())
        if not any(lies_in(Path(path), pattern) for pattern in declared)
    ]
    if others:
        more = f" and {counted(len(others) - 1, 'other file')}" * (len(others) > 1)
        raise CrashlineError(
            f"the workload maps {others[0]}{more} shared and writable. Name it with --pool if it "
            "must survive a power failure, or with --volatile if that wipes it."
        )


def _run_workload(
    target: Target, info: TraceInfo, recording: _engine.Recording, scratch: Path, view: View
) -> None:
    status = run_recorded(
        info.workload, recording, scratch, options=view.options(), on_disk=target.on_disk
    )
    view.give_back()
    if status != 0:
        when = f" under --schedules 1 --seed {target.seed}" * bool(target.schedules)
        raise CrashlineError(
            f"the workload {describe_status(status)}{when}, so there is no verdict. "
            f"Make it succeed by itself first.{valgrind_log(scratch)}"
        )
    _refuse_side_files(recording, info)


def prepare(target: Target) -> TraceInfo:
    """Runs the set-up, and returns all that is known of the trace before the workload runs."""
    set_up(target)
    info = describe_pools(target)
    check_volatile(info)
    info.workload = fill_arguments(target.workload, *_handed(target))
    if not shutil.which(info.workload[0]):
        raise CrashlineError(
            f"the workload {info.workload[0]} is not an executable file. "
            "Check its path and its mode."
        )
    if target.on_host:
        info.pools = [PoolNames(path=target.on_host[0], given=target.on_host[1])]
    info.recorded_on = medium.current.name
    info.annotations, info.on_disk = target.annotations, target.on_disk
    info.schedule_seed = target.seed if target.schedules else None
    return info


def _followed(target: Target, info: TraceInfo, loans: Sequence[Path]) -> list[Path]:
    """The path at which the recorder looks for each pool. A link may be replaced as it runs."""
    if target.on_host:
        return [Path(target.pool).absolute()]
    places = dict(zip(target.alias_paths, loans, strict=True))
    return [places.get(pool.alias or "", Path(pool.given).absolute()) for pool in info.pools]


def capture(
    target: Target,
    output: Path | None,
    on_start: Callable[[_engine.Recording], None] = lambda _: None,
) -> tuple[list[Stack], _engine.Tally]:
    """Without `output` there is no trace, and the events go only to `on_start`'s listeners."""
    info = prepare(target)
    if output:
        check_distinct(output, *(Path(pool.path) for pool in info.pools))
    with (
        atomic_output(output, streams=False) if output else nullcontext("") as partial,
        _lent(target) as (view, loans),
        scratch_folder(sum(data_bytes(Path(pool.path)) for pool in info.pools)) as scratch,
        closing(
            _engine.Recording(
                pools=[os.fsencode(pool) for pool in _followed(target, info, loans)],
                trace=os.fsencode(partial),
                trace_label=os.fsencode(output or ""),
                session=os.fsencode(scratch / SESSION_NAME),
                image=os.fsencode(scratch / "image"),
                op_functions=[os.fsencode(name) for name in target.op_functions],
                annotations=target.annotations,
                on_disk=target.on_disk,
                schedule_seed=info.schedule_seed,
            )
        ) as recording,
    ):
        on_start(recording)
        _run_workload(target, info, recording, scratch, view)
        tally = recording.tally()
        # Only a replay needs the pool to be there at the end.
        if output or tally.stores == 0 or any(map(Path.exists, _followed(target, info, loans))):
            recording.verify()
        if tally.stores == 0:
            raise CrashlineError(
                f"the workload stored nothing to {' or '.join(target.pools)}, so there is nothing "
                "to check. Give --pool the file that it maps with MAP_SHARED, and pass that "
                "to it as {pool}."
            )
        stacks = symbolize(recording.stacks())
        _check_operations(target, recording, stacks)
        if output:
            info.set_stacks(stacks)
            recording.finish(info.encode())
    return stacks, tally


def describe_tally(stores: int, flushes: int, fences: int) -> str:
    return f"{counted(stores, 'store')}, {counted(flushes, 'flush')} and {counted(fences, 'fence')}"


def record(target: Target, output: Path) -> str:
    """Returns what was recorded, in words."""
    _, tally = capture(target, output)
    return describe_tally(tally.stores, tally.flushes, tally.fences)
