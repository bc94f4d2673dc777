"""What the user says of a file system of their own."""

from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from crashline.settings import VOLATILE
from crashline.util.options import REQUIRED, from_option, option


class Contract(str, Enum):
    ATOMIC = "atomic"
    FSYNC = "fsync"


@dataclass(frozen=True)
class PreloadedFileSystem:
    library: Path = option(
        REQUIRED, "Test this file system in place of ours.", "LIB", name="preload"
    )
    at: str = option(REQUIRED, "Where LIB shows its volume.", "PREFIX")
    pool: Path = option(REQUIRED, "The file that LIB maps.", "FILE")
    contract: Contract = option(REQUIRED, "What LIB promises.")
    volatile: tuple[str, ...] = from_option(VOLATILE, (), None)
    mkfs: str | None = option(None, "Makes an empty volume.", "CMD")
    recover: str | None = option(None, "Runs after each crash.", "CMD")
    fsck: str | None = option(None, "Must pass after recovery.", "CMD")
