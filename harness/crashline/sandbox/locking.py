"""Lets one recording at a time use a pool.

The lock cannot be on the pool, which set-ups remove and libpmemobj locks. It is on one byte of each
folder above the pool, chosen by the rest of the pool's real path. So it needs no file and no right
to write, holds between users and between containers that share a folder, outlasts a set-up that
removes the pool's folder, and ends with the process.
"""

import fcntl
import hashlib
import os
import random
import struct
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from crashline.util.errors import CrashlineError

_FLOCK = struct.Struct("hhqqi4x")
_ATTEMPTS = 4
_PAUSE_SECONDS_MAX = 0.03


def _is_only_holder(folder_fd: int, rest: Path) -> bool:
    """A folder takes only shared locks. So take one, and ask whether anybody else has one too."""
    byte = int.from_bytes(hashlib.sha256(os.fsencode(rest)).digest()[:7], "little")
    fcntl.fcntl(folder_fd, fcntl.F_OFD_SETLK, _FLOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, byte, 1, 0))
    question = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, byte, 1, 0)
    other_kind: int = _FLOCK.unpack(fcntl.fcntl(folder_fd, fcntl.F_OFD_GETLK, question))[0]
    return other_kind == fcntl.F_UNLCK


def _try_lock(pool: Path) -> ExitStack | None:
    with ExitStack() as held:
        for folder in pool.parents:
            # A folder may be missing or unreadable, or its file system may have no locks.
            with suppress(OSError):
                fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
                held.callback(os.close, fd)
                if not _is_only_holder(fd, pool.relative_to(folder)):
                    return None
        return held.pop_all()


def _lock(pool: Path) -> ExitStack:
    """Two processes that ask at the same moment both step back, so each tries again."""
    for _ in range(_ATTEMPTS):
        if held := _try_lock(pool):
            return held
        time.sleep(random.SystemRandom().uniform(0, _PAUSE_SECONDS_MAX))
    raise CrashlineError(
        f"the pool {pool} is in use by another recording. Wait for that to end, or give each its "
        "own --pool."
    )


@contextmanager
def locked(real_paths: Iterable[Path]) -> Iterator[None]:
    with ExitStack() as held:
        for pool in sorted(set(real_paths)):
            held.enter_context(_lock(pool))
        yield
