"""Judging an observer's output by a model of the program, in place of reference images."""

from abc import ABC, abstractmethod


class Referee(ABC):
    """Segment N of a trace holds the crash points that follow N boundaries of operations."""

    def __init__(self, *, blames: bool = True) -> None:
        self.blames = blames
        """If not, the report has no findings and only `failing` tells of them."""
        self.failing: set[int] = set()
        self.bounded: set[int] = set()
        """After the replay: the segments with a failure, and those not fully searched."""

    @abstractmethod
    def objection(self, segment: int, output: bytes) -> str | None:
        """What is wrong with this output after a crash in this segment, if anything."""
