"""Digests that tell whether two machines or two shards work on the same input and programs."""

import hashlib
import struct
from contextlib import suppress
from pathlib import Path

from crashline.util.programs import ELF_MAGIC, programs_used

_PT_LOAD = _EXECUTABLE = 1


def installed_version() -> str:
    from importlib.metadata import version

    return version("crashline")


def digest(*things: object) -> str:
    """Of the contents of files and the `repr` of all else, and of crashline's version."""
    total = hashlib.sha256(installed_version().encode())
    for thing in things:
        if isinstance(thing, Path):
            with thing.open("rb") as file:
                while block := file.read(1 << 20):
                    total.update(block)
        else:
            total.update(ascii(thing).encode() + b"\0")
    return total.hexdigest()[:32]


def code_of(path: Path) -> bytes:
    """A digest of what an ELF file loads, but for its headers and build id, so that two builds of
    one source agree. Of any other file, a digest of all."""
    data = path.read_bytes()
    with suppress(struct.error, OverflowError):
        table, entry_bytes, entries = struct.unpack_from("<Q14xHH", data, 32)
        starts = (
            table + n * entry_bytes for n in range(entries if data.startswith(ELF_MAGIC) else 0)
        )
        segments = [struct.unpack_from("<IIQ16xQ", data, start) for start in starts]
        loaded = [(at, size, flags) for kind, flags, at, size in segments if kind == _PT_LOAD]
        parts = [data[at : at + size] for at, size, flags in loaded if at or flags & _EXECUTABLE]
        data = b"".join(parts) or data
    return hashlib.sha256(data).digest()


def programs_digest(command: str) -> str:
    return digest(*sorted(map(code_of, programs_used(command))))
