"""--schedules: one workload under several seeded interleavings, each from the same files."""

import filecmp
import os
import re
import shutil
import stat
import subprocess
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from crashline.cluster.merging import add_up
from crashline.errors import CrashlineError
from crashline.pools import check_folder, check_volatile, describe_pools
from crashline.recording import data_bytes, record, set_up
from crashline.report import Report, Shard
from crashline.scratch import atomic_output, scratch_folder
from crashline.settings import Search, Target
from crashline.terminal import counted
from crashline.views import matching

_TRACE_NAME = re.compile(r"schedule-(\d+)\.trace", re.ASCII)


def _copy(source: Path, destination: Path) -> None:
    """Python's own copying fills the holes of a sparse file."""
    done = subprocess.run(
        ["cp", "-a", "--sparse=always", "-T", "--", source, destination], capture_output=True
    )
    if done.returncode != 0:
        raise CrashlineError(
            f"--schedules cannot keep a copy to start from: "
            f"{done.stderr.decode(errors='replace').strip()}. Free some space in TMPDIR."
        )


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _put_back(copy: Path, path: Path) -> None:
    """Leaves alone what has not changed, which a pattern may share with other programs."""
    mode = copy.lstat().st_mode
    is_same = os.path.lexists(path) and path.lstat().st_mode == mode
    if is_same and stat.S_ISDIR(mode):
        for entry in path.iterdir():
            if not os.path.lexists(copy / entry.name):
                _remove(entry)
        for entry in copy.iterdir():
            _put_back(entry, path / entry.name)
    elif is_same and stat.S_ISLNK(mode):
        is_same = copy.readlink() == path.readlink()
    elif is_same and stat.S_ISREG(mode):
        filecmp.clear_cache()  # a store through a mapping need not change the file's time
        is_same = filecmp.cmp(copy, path, shallow=False)
    if not is_same:
        _remove(path)
        _copy(copy, path)


def each_schedule(target: Target) -> Generator[Target, None, None]:
    """Runs the set-up once. The pools and volatile files are put back before each later one."""
    assert target.schedules
    set_up(target)
    info = describe_pools(target)
    pools = [Path(pool.path) for pool in info.pools]

    def present() -> list[Path]:
        volatile = [path for pattern in info.volatile for path in matching(Path(pattern))]
        return [*filter(Path.exists, pools), *volatile]

    def start_over() -> None:
        for path in present():
            if path not in kept:
                _remove(path)
        for number, path in enumerate(kept):
            (_copy if path in pools else _put_back)(scratch / str(number), path)

    position = None
    with suppress(OSError):
        position = os.lseek(0, 0, os.SEEK_CUR)
    with scratch_folder(sum(map(data_bytes, pools))) as scratch:
        check_volatile(info, scratch)
        kept = present() if target.schedules > 1 else []
        for number, path in enumerate(kept):
            _copy(path, scratch / str(number))
        for done in range(target.schedules):
            if done:
                try:
                    start_over()
                except OSError as error:
                    raise CrashlineError(
                        f"--schedules cannot put back {error.filename}: {error.strerror}. Keep "
                        "--volatile to the program's own files."
                    ) from error
                if position is not None:
                    os.lseek(0, position, os.SEEK_SET)
            yield replace(target, setup=None, schedules=1, seed=(target.seed + done) % 2**64)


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
