"""`crashline gate`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from crashline.commands import options
from crashline.errors import CrashlineError, ExitStatus
from crashline.paths import bundled
from crashline.scratch import atomic_output, check_distinct, check_writable
from crashline.terminal import say

_NO_REASON = "Accepted with --update-baseline, with no reason given."


def _write_starter(path: Path) -> None:
    if path.exists():
        raise CrashlineError(f"{path} is already there. Edit it, or name another with --config.")
    with atomic_output(path) as partial:
        partial.write_bytes(bundled("gate/starter.toml").read_bytes())
    say(f"Wrote {path}. Put your program in it, then run `crashline gate --update-baseline`.")


def gate(
    names: Annotated[
        list[str] | None, Argument(metavar="[CHECK]...", help="Run only these checks.")
    ] = None,
    config: Annotated[Path, Option("--config", metavar="FILE", help="The checks.")] = Path(
        "crashline.toml"
    ),
    init: Annotated[bool, Option("--init", help="Write a starter file, and stop.")] = False,
    update_baseline: Annotated[
        bool, Option("--update-baseline", help="Accept the findings and coverage of this run.")
    ] = False,
    reason: Annotated[
        str | None, Option("--reason", metavar="TEXT", help="Why the new findings are accepted.")
    ] = None,
    traces: Annotated[
        Path, Option("--traces", metavar="FOLDER", help="Where traces with findings are kept.")
    ] = Path("crashline-traces"),
    report: options.ReportPath = None,
) -> None:
    """Run the checks of crashline.toml, and fail on what is worse than the baseline."""
    from crashline.gate import gating
    from crashline.gate.config import load_config

    if init:
        if names or update_baseline or report:
            raise CrashlineError("--init checks nothing. Give it no other option but --config.")
        _write_starter(config)
        return
    if reason is not None and not (update_baseline and reason.strip()):
        raise CrashlineError("--reason is text for --update-baseline to write. Give both.")
    loaded = load_config(config)
    if update_baseline:
        check_writable(loaded.baseline)
    if report:
        check_distinct(report, config, loaded.baseline)
    accept_for = (reason or _NO_REASON) if update_baseline else None
    result = gating.gate(loaded, names or [], traces, accept_for)
    try:
        gating.print_verdict(result)
    finally:
        if report:
            result.write(report)
    raise typer.Exit(ExitStatus.FINDINGS if result.verdict == "fail" else ExitStatus.PASS)
