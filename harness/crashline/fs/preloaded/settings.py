"""What the user says of a file system of their own."""

from dataclasses import dataclass, replace
from pathlib import Path

from crashline.fs.external.settings import CONTRACT, FSCK, MKFS, Contract
from crashline.settings import VOLATILE
from crashline.util.options import REQUIRED, from_option, option


@dataclass(frozen=True)
class PreloadedFileSystem:
    library: Path = option(
        REQUIRED, "Test this file system in place of ours.", "LIB", name="preload"
    )
    at: str = option(REQUIRED, "Where LIB shows its volume.", "PREFIX")
    pool: Path = option(REQUIRED, "The file that LIB maps.", "FILE")
    contract: Contract = from_option(replace(CONTRACT, default=REQUIRED), REQUIRED, None)
    volatile: tuple[str, ...] = from_option(VOLATILE, (), None)
    mkfs: str | None = from_option(MKFS, None, None)
    recover: str | None = option(None, "Runs after each crash.", "CMD")
    fsck: str | None = from_option(FSCK, None, None)
