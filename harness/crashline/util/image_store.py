"""Where pools and crash images lie while programs use them."""

import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


def is_dax_device(path: Path) -> bool:
    try:
        status = path.stat()
        number = f"{os.major(status.st_rdev)}:{os.minor(status.st_rdev)}"
        subsystem = Path("/sys/dev/char", number, "subsystem")
        return stat.S_ISCHR(status.st_mode) and subsystem.readlink().name == "dax"
    except OSError:
        return False


@dataclass(frozen=True)
class Place:
    paths: list[Path]
    """Files or folders yet to be made, or DAX devices."""
    folder: Path
    """Holds them and nothing else."""


class ImageStore:
    """Ordinary files among the scratch files. A guest puts its NVDIMM in this one's place."""

    name: str | None = None
    """Of a guest, for traces and reports."""
    is_persistent_memory = False
    scratch: Path | None = None
    """Where scratch folders go, if the store decides that."""
    slowdown = 1
    """How many times longer than on the host a program may compute."""

    def files_changed_since(self, time_ns: int) -> list[Path]:
        """Only a guest can list them. On the host, a file's own times tell when it is read."""
        return []

    @contextmanager
    def place(self, scratch: Path, names: Sequence[str]) -> Iterator[Place]:
        """Room for a trace's pools, until the block ends. The folder may not exist yet."""
        yield Place([scratch / "image" / name for name in names], scratch / "image")


current = ImageStore()
"""This machine's. A guest's agent replaces it once, before it takes any job."""
