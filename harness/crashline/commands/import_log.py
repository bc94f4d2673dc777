"""`crashline import`."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from crashline.errors import CrashlineError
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
        list[str] | None,
        Option("--file", metavar="PATH", help="Each pool's path in the log, if that has several."),
    ] = None,
) -> None:
    """Turn a pmemcheck store log into a trace."""
    from crashline.pmemcheck import importing
    from crashline.recording import describe_tally

    images, files = [Path(each) for each in pool], file or []
    if len(set(files)) != len(files) or (len(files) or 1) != len(images):
        raise CrashlineError("each --pool needs a --file of its own. Give them in the same order.")
    check_distinct(output, log, *images)
    others = list(zip(images[1:], files[1:], strict=True))
    found = importing.import_log(
        log, images[0], output, file=next(iter(files), None), others=others
    )
    if left_out := [
        os.fsdecode(path) for path in found.files if files and os.fsdecode(path) not in files
    ]:
        note(f"warning: Left out: the stores to {', '.join(left_out[:8])}.", style="yellow")
    note(f"Imported {describe_tally(found.stores, found.flushes, found.fences)} into {output}.")
    note(importing.LIMITS)
    for warning in found.warnings:
        note(f"warning: {warning}", style="yellow")
