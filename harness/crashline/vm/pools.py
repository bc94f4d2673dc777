"""Carrying a pool's contents between a file on the host and a file or DAX device in the guest.

They travel in a sparse archive: the size, then each run of data after its offset and length. An
empty archive stands for a pool that was removed.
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
    with (
        device.open("r+b", buffering=0) as file,
        mmap.mmap(file.fileno(), size_of(device)) as memory,
    ):
        yield memory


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
        with _mapped(pool) as memory:
            yield from (
                (at, memory[at : at + _RUN_BYTES]) for at in range(0, len(memory), _RUN_BYTES)
            )
        return
    with pool.open("rb", buffering=0) as file:
        fd = file.fileno()
        yield from ((at, os.pread(fd, _RUN_BYTES, at)) for at in _data_runs(fd))


def _is_zero(data: bytes) -> bool:
    return data == _ZEROS[: len(data)]


def pack(pool: Path, archive: Path, unpadded_bytes: int | None = None) -> None:
    """The archive appears whole or never, even if the guest dies.

    A device pads a smaller pool with zeros. If those past `unpadded_bytes` are still zeros, they
    are left out.
    """
    size = unpadded_bytes or size_of(pool)
    partial = archive.with_suffix(".partial")
    with partial.open("wb") as out:
        out.seek(_PAIR.size)
        for offset, run in _runs(pool):
            if not _is_zero(run):
                if not _is_zero(run[max(0, size - offset) :]):
                    size = size_of(pool)
                data = run[: size - offset]
                out.write(_PAIR.pack(offset, len(data)) + data)
        out.seek(0)
        out.write(_PAIR.pack(size, 0))
        out.flush()
        os.fsync(out.fileno())
    partial.rename(archive)


def packed_size(archive: Path) -> int:
    with archive.open("rb") as source:
        size: int = _PAIR.unpack(source.read(_PAIR.size))[0]
    return size


def blank(pool: Path, size: int) -> None:
    """Fills a file with that many zeros, or a whole device with zeros."""
    if not pool.is_char_device():
        with pool.open("wb") as file:
            file.truncate(size)
        return
    with _mapped(pool) as memory:
        for at in range(0, len(memory), _RUN_BYTES):
            if not _is_zero(data := memory[at : at + _RUN_BYTES]):
                memory[at : at + len(data)] = bytes(len(data))


def unpack(archive: Path, pool: Path) -> None:
    """A file is changed in place, as a workload would have changed it."""
    if archive.stat().st_size == 0:
        pool.unlink(missing_ok=True)
        return
    with archive.open("rb") as source:
        size, _ = _PAIR.unpack(source.read(_PAIR.size))

        def runs() -> Iterator[tuple[int, bytes]]:
            while head := source.read(_PAIR.size):
                offset, length = _PAIR.unpack(head)
                yield offset, source.read(length)

        if pool.is_char_device():
            blank(pool, size)
            with _mapped(pool) as memory:
                for offset, data in runs():
                    memory[offset : offset + len(data)] = data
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
