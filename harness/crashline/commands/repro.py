"""`crashline repro`."""

from pathlib import Path
from typing import Annotated

import typer

from crashline.commands import options
from crashline.scratch import check_distinct
from crashline.terminal import note


def repro(
    trace: options.TracePath,
    finding_id: Annotated[str, typer.Argument(metavar="FINDING_ID", help="From the report.")],
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="IMAGE", help="The image; a folder for several pools."
        ),
    ],
) -> None:
    """Write the crash image of a finding, to run recovery on it in a debugger."""
    from crashline.reproducing import reproduce

    if not output.is_dir():
        check_distinct(output, trace)
    written = reproduce(trace, finding_id.strip(), output)
    if written == [output]:
        note(f"Wrote the crash image to {output}.")
    else:
        note(f"Wrote the crash images. Give the checker: {' '.join(map(str, written))}")
