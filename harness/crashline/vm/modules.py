"""A kernel's modules, and the order in which they load."""

import gzip
import lzma
import re
import subprocess
import zlib
from collections.abc import Iterable
from pathlib import Path

from crashline.util.errors import CrashlineError
from crashline.util.programs import ELF_MAGIC

NVDIMM_MODULES = ("virtio_pci", "virtio_console", "nd_pmem", "nfit")
"""What every guest needs: its channel to the host, and the NVDIMM as a block device."""
CRC_MODULE = "crc32c_generic"
"""Most file systems ask for it only once they are loaded, so none lists it as a dependency."""


def module_files(folder: Path) -> dict[str, Path]:
    return {path.name.partition(".")[0].replace("-", "_"): path for path in folder.rglob("*.ko*")}


def _read_module(path: Path) -> bytes:
    try:
        if path.suffix == ".zst":
            return subprocess.run(["zstd", "-dcq", path], stdout=subprocess.PIPE).stdout
        data = path.read_bytes()
        if path.suffix == ".xz":
            return lzma.decompress(data)
        return gzip.decompress(data) if path.suffix == ".gz" else data
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise CrashlineError(f"cannot read the module {path}: {error}. Give it unpacked.") from None


def module_name(path: Path) -> str:
    """The name by which the kernel knows it, whatever its file is called."""
    data = _read_module(path)
    found = re.search(rb"\0name=(\w+)\0vermagic=", data) or re.search(rb"\0name=(\w+)\0", data)
    if not (found and data.startswith(ELF_MAGIC)):
        raise CrashlineError(f"{path} is not a kernel module. Give its .ko file.")
    return found[1].decode()


def modules_to_load(
    kernel: Path, names: Iterable[str], own: Iterable[Path] = ()
) -> dict[str, bytes]:
    """The named modules of that kernel's folder, then `own`, each after those that it needs.

    The keys are paths for an initramfs, which sort in that order. A module that is not there is
    taken to be built in. One of `own` takes the place of the kernel's of the same name.
    """
    given: dict[str, Path] = {}
    for path in own:
        if (other := given.setdefault(module_name(path), path)) != path:
            raise CrashlineError(f"{other} and {path} are builds of one module. Give just one.")
    files = module_files(kernel) | given
    ordered: dict[str, bytes] = {}

    def add(name: str) -> None:
        if path := files.pop(name.replace("-", "_"), None):
            data = _read_module(path)
            needs = re.search(rb"\0depends=([\w,-]*)\0", data)
            for other in needs[1].decode().split(",") if needs else ():
                add(other)
            ordered[f"modules/{len(ordered):03}-{name}.ko"] = data

    for name in (*names, *given):
        add(name)
    return ordered
