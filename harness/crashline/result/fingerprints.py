"""Names for findings that outlast rebuilding, and edits that only move lines."""

import hashlib
from collections.abc import Iterable
from pathlib import PurePath

from crashline.result.report import Frame

FLAKY = "flaky-checker"
"""The kind of finding whose oracle gave two answers for one image."""
TORN_SECTOR = "torn-sector"
"""That of a kernel's file system that recovers only if sectors are written whole."""


def lasting_name(frame: Frame) -> str:
    """`function@file`, with nothing that rebuilding or moving lines would change."""
    function = "" if frame.function.startswith("0x") else frame.function
    return f"{function}@{PurePath(frame.file or frame.object).name}"


def fingerprint(kind: str, frames: Iterable[Frame]) -> str:
    """Of nothing that rebuilding, or an edit that only moves lines, would change."""
    text = "\n".join([kind, *sorted(set(map(lasting_name, frames)))])
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
