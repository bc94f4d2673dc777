"""Where the files that come with the package are, and where it keeps its own."""

import os
from pathlib import Path

import crashline
from crashline.errors import CrashlineError


def bundled(name: str) -> Path:
    """A file or folder that the build put in the package, such as `tla` or `libexec/...`."""
    # An editable install spreads the package over the checkout and the environment.
    for root in crashline.__path__:
        path = Path(root, name)
        if path.exists():
            return path
    raise CrashlineError(f"this installation lacks its bundled '{name}'. Install crashline again.")


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "crashline").absolute()
