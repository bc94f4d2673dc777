"""Runs a program under strace."""

import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from crashline.util.errors import CrashlineError
from crashline.util.processes import describe_status, program_environment, run_supervised

# Two elements of an array are enough to show the times that utimensat sets.
_FLAGS = ("-f", "-qq", "-ttt", "-T", "-y", "-s", "2")


def _unset() -> list[str]:
    """What the supervisor adds for PMDK would take its msync calls out of the profile."""
    return sorted(program_environment().keys() - os.environ.keys())


def check_can_trace(command: Sequence[str]) -> None:
    if not shutil.which("strace"):
        raise CrashlineError("strace is not on PATH. Run `sudo apt-get install strace`.")
    if "/" not in command[0] and not shutil.which(command[0]):
        raise CrashlineError(f"cannot run {command[0]}: it is not on PATH. Check the command.")


def run_setup(script: str, environment: Mapping[str, str]) -> None:
    settings = [f"--unset={name}" for name in _unset()]
    settings += [f"{name}={value}" for name, value in environment.items()]
    if status := run_supervised(["env", *settings, "sh", "-c", script], stdin=subprocess.DEVNULL):
        raise CrashlineError(f"--setup {describe_status(status)}. Correct it.")


def trace(command: Sequence[str], log: Path, environment: Mapping[str, str]) -> int:
    """Returns the wait status. Only the program gets `environment`, and not strace itself."""
    settings = [*_unset(), *(f"{name}={value}" for name, value in environment.items())]
    flags = [*_FLAGS, "-o", str(log.absolute()), *(f"-E{setting}" for setting in settings)]
    status = run_supervised(["strace", *flags, "--", *command])
    with log.open("a+", errors="replace") as text:
        text.seek(0)
        first = text.readline()
    if not first or " = -1 E" in first:
        raise CrashlineError(
            f"strace could not start {command[0]}. Check the command, and that ptrace is allowed."
        )
    return status
