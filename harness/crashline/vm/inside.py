"""What runs in the guest. Imports are slow there, so each function imports only what it needs."""

import itertools
import os
import queue
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from crashline.settings import Nvdimm, Oracle, Search, Target
from crashline.util import image_store
from crashline.util.errors import CrashlineError
from crashline.util.terminal import Progress
from crashline.vm import agent, pools

if TYPE_CHECKING:
    from crashline.result.result import Result

_OURS = Path("/run/crashline")
EXCHANGE = _OURS / "exchange"
FILE_SYSTEM = _OURS / "pmem"


def devices() -> list[image_store.Place]:
    """In the order of QEMU's command line."""

    def address(folder: Path) -> int:
        return int(Path(f"/sys/bus/nd/devices/region{folder.name}/resource").read_text(), 16)

    folders = sorted((_OURS / "dax").iterdir(), key=address)
    return [image_store.Place(Path(f"/dev/dax{folder.name}.0"), folder) for folder in folders]


def lasting_pool() -> Path:
    """A place on the NVDIMM that has the same path in every boot."""
    return FILE_SYSTEM / "pool" if FILE_SYSTEM.is_mount() else devices()[0].path


class _Nvdimm(image_store.ImageStore):
    is_persistent_memory = True
    scratch = _OURS / "scratch"

    def __init__(self, mode: Nvdimm, call_logs: int) -> None:
        self.name = mode.label
        self._mode = mode
        self._numbers = itertools.count()
        self._free: queue.LifoQueue[image_store.Place] = queue.LifoQueue()
        for device in devices()[::-1][call_logs:]:
            self._free.put(device)

    @contextmanager
    def place(self, scratch: Path, name: str) -> Iterator[image_store.Place]:
        if self._mode is Nvdimm.FSDAX:
            folder = FILE_SYSTEM / f"{next(self._numbers):04}"
            try:
                yield image_store.Place(folder / name, folder)
            finally:
                shutil.rmtree(folder, ignore_errors=True)
            return
        try:
            device = self._free.get_nowait()
        except queue.Empty:
            raise CrashlineError("every DAX device is in use. Use fewer --jobs.") from None
        try:
            yield device
        finally:
            self._free.put(device)


def main(mode: str, call_logs: str) -> None:
    """The guest's first Python code."""
    image_store.current = _Nvdimm(Nvdimm(mode), int(call_logs))
    agent.serve()


def enter(folder: Path, environment: dict[str, str]) -> None:
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)


def start_processors() -> None:
    """The guest boots on one processor: on a busy host, several would wait for each other."""
    for switch in Path("/sys/devices/system/cpu").glob("cpu*/online"):
        switch.write_text("1")


@contextmanager
def placed_pool(original: Path | None, contents: Path | None) -> Iterator[Path]:
    """The pool on the NVDIMM. Its path on the host, which has no links in it, leads there too."""
    name = re.sub(r"[^\w.-]", "_", original.name, flags=re.ASCII) if original else "pool"
    with image_store.current.place(Path(), name) as place:
        place.folder.mkdir(exist_ok=True)
        if contents:
            pools.unpack(contents, place.path)
        elif place.path.exists():
            pools.blank(place.path, 0)
        if not original:
            yield place.path
            return
        original.parent.mkdir(parents=True, exist_ok=True)
        original.unlink(missing_ok=True)
        original.symlink_to(place.path)
        try:
            yield place.path
        finally:
            # A replay shows each checker its crash image at this path.
            original.unlink(missing_ok=True)
            original.touch()


def _pack_final_pool(original: Path, before: Path | None, after: Path) -> None:
    """`original` leads nowhere if the workload removed that link, or the pool behind it."""
    if not original.exists():
        after.touch()
    elif before and original.is_char_device():
        pools.pack(original, after, unpadded_bytes=pools.packed_size(before))
    else:
        pools.pack(original, after)


def record(
    target: Target,
    original: Path,
    before: Path | None,
    after: Path,
    trace: Path,
    host_output: list[str],
) -> str:
    """`before` and `after` are sparse archives. The host has run the set-up, and holds the lock."""
    from crashline.recording import recorder

    with placed_pool(original, before) as pool, agent.host_input():
        try:
            placed = replace(
                recorder.ReadyTarget(**vars(target)),
                pool=str(pool),
                on_host=(str(original), target.pool),
                host_output=tuple(host_output),
            )
            return recorder.record(placed, trace)
        finally:
            _pack_final_pool(original, before, after)


def replay(
    trace: Path, oracle: Oracle, stdin: Path | None, search: Search, *, on_progress: Progress
) -> "Result":
    from crashline.replaying import searching

    start_processors()
    return searching.replay(trace, replace(oracle, stdin=stdin), search, on_progress=on_progress)
