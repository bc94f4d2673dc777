"""`crashline pmreorder`."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING

from crashline.commands.command import SearchingCommand
from crashline.settings import (
    Oracle,
    Search,
    require,
)
from crashline.util.options import REQUIRED, group, option
from crashline.util.programs import files_used
from crashline.util.terminal import inert

if TYPE_CHECKING:
    from crashline.result.decide import Decision
    from crashline.result.result import Result


class Checker(str, Enum):
    PROGRAM = "prog"
    LIBRARY = "lib"


class Level(str, Enum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"
    CRITICAL = "critical"


@dataclass(frozen=True, kw_only=True)
class Pmreorder(SearchingCommand):
    """Stand in for pmreorder: check a store log with crashline's search."""

    words = "pmreorder"
    stands_in_for = "pmreorder"
    logfile: Path = option(REQUIRED, "The store log.", "LOG", short="l")
    path: str = option(REQUIRED, "With its arguments; the file is last.", "CHECKER", short="p")
    more: tuple[str, ...] = option((), "", "[CHECKER'S ARGUMENTS]...", is_operand=True)
    checker: Checker = option(Checker.PROGRAM, "A program, or a library.", short="c")
    name: str | None = option(None, "The library's function.", "FUNCTION", short="n")
    default_engine: str = option(
        "NoReorderNoCheck", "Outside configured markers.", "ENGINE", short="r"
    )
    extended_macros: str | None = option(
        None, "MARKER=Engine,... or a JSON file.", "PAIRS", short="x"
    )
    output: Path | None = option(None, "Append the result here.", "FILE", short="o", is_output=True)
    output_level: Level = option(
        Level.WARNING, "With debug or info, a pass goes to -o too.", short="e"
    )
    search: Search = group(without=["depth", "domain", "tear", "fs_model"])

    @property
    def _oracle(self) -> Oracle:
        if self.checker is Checker.PROGRAM:
            return Oracle(check=" ".join([self.path, *self.more]))
        require(self.name, "-c lib needs a function. Name it with -n.")
        return Oracle(check_lib=f"{self.path}:{self.name}")

    def inputs(self) -> Iterable[Path]:
        """The pools are known only once the log is read, so `check_log` protects those."""
        return files_used(self._oracle.command, self.extended_macros)

    def result(self) -> "Result":
        from crashline.pmemcheck.engines import parse_marker_engines, scope_of
        from crashline.pmemcheck.reorder import check_log

        default = scope_of(self.default_engine, "-r")
        engines = parse_marker_engines(self.extended_macros) if self.extended_macros else {}
        checked = check_log(
            self.logfile, self._oracle, self.search, default, engines, self.outputs()
        )
        self._append_output(*checked.messages)
        return checked.result

    def _append_output(self, *lines: str) -> None:
        if self.output:
            with self.output.open("a") as file:
                file.writelines(f"{inert(line)}\n" for line in lines)

    def write_reports(self, decision: "Decision") -> None:
        from crashline.render.terminal import report_text

        super().write_reports(decision)
        if decision.report.findings or self.output_level in (Level.DEBUG, Level.INFO):
            self._append_output(report_text(decision.report))
