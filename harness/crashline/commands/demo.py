"""`crashline demo`."""

import shlex
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from crashline.commands.command import Command
from crashline.settings import Oracle, Search, Target
from crashline.util.errors import CrashlineError
from crashline.util.scratch import scratch_folder
from crashline.util.terminal import say

if TYPE_CHECKING:
    from crashline.result.report import Report


def _test(bank: Path, command: str, heading: str) -> "Report":
    from crashline.pipeline.running import record_and_replay
    from crashline.render.terminal import print_report
    from crashline.result.decide import decide

    program = shlex.quote(str(bank))
    target = Target(
        pool=str(bank.with_name("bank.pool")),
        setup=f"{program} create {{pool}}",
        workload=(str(bank), command, "{pool}"),
    )
    say(heading, style="bold")
    say("$ crashline run --pool bank.pool --setup './bank create {pool}' \\", style="cyan")
    say(f"      --check './bank check {{pool}}' -- ./bank {command} {{pool}}", style="cyan")
    oracle = Oracle(check=f"{program} check {{pool}}")
    began = time.monotonic()
    result = record_and_replay(target, oracle, Search(), bank.with_name("bank.trace"))
    result.seconds = time.monotonic() - began
    report = decide(result).report
    for finding in report.findings:
        finding.repro = None  # the demo leaves no trace behind
    print_report(report)
    say()
    return report


@dataclass(frozen=True, kw_only=True)
class Demo(Command):
    """Find a planted bug in a libpmemobj program, and pass its corrected twin."""

    words = "demo"

    def run(self) -> None:
        from crashline.util.examples import build_example
        from crashline.util.paths import bundled

        with scratch_folder(executable=True) as scratch:
            bank = build_example("bank", scratch, "-lpmemobj")
            say("A bank moves money between accounts in libpmemobj transactions.")
            say(f"Its source is {bundled('examples') / 'bank.c'}\n")
            buggy = _test(bank, "buggy", "1. One account is left out of the transaction.")
            fixed = _test(bank, "fixed", "2. Both accounts are in the transaction.")
        if not buggy.findings or fixed.findings:
            raise CrashlineError(
                "the demo should find the bug and pass its twin, and did not. "
                "Run `crashline doctor`."
            )
        say(
            "crashline found the planted bug, and passed the corrected program.", style="bold green"
        )
