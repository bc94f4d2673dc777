"""Copying a pool's contents between files, folders and DAX devices.

Between the host and a guest they travel in an archive, since 9p does not show a file's holes. That
of a file has the size, then each run of data after its offset and length. An empty archive stands
for a pool that does not exist, and that of a folder is a copy.
"""

import errno
import mmap
import os
import shutil
import stat
import struct
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from crashline.util.errors import CrashlineError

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


def extents(file: int, start: int = 0) -> Iterator[tuple[int, int]]:
    """The start and end of all but the holes."""
    while True:
        try:
            start = os.lseek(file, start, os.SEEK_DATA)
        except OSError as error:
            if error.errno != errno.ENXIO:
                raise
            return
        end = os.lseek(file, start, os.SEEK_HOLE)
        yield start, end
        start = end


def _data_runs(fd: int) -> Iterator[int]:
    """The offsets of the runs that are not all hole."""
    done = 0
    for start, end in extents(fd):
        yield from range(max(done, start - start % _RUN_BYTES), end, _RUN_BYTES)
        done = end + -end % _RUN_BYTES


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


def _rename_all_or_none(pairs: list[tuple[Path, Path]]) -> None:
    with ExitStack() as undoing:
        for old, new in pairs:
            try:
                old.rename(new)
            except OSError as error:
                raise CrashlineError(
                    f"cannot replace the pool's files: {error}. Make its folders writable."
                ) from error
            undoing.callback(new.rename, old)
        undoing.pop_all()


def _copy_folder(source: Path, destination: Path) -> None:
    """The destination itself stays, since it may be a mount point or someone's current folder. What
    it held goes only once the copy is whole."""
    destination.mkdir(exist_ok=True)
    old_entries = list(destination.iterdir())
    with tempfile.TemporaryDirectory(prefix=".crashline-", dir=destination) as partial:
        command = ["cp", "-a", "--no-preserve=ownership", "--sparse=always", "-T", "--"]
        done = subprocess.run([*command, source, Path(partial, "new")], capture_output=True)
        if done.returncode != 0:
            said = done.stderr.decode(errors="replace").strip()
            raise CrashlineError(f"cannot copy the pool: {said}. Check its modes and free space.")
        _rename_all_or_none(
            [(entry, Path(partial, str(number))) for number, entry in enumerate(old_entries)]
            + [(entry, destination / entry.name) for entry in Path(partial, "new").iterdir()]
        )
    shutil.copymode(source, destination)


def _pack_file(pool: Path, archive: Path, unpadded_bytes: int | None) -> None:
    size = (pool.is_char_device() and unpadded_bytes) or size_of(pool)
    with archive.open("wb") as out:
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


def pack(pool: Path, archive: Path, unpadded_bytes: int | None = None) -> None:
    """The archive appears whole or never, even if the guest dies.

    A device pads a smaller pool with zeros. If those past `unpadded_bytes` are still zeros, they
    are left out.
    """
    partial = archive.with_suffix(".partial")
    if pool.is_dir():
        _copy_folder(pool, partial)
        subprocess.run(["sync", "--file-system", partial], check=True)
    elif pool.exists():
        _pack_file(pool, partial, unpadded_bytes)
    else:
        partial.touch()
    partial.rename(archive)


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


def _fill(pool: Path, size: int, runs: Iterable[tuple[int, bytes]]) -> None:
    """A file is changed in place, as a workload would have changed it."""
    if pool.is_char_device():
        blank(pool, size)
        with _mapped(pool) as memory:
            for offset, data in runs:
                memory[offset : offset + len(data)] = data
        return
    pool.touch()
    with pool.open("r+b") as file:
        file.truncate(size)
        stale = {offset: len(data) for offset, data in _runs(pool) if not _is_zero(data)}
        for offset, data in runs:
            stale.pop(offset, None)
            file.seek(offset)
            file.write(data)
        for offset, length in stale.items():
            file.seek(offset)
            file.write(bytes(length))


def copy(source: Path, destination: Path) -> None:
    """Each is a file or a DAX device."""
    _fill(destination, size_of(source), (run for run in _runs(source) if not _is_zero(run[1])))


def unpack(archive: Path, pool: Path) -> None:
    if archive.is_dir():
        _copy_folder(archive, pool)
    elif archive.stat().st_size > 0:
        with archive.open("rb") as source:
            heads = map(_PAIR.unpack, iter(lambda: source.read(_PAIR.size), b""))
            size, _ = next(heads)
            _fill(pool, size, ((offset, source.read(length)) for offset, length in heads))
    elif pool.is_char_device():
        blank(pool, 0)
    else:
        pool.unlink(missing_ok=True)
