"""The oracle of a kernel's file system: mounts each crash image in a guest, and lists it.

It is a process of its own, which serves the engine as harness/runner/protocol.h says.
"""

import os
import pickle
import socket
import struct
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

from crashline.fs.kernel.backing import Backing
from crashline.fs.kernel.guest import MOUNT_FAILED, STILL_MOUNTED, KernelStoppedError, RunningGuest
from crashline.fs.kernel.snapshot import Snapshot
from crashline.util.errors import CrashlineError
from crashline.util.processes import run_captured
from crashline.util.shell import fill_script, script_words

_CONTROL_FD, _REQUEST_BYTES = 3, 64
_READY, _FINISHED, _HUNG = 1, 3, -1
_REPLY = struct.Struct("<IiIII")
_QUICK_TIMEOUT_SECONDS = 0.5
_SLOWEST_FACTOR = 4
_FSCK_TIMEOUT_FACTOR = 5


class Outcome(IntEnum):
    """A run's exit status."""

    RECOVERED = 0
    MOUNT_FAILED = 1
    USE_FAILED = 2
    FSCK_FAILED = 3
    PANICKED = 4
    OOPSED = 5


def tools_environment() -> dict[str, str]:
    """The programs that make and check file systems are often not on an ordinary user's PATH."""
    return os.environ | {"PATH": f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"}


@dataclass(frozen=True)
class Recovery:
    snapshot: Snapshot
    inspection: bytes
    """The request to the agent."""
    fsck: str | None
    timeout: float


class Recoverer(ExitStack):
    def __init__(self, recovery: Recovery, folder: Path) -> None:
        super().__init__()
        self._recovery, self._folder = recovery, folder
        self._backing = self.enter_context(Backing(recovery.snapshot.hardware.namespace, folder))
        self._guest: RunningGuest | None = None
        self.callback(self._end_guest)
        self._timeout, self._slowest = recovery.timeout, 0.0

    def _end_guest(self) -> None:
        if self._guest:
            self._guest.close()
        self._guest = None

    def _fsck(self, script: str) -> tuple[int, bytes]:
        self._backing.save(recovered := self._folder / "recovered")
        command = script_words(fill_script(script, str(recovered)))
        seconds = _FSCK_TIMEOUT_FACTOR * self._recovery.timeout
        try:
            status, printed = run_captured(command, tools_environment(), seconds)
        except TimeoutError:
            status, printed = 1, f"It hung for more than {seconds:g} s."
        return status, printed.replace(str(recovered), "{pool}").encode()

    def run(self, image: Path) -> tuple[int, bytes]:
        """An Outcome or _HUNG, and the listing or else what went wrong."""
        self._backing.load(image)
        self._guest = self._guest or self._recovery.snapshot.start(self._backing, self._folder)
        began = time.monotonic()
        try:
            result, text = self._guest.ask(self._recovery.inspection, self._timeout)
        except KernelStoppedError as stop:
            self._end_guest()
            if stop.hung and self._slowest:
                # One cause of hanging shows in many states, and one whole timeout has proved it.
                # The slowest run is mostly a guest's first.
                quick = max(_QUICK_TIMEOUT_SECONDS, _SLOWEST_FACTOR * self._slowest)
                self._timeout = min(self._timeout, quick)
            return _HUNG if stop.hung else Outcome[stop.outcome.upper()], stop.log.encode()
        self._slowest = max(self._slowest, time.monotonic() - began)
        if result == STILL_MOUNTED:
            self._end_guest()
        if result != 0:
            return Outcome.MOUNT_FAILED if result == MOUNT_FAILED else Outcome.USE_FAILED, text
        status, printed = self._fsck(self._recovery.fsck) if self._recovery.fsck else (0, b"")
        return (Outcome.FSCK_FAILED, printed) if status else (Outcome.RECOVERED, text)


def serve(settings: str, image: str) -> None:
    """`settings` is a file with a pickled Recovery, in a folder that the campaign removes."""
    recovery = pickle.loads(Path(settings).read_bytes())
    control = socket.socket(fileno=_CONTROL_FD)
    folder = Path(tempfile.mkdtemp(dir=Path(settings).parent))
    with Recoverer(recovery, folder) as recoverer:
        control.send(_REPLY.pack(_READY, 0, 0, 0, 0))
        while control.recv(_REQUEST_BYTES):
            try:
                outcome, text = recoverer.run(Path(image))
            except CrashlineError as error:
                sys.exit(str(error))
            stream = sys.stderr if outcome else sys.stdout
            stream.buffer.write(text)
            stream.buffer.flush()
            control.send(
                _REPLY.pack(_FINISHED, _HUNG if outcome == _HUNG else outcome << 8, 0, 0, 0)
            )
