"""Keeping the users of one path on one file, though that file is replaced."""

import fcntl
import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from crashline.util.errors import CrashlineError

_FLOCK = struct.Struct("hhqqi4x")
_BYTES_OF_A_NAME = 1 << 30


def _lock(folder: int, command: int, kind: int, start: int, end: int) -> int:
    """Returns the type of lock that fcntl leaves in its argument."""
    request = _FLOCK.pack(kind, os.SEEK_SET, start, end - start, 0)
    return int(_FLOCK.unpack(fcntl.fcntl(folder, command, request))[0])


def _names_another_file_in_use(folder: int, name: str, inode: int) -> bool:
    """Each name has a range of the folder's bytes, in which each user locks its file's byte."""
    first = zlib.crc32(os.fsencode(name)) * _BYTES_OF_A_NAME
    own = first + 1 + inode % (_BYTES_OF_A_NAME - 2)
    _lock(folder, fcntl.F_OFD_SETLK, fcntl.F_RDLCK, own, own + 1)
    return any(
        _lock(folder, fcntl.F_OFD_GETLK, fcntl.F_WRLCK, start, end) != fcntl.F_UNLCK
        for start, end in ((first, own), (own + 1, first + _BYTES_OF_A_NAME))
    )


@contextmanager
def name_held(pool: Path) -> Iterator[None]:
    """Refuses a name whose earlier file is still in use, and reports a replacement at the end."""
    path = pool.resolve()
    with ExitStack() as stack:
        file = None
        # Mounting reports a missing pool. A folder that cannot be read or locked goes unguarded.
        with suppress(OSError):
            file = os.open(path, os.O_PATH)
            stack.callback(os.close, file)
            folder = os.open(path.parent, os.O_RDONLY)
            stack.callback(os.close, folder)
            if _names_another_file_in_use(folder, path.name, os.fstat(file).st_ino):
                raise CrashlineError(
                    f"cannot use {pool}: it was replaced, and another `fs exec` still uses the "
                    "file that had this name. Try again when that has finished."
                )
        yield
        if file is not None and os.fstat(file).st_nlink == 0:
            fate = "replaced" if path.exists() else "removed or moved to another file system"
            raise CrashlineError(
                f"{pool} was {fate} while the program used it, so what the program wrote since "
                "is lost. Do that only while nobody uses the pool."
            )
