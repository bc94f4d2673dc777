"""`crashline fs test`."""

from collections.abc import Mapping
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from crashline.commands import options
from crashline.commands import stranger_options as other
from crashline.errors import CrashlineError
from crashline.scratch import check_distinct
from crashline.settings import On, Search


class Crash(str, Enum):
    POWER = "power"
    PROCESS = "process"


def _refuse(given: Mapping[str, object], mode: str) -> None:
    for flag in filter(given.get, given):
        raise CrashlineError(f"{flag} does not work with {mode}. Leave it out.")


def fs_test(
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="[WORKLOAD]...", help="Workload files to run.")
    ] = None,
    seq: Annotated[
        int | None,
        typer.Option("--seq", metavar="N", help="Every sequence of N operations.  [default: 1]"),
    ] = None,
    random: Annotated[
        int | None, typer.Option("--random", metavar="N", help="N longer workloads, by --seed.")
    ] = None,
    weights: Annotated[
        Path | None,
        typer.Option("--weights", metavar="FILE", help="Their mix of calls, from `profile`."),
    ] = None,
    applications: Annotated[
        bool, typer.Option("--applications", help="What git, tar and SQLite really do.")
    ] = False,
    fault: Annotated[
        str | None,
        typer.Option(
            "--fault", metavar="NAME", help="Seed one of `fs faults`, and pick workloads for it."
        ),
    ] = None,
    crash: Annotated[
        Crash | None,
        typer.Option(
            "--crash", help="Fail the power, or kill and stop processes.  [default: power]"
        ),
    ] = None,
    search: options.Kind = Search.kind,
    jobs: options.Jobs = None,
    timeout: options.Timeout = Search.timeout,
    max_states: Annotated[
        int | None,
        typer.Option("--max-states", metavar="N", help="At one crash point.  [default: 128]"),
    ] = None,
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
    shard: options.ShardOption = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on from where this campaign was stopped.")
    ] = False,
    preload: other.Preload = None,
    at: other.At = None,
    pool: other.Pool = None,
    contract: other.ContractOption = None,
    volatile: options.Volatile = None,
    mkfs: other.Mkfs = None,
    recover: other.Recover = None,
    fsck: other.Fsck = None,
) -> None:
    """Crash the file system in many workloads, and hold what recovers to its contract."""
    from crashline.cluster.spread import spread
    from crashline.fs import faults
    from crashline.fs.campaign import Campaign
    from crashline.fs.choice import Choice, application_workloads
    from crashline.fs.driver import Driver
    from crashline.fs.spreading import run_spread
    from crashline.fs.verdict import deliver_campaign
    from crashline.fs.weights import load_weights

    picked = application_workloads() if applications else ()
    choice = Choice(
        tuple(files or ()), seq, random, picked, load_weights(weights) if weights else None
    )
    seeded = None if fault is None else faults.find(fault)
    if seeded and choice == Choice():
        choice, depth = Choice(picked=tuple(seeded.workloads())), max(depth, seeded.depth)
        if seeded.script and crash is Crash.POWER:
            raise CrashlineError(f"{fault} shows only among processes. Leave out --crash power.")
        crash = Crash.PROCESS if seeded.script else crash
    settings = Search(search, jobs, timeout, max_states, None, seed, depth, domain, tear)
    if report:
        check_distinct(report, *files or (), *filter(None, (weights, pool, preload)))
    campaign = Campaign(Driver(fault), settings)
    guest = options.guest(on, nvdimm, nvdimm_size, kernel)
    given = {"--on qemu": guest, "--scheduler": scheduler, "--shard": shard, "--resume": resume}
    if stranger := other.stranger(preload, at, pool, contract, volatile, mkfs, recover, fsck):
        from crashline.fs.strangers.campaign import run_stranger

        _refuse(given | {"--fault": fault, "--crash process": crash is Crash.PROCESS}, "--preload")
        result = run_stranger(stranger, choice, settings)
        raise typer.Exit(deliver_campaign(result, report, require_exhaustive=require_exhaustive))
    if crash is Crash.PROCESS:
        from crashline.fs.process.campaign import run_processes
        from crashline.fs.process.scenarios import chosen
        from crashline.fs.process.verdict import deliver_processes

        _refuse(given | {"--weights": weights, "--applications": applications}, "--crash process")
        result = run_processes(chosen(choice), campaign)
        raise typer.Exit(deliver_processes(result, report, require_exhaustive=require_exhaustive))
    division = spread(
        scheduler,
        shard,
        has_report=bool(report),
        require_exhaustive=require_exhaustive,
        in_guest=bool(guest),
    )
    if guest and resume:
        raise CrashlineError("--resume does not work in a guest. Leave out --on qemu.")
    if guest:
        from crashline.fs.guest import run_in_guest

        result = run_in_guest(choice, campaign, guest)
    else:
        result = run_spread(choice, campaign, division, resume=resume)
    raise typer.Exit(deliver_campaign(result, report, require_exhaustive=require_exhaustive))
