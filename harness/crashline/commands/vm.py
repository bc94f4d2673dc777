"""`crashline vm`."""

from pathlib import Path
from typing import Annotated

import typer

from crashline.commands import options
from crashline.settings import On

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
