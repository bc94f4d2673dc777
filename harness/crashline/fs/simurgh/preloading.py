"""Running a program with a volume under a prefix."""

import os
import shutil
import signal
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from crashline.fs.library import installed, mounted, pool_id, waits
from crashline.fs.simurgh.pool_name import name_held
from crashline.fs.waits import Policy
from crashline.util.errors import CrashlineError
from crashline.util.processes import env_options, supervised
from crashline.util.terminal import note

MAX_WATCHED = 10_000
# Changes nothing, but runs under the layer, whose exec finds programs in the volume and warns of
# those that cannot see it. `env` would take a name with "=" for a variable.
_LAUNCHER = ["nice", "-n", "0", "--"]


def checked_prefix(at: str, pool: Path) -> str:
    prefix = "/" + os.path.normpath(at).lstrip("/")
    if not at.startswith("/") or prefix == "/":
        raise CrashlineError(f"--at '{at}' is not an absolute path below /. Give one like /pmfs.")
    if pool.resolve().is_relative_to(prefix):
        raise CrashlineError(f"--at {prefix} would hide the pool itself. Choose another prefix.")
    return prefix


def environment(
    pool: Path,
    prefix: str,
    *,
    relaxed_writes: bool = False,
    wait: Policy = Policy.ADAPTIVE,
    protect: bool = False,
) -> dict[str, str]:
    """What to add to a program's environment for it to see the volume."""
    layer = str(installed("lib/libsimurghfs-preload.so"))
    if " " in layer or ":" in layer:
        raise CrashlineError(
            f"LD_PRELOAD cannot name {layer}. Install crashline in a path without spaces or colons."
        )
    added = {
        "LD_PRELOAD": f"{os.environ.get('LD_PRELOAD', '')} {layer}".strip(),
        "SIMURGH_POOL": str(pool.resolve()),
        "SIMURGH_AT": prefix,
        "SIMURGH_RELAXED_WRITES": str(int(relaxed_writes)),
        "SIMURGH_WAIT": wait.value,
    }
    if protect:
        added["SIMURGH_PROTECT"] = "1"
    return added


def _wait(lifeline: socket.socket) -> int:
    """The terminal sends Ctrl-C to the program too, so it decides; other signals are passed on."""
    before = {n: signal.signal(n, signal.SIG_IGN) for n in (signal.SIGINT, signal.SIGQUIT)}
    for number in (signal.SIGTERM, signal.SIGHUP):
        before[number] = signal.signal(number, lambda caught, _: lifeline.send(bytes([caught])))
    try:
        message = lifeline.recv(4)
        status = int.from_bytes(message, sys.byteorder) if message else signal.SIGKILL
        return os.waitstatus_to_exitcode(status)
    finally:
        for restored, handler in before.items():
            signal.signal(restored, handler)


def _check_runnable(name: str, prefix: str) -> None:
    """Refuses a program that the host should have and has not."""
    folders = [""] if "/" in name else os.get_exec_path()
    top = os.path.realpath(prefix)
    in_volume = any(Path(os.path.realpath(Path(f, name))).is_relative_to(top) for f in folders)
    if not in_volume and not shutil.which(name):
        cause = "it is not executable" if "/" in name and Path(name).exists() else "No such file"
        raise CrashlineError(f"cannot run {name}: {cause}. Check the command after --.")


def execute(
    pool: Path,
    prefix: str,
    command: Sequence[str],
    *,
    relaxed_writes: bool,
    wait: Policy,
    counters: bool,
    protect: bool,
) -> int:
    """Returns the program's exit status, as a shell would."""
    _check_runnable(command[0], prefix)
    added = environment(pool, prefix, relaxed_writes=relaxed_writes, wait=wait, protect=protect)
    launcher = shutil.which(_LAUNCHER[0], path=os.defpath) or _LAUNCHER[0]
    with name_held(pool), mounted(pool, protect=protect) as volume:
        added["SIMURGH_POOL_ID"] = pool_id(volume, added["SIMURGH_POOL"])
        settings = env_options(f"{name}={value}" for name, value in added.items())
        with supervised(
            [launcher, *_LAUNCHER[1:], *command], ["like-env", *settings], inherits_fds=True
        ) as lifeline:
            status = _wait(lifeline)
        if counters:
            note("\n".join(waits(volume).lines()))
    return status if status >= 0 else 128 - status


def host_state(prefix: str) -> dict[str, int]:
    """When each thing that the host has at or beneath the prefix was last changed."""
    found: dict[str, int] = {}
    below = (
        f"{folder}/{name}" for folder, folders, files in os.walk(prefix) for name in folders + files
    )
    for path in islice(chain([prefix], below), MAX_WATCHED):
        with suppress(OSError):
            found[path] = os.lstat(path).st_ctime_ns
    return found
