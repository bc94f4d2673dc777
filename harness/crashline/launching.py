"""Runs one of crashline's commands as a process of its own, for the gate and the Python API."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from crashline.errors import CrashlineError, ExitStatus
from crashline.report import Report
from crashline.scratch import scratch_folder

_CLEAN_UP_SECONDS = 20
_TAIL_LINES = 30
_ERROR_PREFIX = "crashline: error: "
_VERDICTS = (ExitStatus.PASS, ExitStatus.FINDINGS, ExitStatus.NOT_EXHAUSTIVE)


def python_calling(module: str) -> list[str]:
    """Unlike with `python -m`, the current folder's files cannot stand in for our imports."""
    start = f"import sys; sys.path[:] = filter(None, sys.path); import {module}; {module}.main()"
    return [sys.executable, "-c", start]


def end(process: "subprocess.Popen[bytes]") -> None:
    """Gives a process that leads its own session the time to clean up."""
    for ending in (signal.SIGTERM, signal.SIGKILL):
        if process.poll() is None:
            os.killpg(process.pid, ending)
            with suppress(subprocess.TimeoutExpired):
                process.wait(_CLEAN_UP_SECONDS)


def tail(printed: str) -> str:
    return "".join(f"\n  {line}" for line in printed.splitlines()[-_TAIL_LINES:])


@dataclass(frozen=True)
class Launch:
    """Each method raises subprocess.TimeoutExpired after `seconds`."""

    folder: Path | None = None
    seconds: float | None = None
    stdin: bytes = b""
    environment: Mapping[str, str] = field(default_factory=dict)

    def program(self, command: Sequence[str]) -> tuple[int, str]:
        """Returns the exit status and all that was printed."""
        if self.folder and not self.folder.is_dir():
            raise CrashlineError(f"there is no folder {self.folder} to run in. Check the path.")
        with scratch_folder() as scratch, (scratch / "output").open("w+b") as output:
            (scratch / "input").write_bytes(self.stdin)
            with (scratch / "input").open("rb") as stdin:
                process = subprocess.Popen(
                    command,
                    cwd=self.folder,
                    env={**os.environ, **self.environment},
                    stdin=stdin,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
            try:
                process.wait(self.seconds)
            finally:
                end(process)
            output.seek(0)
            return process.returncode, output.read().decode(errors="backslashreplace")

    def command(self, options: Sequence[str], operands: Sequence[str]) -> str:
        """Returns what it printed, or raises its error."""
        status, printed = self.program(
            [*python_calling("crashline.cli"), *options, "--", *operands]
        )
        if status in _VERDICTS:
            return printed
        before, has_error, error = printed.rpartition(_ERROR_PREFIX)
        if has_error:
            raise CrashlineError(error.rstrip() + tail(before))
        raise CrashlineError(f"crashline {options[0]} ended with status {status}.{tail(printed)}")

    def judging(self, options: Sequence[str], operands: Sequence[str]) -> tuple[Report, str]:
        with scratch_folder() as scratch:
            report = scratch / "report.json"
            printed = self.command([*options, "--report", str(report)], operands)
            if not report.exists():
                raise CrashlineError(f"crashline {options[0]} gave no verdict.{tail(printed)}")
            return Report.model_validate_json(report.read_bytes()), printed
