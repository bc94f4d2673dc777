"""The options with which `fs test` takes somebody else's file system."""

from pathlib import Path
from typing import Annotated

from typer import Option

from crashline.errors import CrashlineError
from crashline.fs.strangers.settings import Contract, Stranger

Preload = Annotated[
    Path | None, Option("--preload", metavar="LIB", help="Test this file system in place of ours.")
]
At = Annotated[str | None, Option("--at", metavar="PREFIX", help="Where LIB shows its volume.")]
Pool = Annotated[Path | None, Option("--pool", metavar="FILE", help="The file that LIB maps.")]
ContractOption = Annotated[Contract | None, Option("--contract", help="What LIB promises.")]
Mkfs = Annotated[str | None, Option("--mkfs", metavar="CMD", help="Makes an empty volume.")]
Recover = Annotated[str | None, Option("--recover", metavar="CMD", help="Runs after each crash.")]
Fsck = Annotated[str | None, Option("--fsck", metavar="CMD", help="Must pass after recovery.")]


def stranger(
    preload: Path | None,
    at: str | None,
    pool: Path | None,
    contract: Contract | None,
    volatile: list[str] | None,
    *commands: str | None,
) -> Stranger | None:
    if preload and at and pool and contract:
        return Stranger(preload, at, pool, contract, tuple(volatile or ()), *commands)
    if any(value is not None for value in (preload, at, pool, contract, volatile, *commands)):
        raise CrashlineError(
            "another file system needs --preload, --at, --pool and --contract. Give all four."
        )
    return None
