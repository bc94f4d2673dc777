"""Building the bundled example programs."""

import os
import shlex
import subprocess
from pathlib import Path

from crashline.util.errors import CrashlineError
from crashline.util.paths import bundled


def build_example(name: str, folder: Path, *flags: str) -> Path:
    """Compiles `docs/examples/NAME.c`, with debug information."""
    program = folder / name
    source = bundled("examples") / f"{name}.c"
    compiler = shlex.split(os.environ.get("CC") or "cc")
    advice = "Run `sudo apt-get install gcc libpmemobj-dev`."
    try:
        built = subprocess.run(
            [*compiler, "-O1", "-g", str(source), "-o", str(program), *flags],
            capture_output=True,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise CrashlineError(f"cannot run {compiler[0]}: {error.strerror}. {advice}") from error
    if built.returncode != 0:
        raise CrashlineError(f"cannot compile {source.name}. {advice}\n{built.stderr.strip()}")
    return program
