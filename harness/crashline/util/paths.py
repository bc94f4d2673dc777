"""Where the files that come with the package are, and where it keeps its own."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import crashline
from crashline.util.errors import CrashlineError


def bundled(name: str) -> Path:
    """A file or folder that the build put in the package, such as `tla` or `libexec/...`."""
    # An editable install spreads the package over the checkout and the environment.
    for root in crashline.__path__:
        path = Path(root, name)
        if path.exists():
            return path
    raise CrashlineError(f"this installation lacks its bundled '{name}'. Install crashline again.")


@contextmanager
def working_folder(folder: Path) -> Iterator[None]:
    """As `contextlib.chdir`, which Python 3.10 lacks."""
    before = Path.cwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(before)


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "crashline").absolute()
