"""Crash-consistency testing for unmodified persistent-memory programs. See docs/python.md."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from crashline.api import conform, record, replay, run
    from crashline.result.report import Finding, Report
    from crashline.util.errors import CrashlineError

__all__ = ["CrashlineError", "Finding", "Report", "conform", "record", "replay", "run"]

# Imported on first use: the command line and every pytest run import this package.
_HOMES = {"CrashlineError": "util.errors", "Finding": "result.report", "Report": "result.report"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'crashline' has no attribute {name!r}")
        return getattr(import_module(f"crashline.{_HOMES.get(name, 'api')}"), name)
