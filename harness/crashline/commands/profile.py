"""`crashline profile`."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from crashline.commands.command import ReportingCommand
from crashline.settings import (
    require,
)
from crashline.util.options import option
from crashline.util.programs import files_used
from crashline.util.terminal import counted, say

if TYPE_CHECKING:
    from crashline.result.result import Result


@dataclass(frozen=True, kw_only=True)
class Profile(ReportingCommand):
    """Sort a program's system calls into classes, and turn them into a crash test."""

    words = "profile"
    command: tuple[str, ...] = option(
        (), "The program. {dir} is a new, empty folder.", "-- CMD...", is_operand=True
    )
    logs: tuple[Path, ...] = option(
        (), "Read a log of strace instead. May repeat.", "LOG", name="from"
    )
    beside: tuple[Path, ...] = option((), "Compare --from with this log. May repeat.", "LOG")
    compare: bool = option(False, "Run it natively, then with {dir} on a new volume.")
    size: str = option("256M", "Of that volume.", "SIZE")
    pool: Path | None = option(None, "Run it on this volume, at /pmfs.", "FILE")
    setup: str | None = option(None, "Runs first, and is not profiled.", "CMD")
    sleep_threshold: int = option(
        60, "What a call that can wait takes beyond this is sleep.", "MICROSECONDS"
    )
    top: int = option(15, "Calls to list.", "N")
    workload: Path | None = option(
        None, "Write its file operations for `fs test`.", "FILE", is_output=True
    )
    weights: Path | None = option(
        None, "Write their mix for `fs test --random`.", "FILE", is_output=True
    )
    root: Path | None = option(None, "The folder for those two.  [default: {dir}, or .]", "DIR")
    output: Path | None = option(
        None, "Keep the first run's log.", "LOG", short="o", is_output=True
    )

    def __post_init__(self) -> None:
        require(
            0 <= self.sleep_threshold <= 10**9,
            f"--sleep-threshold {self.sleep_threshold} is out of range. Give 0 to 1,000,000,000.",
        )
        require(self.top >= 0, f"--top {self.top} is out of range. Give 0 or more.")

    def inputs(self) -> Iterator[Path]:
        from crashline.profiling.strace_log import log_files

        yield from (*log_files(list(self.logs)), *log_files(list(self.beside)))
        yield from files_used(self.setup, *self.command)

    def result(self) -> "Result":
        from crashline.fs.profiles.profiling import Request, run_request
        from crashline.profiling.printing import print_profiles
        from crashline.profiling.strace_log import log_files

        request = Request(
            command=list(self.command),
            logs=log_files(list(self.logs)),
            beside=log_files(list(self.beside)),
            compare=self.compare,
            size=self.size,
            pool=self.pool,
            setup=self.setup,
            sleep_threshold=self.sleep_threshold / 1e6,
            workload=self.workload,
            weights=self.weights,
            root=self.root,
            output=self.output,
        )
        result, operations = run_request(request)
        print_profiles(result.profiles or [], self.top)
        for path in filter(None, (self.workload, self.weights)):
            say(f"Wrote {path}, from {counted(operations, 'file operation')}.")
        return result
