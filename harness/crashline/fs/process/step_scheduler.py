"""Talks to harness/driver/scheduler.c, which runs real processes one step at a time.

A command is a line. Processes are 0 to 3.

    new                         kills all, and puts back the empty volume
    start P FIRST COUNT LOGS    forks P, to mount and make those calls of the plan
    task P TEXT                 gives P more to do: `look`, `inspect`, or an operation of the spec
    run P N                     lets P take N steps, or if N is negative any number, till it waits
    others P, finish P          lets all but P, or all from P on, run till none gets further
    kill P, stop P, continue P  sends the signal
    poke OFFSET HEX             stores to the pool
    marks KIND, mark N          says what the recorder sees as operations, and adds one
    warm FIRST COUNT            makes calls in the scheduler, so that its children inherit
                                Valgrind's translation of their code

A process logs a step when it arrives there, before it takes it.
"""

import io
import shlex
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

from crashline.fs.campaign.driver import Driver
from crashline.recording.recorder import record, set_up
from crashline.settings import Target
from crashline.util.errors import CrashlineError
from crashline.util.paths import bundled
from crashline.util.processes import program_environment
from crashline.util.scratch import scratch_folder
from crashline.util.shell import fill_arguments

MARK_CALLS, MARK_STEPS = "marks 1", "marks 2"

_WITH_TEXT = (b"tree", b"complaint")
_VALGRIND_SLOWDOWN = 10
"""How many times as long a process may take under Valgrind."""


class LogEntry(NamedTuple):
    """One line of the scheduler's log. In an entry about a process, that is the first number."""

    kind: str
    numbers: tuple[int, ...]
    action: str = ""
    text: bytes = b""


def _read_log(stream: IO[bytes]) -> Iterator[LogEntry]:
    while words := stream.readline().split():
        action = words.pop(2).decode() if words[0] == b"step" else ""
        numbers = tuple(map(int, words[1:]))
        text = stream.read(numbers[0]) if words[0] in _WITH_TEXT else b""
        yield LogEntry(words[0].decode(), numbers, action, text)


@dataclass(frozen=True)
class RunConfig:
    """What the scheduler is started with."""

    fault: str | None
    volume_bytes: int
    calls: bytes
    """The plan file, as `driver.encode` writes it."""
    timeout: float

    def target(self, folder: Path, commands: str, log: str, slowdown: int = 1) -> Target:
        """Writes the plan and an empty file for the volume in `folder`."""
        (folder / "plan").write_bytes(self.calls)
        with (folder / "volume").open("wb") as pool:
            pool.truncate(self.volume_bytes)
        milliseconds = min(int(self.timeout * slowdown * 1000) + 1, 2**31 - 1)
        command = (
            *(str(bundled("libexec/crashline-scheduler")), self.fault or ""),
            *(str(self.volume_bytes), "{pool}", str(folder / "plan")),
            *(commands, log, str(milliseconds)),
        )
        setup = shlex.join(Driver().command("prepare", self.volume_bytes)) + " {pool}"
        return Target(str(folder / "volume"), command, setup)


class StepScheduler:
    def __init__(self, process: "subprocess.Popen[bytes]", pool: Path) -> None:
        assert process.stdin and process.stdout
        self.pool = pool
        self._commands = process.stdin
        self._log = _read_log(process.stdout)

    def execute(self, commands: Iterable[str]) -> list[LogEntry]:
        """Returns what the commands log. They must fit in a pipe, since the log is read only
        after all are written."""
        with suppress(BrokenPipeError):
            self._commands.write("".join(f"{line}\n" for line in (*commands, "end")).encode())
        entries: list[LogEntry] = []
        for entry in self._log:
            if entry.kind == "end":
                return entries
            entries.append(entry)
        said = "".join(entry.text.decode(errors="replace") for entry in entries[-1:])
        raise CrashlineError(f"the scheduler ended early. Run `crashline doctor`. {said}".strip())


@contextmanager
def running_scheduler(config: RunConfig) -> Iterator[StepScheduler]:
    with (
        scratch_folder(2 * config.volume_bytes) as folder,
        set_up(config.target(folder, "-", "-")) as target,
        subprocess.Popen(
            fill_arguments(target.workload, target.pool),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=program_environment(),
            # Ctrl-C must not kill a child of the scheduler, which would look like a finding.
            start_new_session=True,
        ) as process,
    ):
        assert process.stdin
        process.stdin = process.stdin.detach()  # type: ignore[attr-defined]
        try:
            yield StepScheduler(process, Path(target.pool))
        finally:
            process.kill()


def recorded(config: RunConfig, commands: Sequence[str], folder: Path) -> list[LogEntry]:
    """Runs the commands under the recorder, which writes `trace` in the folder."""
    (folder / "commands").write_text("".join(f"{line}\n" for line in commands))
    files = (str(folder / "commands"), str(folder / "log"))
    record(config.target(folder, *files, _VALGRIND_SLOWDOWN), folder / "trace")
    return list(_read_log(io.BytesIO((folder / "log").read_bytes())))
