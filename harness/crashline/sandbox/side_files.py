"""Refuses a verdict that rests on state outside the pools, which no crash state varies.

The recorder lists the side files that the workload changed (harness/recorder/side_files.c), and
each worker logs the files that its oracle runs used (harness/runner/accesses.c).
"""

import os
import re
import stat
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from crashline.sandbox.access_log import AccessLog, Use
from crashline.sandbox.mounts import can_mount, lies_in
from crashline.trace.reading import Change, PoolNames, SideFiles, TraceInfo
from crashline.util.errors import CrashlineError

_CHANGING = Use.WRITTEN | Use.REPLACED
_NO_CHANGE = Change(0)

# What runtimes and coverage tools keep for themselves. A program's results do not depend on it.
_RUNTIME_CACHE = re.compile(
    r"/(__pycache__|hsperfdata_[^/]+|node-compile-cache|go-build)(/|$)"
    r"|\.(pyc(\.\d+)?|gcda|profraw)$|/\.coverage(\.[^/]*)?$|^/dev/shm/lttng-ust-"
    r"|^/etc/ld\.so\.cache$"
)
_KERNEL_FILE = re.compile(r"/(proc|sys|dev/fd)/|/dev/std(in|out|err)$")
_SCRATCH = re.compile(r"/crashline-[0-9a-f]{12}/")
# File times come from a clock that lags by up to one tick.
_CLOCK_TICK_NS = 10_000_000

_STEPS = (
    "Name it with --pool if it must survive a power failure, or with --volatile if that wipes it. "
    "If it is only an input, make it in --setup."
)


def _status(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except OSError:
        return None


def _is_special(status: os.stat_result | None) -> bool:
    """Whether it is a device, a FIFO or a socket."""
    return status is not None and not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode))


def _is_empty(status: os.stat_result | None) -> bool:
    return status is None or status.st_size == 0


def _folders_above(paths: Iterable[Path]) -> set[Path]:
    return {
        folder for parent in {path.parent for path in paths} for folder in (parent, *parent.parents)
    }


@dataclass(frozen=True)
class _Access:
    uses: Use
    worker: int
    entries: tuple[Path, ...]
    """The folder entry that the path names, then each that was passed on the way to it."""
    target: Path
    """Where the path leads, if that entry is a symbolic link."""

    @property
    def names(self) -> set[Path]:
        return {self.entries[0], self.target}


class SideFileCheck:
    """Judges the access logs of one replay."""

    def __init__(
        self, info: TraceInfo, scratch: Path, stdin: Path | None, *, names_crash: bool = False
    ) -> None:
        self.logs: list[AccessLog] = []
        self._info = info
        # Unless names crash, no run is made on a crash state that has no pool at all.
        self._shows_absence = names_crash or len(info.pools) > 1
        self._scratch = scratch
        self._stdin = stdin
        self._began_ns = time.time_ns() - _CLOCK_TICK_NS
        self._real_path = cache(lambda path: Path(os.path.realpath(path)))
        self._pools = {Path(pool.path) for pool in info.pools}
        self._pools |= {Path(poolset.path) for poolset in info.poolsets}
        self._pools |= {Path(pool.alias) for pool in info.pools if pool.alias}

    def refuse_dependence_on_workload(self) -> None:
        """Refuses an oracle that used what the workload left outside the pools."""
        accesses = list(self._accesses())
        self._refuse_unseen_uses()
        self._refuse_misleading_pool_paths(accesses)
        self._refuse_misleading_folders(accesses)
        # A folder that holds a pool, or a file that the oracle uses, is judged by those files.
        used = (access.target for access in accesses if self._finds_or_makes_file(access))
        passed_through = _folders_above([*self._pools, *used])
        for access in accesses:
            reason = self._why_listing_depends(access)
            if not reason and access.target not in passed_through:
                reason = self._why_use_depends(access)
            if reason:
                raise CrashlineError(
                    f"the checker {reason}. Every crash state shows that as the workload left it, "
                    f"which can hide any bug. {_STEPS}"
                )

    def refuse_dependence_between_runs(self) -> None:
        """Refuses an oracle whose run on one image used what a run on another had written."""
        by_file: dict[Path, list[_Access]] = defaultdict(list)
        for access in self._accesses():
            by_file[access.target].append(access)
        passed_through = _folders_above(by_file)
        for path, accesses in by_file.items():
            writers = {access.worker for access in accesses if access.uses & _CHANGING}
            if not writers or path in passed_through or _is_special(_status(path)):
                continue
            if any(map(self._is_exempt, accesses[0].names)):
                continue
            uses = [access.uses for access in accesses]
            is_scratch_file = any(Use.READ_BACK | Use.REPEATED in each for each in uses)
            if self._is_left_for_later_runs(path, uses) or (is_scratch_file and len(writers) > 1):
                raise CrashlineError(
                    f"the checker's runs share {path}: one uses what another has changed, so an "
                    "answer may be about the wrong crash state. Name it with --volatile, which "
                    "gives each run its own, or with --pool if recovery changes a file that "
                    "--setup made."
                )

    def tested_pools(self) -> int:
        """A bit for each pool whose existence some run tested, or in which it used a name."""
        tested = 0
        for log in self.logs:
            for uses, text in log.entries():
                for number, (image, pool) in enumerate(
                    zip(log.images, self._info.pools, strict=True)
                ):
                    if pool.is_folder:
                        tested |= (
                            any(map(Path(text).is_relative_to, (image, Path(pool.path)))) << number
                        )
                    elif uses & Use.TESTED and Path(text) == image:
                        tested |= 1 << number
        return tested

    def uses_a_folder(self) -> bool:
        """Whether some run used a name in a pool that is a folder."""
        tested = self.tested_pools()
        return any(pool.is_folder and tested >> n & 1 for n, pool in enumerate(self._info.pools))

    def _accesses(self) -> Iterator[_Access]:
        if self._stdin:
            yield self._access(Use.READ, 0, self._stdin.absolute())
        for worker, log in enumerate(self.logs):
            pools = dict(zip(log.images, self._info.pools, strict=True))
            for uses, text in log.entries():
                path = Path(text)
                if within := self._path_in_folder(path, pools):
                    # Only a symbolic link that leads out of the folder can reach a side file.
                    target = self._real_path(within)
                    is_inside = any(map(target.is_relative_to, self._info.folders))
                    yield self._access(
                        uses & Use.XATTRS_READ if is_inside else uses, worker, target
                    )
                elif path in pools:
                    yield self._access(uses & Use.XATTRS_READ, worker, Path(pools[path].path))
                elif beside := self._paths_beside_pools(path, log):
                    # It looks for a file beside a pool. What it writes there is wiped.
                    looks = uses & ~(_CHANGING | Use.REMOVED | Use.READ_BACK)
                    yield from (self._access(looks, worker, each) for each in beside)
                elif path in self._pools or (
                    path.is_absolute()
                    and not path.is_relative_to(self._scratch)
                    and not _KERNEL_FILE.match(text)
                ):
                    yield self._access(uses, worker, path)

    def _paths_beside_pools(self, path: Path, log: AccessLog) -> set[Path]:
        """The workload's paths for one beside the images. A DAX device's folder is not ours, so
        there only a name that is derived from the device's counts."""
        own = [Path(pool.path) for pool in self._info.pools]
        if path.is_relative_to(log.image_folder):
            return {pool.parent / path.relative_to(log.image_folder) for pool in own}
        return {
            Path(f"{pool}{str(path).removeprefix(str(image))}")
            for image, pool in zip(log.images, own, strict=True)
            if str(path).startswith(str(image))
        }

    @staticmethod
    def _path_in_folder(path: Path, pools: dict[Path, PoolNames]) -> Path | None:
        """The workload's path for one in the image of a folder."""
        for image, pool in pools.items():
            if pool.is_folder and path.is_relative_to(image):
                return pool.path / path.relative_to(image)
        return None

    def _access(self, uses: Use, worker: int, path: Path) -> _Access:
        steps = [each for each in (path, *path.parents) if each.name != ".."]
        entries = [self._real_path(step.parent) / step.name for step in steps]
        target = self._real_path(path)
        if path.name == "..":
            entries.insert(0, target)
        return _Access(uses, worker, tuple(entries), target)

    def _finds_or_makes_file(self, access: _Access) -> bool:
        path = access.target
        return bool(access.uses & _CHANGING or self._is_exempt(path) or _status(path))

    def _is_exempt(self, path: Path) -> bool:
        return (
            path in self._pools
            or any(map(path.is_relative_to, self._info.folders))
            or _RUNTIME_CACHE.search(str(path)) is not None
            or any(lies_in(path, Path(pattern)) for pattern in self._info.volatile)
        )

    @cached_property
    def _changes(self) -> dict[Path, Change]:
        """A replay in another folder is taken to have a copy of the recording's folder."""
        recorded = self._info.side_files or SideFiles()
        changes: dict[Path, Change] = {}
        for text, flags in recorded.changed:
            paths = {Path(text)}
            if recorded.folder and Path(text).is_relative_to(recorded.folder):
                paths.add(Path.cwd() / Path(text).relative_to(recorded.folder))
            if not any(map(self._is_exempt, paths)):
                changes |= dict.fromkeys(paths, Change(flags))
        return changes

    @cached_property
    def _pool_changes(self) -> dict[Path, Change]:
        changed = self._info.side_files.changed if self._info.side_files else []
        return {Path(text): Change(flags) for text, flags in changed if Path(text) in self._pools}

    @cached_property
    def _hard_links(self) -> dict[tuple[int, int], Change]:
        statuses = ((_status(path), change) for path, change in self._changes.items())
        return {
            (status.st_dev, status.st_ino): change & ~(Change.NAME | Change.TREE)
            for status, change in statuses
            if status and status.st_nlink > 1 and stat.S_ISREG(status.st_mode)
        }

    @cached_property
    def _changed_entries(self) -> dict[Path, Path]:
        """For each folder in which the workload created or removed something, one such entry."""
        return {path.parent: path for path, change in self._changes.items() if change & Change.NAME}

    def _refuse_unseen_uses(self) -> None:
        changed = [path for path in self._changes if not _SCRATCH.search(str(path))]
        for uses, text in (entry for log in self.logs for entry in log.entries()):
            if uses & Use.SHARED_IPC:
                raise CrashlineError(
                    f"the checker uses {text}, which no crash state wipes, so it can hide any bug. "
                    "Begin the checker's command with `unshare -r --ipc`, which gives each run its "
                    "own. Or keep that state in a file: name it with --pool if it must survive a "
                    "power failure or with --volatile if not, and make an input in --setup."
                )
            if uses & Use.UNWATCHED and changed:
                raise CrashlineError(
                    f"the workload changes {changed[0]}, and whether the checker reads that cannot "
                    f"be seen: {text}. {_STEPS}"
                )

    def _refuse_misleading_pool_paths(self, accesses: list[_Access]) -> None:
        """A call that the preloaded library misses reaches the image only through a mount."""
        for pool in (pool for pool in self._info.pools if not pool.is_folder):
            paths = {Path(path) for path in (pool.path, pool.alias) if path}
            uses = [access.uses for access in accesses if access.target in paths]
            change = self._pool_changes.get(Path(pool.path), _NO_CHANGE)
            may_be_absent = Change.NAME in change and self._shows_absence
            if may_be_absent and any(each & (Use.TESTED | Use.READ) for each in uses):
                cause = "cannot show that the pool is absent from some crash states"
            elif any(each & Use.READ for each in uses) and not can_mount(self._scratch):
                cause = "cannot lead to the crash image without user namespaces"
            else:
                continue
            raise CrashlineError(
                f"the checker uses the path of {pool.given} from a static program or by a raw "
                f"system call, where it {cause}. Have it use {{pool}}, {{pool2}} and so on."
            )

    def _refuse_misleading_folders(self, accesses: list[_Access]) -> None:
        changed = self._info.side_files.changed if self._info.side_files else []
        for folder in self._info.folders:
            uses = [access.uses for access in accesses if access.target.is_relative_to(folder)]
            if any(each & Use.XATTRS_READ for each in uses) and any(
                Path(text).is_relative_to(folder) and flags & Change.XATTRS
                for text, flags in changed
            ):
                raise CrashlineError(
                    f"the checker reads extended attributes in {folder}, where the workload sets "
                    "some, and crash images have none. Have it judge the files' contents."
                )
            if any(each & ~Use.XATTRS_READ for each in uses) and not can_mount(self._scratch):
                raise CrashlineError(
                    f"the checker uses the folder {folder} by its own path, which cannot lead to "
                    "the crash image without user namespaces. Have it use {pool}."
                )

    def _why_use_depends(self, access: _Access) -> str | None:
        """Completes "the checker ...", if this access saw the workload's doing."""
        uses, path = access.uses, access.target
        if path in self._pools:
            if uses & Use.XATTRS_READ and Change.XATTRS in self._pool_changes.get(path, _NO_CHANGE):
                return f"reads the extended attributes of {path}, which the workload sets"
            return None
        if not uses & (Use.TESTED | Use.READ | Use.XATTRS_READ):
            return None
        status = _status(path)
        change = self._change_seen_by(access, status)
        if uses & Use.CREATED_IF_ABSENT and not uses & Use.TESTED and _is_empty(status):
            change &= ~Change.NAME  # as with a lock file, which is empty whoever creates it
        verb = "reads" if uses & (Use.READ | Use.XATTRS_READ) else "looks for"
        if change:
            reason = f"{verb} {path}, which the workload changes"
        elif path not in self._changes and self._changed_during_workload(status):
            reason = f"{verb} {path}, which changed while the workload ran"
        else:
            return None
        return None if any(map(self._is_exempt, access.names)) else reason

    def _change_seen_by(self, access: _Access, status: os.stat_result | None) -> Change:
        change = _NO_CHANGE
        for name in access.names:
            change |= self._changes.get(name, _NO_CHANGE)
        for folder in (*access.entries[1:], *access.target.parents):
            change |= self._changes.get(folder, _NO_CHANGE) & Change.TREE
        if status:
            change |= self._hard_links.get((status.st_dev, status.st_ino), _NO_CHANGE)
        return change

    def _changed_during_workload(self, status: os.stat_result | None) -> bool:
        """This finds what was written on the workload's behalf, as by `tee` or a server."""
        recorded = self._info.side_files
        if not (status and stat.S_ISREG(status.st_mode) and recorded and recorded.period_ns):
            return False
        began, ended = recorded.period_ns
        # A rename shows only in the time of the last change, but so does a new hard link.
        changed = status.st_ctime_ns if status.st_nlink == 1 else status.st_mtime_ns
        return began <= changed <= ended

    def _why_listing_depends(self, access: _Access) -> str | None:
        entry = self._changed_entries.get(access.target)
        if not entry or not access.uses & Use.LISTED:
            return None
        return f"lists {access.target}, where the workload creates or removes {entry.name}"

    def _is_left_for_later_runs(self, path: Path, uses: list[Use]) -> bool:
        status = _status(path)
        if status is None:
            has_changed = any(each & Use.REMOVED for each in uses)
        else:
            # On tmpfs, a store through a mapping need not change the file's times.
            has_changed = status.st_ctime_ns >= self._began_ns or path.is_relative_to("/dev/shm")

        def uses_what_it_found(each: Use) -> bool:
            if each & Use.TESTED and not each & Use.REPLACED:
                return True
            if each & Use.CREATED_IF_ABSENT and (each & Use.REPLACED or _is_empty(status)):
                return False
            return bool(each & (Use.READ | Use.XATTRS_READ))

        return has_changed and any(map(uses_what_it_found, uses))


def refuse_workloads_file_as_input(info: TraceInfo, stdin: Path | None) -> None:
    """For a replay that is made elsewhere, and so sees only a copy of --oracle-stdin."""
    SideFileCheck(info, Path(os.devnull), stdin).refuse_dependence_on_workload()
