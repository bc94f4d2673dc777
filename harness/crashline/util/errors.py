"""Exit statuses, and the one exception that users are meant to see."""

import os
from enum import IntEnum


class ExitStatus(IntEnum):
    PASS = 0
    FINDINGS = 1
    ERROR = 2
    NOT_EXHAUSTIVE = 3


class CrashlineError(Exception):
    """No verdict can be given. The message names the cause and the next step."""


def as_crashline_error(error: Exception) -> CrashlineError:
    """Any other exception would end the program with status 1, which means "findings"."""
    if isinstance(error, CrashlineError):
        return error
    if isinstance(error, MemoryError):
        return CrashlineError("out of memory. Use a smaller workload or fewer --jobs.")
    if isinstance(error, OSError):
        return CrashlineError(f"{error}. Put that right and try again.")
    if os.environ.get("CRASHLINE_DEBUG"):
        raise error
    return CrashlineError(
        f"internal failure: {error!r}. Please report it; CRASHLINE_DEBUG=1 shows where."
    )
