"""An empty volume of a kernel's file system, and the guest that mounts it."""

import pickle
import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from crashline.fs.campaign.driver import encode, seeded
from crashline.fs.kernel.backing import Backing
from crashline.fs.kernel.guest import (
    STILL_MOUNTED,
    TRANSLATION_SECONDS,
    Hardware,
    KernelStoppedError,
    RunningGuest,
    request,
)
from crashline.fs.kernel.recovering import Outcome, Recoverer, Recovery, serve, tools_environment
from crashline.fs.kernel.settings import MountedFileSystem
from crashline.fs.kernel.snapshot import Snapshot, find_snapshot
from crashline.fs.posix.trees import parse_output
from crashline.fs.posix.workload import Call
from crashline.sandbox.oracle_settings import with_pools
from crashline.settings import Domain, Oracle, Search
from crashline.util.errors import CrashlineError
from crashline.util.processes import python_calling, run_captured
from crashline.util.scratch import scratch_folder
from crashline.util.shell import fill_script
from crashline.util.terminal import tail
from crashline.vm.kernel import find_kernel
from crashline.vm.nvdimm import Namespace, whole_huge_pages
from crashline.vm.qemu import find_qemu

_MKFS_SECONDS_MAX = 600
_USED_BYTES = 64 << 20
"""About how much the scratch files of one batch hold."""


def _check_tools(file_system: MountedFileSystem) -> None:
    usual = file_system.usual
    for script in {usual.mkfs, usual.fsck} & {file_system.mkfs, file_system.fsck} - {None}:
        program = str(script).split()[0]
        if not shutil.which(program, path=tools_environment()["PATH"]):
            raise CrashlineError(
                f"{program} is not on PATH. Run `sudo apt-get install {usual.package}`."
            )


def _snapshot_for(file_system: MountedFileSystem, search: Search) -> Snapshot:
    find_qemu()
    guest = file_system.guest
    size = whole_huge_pages(file_system.volume_bytes)
    hardware = Hardware(
        find_kernel(guest.kernel), Namespace(guest.nvdimm, size), search.domain is Domain.EADR
    )
    driver = "ext4" if file_system.type in ("ext2", "ext3") else file_system.type
    return find_snapshot(hardware, [driver], file_system.modules)


class Volume(ExitStack):
    can_remount = True
    errors_of_bypass: tuple[int, ...] = ()

    def __init__(self, file_system: MountedFileSystem, search: Search, folder: Path) -> None:
        super().__init__()
        _check_tools(file_system)
        self._file_system, self.folder = file_system, folder
        self.timeout = search.timeout + TRANSLATION_SECONDS
        self.snapshot = _snapshot_for(file_system, search)
        self.empty = folder / "empty"
        self.mounting = request("mount", file_system.type, file_system.options)
        self._backing = self.enter_context(Backing(self.snapshot.hardware.namespace, folder))
        self._guest: RunningGuest | None = None

    def _ask(self, encoded: bytes) -> tuple[int, str]:
        if not self._guest:
            self._guest = self.enter_context(self.snapshot.start(self._backing, self.folder))
        try:
            result, text = self._guest.ask(encoded, self.timeout)
        except KernelStoppedError:
            self._guest = None
            raise
        if result == STILL_MOUNTED:
            self._guest.close()
            self._guest = None
        return result, text.decode(errors="backslashreplace")

    def _run_mkfs(self, script: str) -> None:
        command = ["/bin/sh", "-c", fill_script(script, str(self.empty))]
        try:
            status, printed = run_captured(command, tools_environment(), _MKFS_SECONDS_MAX)
        except TimeoutError:
            raise CrashlineError("--mkfs hangs. Make it end by itself first.") from None
        if status != 0:
            raise CrashlineError(f"--mkfs failed. Make it succeed first.{tail(printed)}")
        if not self.empty.is_file() or self.empty.stat().st_size != self._backing.volume_bytes:
            raise CrashlineError(
                f"--mkfs must keep the size of {{pool}}, {self._backing.volume_bytes >> 20}M. "
                "Set that with --nvdimm-size."
            )
        # XFS fills its log with zeros, which every run would copy.
        run_captured(["fallocate", "--dig-holes", str(self.empty)], tools_environment())

    def _format_by_mounting(self, options: str) -> None:
        self._backing.load(self.empty)
        try:
            for each in (request("mount", self._file_system.type, options), request("unmount")):
                result, problem = self._ask(each)
                if result != 0:
                    break
        except KernelStoppedError as stop:
            result, problem = -1, stop.log
        if result != 0:
            raise CrashlineError(f"--format-options failed. Check them.{tail(problem)}")
        self._backing.save(self.empty)

    def format(self) -> None:
        with self.empty.open("wb") as file:
            file.truncate(self._backing.volume_bytes)
        if script := self._file_system.mkfs:
            self._run_mkfs(with_pools(script, 1))
        if self._file_system.format_options is not None:
            self._format_by_mounting(self._file_system.format_options)

    @property
    def _recovery(self) -> Recovery:
        file_system = self._file_system
        inspection = request("inspect", file_system.type, file_system.options)
        fsck = file_system.fsck and with_pools(file_system.fsck, 1)
        return Recovery(self.snapshot, inspection, fsck, self.timeout)

    def check_recovery(self) -> None:
        """A mistake in the options must not pass for a finding."""
        with scratch_folder(_USED_BYTES) as folder, Recoverer(self._recovery, folder) as recoverer:
            outcome, text = recoverer.run(self.empty)
        problem = tail(text.decode(errors="backslashreplace"))
        if outcome == Outcome.FSCK_FAILED:
            raise CrashlineError(f"--fsck fails with no crash. Make it succeed first.{problem}")
        if outcome != Outcome.RECOVERED:
            raise CrashlineError(
                f"with no crash, the volume cannot be mounted as {self._file_system.type}, listed "
                f"and given a file. Check --mkfs, --mount-options and --module.{problem}"
            )
        if len(parse_output(text).tree) > 1:
            raise CrashlineError("the new volume is not empty. Have --mkfs make an empty one.")

    def run_unrecorded(self, calls: Sequence[Call]) -> list[int]:
        """If the kernel stops, there are fewer results than calls."""
        self._backing.load(self.empty)
        results = []
        try:
            self._ask(self.mounting)
            for pair in seeded(calls):
                results.append(self._ask(encode(*pair))[0])
            self._ask(request("unmount"))
        except KernelStoppedError:
            pass
        return results

    def oracle(self) -> Oracle:
        (settings := self.folder / "recovery").write_bytes(pickle.dumps(self._recovery))
        command = shlex.join([*python_calling(serve), str(settings)])
        return Oracle(observe=f"{command} {{pool}}", serves_runs=True)


@contextmanager
def formatted_volume(file_system: MountedFileSystem, search: Search) -> Iterator[Volume]:
    with scratch_folder(_USED_BYTES) as folder, Volume(file_system, search, folder) as volume:
        volume.format()
        yield volume
