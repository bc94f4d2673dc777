"""How the user asked for the work to be divided."""

import hashlib
import re
import struct
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from crashline.errors import CrashlineError

SHARDS_MAX = 10_000
_PT_LOAD = _EXECUTABLE = 1


@dataclass(frozen=True)
class Spread:
    scheduler: str | None = None
    shard: tuple[int, int] | None = None
    """Its number from 1, and how many there are."""

    def __bool__(self) -> bool:
        return self.scheduler is not None or self.shard is not None


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]) <= SHARDS_MAX:
        raise CrashlineError(
            f"--shard {text} is not I/N with I from 1 to N, and N up to {SHARDS_MAX:,}. "
            "Write it like 2/4."
        )
    return int(match[1]), int(match[2])


def spread(
    scheduler: str | None,
    shard: str | None,
    *,
    has_report: bool,
    require_exhaustive: bool,
    in_guest: bool,
) -> Spread:
    result = Spread(scheduler, None if shard is None else _shard(shard))
    for refused, message in (
        (scheduler is not None and not scheduler.strip(), "--scheduler is empty. Give HOST:PORT."),
        (scheduler and shard, "--scheduler and --shard both divide the work. Give one."),
        (result and in_guest, "a guest takes neither --scheduler nor --shard. Leave out --on."),
        (shard and not has_report, "a shard's result is its report. Add --report FILE."),
        (
            shard and require_exhaustive,
            "a shard is never the whole. Give --require-exhaustive to `crashline merge`.",
        ),
    ):
        if refused:
            raise CrashlineError(message)
    return result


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
        starts = (table + n * entry_bytes for n in range(entries * data.startswith(b"\x7fELF\2")))
        segments = [struct.unpack_from("<IIQ16xQ", data, start) for start in starts]
        loaded = [(at, size, flags) for kind, flags, at, size in segments if kind == _PT_LOAD]
        parts = [data[at : at + size] for at, size, flags in loaded if at or flags & _EXECUTABLE]
        data = b"".join(parts) or data
    return hashlib.sha256(data).digest()
