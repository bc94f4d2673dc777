"""A guest that has booted, kept in the cache. One starts from it in a fraction of a second."""

import os
import shlex
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from crashline.fs.kernel.backing import Backing
from crashline.fs.kernel.guest import Hardware, KernelStoppedError, RunningGuest, request
from crashline.util.digests import digest
from crashline.util.paths import bundled
from crashline.util.terminal import note
from crashline.vm.initramfs import pack
from crashline.vm.kernel import cache_folder, cached
from crashline.vm.modules import CRC_MODULE, NVDIMM_MODULES, modules_to_load
from crashline.vm.qemu import basic_command, boot_seconds_max, find_qemu

_KEPT = 6


@dataclass(frozen=True)
class Snapshot:
    hardware: Hardware
    folder: Path

    @property
    def symbols(self) -> Path:
        """The guest's /proc/kallsyms."""
        return self.folder / "symbols"

    def start(self, backing: Backing, logs: Path, options: Sequence[str] = ()) -> RunningGuest:
        hardware = self.hardware.options(self.folder, is_new=False)
        guest = RunningGuest(backing, logs, [*hardware, "-incoming", "defer", *options])
        guest.migrate("migrate-incoming", f"exec:cat {_devices(self.folder)}")
        return guest


def _devices(folder: Path) -> str:
    return shlex.quote(str(folder / "devices"))


def _boot(hardware: Hardware, folder: Path, work: Path) -> None:
    note("Booting a guest, which later commands will find in the cache...")
    with (
        Backing(hardware.namespace, work) as backing,
        RunningGuest(backing, work, hardware.options(folder, is_new=True)) as guest,
    ):
        try:
            symbols = guest.ask(request("show", "/proc/kallsyms"), boot_seconds_max()).text
        except KernelStoppedError as error:
            raise guest.explain(f"the kernel {error.outcome} as it booted") from None
        (folder / "symbols").write_bytes(symbols)
        guest.migrate("migrate", f"exec:cat >{_devices(folder)}")


def _remove_unused() -> None:
    """Each build of a user's module has a snapshot of its own."""
    with suppress(OSError):
        by_use = sorted(cache_folder().glob("snapshot-*"), key=os.path.getmtime)
        for folder in by_use[:-_KEPT]:
            shutil.rmtree(folder)


def find_snapshot(hardware: Hardware, modules: Sequence[str], own: Sequence[Path]) -> Snapshot:
    """Of a guest that has loaded these of the kernel's modules, and then `own`."""
    agent = bundled("libexec/crashline-agent")
    names = (*NVDIMM_MODULES, CRC_MODULE, *modules)

    def fill(folder: Path, work: Path) -> None:
        files = {"init": agent.read_bytes()} | modules_to_load(hardware.kernel, names, own)
        (folder / "initramfs").write_bytes(pack(files))
        _boot(hardware, folder, work)

    builds = [os.path.getmtime(path) for path in (find_qemu(), hardware.kernel / "kernel")]  # noqa: PTH204
    command = [*basic_command(Path(), "tcg", 0), *hardware.options(Path(), is_new=True)]
    key = digest(agent, names, *own, builds, command, hardware.namespace)
    (folder := cached(f"snapshot-{key[:16]}", fill)).touch()
    _remove_unused()
    return Snapshot(hardware, folder)
