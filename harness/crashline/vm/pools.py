"""Carrying a pool's contents between a file on the host and a file or DAX device in the guest.

A parcel holds the size, then each run of data after its offset and length. Holes cost nothing.
"""

import errno
import mmap
import os
import stat
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_PAIR = struct.Struct("<QQ")
_RUN_BYTES = 1 << 16
_ZEROS = bytes(_RUN_BYTES)


def size_of(pool: Path) -> int:
    status = pool.stat()
    if not stat.S_ISCHR(status.st_mode):
        return status.st_size
    device = f"{os.major(status.st_rdev)}:{os.minor(status.st_rdev)}"
    return int(Path("/sys/dev/char", device, "size").read_text())


@contextmanager
def _mapped(device: Path) -> Iterator[mmap.mmap]:
    with device.open("r+b", buffering=0) as file, mmap.mmap(file.fileno(), size_of(device)) as view:
        yield view


def _data_runs(fd: int) -> Iterator[int]:
    """The offsets of the runs that are not all hole."""
    offset = 0
    while True:
        try:
            offset = os.lseek(fd, offset, os.SEEK_DATA) // _RUN_BYTES * _RUN_BYTES
        except OSError as error:
            if error.errno != errno.ENXIO:
                raise
            return
        yield offset
        offset += _RUN_BYTES


def _runs(pool: Path) -> Iterator[tuple[int, bytes]]:
    if pool.is_char_device():
        with _mapped(pool) as view:
            yield from ((at, view[at : at + _RUN_BYTES]) for at in range(0, len(view), _RUN_BYTES))
        return
    with pool.open("rb", buffering=0) as file:
        fd = file.fileno()
        yield from ((at, os.pread(fd, _RUN_BYTES, at)) for at in _data_runs(fd))


def _is_zero(data: bytes) -> bool:
    return data == _ZEROS[: len(data)]


def pack(pool: Path, parcel: Path) -> None:
    """The parcel appears whole or never, even if the guest dies."""
    partial = parcel.with_suffix(".partial")
    with partial.open("wb") as out:
        out.write(_PAIR.pack(size_of(pool), 0))
        for offset, data in _runs(pool):
            if not _is_zero(data):
                out.write(_PAIR.pack(offset, len(data)) + data)
        out.flush()
        os.fsync(out.fileno())
    partial.rename(parcel)


def blank(pool: Path, size: int) -> None:
    """Makes a file that many zeros, or all of a device zeros."""
    if not pool.is_char_device():
        with pool.open("wb") as file:
            file.truncate(size)
        return
    with _mapped(pool) as view:
        for at in range(0, len(view), _RUN_BYTES):
            if not _is_zero(data := view[at : at + _RUN_BYTES]):
                view[at : at + len(data)] = bytes(len(data))


def unpack(parcel: Path, pool: Path) -> None:
    """A file is changed in place, as a workload would have changed it."""
    with parcel.open("rb") as source:
        size, _ = _PAIR.unpack(source.read(_PAIR.size))

        def runs() -> Iterator[tuple[int, bytes]]:
            while head := source.read(_PAIR.size):
                offset, length = _PAIR.unpack(head)
                yield offset, source.read(length)

        if pool.is_char_device():
            blank(pool, size)
            with _mapped(pool) as view:
                for offset, data in runs():
                    view[offset : offset + len(data)] = data
            return
        pool.touch()
        with pool.open("r+b") as file:
            file.truncate(size)
            stale = {offset: len(data) for offset, data in _runs(pool) if not _is_zero(data)}
            for offset, data in runs():
                stale.pop(offset, None)
                file.seek(offset)
                file.write(data)
            for offset, length in stale.items():
                file.seek(offset)
                file.write(bytes(length))
