"""`crashline replay`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from crashline.commands import options
from crashline.errors import CrashlineError
from crashline.scratch import check_distinct
from crashline.settings import On, Search


def replay(
    trace: options.TracePath,
    check: options.Check = None,
    check_lib: options.CheckLib = None,
    observe: options.Observe = None,
    ignore_lines: options.IgnoreLines = None,
    unordered: options.Unordered = False,
    oracle_stdin: options.OracleStdin = None,
    volatile: options.Volatile = None,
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
    on: options.OnOption = On.HOST,
    nvdimm: options.NvdimmOption = None,
    nvdimm_size: options.NvdimmSize = None,
    kernel: options.Kernel = None,
    scheduler: options.Scheduler = None,
    upload: Annotated[
        list[Path] | None,
        typer.Option("--upload", metavar="FILE", help="Send this to the workers. May repeat."),
    ] = None,
    shard: options.ShardOption = None,
) -> None:
    """Check every state that a crash could leave in a recorded trace."""
    from crashline import replaying
    from crashline.cluster.spread import spread
    from crashline.report import Report
    from crashline.schedules import check_each, traces_in
    from crashline.trace import Trace
    from crashline.verdict import attach_trace, deliver

    oracle = options.oracle(
        check, check_lib, observe, ignore_lines, unordered, oracle_stdin, volatile
    )
    settings = Search(search, jobs, timeout, max_states, time_limit, seed, depth, domain, tear)
    traces = traces_in(trace)
    if report:
        check_distinct(report, *traces, *(Path(pool.path) for pool in Trace(traces[0]).info.pools))
    guest = options.guest(on, nvdimm, nvdimm_size, kernel)
    division = spread(
        scheduler,
        shard,
        has_report=bool(report),
        require_exhaustive=require_exhaustive,
        in_guest=bool(guest),
    )
    if upload and not scheduler:
        raise CrashlineError("--upload sends files to a cluster. Add --scheduler.")

    def replay_one(path: Path, left: Search) -> Report:
        one = replaying.replay(path, oracle, left)
        attach_trace(one, path)
        return one

    if traces != [trace]:
        if division or guest:
            raise CrashlineError(f"{trace} holds several traces. In this way, replay one of them.")
        result = check_each((partial(replay_one, path) for path in traces), settings)
        raise typer.Exit(deliver(result, report, require_exhaustive=require_exhaustive))
    if division:
        from crashline.cluster.replays import replay_spread

        result = replay_spread(trace, oracle, settings, division, upload or [])
    elif guest:
        from crashline.vm import api

        result = api.replay(trace, oracle, settings, guest)
    else:
        result = replaying.replay(trace, oracle, settings)
    attach_trace(result, trace)
    raise typer.Exit(deliver(result, report, require_exhaustive=require_exhaustive))
