"""Tells a hang from a loaded machine."""

import os
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from crashline.util import image_store

_TICK_SECONDS = 0.25
# A longer time between two looks means that this process was itself held up.
_TICK_SECONDS_MAX = 1.0
# A process that waits for a core or a disk is charged this share, so that even that wait ends.
_SHARE_WHILE_HELD_UP = 0.02
_STATE, _PARENT, _USER_TIME, _SYSTEM_TIME = 0, 1, 11, 12


class HungError(Exception):
    def __init__(self, pids: set[int]) -> None:
        self.pids = pids
        """Of the processes that were still there."""


def _stats_in(folder: Path) -> dict[int, list[bytes]]:
    """For each process or thread, the fields of its `stat` that follow its name."""
    stats = {}
    with suppress(OSError):
        for entry in folder.iterdir():
            with suppress(OSError):
                if entry.name.isdigit() and (text := (entry / "stat").read_bytes()):
                    stats[int(entry.name)] = text.rpartition(b")")[2].split()
    return stats


def _descendants() -> dict[int, list[bytes]]:
    stats = _stats_in(Path("/proc"))
    children = defaultdict(list)
    for pid, fields in stats.items():
        children[int(fields[_PARENT])].append(pid)
    found = children.pop(os.getpid(), [])
    for pid in found:
        found += children.pop(pid, [])
    return {pid: stats[pid] for pid in found}


def _is_awake(pid: int) -> bool:
    threads = _stats_in(Path(f"/proc/{pid}/task")).values()
    return any(fields[_STATE] in (b"R", b"D") for fields in threads)


class Watchdog:
    """Times this process's descendants as an idle machine would.

    It counts the processor time of the busiest, and the time for which all of them sleep. In a
    guest the limit allows for slow computing, but sleep is no slower there, so it counts more.
    """

    def __init__(self, limit_seconds: float = float("inf")) -> None:
        self.seconds = 0.0
        self._limit_seconds = limit_seconds
        self._looked_at = time.monotonic()
        self._used: dict[int, float] = {}

    def look(self) -> None:
        """Call it often. It raises HungError once the limit is passed."""
        elapsed = min(time.monotonic() - self._looked_at, _TICK_SECONDS_MAX)
        if elapsed < _TICK_SECONDS:
            return
        self._looked_at = time.monotonic()
        used = {
            pid: (int(fields[_USER_TIME]) + int(fields[_SYSTEM_TIME])) / os.sysconf("SC_CLK_TCK")
            for pid, fields in _descendants().items()
        }
        if any(map(_is_awake, used)):
            busiest = max(seconds - self._used.get(pid, 0) for pid, seconds in used.items())
            self.seconds += max(min(busiest, elapsed), elapsed * _SHARE_WHILE_HELD_UP)
        else:
            self.seconds += elapsed * image_store.current.slowdown
        self._used = used
        if self.seconds > self._limit_seconds:
            raise HungError(set(used))
