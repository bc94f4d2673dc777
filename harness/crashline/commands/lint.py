"""`crashline lint`."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from crashline.commands import inputs
from crashline.commands.command import ReportingCommand
from crashline.settings import (
    DOMAIN,
    GUEST_OPTIONS,
    LAYOUT,
    Domain,
    Placement,
    Target,
    Words,
    require,
)
from crashline.util.errors import CrashlineError
from crashline.util.options import from_option, group, option

if TYPE_CHECKING:
    from crashline.result.result import Result


@dataclass(frozen=True, kw_only=True)
class Lint(ReportingCommand):
    """Find missing and wasted flushes and fences, with no checker."""

    words = "lint"
    workload: tuple[str, ...] = option(
        (), "A trace, or with --pool a program.", "TRACE | -- WORKLOAD...", is_operand=True
    )
    trace: Path | None = option(None, "The gate's key for the trace.", on_command_line=False)
    annotations: bool = option(False, "They are always on.", is_hidden=True)
    target: Target | None = group(
        when="pool", also_alone=["workload", "annotations", "seed", "domain", "layout"]
    )
    suppressions: tuple[Path, ...] = option((), "Findings to accept, in TOML. May repeat.", "FILE")
    strict: bool = option(False, "Warnings about speed fail too.")
    tx_only: bool = option(False, "Every store must be in a transaction.")
    domain: Domain | None = from_option(DOMAIN, None, None)
    layouts: Words = from_option(LAYOUT, (), None)
    output: Path | None = option(None, "Keep the trace here.", "TRACE", short="o", is_output=True)
    placement: Placement = group(only=GUEST_OPTIONS)

    @property
    def _source(self) -> Target | Path:
        traces = [*filter(None, [self.trace]), *map(Path, [] if self.target else self.workload)]
        require(
            not traces if self.target else len(traces) == 1 and not self.output,
            "give either one TRACE, or --pool FILE and a workload after `--`.",
        )
        return self.target or traces[0]

    def inputs(self) -> Iterable[Path]:
        source = self._source
        return inputs.of_trace(source) if isinstance(source, Path) else inputs.of_target(source)

    def result(self) -> "Result":
        from crashline.pmemcheck.lint import Linter
        from crashline.pmemcheck.suppressions import load_suppressions

        rules = [rule for path in self.suppressions for rule in load_suppressions(path)]
        linter = Linter(
            rules, self.strict, self.tx_only, self.domain, self.output, self.accepted, self.layouts
        )
        source, guest = self._source, self.placement.guest
        if not guest:
            return linter.lint(source)
        if isinstance(source, Path):
            raise CrashlineError("a trace is linted without running anything. Leave out --on qemu.")
        from crashline.vm import api

        return api.lint(linter.lint_into, source, guest, self.output)
