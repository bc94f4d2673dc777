"""Running a user's command so that none of its processes can outlive ours."""

import atexit
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any, NoReturn

from crashline.util import image_store
from crashline.util.paths import bundled

# PMDK takes an ordinary file for persistent memory only when told to.
_PMDK_DEFAULTS = {"PMEM_IS_PMEM_FORCE": "1", "PMEM2_FORCE_GRANULARITY": "CACHE_LINE"}
_EADR_DEFAULTS = _PMDK_DEFAULTS | {"PMEM2_FORCE_GRANULARITY": "BYTE"}
# A pool or a crash image may lie on tmpfs, where libsimurghfs would leave out msync.
_DISK_DEFAULTS = {"PMEM2_FORCE_GRANULARITY": "PAGE"}
# PMDK 2 refuses to create a pool where it cannot read a device's count of unsafe shutdowns.
_NO_SHUTDOWN_STATE = "sds.at_create=0"
_LEFT_PROCESSES = b"\xff" * 4


def program_environment(on_disk: bool = False, for_eadr: bool = False) -> dict[str, str]:
    if image_store.current.is_persistent_memory:
        return dict(os.environ)
    defaults = _DISK_DEFAULTS if on_disk else _EADR_DEFAULTS if for_eadr else _PMDK_DEFAULTS
    environment = defaults | dict(os.environ)
    # In this list a later setting wins, so the user's do.
    settings = filter(None, (_NO_SHUTDOWN_STATE, os.environ.get("PMEMOBJ_CONF")))
    return environment | {"PMEMOBJ_CONF": ";".join(settings)}


def users_environment() -> list[str]:
    """A prefix for a command that takes back what `program_environment` has changed."""
    changed = {name for name, _ in program_environment().items() - os.environ.items()}
    unset = [f"--unset={name}" for name in sorted(changed - os.environ.keys())]
    restored = [f"{name}={os.environ[name]}" for name in sorted(changed & os.environ.keys())]
    return ["env", *unset, *restored] if changed else []


def runner() -> str:
    return str(bundled("libexec/crashline-runner"))


def python_calling(function: Callable[..., object]) -> list[str]:
    """A command that calls the function with the words that are added to it.

    Unlike with `python -m`, no file in the current folder can take the place of one of our imports.
    """
    start = "import sys; sys.path[:] = filter(None, sys.path)"
    call = f"from {function.__module__} import {function.__name__} as call; call(*sys.argv[1:])"
    return [sys.executable, "-c", f"{start}; {call}"]


def env_options(settings: Iterable[str]) -> list[str]:
    """The supervisor's options that give each NAME=VALUE to the command alone."""
    return [word for setting in settings for word in ("env", setting)]


def describe_status(status: int) -> str:
    """A wait status, as in "the workload ..."."""
    if not os.WIFSIGNALED(status):
        return f"exited with status {os.WEXITSTATUS(status)}"
    number = os.WTERMSIG(status)
    names = {int(known): known.name for known in signal.Signals}
    return f"was killed by {names.get(number, f'signal {number}')}"


def _exit(number: int, _frame: FrameType | None) -> NoReturn:
    sys.exit(128 + number)


def exit_on_signals() -> None:
    """Has the signals that end a program unwind it as Ctrl-C does, so that every clean-up runs."""
    signal.signal(signal.SIGTERM, _exit)
    for number in (signal.SIGHUP, signal.SIGQUIT):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _exit)


def _wait(fd: int, _ended: bool) -> None:
    select.select([fd], [], [])


@contextmanager
def supervised(
    command: Sequence[str], options: Sequence[str], *, inherits_fds: bool = False, **popen: Any
) -> Iterator[socket.socket]:
    """Starts the command, and yields the lifeline of harness/runner/supervise.c."""
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            theirs.set_inheritable(inherits_fds)
            supervisor = subprocess.Popen(
                [runner(), "supervise", str(theirs.fileno()), *options, "--", *command],
                close_fds=not inherits_fds,
                pass_fds=[] if inherits_fds else [theirs.fileno()],
                **popen,
            )
        try:
            yield ours
        finally:
            ours.close()
            supervisor.wait()


def run_supervised(
    command: Sequence[str],
    *,
    options: Sequence[str] = (),
    stdin: int | None = None,
    stdout: int | None = None,
    stderr: int | None = None,
    environment: Mapping[str, str] | None = None,
    wait: Callable[[int, bool], None] = _wait,
) -> int:
    """Returns the command's wait status. For `options` see harness/runner/supervise.c.

    `wait` is called over and over with a descriptor, and should return once that is readable. It
    is also told whether the command itself has ended, leaving only its children. By default
    those run on until this process ends, as a server that a set-up has started must.
    """
    if environment is None:
        environment = program_environment()
    with ExitStack() as ending:
        lifeline = ending.enter_context(
            supervised(command, options, env=environment, stdin=stdin, stdout=stdout, stderr=stderr)
        )
        status = None
        while True:
            wait(lifeline.fileno(), status is not None)
            try:
                message = lifeline.recv(4, socket.MSG_DONTWAIT)
            except BlockingIOError:
                continue
            if message == _LEFT_PROCESSES:
                atexit.register(ending.pop_all().close)
            if message in (b"", _LEFT_PROCESSES):
                return int(signal.SIGKILL) if status is None else status
            status = int.from_bytes(message, sys.byteorder)


def run_captured(
    command: Sequence[str], environment: Mapping[str, str], seconds: float | None = None
) -> tuple[int, str]:
    """Returns the wait status and all that was printed. Raises TimeoutError after `seconds`."""
    deadline = seconds and time.monotonic() + seconds

    def wait(fd: int, _ended: bool) -> None:
        if not select.select([fd], [], [], deadline and max(0, deadline - time.monotonic()))[0]:
            raise TimeoutError

    with tempfile.TemporaryFile() as output:
        status = run_supervised(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output.fileno(),
            stderr=output.fileno(),
            environment=environment,
            wait=wait,
        )
        output.seek(0)
        return status, output.read().decode(errors="backslashreplace")
