"""What all commands have in common: protecting their inputs, and delivering a verdict."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from crashline.render.formats import FORMATS, write_formats
from crashline.settings import Accepted, require
from crashline.util.options import Option, build, by_name, named_files, option
from crashline.util.scratch import check_outputs, check_writable
from crashline.util.terminal import say

if TYPE_CHECKING:
    from crashline.result.decide import Decision
    from crashline.result.result import Result

_Command = TypeVar("_Command", bound="Command")


def report_option(name: str, form: str) -> Option:
    help = f"Write the result as {form}."
    return Option(help, "FILE", name, annotation=Path, default=None, is_output=True, is_key=False)


FORMAT_OPTIONS = [report_option(name, form) for name, form in FORMATS.items()]


@dataclass(frozen=True, kw_only=True)
class Command(ABC):
    """A subclass's fields are its options, and its docstring is its help."""

    words: ClassVar[str]
    """Its name on the command line, such as `fs test`."""
    takes_other_flags: ClassVar[bool] = False
    """Flags that it does not declare are among its operands."""
    stands_in_for: ClassVar[str | None] = None
    """The program whose --version it answers."""
    given: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """The values of the options that were given, by name."""

    @classmethod
    def from_options(cls: type[_Command], given: Mapping[str, Any], **others: Any) -> _Command:
        return build(cls, given, given=given, **others)

    def inputs(self) -> Iterable[Path]:
        """The files that it uses, beside those that an option of the type Path names."""
        return ()

    def outputs(self) -> list[Path]:
        return named_files(type(self), self.given, outputs=True)

    def all_inputs(self) -> Iterable[Path]:
        yield from named_files(type(self), self.given, outputs=False)
        yield from self.inputs()

    def protect_inputs(self) -> None:
        for output in self.outputs():
            check_writable(output)
        check_outputs(self.outputs(), self.all_inputs())

    @abstractmethod
    def run(self) -> int | None:
        """May return an exit status."""

    def execute(self) -> int:
        self.protect_inputs()
        return self.run() or 0


@dataclass(frozen=True, kw_only=True)
class ReportingCommand(Command):
    """A command whose work has a result."""

    reports: Mapping[str, Path] = by_name([report_option("report", "JSON"), *FORMAT_OPTIONS])
    require_exhaustive: bool = False
    accepted: tuple[Accepted, ...] = ()
    """The entries of the baseline, if the gate runs this command."""

    @abstractmethod
    def result(self) -> "Result":
        """Does the work."""

    def decision(self) -> "Decision":
        began = time.monotonic()
        return self.decide(self.result(), began)

    def decide(self, result: "Result", began: float) -> "Decision":
        from crashline.result.decide import decide

        timed = replace(result, seconds=max(result.seconds, time.monotonic() - began))
        return decide(timed, require_exhaustive=self.require_exhaustive)

    def run(self) -> int:
        from crashline.render.terminal import print_report

        decision = self.decision()
        try:
            print_report(decision.report)
            if decision.shortfall:
                say(decision.shortfall, style="bold yellow")
        finally:
            self.write_reports(decision)
        return decision.status

    def write_reports(self, decision: "Decision") -> None:
        # The work may have made files that it then used, such as a poolset's parts.
        check_outputs(self.reports.values(), self.all_inputs())
        report, formats = decision.report, dict(self.reports)
        if json_path := formats.pop("report", None):
            report.write(json_path)
        if decision.shortfall:
            warnings = [decision.shortfall, *(report.warnings or [])]
            report = report.model_copy(update={"verdict": "fail", "warnings": warnings})
        write_formats([(f"crashline {self.words}", report)], formats)


@dataclass(frozen=True, kw_only=True)
class SearchingCommand(ReportingCommand):
    """A command whose pass may be exhaustive or bounded."""

    require_exhaustive: bool = option(False, "Exit with 3 if a pass is only bounded.")

    @classmethod
    def from_options(cls: type[_Command], given: Mapping[str, Any], **others: Any) -> _Command:
        if "shard" in given:
            from crashline.result.shards import discard_shard

            require("report" in given, "a shard's result is its report. Add --report FILE.")
            discard_shard(given["report"])
            require(
                "require-exhaustive" not in given,
                "a shard is never the whole. Give --require-exhaustive to `crashline merge`.",
            )
        return build(cls, given, given=given, **others)
