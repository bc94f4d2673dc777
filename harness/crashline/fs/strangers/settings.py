"""What the user says of a file system."""

from dataclasses import dataclass
from enum import Enum
from pathlib import Path


class Contract(str, Enum):
    ATOMIC = "atomic"
    FSYNC = "fsync"


@dataclass(frozen=True)
class Stranger:
    library: Path
    at: str
    pool: Path
    contract: Contract
    volatile: tuple[str, ...] = ()
    mkfs: str | None = None
    recover: str | None = None
    fsck: str | None = None
