"""A running guest with nothing in it but the agent, harness/driver/guest/agent.c."""

import re
import select
import socket
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from crashline.fs.campaign.driver import encode
from crashline.fs.kernel.backing import Backing
from crashline.fs.kernel.monitor import Monitor, MonitorError
from crashline.fs.posix.workload import Call
from crashline.vm.nvdimm import Namespace
from crashline.vm.qemu import KERNEL_ARGUMENTS, Qemu, basic_command, nvdimm_options, quoted

MOUNT_FAILED, USE_FAILED, STILL_MOUNTED = FAILURES = -10001, -10002, -10003
"""`enum failure` of the agent. After the last, the guest must not be given another image."""

TRANSLATION_SECONDS = 2
"""What a first request may take beyond --timeout, since QEMU then translates much of the kernel."""

_BASE_MEMORY_BYTES = 256 << 20
_PAGE_STRUCTURES_PER_BYTE = 64
_TICK_SECONDS = 0.1
_REPORT_TICKS = 30
# On one processor the kernel would take the `lock` off its instructions, and each is a fence.
_MORE_KERNEL_ARGUMENTS = (
    "noreplace-smp preempt=none unknown_nmi_panic sysrq_always_enabled printk.time=0"
)
_LOG_LEVEL = re.compile(r"^<\d+>")
# Guesses at frames, registers, and lines that are always the same.
_NOISE = re.compile(
    r" ?\? |(R(?!IP)[A-Z0-9]{2}|[CD]R\d|CS|FS|PKRU|Code): "
    r"|(Hardware name|Kernel Offset|Modules linked in|sysrq): "
)


@dataclass(frozen=True)
class Hardware:
    kernel: Path
    """The folder that `find_kernel` gives."""
    namespace: Namespace
    has_eadr: bool

    @property
    def memory_bytes(self) -> int:
        more = self.namespace.total_bytes // _PAGE_STRUCTURES_PER_BYTE
        return _BASE_MEMORY_BYTES + (more >> 21 << 21)

    def options(self, snapshot: Path, *, is_new: bool) -> list[str]:
        """A new guest writes the snapshot's memory. Others get private copies of its pages."""
        memory = self.memory_bytes >> 20
        most = memory + (self.namespace.total_bytes >> 20)
        file = f"mem-path={quoted(snapshot / 'memory')},share={'on' if is_new else 'off'}"
        return [
            *("-smp", "1", "-m", f"{memory}M,slots=1,maxmem={most}M"),
            *("-object", f"memory-backend-file,id=ram,size={memory}M,{file}"),
            *("-machine", "memory-backend=ram" + ",nvdimm-persistence=cpu" * self.has_eadr),
            *("-kernel", str(self.kernel / "kernel"), "-initrd", str(snapshot / "initramfs")),
            *("-append", f"{KERNEL_ARGUMENTS} {_MORE_KERNEL_ARGUMENTS}"),
        ]


class Reply(NamedTuple):
    result: int
    text: bytes


class KernelStoppedError(Exception):
    """The kernel panicked, oopsed or hung, and the guest has ended."""

    def __init__(self, log: str, *, hung: bool) -> None:
        self.log, self.hung = log, hung

    @property
    def outcome(self) -> str:
        """As in "the kernel ..."."""
        return "hung" if self.hung else "oopsed" if "Fatal exception" in self.log else "panicked"


def _without_noise(log: Iterable[str]) -> str:
    lines = (_LOG_LEVEL.sub("", line) for line in log)
    return "\n".join(line for line in lines if not _NOISE.match(line))


def request(verb: str, *texts: str) -> bytes:
    """One of the agent's own."""
    return encode(Call(verb, texts), seed=0)


class RunningGuest(ExitStack):
    def __init__(self, backing: Backing, folder: Path, options: Sequence[str]) -> None:
        """The logs go in `folder`."""
        super().__init__()
        ours, theirs = socket.socketpair()

        def command_for(channel: int) -> list[str]:
            return [
                *basic_command(folder, "tcg", channel),
                *nvdimm_options(0, backing.fd, backing.offset + backing.volume_bytes),
                *("-chardev", f"socket,id=monitor,fd={theirs.fileno()}"),
                *("-mon", "monitor,mode=control", *options),
            ]

        self.enter_context(ours)
        with theirs:
            self._qemu = Qemu(folder, command_for, [backing.fd, theirs.fileno()])
        self.enter_context(self._qemu.channel)
        self.callback(self._qemu.kill)
        self._unread = bytearray()
        with self._ending_on_error():
            self._monitor = Monitor(ours)
            self._processor = self._monitor.execute("query-cpus-fast")[0]["thread-id"]

    @contextmanager
    def _ending_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.close()
            if isinstance(error, MonitorError):
                raise self.explain(str(error) or None) from error
            raise

    def explain(self, cause: str | None) -> Exception:
        return self._qemu.explain(cause, "Check --kernel and --module.")

    def migrate(self, command: str, uri: str) -> None:
        with self._ending_on_error():
            self._monitor.migrate(command, uri)

    def _seconds_without_a_core(self) -> float:
        """So that a busy host does not make the guest seem to hang."""
        with suppress(OSError):
            return int(Path(f"/proc/{self._processor}/schedstat").read_text().split()[1]) / 1e9
        return 0

    def _is_readable(self) -> bool:
        waiting = select.poll()
        waiting.register(self._qemu.channel, select.POLLIN)
        return bool(waiting.poll(_TICK_SECONDS * 1000))

    def _await(self, timeout: float) -> None:
        """It counts in steps, so that time for which this process is stopped does not count."""
        if self._is_readable():
            return
        waited, before = _TICK_SECONDS, self._seconds_without_a_core()
        while not self._is_readable():
            waited += _TICK_SECONDS
            if waited - (self._seconds_without_a_core() - before) > timeout:
                self._make_the_kernel_report()
                raise self._stopped(hung=True)

    def _make_the_kernel_report(self) -> None:
        """It lists the blocked tasks, and then panics with the stack of the one that runs."""
        with suppress(MonitorError):
            for key in "9w":
                self._monitor.press("alt", "sysrq", key)
                time.sleep(_TICK_SECONDS)
            self._monitor.execute("inject-nmi")
        any(self._is_readable() for _ in range(_REPORT_TICKS))

    def _stopped(self, *, hung: bool) -> Exception:
        self.close()
        log = _without_noise(self._qemu.log("console"))
        if not hung and "Kernel panic" not in log:
            return self.explain(None)
        return KernelStoppedError(log, hung=hung)

    def _receive(self, timeout: float) -> None:
        self._await(timeout)
        more = b""
        with suppress(ConnectionError):
            more = self._qemu.channel.recv(1 << 20)
        if not more:
            raise self._stopped(hung=False)
        self._unread += more

    def ask(self, encoded: bytes, timeout: float) -> Reply:
        """Raises KernelStoppedError."""
        with suppress(ConnectionError):
            self._qemu.channel.sendall(encoded)
        while (start := self._unread.find(b"\n") + 1) == 0:
            self._receive(timeout)
        result, length = map(int, self._unread[:start].split())
        while len(self._unread) < start + length:
            self._receive(timeout)
        text = bytes(self._unread[start:])
        self._unread.clear()
        if result in FAILURES:
            text = _without_noise(text.decode(errors="backslashreplace").split("\n")).encode()
        return Reply(result, text)
