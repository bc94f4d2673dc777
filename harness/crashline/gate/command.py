"""`crashline gate`."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from crashline.commands.command import ReportingCommand
from crashline.gate.config import Config, load_config
from crashline.settings import require
from crashline.util.errors import CrashlineError, ExitStatus
from crashline.util.options import option
from crashline.util.paths import bundled, working_folder
from crashline.util.programs import files_used
from crashline.util.scratch import atomic_output
from crashline.util.terminal import say

if TYPE_CHECKING:
    from crashline.result.result import Result

_NO_REASON = "Accepted with --update-baseline, with no reason given."


def _files_used(config: Config) -> list[Path]:
    """Runs in the configuration's folder."""
    files = files_used(config.build)
    for check in config.checks:
        # The build may yet make a check's trace or model.
        with suppress(CrashlineError):
            command = check.command()
            files += command.outputs()
            files += command.all_inputs()
    return [file.absolute() for file in files]


@dataclass(frozen=True, kw_only=True)
class Gate(ReportingCommand):
    """Run the checks of crashline.toml, and fail on what is worse than the baseline."""

    words = "gate"
    names: tuple[str, ...] = option((), "Run only these checks.", "[CHECK]...", is_operand=True)
    config: Path = option(Path("crashline.toml"), "The checks.", "FILE")
    init: bool = option(False, "Write a starter file, and stop.")
    update_baseline: bool = option(False, "Accept the findings and coverage of this run.")
    reason: str | None = option(None, "Why the new findings are accepted.", "TEXT")
    traces: Path = option(
        Path("crashline-traces"), "Where traces with findings are kept.", "FOLDER"
    )

    def __post_init__(self) -> None:
        require(
            not (self.init and (self.names or self.update_baseline or self.reports)),
            "--init checks nothing. Give it no other option but --config.",
        )
        require(
            self.reason is None or (self.update_baseline and self.reason.strip()),
            "--reason is text for --update-baseline to write. Give both.",
        )

    @cached_property
    def _loaded(self) -> Config:
        return load_config(self.config)

    def inputs(self) -> Iterator[Path]:
        yield self.config
        if not self.update_baseline:
            yield self._loaded.baseline
        with working_folder(self.config.parent):
            files = _files_used(self._loaded)
        yield from files

    def outputs(self) -> list[Path]:
        if self.init:
            return []
        # A check's kept traces are removed before it runs again.
        folders = [self.traces / check.name for check in self._loaded.chosen(self.names)]
        traces = [trace for folder in folders for trace in folder.glob("crashline-*.trace")]
        baseline = [self._loaded.baseline] if self.update_baseline else []
        return [*self.reports.values(), *baseline, *traces]

    def result(self) -> "Result":
        from crashline.gate.gating import gate

        accept_for = (self.reason or _NO_REASON) if self.update_baseline else None
        return gate(self._loaded, self.names, self.traces, accept_for)

    def run(self) -> int:
        if not self.init:
            return super().run()
        path = self.config
        require(
            not path.exists(), f"{path} is already there. Edit it, or name another with --config."
        )
        with atomic_output(path) as partial:
            partial.write_bytes(bundled("gate/starter.toml").read_bytes())
        say(f"Wrote {path}. Put your program in it, then run `crashline gate --update-baseline`.")
        return ExitStatus.PASS
