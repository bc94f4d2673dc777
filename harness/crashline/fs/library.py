"""Making, checking and mounting volumes, through the C library."""

import ctypes
import errno
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from crashline.fs.waits import Waits
from crashline.settings import parse_size as parse_size
from crashline.util.errors import CrashlineError
from crashline.util.paths import bundled

MAX_PROBLEMS_KEPT = 100
_CAUSE_BYTES = 256
_POOL_ID_BYTES = 144
_OVERWRITE = 1
_NEXT_STEPS = {
    errno.EBUSY: "Try again when its users have finished.",
    errno.EEXIST: "Give --force to erase it.",
    errno.EINVAL: "Give another --size, such as 64M.",
    errno.EMEDIUMTYPE: "Name a pool that `crashline fs mkfs` made.",
    errno.ENOENT: "Check the path; `crashline fs mkfs` makes a pool.",
    errno.ENOKEY: "Leave out --protect, or try `crashline vm shell`, whose guest has them.",
    errno.ENOSPC: "Free some space or give a smaller --size.",
    errno.ENOTSUP: "Use a newer crashline.",
    errno.EUCLEAN: "Restore it from a copy, or erase it with `crashline fs mkfs --force`.",
}
_Complaint = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int, ctypes.c_char_p)


class _Options(ctypes.Structure):
    """`struct simurgh_options`."""

    _fields_ = (
        ("prefix", ctypes.c_char_p),
        ("lock_timeout_ns", ctypes.c_uint64),
        ("relaxed_writes", ctypes.c_int),
        ("segments", ctypes.c_uint),
        ("clock", ctypes.c_void_p),
        ("wait", ctypes.c_int),
        ("protect", ctypes.c_int),
    )


@dataclass(frozen=True)
class Problem:
    """Damage is what no crash can cause. The rest are leftovers, which recovery removes."""

    is_damage: bool
    text: str


@dataclass(frozen=True)
class Census:
    """What `fsck` found. The counts are in the order of `struct simurgh_census`."""

    directories: int
    files: int
    symlinks: int
    blocks: int
    free_blocks: int
    damage: int
    leftovers: int
    problems: list[Problem]

    @property
    def clean(self) -> bool:
        return self.damage == 0 and self.leftovers == 0


def installed(name: str) -> Path:
    """A file of the library's own prefix, such as `lib/libsimurghfs.so`."""
    return bundled(f"simurghfs/{name}")


@cache
def _library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(installed("lib/libsimurghfs.so")))
    except OSError as error:
        raise CrashlineError(f"cannot load libsimurghfs: {error}. Install libpmem2.") from error


@contextmanager
def _interruptible() -> Iterator[None]:
    """Python's handlers cannot run while C waits for a lock. The library may die at any point."""
    in_main = threading.current_thread() is threading.main_thread()
    numbers = [signal.SIGINT, signal.SIGTERM] if in_main else []
    handled = [number for number in numbers if callable(signal.getsignal(number))]
    before = {number: signal.signal(number, signal.SIG_DFL) for number in handled}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _call(function: str, action: str, pool: Path, *arguments: object) -> None:
    cause = ctypes.create_string_buffer(_CAUSE_BYTES)
    with _interruptible():
        result = getattr(_library(), function)(os.fsencode(pool), *arguments, cause)
    if result < 0:
        step = _NEXT_STEPS.get(-result, "Put that right and try again.")
        raise CrashlineError(f"cannot {action} {pool}: {os.fsdecode(cause.value)}. {step}")


def mkfs(pool: Path, size_bytes: int = 0, *, overwrite: bool = False) -> None:
    """A size of 0 keeps that of the file or device."""
    flags = _OVERWRITE if overwrite else 0
    _call("simurgh_mkfs", "make a volume in", pool, ctypes.c_uint64(size_bytes), flags)


def fsck(pool: Path) -> Census:
    """Keeps the first `MAX_PROBLEMS_KEPT` problems of each kind, and counts all."""
    kept: dict[bool, list[Problem]] = {True: [], False: []}

    def complain(_context: object, is_damage: int, text: bytes) -> None:
        if len(kept[bool(is_damage)]) < MAX_PROBLEMS_KEPT:
            kept[bool(is_damage)].append(Problem(bool(is_damage), os.fsdecode(text)))

    counts = (ctypes.c_uint64 * 7)()
    _call("simurgh_fsck", "check", pool, _Complaint(complain), None, counts)
    directories, files, symlinks, blocks, free, damage, leftovers = counts
    problems = kept[True] + kept[False]
    return Census(directories, files, symlinks, blocks, free, damage, leftovers, problems)


@contextmanager
def mounted(pool: Path, *, protect: bool = False) -> Iterator[ctypes.c_void_p]:
    """Recovers the volume if nobody uses it, and keeps its shared DRAM alive meanwhile."""
    volume = ctypes.c_void_p()
    _call(
        "simurgh_mount", "use", pool, ctypes.byref(_Options(protect=protect)), ctypes.byref(volume)
    )
    try:
        yield volume
    finally:
        with _interruptible():
            _library().simurgh_unmount(volume)


def pool_id(volume: ctypes.c_void_p, pool: str) -> str:
    """Identifies the volume's file to the processes that are told the path `pool`."""
    text = ctypes.create_string_buffer(_POOL_ID_BYTES)
    _library().simurgh_get_pool_id(volume, os.fsencode(pool), text)
    return text.value.decode()


def waits(volume: ctypes.c_void_p) -> Waits:
    counters = Waits()
    _library().simurgh_get_waits(volume, ctypes.byref(counters))
    return counters
