"""What a runner is: the command lines that start an oracle, for the engine to run."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from crashline.settings import Oracle
from crashline.util.processes import runner

BIND_NOW = "LD_BIND_NOW=1"
"""Makes a fork server resolve its symbols once, and not in each run."""


@dataclass(frozen=True)
class Launch:
    """A command that serves the engine's requests for runs. See harness/runner/protocol.h."""

    name: str
    command: list[str]
    settings: tuple[str, ...] = ()


def spawning(*words: str) -> Launch:
    """Starts the program anew for each run, which works for any program."""
    return Launch("spawn", [runner(), "spawn", *words])


class Runner(ABC):
    """Each method lists its launches fastest first, and the engine uses the first that works."""

    engine_kind: ClassVar[str] = "native"
    """The engine's half, as harness/engine/run/runner.cpp registers it. `native` collects a run's
    status and output, so only a runner that collects more needs a half of its own."""
    tracks_reads: ClassVar[bool] = False
    preloads: ClassVar[tuple[str, ...]] = ("libcrashline-preload.so",)

    def __init__(self, session: Path) -> None:
        """`session` is a file that the runs may share with the engine's half."""
        self.session = session

    @classmethod
    def suits(cls, oracle: Oracle) -> bool:
        return True

    @abstractmethod
    def launches(self, words: list[str], program: str | None) -> list[Launch]:
        """`program` is the file that the words run, or None if they need a shell."""

    @abstractmethod
    def library_launches(self, call: list[str]) -> list[Launch]:
        """`call` is the library, its function and the image."""
