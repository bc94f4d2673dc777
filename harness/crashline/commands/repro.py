"""`crashline repro`."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from crashline.commands import inputs
from crashline.commands.command import Command
from crashline.util.options import REQUIRED, option
from crashline.util.terminal import note


@dataclass(frozen=True, kw_only=True)
class Repro(Command):
    """Write the crash image of a finding, to run recovery on it in a debugger."""

    words = "repro"
    trace: Path = option(REQUIRED, "A trace from `record` or `run`.", "TRACE", is_operand=True)
    finding_id: str = option(REQUIRED, "From the report.", "FINDING_ID", is_operand=True)
    output: Path = option(
        REQUIRED, "The image; a folder for several pools.", "IMAGE", short="o", is_output=True
    )

    def inputs(self) -> Iterable[Path]:
        return inputs.of_trace(self.trace)

    def outputs(self) -> list[Path]:
        from crashline.replaying.reproducing import image_paths

        return image_paths(self.trace, self.output)

    def run(self) -> None:
        from crashline.replaying.reproducing import reproduce

        written = reproduce(self.trace, self.finding_id.strip(), self.output)
        if written == [self.output] and not self.output.exists():
            note(f"The pool is absent from that crash state, so there is no {self.output}.")
        elif written == [self.output]:
            note(f"Wrote the crash image to {self.output}.")
        else:
            note(f"Wrote the crash images. Give the checker: {' '.join(map(str, written))}")
