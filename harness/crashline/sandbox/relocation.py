"""Pools that lie on a guest's NVDIMM, while traces and users know them by their own paths."""

import os
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from crashline.sandbox.mounts import matching
from crashline.sandbox.pools import stand_ins
from crashline.trace.reading import TraceInfo
from crashline.util import image_store
from crashline.util.errors import CrashlineError
from crashline.util.scratch import scratch_folder


def _carried_over(path: Path, pairs: Sequence[tuple[Path, Path]]) -> Path | None:
    """Where a file beside a pair's first path belongs, if that goes to the pair's second.

    A name that is derived from the first is derived from the second. The longest match counts.
    """
    beside = [(old, new) for old, new in pairs if old.parent == path.parent]
    for old, new in sorted(beside, key=lambda pair: -len(pair[0].name)):
        if path.name.startswith(old.name):
            return new.with_name(new.name + path.name.removeprefix(old.name))
    return next((new.with_name(path.name) for old, new in beside if old.name == new.name), None)


def _was_replaced(link: Path, place: Path) -> bool:
    """By another file or another pool's link, or by writing to the place once the link had gone."""
    if link.is_symlink():
        return link.readlink() != place
    if link.exists():
        return True
    is_there = place.is_file() and link.parent.is_dir()
    return is_there and place.stat().st_mtime_ns > link.parent.stat().st_mtime_ns


@dataclass(frozen=True)
class Relocation:
    own: TraceInfo
    """The pools, poolsets and volatile files by their own paths."""
    places: list[Path]
    """Where each pool is on the NVDIMM."""
    given: list[Path]
    """What `{pool}`, `{pool2}`... stand for."""
    had_pools: bool = True
    """Whether any existed before the workload. A DAX device is there even if none did."""

    @property
    def _files(self) -> list[tuple[Path, Path]]:
        """Each own path and place, but for folders, which are mounted at their own paths."""
        pairs = zip(self.own.pools, self.places, strict=True)
        return [(Path(pool.path), place) for pool, place in pairs if not pool.is_folder]

    def own_path(self, path: Path) -> Path:
        return _carried_over(path, [(place, own) for own, place in self._files]) or path

    def placed_path(self, path: Path) -> Path:
        return _carried_over(path, self._files) or path

    @contextmanager
    def linked(self) -> Iterator[None]:
        """Goes around a run of a program, in which each pool's own path leads to the NVDIMM.

        Afterwards an empty file stands there, on which a replay can mount a crash image. If the
        program removed the link, nothing does, and the pool is removed too.
        """
        for own, place in self._files:
            own.parent.mkdir(parents=True, exist_ok=True)
            own.unlink(missing_ok=True)
            own.symlink_to(place)
        try:
            yield
        finally:
            replaced = [own for own, place in self._files if _was_replaced(own, place)]
            for own, place in self._files:
                exists = own.exists() or bool(replaced)
                own.unlink(missing_ok=True)
                if exists:
                    own.touch()
                elif place.is_file():
                    place.unlink()
            if replaced:
                raise CrashlineError(
                    f"the workload replaced {replaced[0]}, which in a guest is a link to the "
                    "NVDIMM, so later stores were not recorded. Have it use {pool}."
                )


@contextmanager
def _mounted(source: Path, folder: Path) -> Iterator[None]:
    """The current folder is looked up again, since it may be the one that is covered."""
    current = Path.cwd()
    subprocess.run(["/bin/mount", "-n", "--bind", source, folder], check=True)
    try:
        os.chdir(current)
        yield
    finally:
        subprocess.run(["/bin/umount", "-n", "--lazy", folder], check=True)
        os.chdir(current)


@contextmanager
def relocated(own: TraceInfo, fill: Callable[[Path, Path], None]) -> Iterator[Relocation]:
    """`fill` takes a pool's own path and its place, and gives the place the pool's contents."""
    paths = [Path(pool.path) for pool in own.pools]
    # Programs derive one file's name from another's, so neighbours stay neighbours.
    parents = list(dict.fromkeys(path.parent for path in paths))
    names = [f"{parents.index(path.parent)}/{path.name}" for path in paths]
    with ExitStack() as held:
        scratch = held.enter_context(scratch_folder())
        places = held.enter_context(image_store.current.place(scratch, names)).paths
        for path, place in zip(paths, places, strict=True):
            place.parent.mkdir(parents=True, exist_ok=True)
            fill(path, place)
            if place.is_dir():
                held.enter_context(_mounted(place, path))
        shown = [path if to.is_dir() else to for path, to in zip(paths, places, strict=True)]
        relocation = Relocation(own, places, stand_ins(own, shown, scratch))
        for path in {path for pattern in own.volatile for path in matching(Path(pattern))}:
            if (beside := relocation.placed_path(path)) != path:
                beside.symlink_to(path)
        yield relocation
