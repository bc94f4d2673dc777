"""The source that turns the log of harness/plugin into a trace."""

import os
import struct
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from crashline import _engine
from crashline.fs.kernel.backing import Backing
from crashline.fs.kernel.guest import Reply, request
from crashline.fs.kernel.snapshot import Snapshot
from crashline.fs.kernel.symbols import read_symbols
from crashline.trace.reading import Kind, PoolNames, TraceInfo
from crashline.util.errors import CrashlineError
from crashline.util.paths import bundled
from crashline.vm.nvdimm import PAGE_BYTES
from crashline.vm.qemu import quoted

_HEAD = struct.Struct("<BBHIQ")
"""`struct head` of harness/plugin/events.c."""
_BOUNDARY, _MISSED_FLUSH = 100, 101
_BEGIN, _END = 1, 2


class Recording(ExitStack):
    """One trace of a guest whose volume starts as `empty`. It is written in `folder`."""

    def __init__(self, snapshot: Snapshot, empty: Path, folder: Path, timeout: float) -> None:
        super().__init__()
        self._snapshot, self._timeout = snapshot, timeout
        self._empty, self._pool, self._log_path = empty, folder / "volume", folder / "log"
        self._folder, self.trace = folder, folder / "trace"
        self._symbols = read_symbols(snapshot.symbols)
        self._stacks: dict[bytes, int] = {}
        self._stored_pages: set[int] = set()

    def start(self) -> None:
        self._backing = self.enter_context(Backing(self._snapshot.hardware.namespace, self._folder))
        self._backing.load(self._empty)
        self._backing.save(self._pool)
        files = bytes(self.trace), bytes(self._folder / "image")
        builder = _engine.TraceBuilder(bytes(self._pool), self._backing.volume_bytes, *files)
        self._builder = self.enter_context(closing(builder))
        self._log_path.touch()
        self._log = self.enter_context(self._log_path.open("rb"))
        plugin = ["-plugin", self._plugin_option()]
        self._guest = self.enter_context(self._snapshot.start(self._backing, self._folder, plugin))
        self.ask(request("locate"))

    def _plugin_option(self) -> str:
        """See harness/plugin/instrument.c."""
        arguments = [
            f"file={quoted(bundled('libexec/libcrashline-plugin.so'))}",
            f"log={quoted(self._log_path)}",
            f"backing=/proc/self/fd/{self._backing.fd}",
            f"offset={self._backing.offset}",
            *(f"by-chance={start}-{end}" for start, end in self._symbols.code_by_chance()),
        ]
        return ",".join(arguments)

    def _read(self, count: int) -> bytes:
        if len(data := self._log.read(count)) < count:
            raise CrashlineError(
                "the log of the guest's stores ends too soon. Point TMPDIR at a folder with free "
                "space."
            )
        return data

    def _take_to_boundary(self) -> None:
        while True:
            kind, flags, frame_count, length, offset = _HEAD.unpack(self._read(_HEAD.size))
            frames, payload = self._read(8 * frame_count), self._read(length)
            if kind == _BOUNDARY:
                return
            if kind == _MISSED_FLUSH:
                ((frame, *_),) = self._symbols.stacks([_addresses(frames)], ())
                raise CrashlineError(
                    f"a flush in {frame.function} cannot be recorded: only the kernel's can, and "
                    "not one that crosses a page. Rebuild it so that it moves."
                )
            if kind == Kind.STORE:
                last = offset + length - 1
                self._stored_pages.update(range(offset // PAGE_BYTES, last // PAGE_BYTES + 1))
            if kind == Kind.SYNC:
                payload = self._whole_volume
            stack = self._stacks.setdefault(frames, len(self._stacks) + 1)
            self._builder.add(kind, flags, stack, offset, payload)

    @property
    def _whole_volume(self) -> bytes:
        """The payload of a sync."""
        return self._backing.volume_bytes.to_bytes(8, "little")

    def begin(self, operation: str) -> None:
        self._builder.add(Kind.MARKER, _BEGIN, 0, 0, operation.encode())

    def end(self) -> None:
        self._builder.add(Kind.MARKER, _END, 0, 0, b"")

    def ask(self, encoded: bytes, operation: str | None = None) -> Reply:
        """Records one request to the agent, as an operation of that name if there is one."""
        reply = self._guest.ask(encoded, self._timeout)
        self._take_to_boundary()
        if operation:
            self.begin(operation)
        self._take_to_boundary()
        if operation:
            self.end()
        return reply

    def restore(self) -> None:
        """Checks that the stores so far add up to the volume, and then makes that empty again."""
        self._backing.save(self._pool)
        self._builder.verify()
        with self._empty.open("rb") as empty:
            for start in sorted(page * PAGE_BYTES for page in self._stored_pages):
                page = os.pread(empty.fileno(), PAGE_BYTES, start)
                self._backing.volume[start : start + PAGE_BYTES] = page
                self._builder.add(Kind.STORE, 0, 0, start, page)
        self._builder.add(Kind.SYNC, 0, 0, 0, self._whole_volume)
        self._stored_pages.clear()

    def finish(self, own_modules: Sequence[Path]) -> None:
        hardware = self._snapshot.hardware
        info = TraceInfo(
            pools=[PoolNames(path=str(self._pool), given="the volume")],
            recorded_on=hardware.namespace.mode.label,
            for_eadr=hardware.has_eadr,
            kernel=(hardware.kernel / "release").read_text(),
        )
        info.set_stacks(self._symbols.stacks(list(map(_addresses, self._stacks)), own_modules))
        self._builder.finish(info.encode())


def _addresses(frames: bytes) -> tuple[int, ...]:
    return struct.unpack(f"<{len(frames) // 8}Q", frames)
