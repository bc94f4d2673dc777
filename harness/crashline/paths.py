"""Where the files that come with the package are."""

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
