"""`crashline conform`."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from crashline.commands import inputs
from crashline.commands.command import ReportingCommand
from crashline.commands.model import CONSTANT, LIBRARY
from crashline.settings import LAYOUT, Target, Words, require
from crashline.util.options import REQUIRED, from_option, group, option

if TYPE_CHECKING:
    from crashline.result.result import Result
    from crashline.tlc.catalogue import Model

_USAGE = "give either TRACE FILE.tla, or FILE.tla with --pool FILE and a workload after `--`."


@dataclass(frozen=True, kw_only=True)
class Conform(ReportingCommand):
    """Check that recorded runs are behaviours of a TLA+ specification."""

    words = "conform"
    workload: Words = option(
        (),
        "The module has Init and Match(e). With --pool, a program is recorded first.",
        "TRACE FILE.tla | FILE.tla -- WORKLOAD...",
        is_operand=True,
    )
    trace: Path | None = option(None, "The gate's key for the trace.", on_command_line=False)
    module: Path = option(REQUIRED, "The gate's key for the module.", on_command_line=False)
    config: Path | None = option(None, "Constants and invariants.  [default: FILE.cfg]", "FILE")
    constants: Words = from_option(CONSTANT, (), None)
    library: tuple[Path, ...] = from_option(LIBRARY, (), None)
    layouts: Words = from_option(LAYOUT, (), None)
    target: Target | None = group(when="pool", also_alone=["workload", "layout"])
    deaths: bool = option(False, "Record once more for each point at which a process can die.")
    timeout: float = option(600.0, "The longest that TLC may take.", "SECONDS")
    memory: str = option("2G", "Java heap.", "SIZE")

    @classmethod
    def from_options(cls, given: Mapping[str, Any], **others: Any) -> "Conform":
        """On the command line, the trace and the module are the first operands."""
        if "module" not in given:
            names = ["module"] if "pool" in given else ["trace", "module"]
            operands = given.get("workload", ())
            require(len(operands) >= len(names), _USAGE)
            named = {name: Path(word) for name, word in zip(names, operands, strict=False)}
            given = {**given, **named, "workload": operands[len(names) :]}
        return super().from_options(given, **others)

    def __post_init__(self) -> None:
        require(not self.trace if self.target else self.trace and not self.workload, _USAGE)
        require(self.module.suffix == ".tla", f"{self.module} is no module: {_USAGE}")
        require(self.target or not self.deaths, "--deaths records a workload. Add --pool.")
        require(
            not (self.deaths and self.target and self.target.server),
            "--deaths cannot kill a server. Leave it out.",
        )

    def _model(self) -> "Model":
        from crashline.tlc.mapping import mapping_model

        return mapping_model(self.module, self.config, self.constants, self.library)

    def _command_for(self, trace: Path) -> str:
        options = {
            "config": [self.config] if self.config else [],
            "constant": self.constants,
            "library": self.library,
            "layout": self.layouts,
        }
        words = [word for name in options for it in options[name] for word in (f"--{name}", it)]
        return shlex.join(map(str, ["crashline", self.words, *words, "--", trace, self.module]))

    def inputs(self) -> Iterator[Path]:
        from crashline.pipeline.schedules import traces_in

        yield from self._model().files
        if self.target:
            yield from inputs.of_target(self.target)
        elif self.trace:
            first, *others = traces_in(self.trace)
            yield from (*inputs.of_trace(first), *others)

    def result(self) -> "Result":
        from crashline.pipeline.conform.checking import Recordings, Traces, conform
        from crashline.tlc.checking import read_limits

        source: Traces | Recordings
        if self.target:
            source = Recordings(self.target, self.deaths)
        else:
            assert self.trace
            source = Traces(self.trace, self.layouts)
        limits = read_limits(1, 1, self.timeout, self.memory)
        return conform(source, self._model(), limits, self._command_for)
