"""`crashline record`."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from crashline.commands import inputs
from crashline.commands.command import Command
from crashline.settings import (
    GUEST_OPTIONS,
    Placement,
    Target,
)
from crashline.util.options import REQUIRED, group, option
from crashline.util.terminal import note


@dataclass(frozen=True, kw_only=True)
class Record(Command):
    """Record a workload's stores, flushes and fences in a trace."""

    words = "record"
    target: Target = group()
    output: Path = option(REQUIRED, "The trace.", "TRACE", short="o", is_output=True)
    placement: Placement = group(only=GUEST_OPTIONS)

    @property
    def _writes_folder(self) -> bool:
        return (self.target.schedules or 1) > 1

    def inputs(self) -> Iterable[Path]:
        return inputs.of_target(self.target)

    def outputs(self) -> list[Path]:
        if self._writes_folder:
            return list(self.output.glob("schedule-*.trace"))
        return [self.output]

    def run(self) -> None:
        from crashline.recording import recorder

        guest = self.placement.guest
        if self._writes_folder:
            from crashline.pipeline.schedules import record_schedules

            recorded = record_schedules(self.target, self.output, guest)
        elif guest:
            from crashline.vm import api

            recorded = api.record(self.target, self.output, guest)
        else:
            recorded = recorder.record(self.target, self.output)
        note(f"Recorded {recorded} in {self.output}.")
