"""`crashline record`."""

from pathlib import Path
from typing import Annotated

import typer

from crashline.commands import options
from crashline.scratch import check_distinct
from crashline.settings import Domain, On
from crashline.terminal import note


def record(
    pool: options.Pool,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="TRACE", help="The trace.")],
    workload: options.Workload = None,
    setup: options.Setup = None,
    op_function: options.OpFunction = None,
    annotations: options.Annotations = False,
    alias: options.As = None,
    volatile: options.Volatile = None,
    schedules: options.Schedules = None,
    seed: options.Seed = 0,
    domain: options.DomainOption = Domain.ADR,
    on: options.OnOption = On.HOST,
    nvdimm: options.NvdimmOption = None,
    nvdimm_size: options.NvdimmSize = None,
    kernel: options.Kernel = None,
) -> None:
    """Record a workload's stores, flushes and fences in a trace."""
    from crashline import recording

    target = options.target(
        pool, workload, setup, op_function, annotations, alias, volatile, schedules, seed, domain
    )
    is_folder = (target.schedules or 1) > 1
    if not is_folder:
        check_distinct(output, *map(Path, target.pools))
    if guest := options.guest(on, nvdimm, nvdimm_size, kernel):
        from crashline.vm import api

        told = api.record(target, output, guest)
    elif is_folder:
        from crashline.schedules import record_schedules

        told = record_schedules(target, output)
    else:
        told = recording.record(target, output)
    note(f"Recorded {told} in {output}.")
