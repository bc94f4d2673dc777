"""Starts each run of a workload from the files that its set-up left."""

import filecmp
import os
import shutil
import stat
import subprocess
from collections import defaultdict
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from crashline.recording.recorder import ReadyTarget, data_bytes, set_up
from crashline.sandbox import copying
from crashline.sandbox.mounts import lies_in, matching
from crashline.sandbox.pools import check_volatile, describe_pools
from crashline.settings import Target
from crashline.trace.reading import Change, TraceInfo
from crashline.util.errors import CrashlineError
from crashline.util.image_store import is_dax_device
from crashline.util.scratch import scratch_folder


def _copy(source: Path, destination: Path) -> None:
    """Python's own copying fills the holes of a sparse file."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    if not source.is_symlink() and (is_dax_device(source) or is_dax_device(destination)):
        copying.copy(source, destination)
        return
    done = subprocess.run(
        ["cp", "-a", "--sparse=always", "-T", "--", source, destination], capture_output=True
    )
    # Another program may remove its own file at any time.
    if done.returncode != 0 and os.path.lexists(source):
        raise CrashlineError(
            "cannot keep a copy to start each run from: "
            f"{done.stderr.decode(errors='replace').strip()}. Free some space in TMPDIR."
        )


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _lies_behind_link(path: Path) -> bool:
    """Whether the workload has put a symbolic link in the place of a folder above it."""
    return Path(os.path.realpath(path.parent)) != path.parent


def _is_unchanged(copy: Path, path: Path) -> bool:
    if not (copy.exists() and path.exists()):
        return False
    mode = copy.lstat().st_mode
    filecmp.clear_cache()  # a store through a mapping need not change the file's time
    return (
        stat.S_ISREG(mode)
        and path.lstat().st_mode == mode
        and filecmp.cmp(copy, path, shallow=False)
    )


class _Snapshot:
    """Copies of the pools and the volatile files, as the set-up left them."""

    def __init__(self, info: TraceInfo, folder: Path) -> None:
        self._folder = folder
        self._pools = [Path(pool.path) for pool in info.pools if not pool.is_folder]
        # In a folder too, only what the workload has changed is put back.
        self._patterns = [*map(Path, info.volatile), *info.folders]
        self._changes: dict[Path, Change] = {}
        self._hard_links: dict[Path, list[Path]] = {}
        """For each name of a file that has several, all of them."""

    def _copy_of(self, path: Path) -> Path:
        return self._folder / path.relative_to("/")

    def take(self) -> None:
        volatile = {path for pattern in self._patterns for path in matching(pattern)}
        for path in (*filter(Path.exists, self._pools), *sorted(volatile)):
            if not os.path.lexists(self._copy_of(path)):
                _copy(path, self._copy_of(path))
        names: dict[int, list[Path]] = defaultdict(list)
        for folder, _, files in os.walk(self._folder):
            for copy in (Path(folder, name) for name in files):
                names[copy.lstat().st_ino].append("/" / copy.relative_to(self._folder))
        self._hard_links = {name: each for each in names.values() if each[1:] for name in each}

    def note_changes(self, changes: Mapping[Path, Change]) -> None:
        for path, change in changes.items():
            self._changes[path] = self._changes.get(path, change) | change

    def has_lost_input(self) -> bool:
        """Whether the workload read from our standard input, and that cannot be rewound."""
        link = Path("/proc/self/fd/0")
        return link.exists() and self._changes.get(link.readlink()) == Change.CONSUMED

    def restore(self) -> None:
        """A pattern may match other programs' files too, so only the workload's changes go."""
        for pool in self._pools:
            if not is_dax_device(pool):
                pool.unlink(missing_ok=True)
            if self._copy_of(pool).exists():
                _copy(self._copy_of(pool), pool)
        changed = {
            path: change
            for path, change in sorted(self._changes.items())
            if any(lies_in(path, pattern) for pattern in self._patterns)
            and change != Change.CONSUMED
            and (change & Change.NAME or not _is_unchanged(self._copy_of(path), path))
        }
        others = (name for path in changed for name in self._hard_links.get(path, []))
        changed = {path: changed.get(path, Change.NAME) for path in sorted({*changed, *others})}
        for path, change in reversed(changed.items()):
            if not _lies_behind_link(path):
                self._remove(path, change)
        for path, change in changed.items():
            if not _lies_behind_link(path):
                self._put_back(path, change)

    def _remove(self, path: Path, change: Change) -> None:
        if not _is_folder(path):
            with suppress(FileNotFoundError, NotADirectoryError):
                path.unlink()
        elif change & Change.TREE:
            shutil.rmtree(path)
        elif not _is_folder(self._copy_of(path)) and not any(path.iterdir()):
            path.rmdir()

    def _put_back(self, path: Path, change: Change) -> None:
        copy = self._copy_of(path)
        if _is_folder(copy) and not change & Change.TREE:
            path.mkdir(parents=True, exist_ok=True)
            shutil.copymode(copy, path)
        elif os.path.lexists(copy) and not os.path.lexists(path):
            first = min(self._hard_links.get(path, [path]))
            if first == path:
                _copy(copy, path)
            else:
                os.link(first, path, follow_symlinks=False)


class Restarter:
    """Gives the target of each run, once the files and the input are as the set-up left them."""

    def __init__(self, target: ReadyTarget, snapshot: _Snapshot) -> None:
        self.target = replace(target, on_changes=snapshot.note_changes)
        self._snapshot = snapshot
        self._has_run = False
        self._input_position = None
        with suppress(OSError):
            self._input_position = os.lseek(0, 0, os.SEEK_CUR)

    def fresh(self, seed: int) -> ReadyTarget:
        if self._has_run:
            self.start_over()
        self._has_run = True
        return replace(self.target, schedules=1, seed=seed)

    def start_over(self) -> None:
        """Puts the files and the input back as the set-up left them."""
        if self._input_position is None and self._snapshot.has_lost_input():
            raise CrashlineError(
                "the workload reads standard input, which is a pipe or a terminal, so later "
                "runs would not get the same. Redirect it from a file."
            )
        try:
            self._snapshot.restore()
        except OSError as error:
            raise CrashlineError(
                f"cannot put back {error.filename} for the next run: {error.strerror}. Keep "
                "--volatile to the program's own files."
            ) from error
        if self._input_position is not None:
            os.lseek(0, self._input_position, os.SEEK_SET)


@contextmanager
def restarter_of(target: Target, *, runs_once: bool = False) -> Iterator[Restarter]:
    """Runs the set-up, and holds the pools' lock until the block ends."""
    with set_up(target) as ready:
        info = describe_pools(ready)
        with scratch_folder(sum(data_bytes(Path(pool.path)) for pool in info.pools)) as scratch:
            check_volatile(info, scratch)
            snapshot = _Snapshot(info, scratch)
            if not runs_once:
                snapshot.take()
            yield Restarter(ready, snapshot)


def seeds_of(target: Target) -> Iterator[int]:
    return ((target.seed + done) % 2**64 for done in range(target.schedules or 1))


def each_schedule(target: Target) -> Generator[Target, None, None]:
    """Runs the set-up once. The pools and volatile files are restored between schedules."""
    with restarter_of(target, runs_once=target.schedules == 1) as restarter:
        yield from map(restarter.fresh, seeds_of(target))
