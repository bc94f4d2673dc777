"""The options that `fs test` has for any file system other than ours."""

from enum import Enum

from crashline.util.options import Option


class Contract(str, Enum):
    ATOMIC = "atomic"
    FSYNC = "fsync"


CONTRACT = Option(
    "What the file system promises.  [default with --mount: fsync]",
    name="contract",
    annotation=Contract,
    default=None,
)
MKFS = Option("Makes an empty volume in {pool}.", "CMD", "mkfs", annotation=str, default=None)
FSCK = Option("Must pass on {pool} after recovery.", "CMD", "fsck", annotation=str, default=None)
SHARED_NAMES = (CONTRACT.name, MKFS.name, FSCK.name)
