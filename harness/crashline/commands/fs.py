"""`crashline fs`."""

import time
from pathlib import Path
from typing import Annotated

import typer

from crashline.commands import options
from crashline.errors import CrashlineError, ExitStatus
from crashline.fs.waits import Policy
from crashline.scratch import check_distinct
from crashline.terminal import counted, note, say

fs = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    help="Make, check and use volumes of libsimurghfs, the file system under test.",
)

Pool = Annotated[Path, typer.Argument(metavar="POOL", help="A file or a DAX device.")]


@fs.command()
def mkfs(
    pool: Pool,
    size: Annotated[
        str | None,
        typer.Option("--size", metavar="SIZE", help="Such as 64M.  [default: the pool's size]"),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Erase what the pool holds.")] = False,
) -> None:
    """Make an empty volume."""
    from crashline.fs import library

    if size is None and not pool.exists():
        raise CrashlineError(f"there is no {pool} to take the size from. Give --size, such as 64M.")
    library.mkfs(pool, 0 if size is None else library.parse_size(size), overwrite=force)
    note(f"Made an empty volume in {pool}.")


@fs.command()
def fsck(pool: Pool, report: options.ReportPath = None) -> None:
    """Check a volume without changing it. Exits with 1 unless it is clean."""
    from crashline.fs import library

    if report:
        check_distinct(report, pool)
    start = time.monotonic()
    census = library.fsck(pool)
    if report:
        from crashline.fs.reporting import census_report

        census_report(census, time.monotonic() - start).write(report)
    for problem in census.problems:
        text = problem.text.replace("\n", "\\n")
        say(f"{'damage' if problem.is_damage else 'leftover'}: {text}")
    if unlisted := census.damage + census.leftovers - len(census.problems):
        say(f"... and {unlisted:,} more")
    directories = f"{census.directories:,} director{'y' if census.directories == 1 else 'ies'}"
    say(
        f"{directories}, {counted(census.files, 'file')}, "
        f"{counted(census.symlinks, 'symbolic link')}; "
        f"{census.free_blocks:,} of {census.blocks:,} blocks free"
    )
    if census.damage:
        say("FAIL: the volume is corrupt. Restore it from a copy.", style="red")
    elif census.leftovers:
        say("FAIL: the volume needs recovery: `crashline fs exec POOL -- true`.", style="red")
    else:
        say("PASS: the volume is clean.", style="green")
    raise typer.Exit(ExitStatus.PASS if census.clean else ExitStatus.FINDINGS)


@fs.command()
def faults(
    drops: Annotated[
        bool, typer.Option("--drops", help="List those that drop one flush or fence instead.")
    ] = False,
) -> None:
    """List the faults that `fs test --fault` can seed."""
    from crashline.fs import faults as catalogue

    listed = catalogue.drops() if drops else list(catalogue.FAULTS.values())
    width = max(len(fault.name) for fault in listed)
    for fault in listed:
        say(f"{fault.name:<{width}}  {fault.about}")


@fs.command("exec")
def exec_(
    pool: Pool,
    command: Annotated[
        list[str] | None, typer.Argument(metavar="-- CMD...", help="The program to run.")
    ] = None,
    at: Annotated[
        str, typer.Option("--at", metavar="PREFIX", help="Where the volume appears.")
    ] = "/pmfs",
    relaxed_writes: Annotated[
        bool, typer.Option("--relaxed-writes", help="Let overwrites of one file run at once.")
    ] = False,
    wait: Annotated[
        Policy, typer.Option("--wait", help="How to wait for a lock.")
    ] = Policy.ADAPTIVE,
    counters: Annotated[
        bool, typer.Option("--counters", help="At the end, print how locks were waited for.")
    ] = False,
    protect: Annotated[
        bool, typer.Option("--protect", help="Make stray accesses to the volume fault, or refuse.")
    ] = False,
) -> None:
    """Run a program with the volume under a prefix, and exit as it does."""
    from crashline.fs.preloading import checked_prefix, execute, host_state

    if not command:
        raise CrashlineError("there is no program to run. Put one after --.")
    prefix = checked_prefix(at, pool)
    before = host_state(prefix)
    if before:
        note(f"Warning: {prefix} exists on the host, where calls that are not carried will land.")
    status = execute(
        pool,
        prefix,
        command,
        relaxed_writes=relaxed_writes,
        wait=wait,
        counters=counters,
        protect=protect,
    )
    if changed := [path for path, at in host_state(prefix).items() if before.get(path) != at]:
        note(f"Warning: {changed[-1]} was written on the host, not in the volume.")
    raise typer.Exit(status)
