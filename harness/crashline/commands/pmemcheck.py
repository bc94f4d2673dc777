"""`crashline pmemcheck`."""

import os
import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from crashline.commands.command import ReportingCommand
from crashline.pmemcheck.flags import Invocation, parse_command_line
from crashline.util.errors import ExitStatus
from crashline.util.options import option
from crashline.util.programs import files_used
from crashline.util.terminal import say

if TYPE_CHECKING:
    from crashline.result.result import Result


@dataclass(frozen=True, kw_only=True)
class Pmemcheck(ReportingCommand):
    """Stand in for `valgrind --tool=pmemcheck`, on stock Valgrind.

    \b
    Off unless =yes:  --mult-stores --flush-check --flush-align --tx-only
                      --expect-fence-after-clflush --log-stores --log-stores-stacktraces
    On unless =no:    --isa-rec --print-summary --error-summary
    Numbers:          --indiff=N --log-stores-stacktraces-depth=N
    Valgrind's:       -q --log-file=FILE --log-fd=N --error-exitcode=N
                      --num-callers=N --trace-children=yes --read-inline-info=yes
                      --command-line-only=yes --version

    Flags also come from ~/.valgrindrc, VALGRIND_OPTS and ./.valgrindrc.

    \b
    pmemcheck is Copyright (c) 2014-2020, Intel Corporation.
    This program has its interface, and none of its code.
    """

    words = "pmemcheck"
    takes_other_flags = True
    arguments: tuple[str, ...] = option((), "", "[FLAGS] PROGRAM...", is_operand=True)
    valgrind: str | None = option(
        None, "Run a real pmemcheck, and show its report as findings.", "PATH"
    )

    @cached_property
    def _call(self) -> Invocation:
        ours = [] if self.valgrind is None else [f"--valgrind={self.valgrind}"]
        return parse_command_line([*ours, *self.arguments])

    def inputs(self) -> Iterable[Path]:
        return files_used(self._call.flags.valgrind, *self._call.program)

    def outputs(self) -> list[Path]:
        log = self._call.log_path(os.getpid())
        return [*self.reports.values(), *([Path(log)] if log else [])]

    def result(self) -> "Result":
        from crashline.pmemcheck.stand_in import run_pmemcheck

        return run_pmemcheck(self._call, needs_verdict=True)[0]

    def run(self) -> int:
        """As under pmemcheck, the status is the program's, unless --error-exitcode replaces it."""
        from crashline.pmemcheck.stand_in import run_pmemcheck, valgrind_version

        if self._call.asks_version:
            say(valgrind_version())
            return 0
        began, error_status = time.monotonic(), self._call.flags.error_exitcode
        if self._call.flags.valgrind:
            return super().run() and (error_status or ExitStatus.FINDINGS)
        result, status = run_pmemcheck(self._call, needs_verdict=bool(self.reports))
        if self.reports:
            self.write_reports(self.decide(result, began))
        return error_status if result.findings and error_status else status
