"""Exit statuses, and the one exception that users are meant to see."""

from enum import IntEnum


class ExitStatus(IntEnum):
    PASS = 0
    FINDINGS = 1
    ERROR = 2
    NOT_EXHAUSTIVE = 3


class CrashlineError(Exception):
    """No verdict can be given. The message names the cause and the next step."""
