"""Calls a function in a child process, which ends when its parent does, even by SIGKILL.

The gate, the API and Dask's workers use it to give work a folder and an environment of its own.
"""

import os
import pickle
import select
import signal
import socket
import subprocess
import tempfile
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from crashline.util.errors import CrashlineError, as_crashline_error
from crashline.util.processes import exit_on_signals, python_calling
from crashline.util.terminal import tail

_Value = TypeVar("_Value")
_CLEAN_UP_SECONDS = 20
_TICK_SECONDS = 0.25


def _end(child: "subprocess.Popen[bytes]") -> None:
    """Gives the child time to clean up."""
    for ending in (signal.SIGTERM, signal.SIGKILL):
        if child.poll() is None:
            os.killpg(child.pid, ending)
            with suppress(subprocess.TimeoutExpired):
                child.wait(_CLEAN_UP_SECONDS)


def _receive(channel: socket.socket, on_tick: Callable[[], None]) -> bytes:
    data = bytearray()
    while True:
        on_tick()
        if select.select([channel], [], [], _TICK_SECONDS)[0]:
            if not (block := channel.recv(1 << 16)):
                return bytes(data)
            data += block


def call_in_child(
    function: Callable[[], _Value],
    *,
    folder: Path | None = None,
    environment: Mapping[str, str] | None = None,
    stdin: bytes = b"",
    on_tick: Callable[[], None] = lambda: None,
) -> tuple[_Value, str]:
    """Returns the function's value and all that the child printed, or raises its error.

    `environment` is added to ours. `on_tick` is called while waiting, and may raise to give up.
    """
    if folder and not folder.is_dir():
        raise CrashlineError(f"there is no folder {folder} to run in. Check the path.")
    ours, theirs = socket.socketpair()
    with ours, tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as output:
        given.write(stdin)
        given.seek(0)
        with theirs:
            child = subprocess.Popen(
                [*python_calling(serve), str(theirs.fileno())],
                cwd=folder,
                env={**os.environ, **(environment or {})},
                stdin=given,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        answer = b""
        try:
            with suppress(ConnectionError):
                ours.sendall(pickle.dumps(function))
                answer = _receive(ours, on_tick)
            child.wait()
        finally:
            _end(child)
        output.seek(0)
        printed = output.read().decode(errors="backslashreplace")
    if child.returncode != 0 or not answer:
        raise CrashlineError(f"crashline ended with status {child.returncode}.{tail(printed)}")
    value = pickle.loads(answer)
    if isinstance(value, CrashlineError):
        raise CrashlineError(f"{value}{tail(printed)}")
    return value, printed


def _end_with_the_parent(channel: socket.socket) -> None:
    with suppress(OSError):
        channel.recv(1)
    os.kill(os.getpid(), signal.SIGTERM)


def serve(descriptor: str) -> None:
    """The child's main function."""
    exit_on_signals()
    channel = socket.socket(fileno=int(descriptor))
    channel.set_inheritable(False)
    try:
        function = pickle.load(channel.makefile("rb"))
        threading.Thread(target=_end_with_the_parent, args=(channel,), daemon=True).start()
        value = function()
    except Exception as error:
        value = as_crashline_error(error)
    channel.sendall(pickle.dumps(value))
