"""`crashline repro`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from crashline.commands import options
from crashline.scratch import atomic_output, check_distinct
from crashline.terminal import note


def repro(
    trace: options.TracePath,
    finding_id: Annotated[str, typer.Argument(metavar="FINDING_ID", help="From the report.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="IMAGE", help="The image.")],
) -> None:
    """Write the crash image of a finding, to run recovery on it in a debugger."""
    from crashline.trace import Trace

    check_distinct(output, trace)
    opened = Trace(trace)
    with atomic_output(output, streams=False) as partial:
        opened.native.write_image(
            os.fsencode(finding_id.strip()), os.fsencode(partial), os.fsencode(output)
        )
    note(f"Wrote the crash image to {output}.")
