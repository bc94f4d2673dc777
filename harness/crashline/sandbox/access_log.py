"""Reads the log of the files that a worker's oracle runs used. See harness/runner/accesses.c."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import IntFlag
from pathlib import Path


class Use(IntFlag):
    """What one oracle run did with a path. `enum use` there explains each flag."""

    TESTED = 1 << 0
    READ = 1 << 1
    LISTED = 1 << 2
    XATTRS_READ = 1 << 3
    REMOVED = 1 << 4
    CREATED_IF_ABSENT = 1 << 5
    WRITTEN = 1 << 6
    APPENDED = 1 << 7
    REPLACED = 1 << 8
    READ_BACK = 1 << 9
    REPEATED = 1 << 10
    SHARED_IPC = 1 << 11
    UNWATCHED = 1 << 12


@dataclass(frozen=True)
class AccessLog:
    """One worker's log, with the crash images that its runs were given."""

    path: Path
    images: Sequence[Path]
    image_folder: Path

    def entries(self) -> Iterator[tuple[Use, str]]:
        with suppress(FileNotFoundError):
            for entry in self.path.read_bytes().split(b"\0")[:-1]:
                uses, _, path = entry.partition(b" ")
                yield Use(int(uses)), os.fsdecode(path)
