"""`crashline import`."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from crashline.commands.command import Command
from crashline.settings import (
    require,
)
from crashline.util.options import REQUIRED, option
from crashline.util.terminal import note


@dataclass(frozen=True, kw_only=True)
class Import(Command):
    """Turn a pmemcheck store log into a trace."""

    words = "import"
    log: Path = option(
        REQUIRED, "From --log-stores=yes; may be compressed.", "PMEMCHECK_LOG", is_operand=True
    )
    images: tuple[Path, ...] = option(
        REQUIRED, "The pool before the logged run.", "INITIAL_IMAGE", name="pool"
    )
    output: Path = option(REQUIRED, "The trace.", "TRACE", short="o", is_output=True)
    files: tuple[str, ...] = option(
        (), "Each pool's path in the log, if that has several.", "PATH", name="file"
    )

    def inputs(self) -> Iterable[Path]:
        return map(Path, self.files)

    def run(self) -> None:
        from crashline.pmemcheck import importing
        from crashline.recording.recorder import describe_tally
        from crashline.replaying.summarising import STORE_LOG_LIMITS

        images, files = self.images, self.files
        require(
            len(set(files)) == len(files) and (len(files) or 1) == len(images),
            "each --pool needs a --file of its own. Give them in the same order.",
        )
        others = list(zip(images[1:], files[1:], strict=True))
        found = importing.import_log(
            self.log, images[0], self.output, file=next(iter(files), None), others=others
        )
        if files and (left_out := [p for p in map(os.fsdecode, found.files) if p not in files]):
            note(f"warning: Left out: the stores to {', '.join(left_out[:8])}.", style="yellow")
        tally = describe_tally(found.stores, found.flushes, found.fences)
        note(f"Imported {tally} into {self.output}.")
        note(STORE_LOG_LIMITS)
        for warning in found.warnings:
            note(f"warning: {warning}", style="yellow")
