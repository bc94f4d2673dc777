"""Finds the records in a store log, among the banner, reports, messages and what fork repeats."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, cast

from crashline import _engine
from crashline.util.errors import CrashlineError

_BLOCK_BYTES = 1 << 20
# Valgrind writes a line in pieces of this size. A child of fork inherits the unwritten piece, so it
# appears twice, and the repeat is found by looking back at most this far.
_BUFFER_BYTES = 512
_HISTORY_BYTES = 32 << 20

_PREFIX = re.compile(rb"(?:\xef\xbb\xbf)?(?:==(?:[\d:.]+ )?(\d+)== ?)?")
_START = re.compile(rb"START(?=\||\r?\n)")
# The tool's messages land right after the last record.
_MESSAGE = re.compile(
    rb"(\[0\] Mapping base: |Number of stores not made persistent: |Warning: ).*", re.DOTALL
)
_UNTRACED = b"Unable to trace store"

Feed = Callable[[bytes, int], None]
"""Takes records, each ended by `|`, and the position of the first in the log."""


class _ZstdReader(io.RawIOBase):
    def __init__(self, source: IO[bytes]) -> None:
        self._source = source
        self._decoder = _engine.Unzstd()
        self._input, self._used, self._is_whole = b"", 0, True

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            if self._used == len(self._input):
                self._input, self._used = self._source.read(_BLOCK_BYTES), 0
            if not self._input and self._is_whole:
                return 0
            data, self._used, self._is_whole = self._decoder.step(
                self._input, self._used, len(buffer)
            )
            if data:
                buffer[: len(data)] = data
                return len(data)
            if not self._input and not self._is_whole:
                raise EOFError("the zstd stream breaks off")


@contextmanager
def open_unpacked(path: Path) -> Iterator[IO[bytes]]:
    """The file's contents, decompressed if it is in the gzip, bzip2, xz or zstd format."""
    readers: dict[bytes, Callable[[IO[bytes]], Any]] = {
        b"\x1f\x8b\x08": gzip.open,
        b"BZh": bz2.open,
        b"\xfd7zXZ\0": lzma.open,
        b"\x28\xb5\x2f\xfd": _ZstdReader,
    }
    try:
        file = path.open("rb", buffering=_BLOCK_BYTES)
    except OSError as error:
        raise CrashlineError(f"cannot read {path}: {error.strerror}. Check the path.") from error
    with file:
        head = cast(io.BufferedReader, file).peek(8)
        reader = next((each for magic, each in readers.items() if head.startswith(magic)), None)
        yield io.BufferedReader(reader(file), _BLOCK_BYTES) if reader else file


def read_block(read: Callable[[int], bytes], path: Path, position: int) -> bytes:
    try:
        return read(_BLOCK_BYTES)
    except (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError) as error:
        raise CrashlineError(
            f"{path} cannot be read past byte {position} of its contents: {error}. Copy it again."
        ) from error


def _last_shared_separator(one: bytes, other: bytes) -> int:
    """Its position within the start that both have, or -1. A line's end is a separator too."""
    one, other = (re.sub(rb"\r?\n", b"|", text) for text in (one, other))
    pairs = enumerate(zip(one, other, strict=False))
    shared = next((at for at, (a, b) in pairs if a != b), min(len(one), len(other)))
    return one.rfind(b"|", 0, shared)


class LogScanner:
    def __init__(self, path: Path, feed: Feed) -> None:
        self._path = path
        self._feed = feed
        self._position = 0  # of the block in hand
        self._held = b""  # the last record, which may go on
        self._stopped = False
        self._history: deque[tuple[bytes, int]] = deque()  # each block, with its column
        self._history_bytes = 0
        self._first_pid: bytes | None = None
        self._later_pids: set[bytes] = set()
        self.processes = 0

    def scan(self) -> None:
        column, has_records = 0, False
        with open_unpacked(self._path) as log:
            for block in self._blocks(log):
                start = 0
                if column == 0:
                    first = self._first_record(block)
                    has_records, start = first is not None, first or 0
                    start += block.startswith(b"|", start)
                if has_records:
                    self._remember(block, column)
                    self._take(block[start:], self._position + start)
                column = 0 if block.endswith(b"\n") else column + len(block)
                self._position += len(block)
        self._finish(has_unended_records=has_records and column > 0)

    def _blocks(self, log: IO[bytes]) -> Iterator[bytes]:
        """Lines, long ones in parts. It is several times as fast as `readline`."""
        rest = b""
        while data := read_block(log.read, self._path, self._position + len(rest)):
            data, start = rest + data, 0
            while end := data.find(b"\n", start) + 1:
                yield data[start:end]
                start = end
            rest = data[start:]
            if len(rest) >= _BLOCK_BYTES:
                yield rest
                rest = b""
        if rest:
            yield rest

    def _first_record(self, line: bytes) -> int | None:
        """Where the new records in a line begin, if it has any."""
        prefix = _PREFIX.match(line)
        assert prefix
        at = prefix.end()
        start = _START.match(line, at)
        if not self.processes:
            self.processes, self._first_pid = int(bool(start)), prefix[1]
            return start.end() if start else None
        if prefix[1] and len(self._later_pids) < 1 << 16:
            self._later_pids.add(prefix[1])
        if _UNTRACED in line[: at + len(_UNTRACED)]:
            raise self._untraced(self._position)
        goes_on = line[at : at + 1] == b"|"
        if not self._stopped:
            if not goes_on and not prefix[1] and b"|" in line:
                raise self._damaged(self._position, "a line break or other text cuts a record")
            return at if goes_on else None
        if not (start or goes_on or (not prefix[1] and b"|" in line)):
            return None
        self._stopped = False
        self.processes += 1
        repeated = self._repeated_bytes(line)
        if repeated is None and not (start or goes_on):
            raise self._damaged(
                self._position,
                "it goes on after STOP, but not from a fork within the last 32 MiB",
            )
        return max(repeated or 0, start.end() if start else at)

    def _remember(self, block: bytes, column: int) -> None:
        self._history.append((block, column))
        self._history_bytes += len(block) + _BUFFER_BYTES
        while self._history_bytes > _HISTORY_BYTES:
            self._history_bytes -= len(self._history.popleft()[0]) + _BUFFER_BYTES

    def _repeated_bytes(self, line: bytes) -> int | None:
        """The most whole records at the start of `line` that an earlier piece began with too."""
        head = line[: _BUFFER_BYTES + 1]
        first = head[: head.find(b"|") + 1] or head.rstrip(b"\r\n")
        best = None
        for block, column in reversed(self._history):
            for at in range(-column % _BUFFER_BYTES, len(block), _BUFFER_BYTES):
                if block.startswith(first, at):
                    shared = _last_shared_separator(head, block[at : at + len(head)])
                    best = shared if shared > (-1 if best is None else best) else best
        return best

    def _take(self, text: bytes, position: int) -> None:
        """`text` goes on from the held record."""
        position -= len(self._held)
        text = self._held + text
        whole = text.rfind(b"|") + 1
        self._held = text[whole:]
        self._feed(text[:whole], position)
        position += whole
        if len(self._held) > _BLOCK_BYTES:
            raise self._damaged(position, "a record is longer than 1 MiB")
        if text.endswith(b"\n"):
            self._end_line(position)

    def _end_line(self, position: int) -> None:
        last, self._held = self._held.rstrip(b"\r\n"), b""
        if _UNTRACED in last:
            raise self._untraced(position + last.find(_UNTRACED))
        if last.rstrip() == b"STOP":
            self._stopped = True
        elif last := _MESSAGE.sub(b"", last):
            self._feed(last + b"|", position)

    def _finish(self, has_unended_records: bool) -> None:
        if not self.processes:
            raise CrashlineError(
                f"{self._path} is not a store log: it has no START. Make one with pmemcheck's "
                "--log-stores=yes, and with no %p in --log-file."
            )
        if has_unended_records and self._held.strip() == b"STOP":
            self._stopped = True
        parent_ended = not self._later_pids or self._first_pid in (None, *self._later_pids)
        if not self._stopped or not parent_ended:
            raise CrashlineError(
                f"{self._path} is cut off at byte {self._position}, before STOP. "
                "Let the program finish, and log it again."
            )

    def _damaged(self, position: int, what: str) -> CrashlineError:
        return CrashlineError(
            f"{self._path} is damaged at byte {position}: {what}. "
            "Log again with --log-file, or record the program with `crashline record`."
        )

    def _untraced(self, position: int) -> CrashlineError:
        return CrashlineError(
            f"{self._path} says at byte {position} that pmemcheck could not log a store, so its "
            "images would be wrong. Record the program with `crashline record`."
        )
