"""`crashline run`."""

import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from enum import Enum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from crashline.commands import inputs
from crashline.commands.command import SearchingCommand
from crashline.commands.requests import keys_of
from crashline.settings import (
    GUEST_OPTIONS,
    Crash,
    Crashes,
    Level,
    Oracle,
    Placement,
    Search,
    Target,
    require,
)
from crashline.util.options import group, option
from crashline.util.programs import files_used

if TYPE_CHECKING:
    from crashline.result.result import Result

_NOT_FOR_ONE_DEATH = ("seed", "death", "schedules", "level", "time-limit", "require-exhaustive")


@dataclass(frozen=True, kw_only=True)
class Run(SearchingCommand):
    """Record a workload, then check every state that a crash could leave."""

    words = "run"
    target: Target = group()
    oracle: Oracle = group()
    search: Search = group()
    crashes: Crashes = group(default=Crashes())
    output: Path | None = option(
        None,
        "Keep the trace here.  [default: in this folder, if there are findings]",
        "TRACE",
        short="o",
        is_output=True,
    )
    placement: Placement = group(only=GUEST_OPTIONS)

    def __post_init__(self) -> None:
        if self.crashes.kind is Crash.POWER:
            return
        flag = f"--crash {self.crashes.kind.value}"
        require(
            not self.oracle.observe,
            f"{flag} has no output to compare with, since survivors go on from what the victim "
            "left. Use --check, which decides by itself what is consistent.",
        )
        level = self.search.level or Level.POINTS
        require(
            level.rank <= Level.POINTS.rank and not self.require_exhaustive,
            f"{flag} is never exhaustive, as a run kills one process. Ask for --level points.",
        )
        require(not self.target.server, f"{flag} cannot kill a server. Leave out --crash.")
        require(not self.output, f"{flag} records a trace for each death. Leave out --output.")

    def _rerun_command(self, seed: int, death: int | None) -> str:
        """This command, narrowed to one schedule and to one of its deaths."""
        given = {name: it for name, it in self.given.items() if name not in _NOT_FOR_ONE_DEATH}
        given |= {"seed": seed, "death": death}
        words = ["crashline", self.words]
        for name, key in keys_of(Run).items():
            if given.get(name) is None or given[name] is False or key.is_operand:
                continue
            for value in given[name] if key.repeats else [given[name]]:
                text = value.value if isinstance(value, Enum) else str(value)
                words += [f"--{name}"] if value is True else [f"--{name}", text]
        return shlex.join([*words, "--", *self.target.workload])

    def inputs(self) -> Iterable[Path]:
        return (*inputs.of_target(self.target), *files_used(self.oracle.all_commands))

    def result(self) -> "Result":
        from crashline.pipeline.running import record_and_replay

        search = replace(self.search, accepted=self.accepted)
        job: Callable[..., Result] = partial(record_and_replay, output=self.output)
        if self.crashes.kind is not Crash.POWER:
            from crashline.pipeline.killing import kill_and_check

            job = partial(kill_and_check, crashes=self.crashes, rerun=self._rerun_command)
        if guest := self.placement.guest:
            from crashline.vm import api

            return api.run(job, self.target, self.oracle, search, guest, self.output)
        return job(self.target, self.oracle, search)
