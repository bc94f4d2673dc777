"""`crashline fs conform`."""

from typing import Annotated

import typer

from crashline.commands import options
from crashline.errors import CrashlineError
from crashline.scratch import check_distinct
from crashline.settings import Search


def fs_conform(
    seed: Annotated[
        int, typer.Option("--seed", metavar="N", help="Chooses the schedules and the crashes.")
    ] = Search.seed,
    fault: Annotated[
        str | None,
        typer.Option("--fault", metavar="NAME", help="Check a build with one of `fs faults`."),
    ] = None,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Have TLC find the published protocol's flaws anew.")
    ] = False,
    jobs: options.Jobs = None,
    report: options.ReportPath = None,
) -> None:
    """Check that the file system and its TLA+ model are the same protocol, in both directions."""
    from crashline.fs import faults
    from crashline.fs.conform.checking import conform, deliver_conformance

    search = Search(jobs=jobs, seed=seed)
    if fault is not None:
        faults.find(fault)
        if fresh:
            raise CrashlineError("--fault leaves out the flaws that --fresh finds. Give just one.")
    if report:
        check_distinct(report)
    raise typer.Exit(deliver_conformance(conform(search, fault, fresh=fresh), report))
