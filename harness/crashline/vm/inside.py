"""What runs in the guest. Imports are slow there, so each function imports only what it needs."""

import itertools
import os
import queue
import shutil
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from crashline.sandbox import copying
from crashline.util import image_store
from crashline.util.errors import CrashlineError
from crashline.vm import agent

if TYPE_CHECKING:
    from crashline.recording.recorder import ReadyTarget
    from crashline.trace.reading import TraceInfo

_T = TypeVar("_T")
_OURS = Path("/run/crashline")
EXCHANGE = _OURS / "exchange"
FILE_SYSTEM = _OURS / "pmem"


def devices() -> list[Path]:
    """In the order of QEMU's command line."""

    def address(device: Path) -> int:
        region = device.stem.replace("dax", "region")
        return int(Path("/sys/bus/nd/devices", region, "resource").read_text(), 16)

    return sorted(Path("/dev").glob("dax*.0"), key=address)


def lasting_pool() -> Path:
    """A place on the NVDIMM that has the same path in every boot."""
    return FILE_SYSTEM / "pool" if FILE_SYSTEM.is_mount() else devices()[0]


class _Nvdimm(image_store.ImageStore):
    is_persistent_memory = True
    scratch = _OURS / "scratch"

    def files_changed_since(self, time_ns: int) -> list[Path]:
        """The overlay keeps all that the guest has written to the host's files."""
        changes = _OURS / "changes"
        statuses = ((path, path.lstat()) for path in changes.rglob("*"))
        return [
            "/" / path.relative_to(changes)
            for path, status in statuses
            if stat.S_ISREG(status.st_mode) and status.st_ctime_ns >= time_ns
        ]


class _FileSystem(_Nvdimm):
    def __init__(self) -> None:
        self._numbers = itertools.count()

    @contextmanager
    def place(self, scratch: Path, names: Sequence[str]) -> Iterator[image_store.Place]:
        """The engine keeps files of its own beside the place's folder."""
        home = FILE_SYSTEM / f"{next(self._numbers):04}"
        home.mkdir(exist_ok=True)
        try:
            with super().place(home, names) as place:
                yield place
        finally:
            shutil.rmtree(home, ignore_errors=True)


class _Devices(_Nvdimm):
    def __init__(self, pools: int, places: int) -> None:
        self._free: queue.LifoQueue[image_store.Place] = queue.LifoQueue()
        found = devices()
        for number in reversed(range(places)):
            place = image_store.Place(found[number * pools :][:pools], _OURS / f"dax/{number}")
            # inotify counts a file's opens only if it can watch a folder that holds no other
            # place's. qemu/init has mounted these nodes in /dev, and the mounts follow them.
            place.folder.mkdir()
            for device in place.paths:
                (_OURS / "dax" / device.name).rename(place.folder / device.name)
            self._free.put(place)

    @contextmanager
    def place(self, scratch: Path, names: Sequence[str]) -> Iterator[image_store.Place]:
        try:
            whole = self._free.get_nowait()
        except queue.Empty:
            raise CrashlineError("every DAX device is in use. Use fewer --jobs.") from None
        try:
            yield image_store.Place(whole.paths[: len(names)], whole.folder)
        finally:
            for device in whole.paths:
                for beside in device.parent.glob(f"{device.name}?*"):
                    shutil.rmtree(beside, ignore_errors=True)
                    beside.unlink(missing_ok=True)
            self._free.put(whole)


def main(label: str, pools: str, places: str) -> None:
    """The guest's first Python code."""
    has_files = FILE_SYSTEM.is_mount()
    image_store.current = _FileSystem() if has_files else _Devices(int(pools), int(places))
    image_store.current.name = label
    agent.serve()


def enter(folder: Path, environment: dict[str, str], slowdown: int) -> None:
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    image_store.current.slowdown = slowdown


def start_processors(count: int) -> None:
    """The guest boots on one processor: on a busy host, several would wait for each other."""
    for number in range(1, count):
        if (switch := Path(f"/sys/devices/system/cpu/cpu{number}/online")).exists():
            switch.write_text("1")


@dataclass(frozen=True)
class Archives:
    """Of one pool: as the set-up left it on the host, and as the guest leaves it."""

    before: Path
    after: Path
    pool_bytes: int


def work_on_pools(
    job: Callable[["ReadyTarget"], _T],
    target: "ReadyTarget",
    own: "TraceInfo",
    archives: Mapping[Path, Archives],
    input_file: tuple[Path, int] | None,
) -> _T:
    """The host has run the set-up, and holds the lock."""
    from crashline.sandbox.relocation import relocated

    def fill(pool: Path, place: Path) -> None:
        copying.unpack(archives[pool].before, place)

    with relocated(own, fill) as relocation, agent.host_input(input_file):
        had_pools = any(
            each.before.stat().st_size or each.before.is_dir() for each in archives.values()
        )
        try:
            return job(target.on_nvdimm(replace(relocation, had_pools=had_pools)))
        finally:
            for (pool, each), place in zip(archives.items(), relocation.places, strict=True):
                # A device cannot be removed, but its link can.
                is_removed = place.is_char_device() and not pool.exists()
                copying.pack(pool if is_removed else place, each.after, each.pool_bytes)


def send_file(path: Path, shared: Path) -> None:
    with path.open("rb") as source, shared.open("wb") as copy:
        shutil.copyfileobj(source, copy)
        copy.flush()
        os.fsync(copy.fileno())
