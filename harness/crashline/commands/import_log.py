"""`crashline import`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from crashline.commands import options
from crashline.scratch import check_distinct
from crashline.terminal import note


def import_log(
    log: Annotated[
        Path, Argument(metavar="PMEMCHECK_LOG", help="From --log-stores=yes; may be compressed.")
    ],
    pool: Annotated[
        list[str], Option("--pool", metavar="INITIAL_IMAGE", help="The pool before the logged run.")
    ],
    output: Annotated[Path, Option("--output", "-o", metavar="TRACE", help="The trace.")],
    file: Annotated[
        str | None,
        Option("--file", metavar="PATH", help="The pool's path in the log, if that has several."),
    ] = None,
) -> None:
    """Turn a pmemcheck store log into a trace."""
    from crashline.pmemcheck import importing
    from crashline.recording import describe_tally

    image = Path(options.once("--pool", pool) or "")
    check_distinct(output, log, image)
    found = importing.import_log(log, image, output, file=file)
    note(f"Imported {describe_tally(found.stores, found.flushes, found.fences)} into {output}.")
    note(importing.LIMITS)
    for warning in found.warnings:
        note(f"warning: {warning}", style="yellow")
