"""`crashline run`."""

from pathlib import Path
from typing import Annotated

import typer

from crashline.commands import options
from crashline.scratch import check_distinct
from crashline.settings import On, Search


def run(
    pool: options.Pool,
    workload: options.Workload = None,
    setup: options.Setup = None,
    op_function: options.OpFunction = None,
    annotations: options.Annotations = False,
    alias: options.As = None,
    volatile: options.Volatile = None,
    schedules: options.Schedules = None,
    check: options.Check = None,
    check_lib: options.CheckLib = None,
    observe: options.Observe = None,
    ignore_lines: options.IgnoreLines = None,
    unordered: options.Unordered = False,
    oracle_stdin: options.OracleStdin = None,
    search: options.Kind = Search.kind,
    jobs: options.Jobs = None,
    timeout: options.Timeout = Search.timeout,
    max_states: options.MaxStates = None,
    time_limit: options.TimeLimit = None,
    seed: options.Seed = Search.seed,
    depth: options.Depth = Search.depth,
    domain: options.DomainOption = Search.domain,
    tear: options.TearOption = Search.tear,
    require_exhaustive: options.RequireExhaustive = False,
    report: options.ReportPath = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="TRACE",
            help="Keep the trace here.  [default: in this folder, if there are findings]",
        ),
    ] = None,
    on: options.OnOption = On.HOST,
    nvdimm: options.NvdimmOption = None,
    nvdimm_size: options.NvdimmSize = None,
    kernel: options.Kernel = None,
) -> None:
    """Record a workload, then check every state that a crash could leave."""
    from crashline.running import record_and_replay
    from crashline.verdict import deliver

    target = options.target(
        pool, workload, setup, op_function, annotations, alias, volatile, schedules, seed, domain
    )
    oracle = options.oracle(check, check_lib, observe, ignore_lines, unordered, oracle_stdin)
    settings = Search(search, jobs, timeout, max_states, time_limit, seed, depth, domain, tear)
    if output:
        check_distinct(output, *map(Path, target.pools))
    if report:
        check_distinct(report, *map(Path, target.pools), *([output] if output else []))
    if guest := options.guest(on, nvdimm, nvdimm_size, kernel):
        from crashline.vm import api

        result = api.run(target, oracle, settings, guest, output)
    else:
        result = record_and_replay(target, oracle, settings, output)
    raise typer.Exit(deliver(result, report, require_exhaustive=require_exhaustive))
