"""--schedules: one workload under several seeded interleavings, each from the same files."""

import re
import shutil
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from crashline.cluster.merging import add_up
from crashline.pools import check_folder
from crashline.recording import data_bytes, record
from crashline.report import Report, Shard
from crashline.restarting import each_schedule
from crashline.scratch import atomic_output, scratch_folder
from crashline.settings import Search, Target
from crashline.terminal import counted

_TRACE_NAME = re.compile(r"schedule-(\d+)\.trace", re.ASCII)


def record_schedules(target: Target, folder: Path) -> str:
    """Leaves a trace of each schedule in `folder`, in place of any that were there."""
    check_folder(folder)
    with scratch_folder(data_bytes(Path(target.pool))) as scratch:
        for one in each_schedule(target):
            record(one, scratch / f"schedule-{one.seed}.trace")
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


def check_each(checks: Iterable[Callable[[Search], Report]], search: Search) -> Report:
    """Stops at the first schedule with findings, since their ids belong to its trace."""
    began = time.monotonic()
    parts: list[Report] = []
    is_cut_short = False
    for check in checks:
        left = search.time_limit and search.time_limit - (time.monotonic() - began)
        # A schedule that is stopped before its first state would have no verdict at all.
        if parts and left is not None and left <= parts[-1].seconds:
            is_cut_short = True
            break
        parts.append(check(replace(search, time_limit=left if parts else search.time_limit)))
        if parts[-1].findings:
            break
    for part in parts:
        exhaustive = bool(part.exhaustive) and not is_cut_short
        part.shard = Shard(number=1, count=1, work="", exhaustive=exhaustive, explained=[])
    whole = add_up(parts[::-1], parts[-1].findings)
    whole.schedules = len(parts)
    whole.switches = sum(part.switches or 0 for part in parts)
    whole.threads = max(part.threads or 0 for part in parts)
    whole.seconds = round(time.monotonic() - began, 3)
    if is_cut_short:
        whole.warnings = [*(whole.warnings or []), "--time-limit ran out before the last schedule."]
    return whole
