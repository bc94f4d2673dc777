"""The parts of a program's file that are loaded into memory."""

import mmap
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

_PT_LOAD = 1
_EXECUTABLE = 1


class Segment(NamedTuple):
    position: int
    address: int
    size: int
    is_code: bool


@contextmanager
def mapped(path: Path) -> Iterator[mmap.mmap]:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        yield data


def loaded_segments(data: mmap.mmap) -> list[Segment]:
    """Of a 64-bit ELF file. Raises struct.error for some others."""
    table, entry_bytes, entries = struct.unpack_from("<Q14xHH", data, 32)
    headers = (
        struct.unpack_from("<IIQQ8xQ", data, table + n * entry_bytes) for n in range(entries)
    )
    return [
        Segment(position, address, size, bool(flags & _EXECUTABLE))
        for kind, flags, position, address, size in headers
        if kind == _PT_LOAD
    ]
