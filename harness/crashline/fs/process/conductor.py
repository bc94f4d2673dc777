"""Talks to harness/driver/conductor.c, which runs real processes one step at a time.

A command is a line. Processes are 0 to 3.

    new                         kills all, and puts back the empty volume
    start P FIRST COUNT LOGS    forks P, to mount and make those calls of the plan
    task P TEXT                 gives P more to do: `look`, `inspect`, or a modelled operation
    run P N                     lets P take N steps, or if N is negative any number, till it waits
    others P, finish P          lets all but P, or all from P on, run till none gets further
    kill P, stop P, continue P  sends the signal
    poke OFFSET HEX             stores to the pool
    marks KIND, mark N          says what the recorder sees as operations, and adds one
    rehearse FIRST COUNT        makes calls in the conductor, for Valgrind to translate their code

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
from crashline.recording.recorder import record
from crashline.settings import Target
from crashline.util.errors import CrashlineError
from crashline.util.paths import bundled
from crashline.util.processes import program_environment
from crashline.util.scratch import scratch_folder

MARK_CALLS, MARK_STEPS = "marks 1", "marks 2"

_WITH_TEXT = (b"tree", b"complaint")
_RECORDED_PATIENCE = 10
"""How many times as long a process may take under Valgrind."""


class Line(NamedTuple):
    """One line of the log. Its first number is mostly a process."""

    kind: str
    numbers: tuple[int, ...]
    action: str = ""
    text: bytes = b""


def _read_log(stream: IO[bytes]) -> Iterator[Line]:
    while words := stream.readline().split():
        action = words.pop(2).decode() if words[0] == b"step" else ""
        numbers = tuple(map(int, words[1:]))
        text = stream.read(numbers[0]) if words[0] in _WITH_TEXT else b""
        yield Line(words[0].decode(), numbers, action, text)


@dataclass(frozen=True)
class Venue:
    """All that a conductor needs but its commands."""

    fault: str | None
    volume_bytes: int
    plan: bytes
    timeout: float

    def prepare(self, folder: Path) -> list[str]:
        """Returns the command that makes the volume."""
        (folder / "plan").write_bytes(self.plan)
        with (folder / "volume").open("wb") as pool:
            pool.truncate(self.volume_bytes)
        return [*Driver().command("prepare", self.volume_bytes), str(folder / "volume")]

    def command(self, folder: Path, commands: str, log: str, patience: int = 1) -> list[str]:
        milliseconds = min(int(self.timeout * patience * 1000) + 1, 2**31 - 1)
        return [
            str(bundled("libexec/crashline-conductor")),
            *(self.fault or "", str(self.volume_bytes), str(folder / "volume")),
            *(str(folder / "plan"), commands, log, str(milliseconds)),
        ]


class Conductor:
    def __init__(self, process: "subprocess.Popen[bytes]", pool: Path) -> None:
        assert process.stdin and process.stdout
        self.pool = pool
        self._commands = process.stdin
        self._log = _read_log(process.stdout)

    def obey(self, commands: Iterable[str]) -> list[Line]:
        """They must fit in a pipe, since the log is read only afterwards."""
        with suppress(BrokenPipeError):
            self._commands.write("".join(f"{line}\n" for line in (*commands, "end")).encode())
        lines: list[Line] = []
        for line in self._log:
            if line.kind == "end":
                return lines
            lines.append(line)
        said = "".join(line.text.decode(errors="replace") for line in lines[-1:])
        raise CrashlineError(f"the scheduler ended early. Run `crashline doctor`. {said}".strip())


@contextmanager
def conducting(venue: Venue) -> Iterator[Conductor]:
    with scratch_folder(2 * venue.volume_bytes) as folder:
        made = subprocess.run(venue.prepare(folder), capture_output=True, env=program_environment())
        if made.returncode:
            said = made.stderr.decode(errors="replace").strip()
            raise CrashlineError(f"no volume could be made. Run `crashline doctor`. {said}")
        with subprocess.Popen(
            venue.command(folder, "-", "-"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=program_environment(),
            # Ctrl-C must not kill a performer, which would pass for a finding.
            start_new_session=True,
        ) as process:
            assert process.stdin
            process.stdin = process.stdin.detach()  # type: ignore[attr-defined]
            try:
                yield Conductor(process, folder / "volume")
            finally:
                process.kill()


def recorded(venue: Venue, commands: Sequence[str], folder: Path) -> list[Line]:
    """Runs the commands under the recorder, which writes `trace` in the folder."""
    setup = shlex.join(venue.prepare(folder))
    (folder / "commands").write_text("".join(f"{line}\n" for line in commands))
    command = venue.command(
        folder, str(folder / "commands"), str(folder / "log"), _RECORDED_PATIENCE
    )
    record(Target(str(folder / "volume"), tuple(command), setup), folder / "trace")
    return list(_read_log(io.BytesIO((folder / "log").read_bytes())))
