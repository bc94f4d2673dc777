"""The NVDIMMs' sizes, and their backing files.

A namespace's mode is kept in an info block on the NVDIMM. We write that block where `ndctl
create-namespace` would have the kernel write it. The guest then comes up in the right mode, and a
DAX device has exactly its pool's size, which ndctl could give only in steps of 2 MiB.
"""

import os
import shutil
import struct
import subprocess
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain, repeat
from pathlib import Path

from crashline.settings import POOL_BYTES_MAX, Guest, Nvdimm
from crashline.util.errors import CrashlineError

PAGE_BYTES = 4096
CALL_LOG_BYTES = 1 << 20
_HUGE_PAGE_BYTES = 2 << 20
_DEVICES_MAX = 128
_BYTES_PER_INODE = 8192
_FILE_ROOM_BYTES = 256 << 20
_FILE_SYSTEM_OVERHEAD_BYTES = 32 << 20


def _rounded(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def whole_huge_pages(size: int) -> int:
    return _rounded(size, _HUGE_PAGE_BYTES)


@dataclass(frozen=True)
class Namespace:
    mode: Nvdimm
    data_bytes: int

    @property
    def total_bytes(self) -> int:
        """Without an info block a namespace is a plain block device, which `sector` takes."""
        info_bytes = 0 if self.mode is Nvdimm.SECTOR else _HUGE_PAGE_BYTES
        return whole_huge_pages(self.data_bytes) + info_bytes

    @property
    def data_offset(self) -> int:
        return self.total_bytes - self.data_bytes

    def info_block(self) -> bytes:
        """`struct nd_pfn_sb` of Linux's drivers/nvdimm/pfn.h, with the page structures in RAM."""
        is_device = self.mode is Nvdimm.DEVDAX
        signature = b"NVDIMM_DAX_INFO" if is_device else b"NVDIMM_PFN_INFO"
        version, in_ram, page_structure_bytes = (1, 4), 1, 64
        block = struct.pack(
            "<16s16s16x4xHHQQI8xIIH",
            *(signature, uuid.uuid4().bytes, *version),
            *(self.data_offset, self.data_bytes // PAGE_BYTES, in_ram),
            *(PAGE_BYTES if is_device else _HUGE_PAGE_BYTES, PAGE_BYTES, page_structure_bytes),
        ).ljust(PAGE_BYTES, b"\0")
        low = high = 0
        for (word,) in struct.iter_unpack("<I", block):
            low = (low + word) % 2**32
            high = (high + low) % 2**32
        return block[:-8] + struct.pack("<II", low, high)


@dataclass(frozen=True)
class Layout:
    mode: Nvdimm
    rooms: tuple[int, ...]
    """The size of the DAX device for each pool of a trace. In a file system they share one room."""
    places: int
    """How many sets of those pools are in use at once."""
    has_call_log: bool = False
    """Whether there is one more DAX device, on which the guest logs its calls for the host."""

    @property
    def namespaces(self) -> list[Namespace]:
        call_log = [Namespace(Nvdimm.DEVDAX, CALL_LOG_BYTES)] if self.has_call_log else []
        if self.mode is Nvdimm.DEVDAX:
            return [Namespace(self.mode, room) for room in self.rooms] * self.places + call_log
        size = sum(self.rooms) * self.places * 17 // 16 + _FILE_SYSTEM_OVERHEAD_BYTES
        return [Namespace(self.mode, _rounded(size, _HUGE_PAGE_BYTES)), *call_log]

    def check_fits(self, pool_sizes: Sequence[int]) -> None:
        sizes = pool_sizes if self.mode is Nvdimm.DEVDAX else [sum(pool_sizes)]
        for size, room in zip(sizes, chain(self.rooms, repeat(0)), strict=False):
            _check_fits(size, room)


def _in_words(size: int) -> str:
    return f"{size >> 20:,} MiB" if size and size % 2**20 == 0 else f"{size:,} bytes"


def _check_fits(pool_bytes: int, room_bytes: int) -> None:
    if pool_bytes > room_bytes:
        step = (
            "Raise --nvdimm-size."
            if pool_bytes <= POOL_BYTES_MAX
            else f"The limit is {POOL_BYTES_MAX >> 30} GiB: use a smaller pool."
        )
        raise CrashlineError(
            f"the pool ({_in_words(pool_bytes)}) is too large for the NVDIMM, which has "
            f"{_in_words(room_bytes)} for it. {step}"
        )


def plan_layout(
    guest: Guest, pool_sizes: Sequence[int], places: int, *, has_call_log: bool = False
) -> Layout:
    for size in pool_sizes:
        _check_fits(size, guest.nvdimm_bytes or POOL_BYTES_MAX)
    rooms = [_rounded(guest.nvdimm_bytes or size, PAGE_BYTES) for size in pool_sizes]
    if guest.nvdimm is Nvdimm.FSDAX:
        rooms = [max(sum(rooms), 0 if guest.nvdimm_bytes else _FILE_ROOM_BYTES)]
    if not all(rooms):
        raise CrashlineError(
            "the pool is missing or empty, and a DAX device must have a size. "
            "Create the pool with --setup, or give --nvdimm-size."
        )
    if len(rooms) * places > _DEVICES_MAX:
        raise CrashlineError(
            f"each job needs {len(rooms)} DAX devices, and a guest has at most {_DEVICES_MAX}. "
            "Use fewer --jobs, or --nvdimm fsdax."
        )
    return Layout(guest.nvdimm, tuple(rooms), places, has_call_log)


def find_mke2fs() -> str:
    found = shutil.which("mke2fs") or shutil.which("mke2fs", path="/usr/sbin:/sbin")
    if not found:
        raise CrashlineError("mke2fs is missing. Run `sudo apt-get install e2fsprogs`.")
    return found


def _make_file_system(fd: int, namespace: Namespace) -> None:
    extended = f"offset={namespace.data_offset},nodiscard,lazy_itable_init,lazy_journal_init"
    # Named in full, since the host's defaults may be newer than the guest's kernel.
    features = "none,has_journal,extent,filetype,sparse_super,large_file,flex_bg,uninit_bg"
    done = subprocess.run(
        [
            *(find_mke2fs(), "-qF", "-b", str(PAGE_BYTES), "-i", str(_BYTES_PER_INODE), "-m", "0"),
            *("-J", "size=4", "-O", features, "-E", extended),
            *(f"/proc/self/fd/{fd}", str(namespace.data_bytes // PAGE_BYTES)),
        ],
        pass_fds=[fd],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode != 0:
        raise CrashlineError(
            f"mke2fs cannot format the NVDIMM: {done.stderr.strip()}. "
            "Point TMPDIR at a folder with free space."
        )


@contextmanager
def backing_files(layout: Layout, folder: Path) -> Iterator[list[int]]:
    """A descriptor for each namespace. The files have no names, so not even SIGKILL leaves one."""
    with ExitStack() as stack:
        descriptors = []
        for namespace in layout.namespaces:
            fd = stack.enter_context(tempfile.TemporaryFile(dir=folder)).fileno()
            os.ftruncate(fd, namespace.total_bytes)
            if namespace.mode is Nvdimm.FSDAX:
                _make_file_system(fd, namespace)
            os.pwrite(fd, namespace.info_block(), PAGE_BYTES)
            descriptors.append(fd)
        yield descriptors
