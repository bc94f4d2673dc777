"""Judging an observer's output by a rule of the caller's, in place of reference images."""

from abc import ABC, abstractmethod

from crashline.settings import Scope


class OutputRule(ABC):
    """Segment N of a trace holds the crash points that follow N boundaries of operations."""

    failure: str | None = None
    """How a finding's summary opens, if "an operation is not atomic" would mislead."""

    def __init__(self, *, blames: bool = True) -> None:
        self.blames = blames
        """If not, failures give no findings, and show only as failing segments."""

    @property
    def scopes(self) -> tuple[Scope, ...]:
        """Which segments are crashed. By default, all."""
        return ()

    @abstractmethod
    def objection(self, segment: int, output: bytes) -> str | None:
        """What is wrong with this output after a crash in this segment, if anything."""
