"""Starts each schedule of a workload from the files that its set-up left."""

import filecmp
import os
import shutil
import stat
import subprocess
from collections.abc import Generator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from crashline.errors import CrashlineError
from crashline.pools import check_volatile, describe_pools
from crashline.recording import data_bytes, set_up
from crashline.scratch import scratch_folder
from crashline.settings import Target
from crashline.views import matching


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
