"""`crashline lint`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from crashline.commands import options
from crashline.errors import CrashlineError
from crashline.scratch import check_distinct
from crashline.settings import Domain, Target


def lint(
    subject: Annotated[
        list[str] | None,
        Argument(metavar="TRACE | -- WORKLOAD...", help="A trace, or with --pool a program."),
    ] = None,
    pool: Annotated[
        list[str] | None, Option("--pool", metavar="FILE", help="The file that is mapped.")
    ] = None,
    setup: options.Setup = None,
    op_function: options.OpFunction = None,
    alias: options.As = None,
    volatile: options.Volatile = None,
    schedules: options.Schedules = None,
    seed: options.Seed = 0,
    _annotations: Annotated[bool, Option("--annotations", hidden=True)] = True,
    suppressions: Annotated[
        list[Path] | None,
        Option("--suppressions", metavar="FILE", help="Findings to accept, in TOML. May repeat."),
    ] = None,
    strict: Annotated[bool, Option("--strict", help="Warnings about speed fail too.")] = False,
    tx_only: Annotated[
        bool, Option("--tx-only", help="Every store must be in a transaction.")
    ] = False,
    domain: options.DomainOption = Domain.ADR,
    report: options.ReportPath = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="TRACE", help="Keep the trace here.")
    ] = None,
) -> None:
    """Find missing and wasted flushes and fences, with no checker."""
    from crashline.pmemcheck import lint as linting
    from crashline.pmemcheck.lint_output import deliver_lint
    from crashline.pmemcheck.suppressions import load_suppressions

    source: Target | Path
    if pool:
        source = options.target(
            pool, subject, setup, op_function, True, alias, volatile, schedules, seed, domain
        )
    elif (
        subject
        and len(subject) == 1
        and not (setup or op_function or output or alias or volatile or schedules)
    ):
        source = Path(subject[0])
    else:
        raise CrashlineError("give either one TRACE, or --pool FILE and a workload after `--`.")
    inputs = [
        *(map(Path, source.pools) if isinstance(source, Target) else [source]),
        *(suppressions or []),
    ]
    if output:
        check_distinct(output, *inputs)
    if report:
        check_distinct(report, *inputs, *([output] if output else []))
    result = linting.lint(
        source,
        suppressions=[rule for path in suppressions or [] for rule in load_suppressions(path)],
        strict=strict,
        transactions_only=tx_only,
        domain=domain,
        output=output,
    )
    raise typer.Exit(deliver_lint(result, report))
