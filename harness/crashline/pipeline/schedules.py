"""--schedules: one workload under several seeded interleavings, each from the same files."""

import re
import shutil
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from crashline.recording.recorder import data_bytes, record
from crashline.recording.restarting import each_schedule
from crashline.result.merge import merge_schedules
from crashline.result.report import Subject
from crashline.result.result import Conditions, Result
from crashline.sandbox.pools import check_folder
from crashline.settings import Level, Search, Target
from crashline.util.scratch import atomic_output, scratch_folder
from crashline.util.terminal import counted

if TYPE_CHECKING:
    from crashline.vm.api import Where

_TRACE_NAME = re.compile(r"schedule-(\d+)\.trace", re.ASCII)


def _record_each(target: Target, folder: Path) -> None:
    for one in each_schedule(target):
        record(one, folder / f"schedule-{one.seed}.trace")


def record_schedules(target: Target, folder: Path, guest: "Where | None" = None) -> str:
    """Leaves a trace of each schedule in `folder`, in place of any that were there."""
    check_folder(folder)
    with scratch_folder(data_bytes(Path(target.pool))) as scratch:
        if guest:
            from crashline.vm import api

            api.fill_folder(_record_each, target, scratch, guest)
        else:
            _record_each(target, scratch)
        folder.mkdir(exist_ok=True)
        for old in filter(lambda path: _TRACE_NAME.fullmatch(path.name), folder.iterdir()):
            old.unlink()
        for trace in scratch.iterdir():
            with atomic_output(folder / trace.name) as partial:
                shutil.copyfile(trace, partial)
    return counted(target.schedules or 1, "schedule")


def traces_in(path: Path) -> list[Path]:
    """The schedules in a folder that `record` wrote, in order. Any other path stands for itself."""
    names = (_TRACE_NAME.fullmatch(each.name) for each in path.iterdir()) if path.is_dir() else ()
    found = sorted((int(name[1]), path / name[0]) for name in names if name)
    return [trace for _, trace in found] or [path]


def check_each(checks: Iterable[Callable[[Search], Result]], search: Search) -> Result:
    """Stops at the first schedule with findings, unless a gate may accept them."""
    began = time.monotonic()
    parts: list[Result] = []
    last_seconds = 0.0
    for check in checks:
        elapsed = time.monotonic() - began
        if parts and search.time_limit:
            # A schedule that is stopped before its first state would have no verdict at all.
            if search.time_limit - elapsed <= last_seconds:
                warning = "--time-limit ran out before the last schedule."
                stopped = Conditions(stopped_by="time-limit")
                # Schedules are a sample in any case, so fewer of them are still a pass.
                parts.append(
                    Result(
                        Subject.TRACE,
                        [],
                        False,
                        Level.SITES,
                        conditions=stopped,
                        warnings=[warning],
                    )
                )
                break
            parts.append(check(replace(search, time_limit=search.time_limit - elapsed)))
        else:
            parts.append(check(search))
        last_seconds = time.monotonic() - began - elapsed
        if parts[-1].findings and not search.accepted:
            break
    return merge_schedules(parts)
