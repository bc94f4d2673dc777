"""`crashline vm`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from crashline.commands import options
from crashline.scratch import check_distinct
from crashline.settings import Guest, Nvdimm, On
from crashline.terminal import counted, say

if TYPE_CHECKING:
    from crashline.report import Report

vm = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    help="Use the Linux guest with an emulated NVDIMM that --on qemu boots.",
)


@vm.command()
def shell(
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- CMD...]", help="Runs in place of a shell. It may use {pool}."),
    ] = None,
    pool: Annotated[
        Path | None,
        typer.Option("--pool", metavar="FILE", help="Copied to the NVDIMM, and never changed."),
    ] = None,
    nvdimm: options.NvdimmOption = None,
    nvdimm_size: options.NvdimmSize = None,
    kernel: options.Kernel = None,
) -> None:
    """Open a shell in the guest, and exit as it does. $POOL is on the NVDIMM."""
    from crashline.vm.shell import open_shell

    guest = options.guest(On.QEMU, nvdimm, nvdimm_size, kernel)
    assert guest
    raise typer.Exit(open_shell(guest, pool, command or []))


def _print_pulls(report: "Report") -> None:
    from crashline.verdict import print_findings

    print_findings(report.model_copy(update={"checked_on": None}))
    if report.findings:
        say(f"FAIL: {counted(len(report.findings), 'finding')}.", style="bold red")
    else:
        say("PASS: every acknowledged call is there after a new boot.", style="bold green")
    say(
        f"{counted(report.crash_points or 0, 'pull')} of the plug, after "
        f"{counted(report.operations or 0, 'call')} in all. QEMU loses no cache lines, so this "
        "does not test flushes and fences; `crashline fs test` does."
    )
    say(f"({report.checked_on}; {report.seconds:.1f} s)", style="dim")


@vm.command("pull-plug")
def pull_plug(
    pulls: Annotated[int, typer.Option("--pulls", metavar="N", help="Each costs a boot.")] = 1,
    seed: Annotated[int, typer.Option("--seed", metavar="N", help="For the workloads.")] = 0,
    nvdimm: options.NvdimmOption = None,
    kernel: options.Kernel = None,
    report: options.ReportPath = None,
) -> None:
    """Kill QEMU while libsimurghfs is at work, boot again, and check what was acknowledged."""
    from crashline.fs.plug import pull_plugs
    from crashline.verdict import deliver

    if report:
        check_distinct(report, *([kernel] if kernel else []))
    result = pull_plugs(Guest(nvdimm or Nvdimm.FSDAX, kernel), pulls, seed)
    raise typer.Exit(deliver(result, report, require_exhaustive=False, printer=_print_pulls))
