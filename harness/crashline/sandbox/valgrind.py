"""Starting the system's Valgrind with our tool."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from crashline import _engine
from crashline.util.errors import CrashlineError
from crashline.util.paths import bundled

_TOOL = "crashline-amd64-linux"
_CORE_LIBRARY = "vgpreload_core-amd64-linux.so"
_LIBRARY_FOLDERS = ("libexec/valgrind", "lib/x86_64-linux-gnu/valgrind", "lib64/valgrind")

# In one process at a time. Valgrind sets 7 KiB aside for each, which slows every fork of an oracle.
_WORKLOAD_THREADS_MAX = 4096
_ORACLE_THREADS_MAX = 512
# As in harness/recorder/unsupported.c.
_SPARE_THREAD_SLOTS = 16

# The runner tells our shared memory from a checker's by this name.
SESSION_NAME = "crashline-session"


# The second line of each program that `crashline install-stand-ins` writes.
STAND_IN_MARK = "# Written by `crashline install-stand-ins`."


@dataclass(frozen=True)
class Installation:
    command: Path
    """As it is found on PATH."""
    launcher: Path
    core_library: Path
    version: str


def is_stand_in(path: Path) -> bool:
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return file.read(4096).split(b"\n")[1:2] == [STAND_IN_MARK.encode()]


@cache
def find_valgrind() -> Installation:
    """The first on PATH that our tool fits. A wrapper or pmemcheck's fork may come before it."""
    problems = []
    for folder in os.get_exec_path():
        found = shutil.which("valgrind", path=folder or ".")
        if found and not is_stand_in(Path(found)):
            try:
                return _installation(Path(found).absolute())
            except CrashlineError as problem:
                problems.append(problem)
    if problems:
        raise problems[-1]
    raise CrashlineError("Valgrind is not on PATH. Run `sudo apt-get install valgrind`.")


def _installation(command: Path) -> Installation:
    launcher = command.resolve()
    # Debian's `valgrind` is a script that changes the program's library path and allocator.
    if launcher.with_suffix(".bin").exists():
        launcher = launcher.with_suffix(".bin")
    libraries = [launcher.parent.parent / folder / _CORE_LIBRARY for folder in _LIBRARY_FOLDERS]
    library = next((path for path in libraries if path.exists()), None)
    version = None
    if library:  # otherwise it may be a wrapper that calls crashline
        answer = subprocess.run(
            [launcher, "--version"], capture_output=True, text=True, errors="replace", env={}
        )
        version = re.search(r"(\d+\.\d+)\.\d+", answer.stdout)
    if not library or not version:
        raise CrashlineError(
            f"{launcher} is not a whole Valgrind installation. "
            "Run `sudo apt-get install --reinstall valgrind`."
        )
    if not _engine.VALGRIND_VERSION.startswith(version[1] + "."):
        raise CrashlineError(
            f"crashline was built for Valgrind {_engine.VALGRIND_VERSION}, but {launcher} is "
            f"{version[0]}. Install crashline again from source, with pip's --no-cache-dir."
        )
    return Installation(command, launcher, library, version[0])


def tool_setting(scratch: Path) -> str:
    """The environment setting that shows Valgrind a folder with our tool beside its own files."""
    folder = scratch / "valgrind"
    if not folder.exists():
        folder.mkdir()
        (folder / _CORE_LIBRARY).symlink_to(find_valgrind().core_library)
        (folder / _TOOL).symlink_to(bundled(f"libexec/{_TOOL}"))
    return f"VALGRIND_LIB={folder}"


def tool_command(session: Path, log: Path | None = None) -> list[str]:
    """What goes before a program's command line to run it, and all its children, under the tool.

    A workload has a `log`, and an oracle has none.
    """
    threads = _WORKLOAD_THREADS_MAX if log else _ORACLE_THREADS_MAX
    return [
        str(find_valgrind().launcher),
        "--tool=crashline",
        "--command-line-only=yes",
        "--quiet",
        f"--session={session}",
        f"--log-file={log}" if log else "--log-fd=-1",
        "--trace-children=yes",
        "--fair-sched=try",
        f"--max-threads={threads + _SPARE_THREAD_SLOTS}",
        "--vgdb=no",
        "--sigill-diagnostics=no",
        "--default-suppressions=no",
    ]
