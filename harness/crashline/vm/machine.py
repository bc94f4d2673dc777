"""A running guest, in which the host calls crashline's own functions."""

import itertools
import os
import pickle
import queue
import secrets
import select
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from crashline.settings import Guest, Nvdimm, parse_size
from crashline.util.errors import CrashlineError
from crashline.util.scratch import scratch_folder, uninterrupted
from crashline.util.terminal import Progress, note, progress, unwatched
from crashline.vm import inside
from crashline.vm.channel import CHUNK_BYTES, HEARTBEAT_SECONDS, Channel, Message, write_all
from crashline.vm.initramfs import compile_agent, write_initramfs
from crashline.vm.kernel import find_busybox, find_kernel
from crashline.vm.nvdimm import Layout, backing_files, find_mke2fs
from crashline.vm.qemu import Hardware, Qemu, accelerators, boot_seconds_max, find_qemu

_T = TypeVar("_T")
_TICK_SECONDS = 0.05
_BASE_MEMORY_BYTES = 1 << 30
_MEMORY_BYTES_PER_POOL = 256 << 20
_SLOWDOWN_ALLOWANCE = 25


class _Boot:
    """One boot of the guest. A thread reads its messages and hands each to the call it is for."""

    def __init__(self, hardware: Hardware, accelerator: str) -> None:
        self._timeout = boot_seconds_max()
        self.qemu = Qemu(hardware.folder, partial(hardware.command, accelerator), hardware.backing)
        self.channel = Channel(self.qemu.channel.fileno(), self._await_message)
        self.inboxes: dict[int, queue.SimpleQueue[tuple[Message, bytes]]] = {}
        self.is_up = False
        self.failure: CrashlineError | None = None
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _await_message(self) -> None:
        # Counted in steps, so that the time for which this process is stopped does not count.
        timeout = max(self._timeout, 5 * HEARTBEAT_SECONDS) if self.is_up else self._timeout
        waiting = select.poll()
        waiting.register(self.qemu.channel, select.POLLIN)
        if not any(waiting.poll(timeout * 10) for _ in range(100)):
            cause = "has not answered for" if self.is_up else "did not boot within"
            raise self.qemu.explain(
                f"the guest {cause} {timeout:g} s",
                "Check the kernel; on a slow machine, raise CRASHLINE_QEMU_TIMEOUT.",
            )

    def _read(self) -> None:
        try:
            while True:
                kind, number, body = self.channel.receive()
                self.is_up = True
                if kind is Message.OUTPUT:
                    self._pass_on(number, body)
                elif inbox := self.inboxes.get(number):
                    inbox.put((kind, body))
        except CrashlineError as error:
            self.failure = error
        except (EOFError, OSError, ValueError):
            step = "Run it again, or try another --kernel."
            self.failure = self.qemu.explain(None, step if self.is_up else "Try another --kernel.")

    @staticmethod
    def _pass_on(stream: int, data: bytes) -> None:
        try:
            write_all(stream, data)
        except OSError as error:
            raise CrashlineError(
                f"cannot pass on the guest's output: {error.strerror}. Send it to a file."
            ) from error

    def check(self) -> None:
        if self.failure:
            raise CrashlineError(str(self.failure))

    def end(self) -> None:
        self.qemu.kill()
        self._reader.join(1)
        self.qemu.channel.close()


def _read_input() -> bytes | None:
    """Some standard input, b"" at its end, or None if there is none yet."""
    try:
        return os.read(0, CHUNK_BYTES) if select.select([0], [], [], _TICK_SECONDS)[0] else None
    except OSError:
        return b""


class SharedFile(NamedTuple):
    on_host: Path
    in_guest: Path


class Machine:
    def __init__(self, hardware: Hardware) -> None:
        self.hardware = hardware
        self.layout = hardware.layout
        self.boot_seconds = 0.0
        self._accelerators = accelerators()
        self._boot: _Boot | None = None
        self._numbers = itertools.count(1)

    @property
    def accelerator(self) -> str:
        return self._accelerators[0]

    @property
    def slowdown(self) -> int:
        """How many times longer than on the host a program may take before it counts as hung."""
        return _SLOWDOWN_ALLOWANCE if self.accelerator == "tcg" else 1

    def power_on(self) -> None:
        began = time.monotonic()
        while True:
            with uninterrupted():  # or QEMU could start and not be known to `pull_plug`
                boot = self._boot = _Boot(self.hardware, self.accelerator)
            while not (boot.is_up or boot.failure):
                time.sleep(_TICK_SECONDS)
            if boot.is_up or len(self._accelerators) == 1:
                break
            self.pull_plug()
            note("The guest did not boot with KVM; emulating the processor instead...")
            del self._accelerators[0]
        self.adopt_environment()
        self.boot_seconds = time.monotonic() - began

    def adopt_environment(self) -> None:
        """Gives the guest this process's present working folder and environment."""
        self.call(inside.enter, Path.cwd(), dict(os.environ), self.slowdown)

    def pull_plug(self) -> None:
        if self._boot:
            self._boot.end()
            self._boot = None

    @contextmanager
    def shared_file(self) -> Iterator[SharedFile]:
        """A new file or folder, which one side writes and then the other reads."""
        ours = self.hardware.folder / "exchange" / secrets.token_hex(6)
        try:
            yield SharedFile(ours, inside.EXCHANGE / ours.name)
        finally:
            if ours.is_dir():
                shutil.rmtree(ours, ignore_errors=True)
            else:
                ours.unlink(missing_ok=True)

    def call(
        self,
        function: Callable[..., _T],
        *arguments: object,
        on_tick: Callable[[], None] = lambda: None,
    ) -> _T:
        """Any thread may call.

        `on_tick` is called while waiting. If it raises, the function goes on in the guest.
        """
        boot, number = self._boot, next(self._numbers)
        assert boot
        boot.check()
        inbox = boot.inboxes[number] = queue.SimpleQueue()

        def send(kind: Message, body: bytes) -> None:
            with suppress(ConnectionError):  # the reader will know why
                boot.channel.send(kind, number, body)

        send(Message.CALL, pickle.dumps((function, arguments)))
        wants_input, display = False, ExitStack()
        show: Progress = unwatched
        try:
            while True:
                on_tick()
                if wants_input and inbox.empty() and (data := _read_input()) is not None:
                    wants_input = False
                    send(Message.INPUT, data)
                try:
                    kind, body = inbox.get(timeout=0 if wants_input else _TICK_SECONDS)
                except queue.Empty:
                    boot.check()
                    continue
                if kind is Message.WANTS_INPUT:
                    wants_input = True
                elif kind is Message.PROGRESS:
                    match pickle.loads(body):
                        case str(title):
                            show = display.enter_context(progress(title))
                        case (status, fraction):
                            show(status, fraction)
                        case None:
                            display.close()
                elif kind is Message.RAISED:
                    raise pickle.loads(body)
                else:
                    result: _T = pickle.loads(body)
                    return result
        finally:
            display.close()
            del boot.inboxes[number]


def _memory_bytes(layout: Layout, data_bytes: int) -> int:
    memory = _BASE_MEMORY_BYTES + layout.places * _MEMORY_BYTES_PER_POOL + 3 * data_bytes
    memory += sum(namespace.total_bytes for namespace in layout.namespaces) // 64
    if text := os.environ.get("CRASHLINE_QEMU_MEMORY"):
        try:
            memory = parse_size(text)
        except CrashlineError as error:
            raise CrashlineError(f"CRASHLINE_QEMU_MEMORY: {error}") from None
        if not 256 << 20 <= memory <= 512 << 30:
            raise CrashlineError(f"CRASHLINE_QEMU_MEMORY is {text}. Set it from 256M to 512G.")
    return memory >> 21 << 21


def check_installed(guest: Guest) -> tuple[Path, Path]:
    """The kernel's folder and busybox, which the first call ever assembles."""
    if guest.nvdimm is Nvdimm.SECTOR:
        raise CrashlineError(
            "--nvdimm sector has no DAX, and is for `fs test --mount`. Give fsdax or devdax."
        )
    find_qemu()
    if guest.nvdimm is Nvdimm.FSDAX:
        find_mke2fs()
    return find_kernel(guest.kernel), find_busybox()


@contextmanager
def booted(guest: Guest, layout: Layout, data_bytes: int = 0) -> Iterator[Machine]:
    """`data_bytes` is how much of a pool is not holes: the guest keeps some copies in memory."""
    kernel, busybox = check_installed(guest)
    memory = _memory_bytes(layout, data_bytes)
    # A device has no holes: all of it is compared with each crash image.
    used_bytes = sum(layout.rooms) if layout.mode is Nvdimm.DEVDAX else data_bytes
    with (
        scratch_folder(layout.places * used_bytes + 3 * data_bytes) as folder,
        backing_files(layout, folder) as backing,
        compile_agent(),
    ):
        (folder / "exchange").mkdir()
        write_initramfs(folder / "initramfs", kernel, busybox, layout)
        machine = Machine(Hardware(kernel / "kernel", folder, layout, backing, memory))
        note(f"Booting a guest with an NVDIMM in {layout.mode.value} mode...")
        try:
            machine.power_on()
            yield machine
        finally:
            machine.pull_plug()
