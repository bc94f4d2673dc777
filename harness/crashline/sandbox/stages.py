"""The parts of a run that has a server or --then, and how each of them can fail."""

import subprocess
from enum import IntEnum

from crashline import _engine
from crashline.util.errors import CrashlineError
from crashline.util.processes import describe_status, run_supervised

OWN_NETWORK = "own-network"
"""The supervisor's option that lets every server have the same port, and hides it from others."""


class Stage(IntEnum):
    """`enum cl_stage` in harness/runner/protocol.h."""

    ORACLE = 0
    SERVER_START = 1
    SERVER = 2
    THEN = 3

    @property
    def program(self) -> str:
        return ("checker", "server", "server", "--then")[self]


def describe_outcome(status: int, timeout: float, stage: Stage = Stage.ORACLE) -> str:
    """As in "the checker ..."."""
    if stage is not Stage.SERVER_START:
        hung = f"hung for more than {timeout:g} s"
        return hung if status == _engine.HUNG else describe_status(status)
    if status == _engine.HUNG:
        return f"was not ready within {timeout:g} s"
    ending = describe_status(0 if status == _engine.ENDED_TOO_SOON else status)
    return f"{ending} before it was ready"


def check_own_network() -> None:
    quiet = subprocess.DEVNULL
    if run_supervised(["/bin/sh", "-c", ":"], options=[OWN_NETWORK], stdin=quiet, stderr=quiet):
        raise CrashlineError(
            "--server needs a network namespace, which this machine refuses. Allow user "
            "namespaces: on Ubuntu with `sudo sysctl "
            "kernel.apparmor_restrict_unprivileged_userns=0`, and in Docker with --cap-add "
            "SYS_ADMIN --cap-add NET_ADMIN --security-opt apparmor=unconfined."
        )
