"""Refuses a pool that a loop device can write, since the recorder would not see those writes."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from crashline.util.errors import CrashlineError


def refuse_loop_devices(pools: Iterable[Path]) -> None:
    """The recorder itself refuses a device that the workload attaches."""
    for pool in pools:
        for device in Path("/sys/block").glob("loop*"):
            # A device that is not attached has no such file.
            with suppress(OSError):
                backing = os.fsdecode((device / "loop/backing_file").read_bytes()[:-1])
                if pool.samefile(backing) and int((device / "ro").read_text()) == 0:
                    raise CrashlineError(
                        f"the pool {pool} backs the loop device /dev/{device.name}, whose writes "
                        f"cannot be recorded. Run `losetup -d /dev/{device.name}`, and have the "
                        "workload write the file itself."
                    )
