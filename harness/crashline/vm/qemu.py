"""One QEMU process: its command line, its console and its end."""

import fcntl
import os
import re
import shutil
import socket
import subprocess
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from crashline.util.errors import CrashlineError
from crashline.util.processes import runner
from crashline.vm.nvdimm import Layout

_PROGRAM = "qemu-system-x86_64"
_KVM_GET_API_VERSION, _KVM_API_VERSION = 0xAE00, 12
_CONSOLE_LINES = 20
# All but the first line spare the emulated processor some work.
KERNEL_ARGUMENTS = (
    "console=ttyS0 quiet panic=-1 oops=panic "
    "mitigations=off nokaslr no_timer_check tsc=reliable nowatchdog init_on_alloc=0 "
    "audit=0 lsm=capability cryptomgr.notests transparent_hugepage=madvise rcupdate.rcu_expedited=1"
)
# Emulated, `rep movsb` goes a byte at a time, and five-level paging lengthens every TLB miss.
# Linux 6.1 hangs on a processor that has `fsrm` without `erms`, so both are switched off.
_EMULATED_CPU = "max,-erms,-fsrm,-la57,-smap"


def find_qemu() -> str:
    found = shutil.which(_PROGRAM)
    if not found:
        raise CrashlineError(
            f"QEMU ({_PROGRAM}) is not on PATH. Run `sudo apt-get install qemu-system-x86`."
        )
    return found


def _has_kvm() -> bool:
    try:
        with Path("/dev/kvm").open("r+b", buffering=0) as device:
            if fcntl.ioctl(device, _KVM_GET_API_VERSION) != _KVM_API_VERSION:
                return False
        # Without the hardware's help, KVM runs only kernels that were built for it.
        return bool(re.search(r"(?m)^flags.* (vmx|svm)\b", Path("/proc/cpuinfo").read_text()))
    except OSError:
        return False


def accelerators() -> list[str]:
    """QEMU's accelerators, in the order in which to try them."""
    chosen = os.environ.get("CRASHLINE_QEMU_ACCEL")
    if chosen and chosen not in ("kvm", "tcg"):
        raise CrashlineError(f"CRASHLINE_QEMU_ACCEL is {chosen!r}. Set it to kvm or tcg.")
    if chosen:
        return [chosen]
    return ["kvm", "tcg"] if _has_kvm() else ["tcg"]


def boot_seconds_max() -> float:
    text = os.environ.get("CRASHLINE_QEMU_TIMEOUT") or "120"
    with suppress(ValueError):
        if 0 < float(text) < 1e6:
            return float(text)
    raise CrashlineError(f"CRASHLINE_QEMU_TIMEOUT is {text!r}. Set it to a number of seconds.")


def quoted(path: Path) -> str:
    """For the value of one of QEMU's options."""
    return str(path).replace(",", ",,")


def basic_command(folder: Path, accelerator: str, channel: int) -> list[str]:
    """A machine with a console, which is logged in `folder`, and a channel to the host."""
    return [
        *(find_qemu(), "-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"),
        *("-machine", "pc,nvdimm=on", "-accel", accelerator),
        *("-cpu", _EMULATED_CPU if accelerator == "tcg" else "max"),
        *("-chardev", f"file,id=console,path={quoted(folder / 'console')}"),
        *("-serial", "chardev:console"),
        *("-chardev", f"socket,id=channel,fd={channel}", "-device", "virtio-serial-pci"),
        *("-device", "virtserialport,chardev=channel,name=crashline"),
    ]


def nvdimm_options(number: int, backing: int, size: int) -> list[str]:
    file = f"mem-path=/proc/self/fd/{backing},size={size},align=2M"
    return [
        *("-object", f"memory-backend-file,id=pm{number},share=on,{file}"),
        *("-device", f"nvdimm,memdev=pm{number}"),
    ]


@dataclass(frozen=True)
class Hardware:
    """What stays the same from one boot to the next."""

    kernel: Path
    folder: Path
    """Holds `initramfs`, `exchange` and the logs."""
    layout: Layout
    backing: list[int]
    memory_bytes: int

    def command(self, accelerator: str, channel: int) -> list[str]:
        namespaces, memory = self.layout.namespaces, self.memory_bytes >> 20
        most = memory + sum(namespace.total_bytes >> 20 for namespace in namespaces)
        cores = min(self.layout.places, len(os.sched_getaffinity(0)))
        exchange = quoted(self.folder / "exchange")
        shared = "security_model=none,multidevs=remap"
        words = [
            *basic_command(self.folder, accelerator, channel),
            *("-smp", str(cores)),
            *("-m", f"{memory}M,slots={len(namespaces)},maxmem={most}M"),
            *("-kernel", str(self.kernel), "-initrd", str(self.folder / "initramfs")),
            *("-append", f"{KERNEL_ARGUMENTS} maxcpus=1"),
            *("-virtfs", f"local,path=/,mount_tag=host,readonly=on,{shared}"),
            *("-virtfs", f"local,path={exchange},mount_tag=exchange,{shared}"),
        ]
        for number, (namespace, fd) in enumerate(zip(namespaces, self.backing, strict=True)):
            words += nvdimm_options(number, fd, namespace.total_bytes)
        return words


class Qemu:
    """It runs under the supervisor, which ends it even if this process is killed."""

    def __init__(
        self, folder: Path, command_for: Callable[[int], list[str]], descriptors: Iterable[int]
    ) -> None:
        """`command_for` takes QEMU's end of the channel. The logs go in `folder`."""
        self._folder = folder
        self.channel, far_channel = socket.socketpair()
        self._lifeline, far_lifeline = socket.socketpair()
        (self._folder / "console").write_bytes(b"")
        with far_channel, far_lifeline, (self._folder / "qemu").open("wb") as log:
            command = command_for(far_channel.fileno())
            self._supervisor = subprocess.Popen(
                [runner(), "supervise", str(far_lifeline.fileno()), "--", *command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[far_channel.fileno(), far_lifeline.fileno(), *descriptors],
                start_new_session=True,
            )

    def kill(self) -> None:
        """Ends QEMU with SIGKILL, so that the guest gets no notice."""
        self._lifeline.close()
        self._supervisor.wait()

    def log(self, name: str) -> list[str]:
        """The lines of `console`, or of `qemu` itself."""
        text = (self._folder / name).read_bytes()[-1 << 20 :].decode(errors="replace")
        return [line for line in text.splitlines() if line.strip()]

    def explain(self, cause: str | None, step: str) -> CrashlineError:
        """Without a `cause`, QEMU has ended and the logs say why."""
        console, own = self.log("console"), self.log("qemu")
        text = "\n".join(console)
        if re.search(r"Out of memory|deadlocked on memory", text):
            cause, step = "the guest ran out of memory", "Set CRASHLINE_QEMU_MEMORY, such as to 8G."
        elif found := re.search(r"crashline guest: (.*)", text):
            cause = f"the guest gave up: {found[1].rstrip('.')}"
        elif found := re.search(r"Kernel panic - not syncing: (.*)", text):
            cause = f"the guest's kernel panicked: {found[1].rstrip('.')}"
        elif not cause:
            cause = f"QEMU ended: {own.pop().rstrip('.')}" if own else "QEMU ended unasked"
        lines = [line[:200] for line in (console + own)[-_CONSOLE_LINES:]] or ["(nothing)"]
        return CrashlineError(f"{cause}. {step} The console log ends:\n  " + "\n  ".join(lines))
