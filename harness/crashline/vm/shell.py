"""A shell, or one command, in the guest."""

import fcntl
import os
import pty
import shutil
import struct
import subprocess
import termios
import threading
import tty
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from crashline.sandbox import copying
from crashline.settings import Guest
from crashline.util import image_store
from crashline.util.errors import CrashlineError
from crashline.util.shell import fill_arguments
from crashline.util.terminal import note
from crashline.vm import agent
from crashline.vm.channel import CHUNK_BYTES, write_all

_DEFAULT_POOL_BYTES = 64 << 20


def _on_terminal(command: list[str], environment: dict[str, str], size: tuple[int, int]) -> int:
    ours, theirs = pty.openpty()
    fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("HH4x", size[1], size[0]))

    def show() -> None:
        with suppress(OSError):
            while data := os.read(ours, CHUNK_BYTES):
                write_all(1, data)

    showing = threading.Thread(target=show, daemon=True)
    showing.start()
    agent.feed_input(os.dup(ours))
    status = subprocess.call(
        ["setsid", "--ctty", *command], stdin=theirs, stdout=theirs, stderr=theirs, env=environment
    )
    os.close(theirs)
    showing.join(1)  # a job in the background may keep the terminal open
    return status


def _in_guest(
    words: Sequence[str], original: Path | None, archive: Path | None, size: tuple[int, int] | None
) -> int:
    with image_store.current.place(Path(), [original.name if original else "pool"]) as place:
        (pool,) = place.paths
        place.folder.mkdir(exist_ok=True)
        if original and archive:
            copying.unpack(archive, pool)
            original.unlink()
            original.symlink_to(pool)
        command = fill_arguments(tuple(words), str(pool))
        environment = os.environ | {"POOL": str(pool)}
        if size:
            return _on_terminal(command, environment, size)
        with agent.host_input():
            return subprocess.call(command, env=environment)


@contextmanager
def _raw_terminal() -> Iterator[None]:
    """Every key, Ctrl-C too, goes to the guest."""
    before = termios.tcgetattr(0)
    try:
        tty.setraw(0, termios.TCSANOW)
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, before)


def open_shell(guest: Guest, pool: Path | None, command: Sequence[str]) -> int:
    """Returns its exit status, as a shell would give it."""
    from crashline.recording.recorder import data_bytes
    from crashline.vm.api import machine_for

    words = list(command) or [os.environ.get("SHELL") or "/bin/sh"]
    if not shutil.which(words[0]):
        raise CrashlineError(f"{words[0]} is not an executable file. Check its path and its mode.")
    if pool and not pool.is_file():
        raise CrashlineError(f"--pool: there is no file {pool}. Check the path.")
    size = pool.stat().st_size if pool else guest.nvdimm_bytes or _DEFAULT_POOL_BYTES
    with (
        machine_for(guest, [size], 1, data_bytes(pool) if pool else 0) as machine,
        machine.shared_file() as archive,
    ):
        if pool:
            copying.pack(pool, archive.on_host)
        arguments = (words, pool and pool.resolve(), pool and archive.in_guest)
        if os.isatty(0) and os.isatty(1):
            note("$POOL is on the NVDIMM. Nothing that is written here reaches the host.")
            with _raw_terminal():
                status = machine.call(_in_guest, *arguments, tuple(os.get_terminal_size(1)))
        else:
            status = machine.call(_in_guest, *arguments, None)
    return status if status >= 0 else 128 - status
