"""What the user says of a kernel's file system, and what we know of ext4 and XFS."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from crashline.fs.external.settings import CONTRACT, FSCK, MKFS, Contract
from crashline.settings import Guest, Nvdimm, require
from crashline.util.options import REQUIRED, from_option, group, option

_OPTIONS_BYTES_MAX = 4000


class Usual(NamedTuple):
    """What a type of file system gets unless the user says otherwise."""

    volume_bytes: int = 256 << 20
    mkfs: str | None = None
    fsck: str | None = None
    package: str | None = None
    """Debian's, with those two programs."""
    takes_dax: bool = False


# DAX needs blocks as large as pages. Without the rest, ext4 would go on formatting once mounted.
_EXT4_MKFS = "mkfs.ext4 -qF -b 4096 -E lazy_itable_init=0,lazy_journal_init=0 {pool}"
_EXT4_BYTES_MIN = 16 << 20
_USUAL = {
    "ext4": Usual(32 << 20, _EXT4_MKFS, "e2fsck -fn {pool}", "e2fsprogs", takes_dax=True),
    "xfs": Usual(320 << 20, "mkfs.xfs -qf {pool}", "xfs_repair -nf {pool}", "xfsprogs", True),
}


@dataclass(frozen=True)
class MountedFileSystem:
    type: str = option(
        REQUIRED, "Test this file system of the kernel, in a guest.", "TYPE", name="mount"
    )
    given_options: str = option("", "As for `mount -o`.", "OPTIONS", name="mount-options")
    format_options: str | None = option(
        None, "One mount with these formats the volume, as NOVA's `init` does.", "OPTIONS"
    )
    modules: tuple[Path, ...] = option(
        (), "A kernel module of your own. May repeat.", "FILE", name="module"
    )
    contract: Contract = from_option(CONTRACT, Contract.FSYNC, None)
    given_mkfs: str | None = from_option(MKFS, None, None)
    given_fsck: str | None = from_option(FSCK, None, None)
    guest: Guest = group(default=Guest())

    def __post_init__(self) -> None:
        require(
            re.fullmatch(r"[\w.-]{1,64}", self.type, re.ASCII),
            f"--mount {self.type!r} is not a type of file system. Give one such as ext4.",
        )
        require(
            len(f"{self.given_options}{self.format_options}".encode()) <= _OPTIONS_BYTES_MAX,
            f"the mount options have more than {_OPTIONS_BYTES_MAX:,} bytes. Shorten them.",
        )
        require(
            self.mkfs or self.format_options is not None,
            f"crashline does not know how to format {self.type}. Give --mkfs or --format-options.",
        )
        require(
            self.guest.nvdimm is not Nvdimm.DEVDAX,
            "a DAX device holds no file system. Give --nvdimm fsdax or sector.",
        )
        require(
            self.mkfs != _EXT4_MKFS or self.volume_bytes >= _EXT4_BYTES_MIN,
            "so small a volume of ext4 gets no journal. Give --nvdimm-size 16M or more.",
        )
        for module in self.modules:
            require(module.is_file(), f"--module: there is no file {module}. Check the path.")

    @property
    def usual(self) -> Usual:
        return _USUAL.get(self.type, Usual())

    @property
    def volume_bytes(self) -> int:
        return self.guest.nvdimm_bytes or self.usual.volume_bytes

    @property
    def mkfs(self) -> str | None:
        return self.given_mkfs or self.usual.mkfs

    @property
    def fsck(self) -> str | None:
        return self.given_fsck or self.usual.fsck

    @property
    def options(self) -> str:
        given = self.given_options.split(",")
        names_dax = any(each.partition("=")[0] == "dax" for each in given)
        adds_dax = self.usual.takes_dax and self.guest.nvdimm is Nvdimm.FSDAX and not names_dax
        return ",".join(filter(None, ["dax"] * adds_dax + given))
