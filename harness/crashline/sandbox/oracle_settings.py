"""What every run of an oracle is given, on a crash image or on the pools themselves."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from crashline.util.errors import CrashlineError
from crashline.util.paths import bundled
from crashline.util.shell import PLACEHOLDER, placeholder


def with_pools(command: str, count: int) -> str:
    """A command that names no pool gets that many after its last word."""
    script = command.strip()
    if PLACEHOLDER.search(script):
        return script
    return " ".join([script, *map(placeholder, range(count))])


def copy_input(stdin: Path | None, copy: Path) -> Path:
    """Each run reads --oracle-stdin from its start, though it may be a pipe."""
    if not stdin:
        return Path(os.devnull)
    try:
        with stdin.open("rb") as source, copy.open("wb") as out:
            shutil.copyfileobj(source, out)
    except OSError as error:
        raise CrashlineError(
            f"cannot copy --oracle-stdin {stdin}: {error.strerror}. "
            "Check the file, and the free space in TMPDIR."
        ) from error
    return copy


def preload_setting(libraries: Iterable[str], scratch: Path) -> str:
    """LD_PRELOAD cannot quote, so it names links to our libraries in the scratch folder."""
    links = [scratch / library for library in libraries]
    for link in links:
        if not link.is_symlink():
            link.symlink_to(bundled(f"libexec/{link.name}"))
    return "LD_PRELOAD=" + " ".join([os.environ.get("LD_PRELOAD", ""), *map(str, links)]).strip()


def redirections(files: Iterable[tuple[Path | str, str, str]], on_disk: bool) -> dict[str, str]:
    """For harness/runner/redirect.c. A file is an image, a pool's real path and its given one."""
    # AddressSanitizer refuses to start beside a preloaded library.
    settings = {"ASAN_OPTIONS": f"verify_asan_link_order=0:{os.environ.get('ASAN_OPTIONS', '')}"}
    if on_disk:
        settings["CRASHLINE_ON_DISK"] = "1"
    for number, values in enumerate(files, 1):
        suffix = f"_{number}" if number > 1 else ""
        for name, value in zip(("IMAGE", "POOL", "POOL_AS_GIVEN"), values, strict=True):
            settings[f"CRASHLINE_{name}{suffix}"] = str(value)
    return settings
