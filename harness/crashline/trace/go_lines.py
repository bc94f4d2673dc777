"""Source lines from the table that Go 1.20 and later keep in each program for their own tracebacks.

binutils 2.40 cannot read the DWARF 5 that Go writes. The layout is that of `pcHeader`,
`_func` and `inlinedCall` in Go's runtime package.
"""

import mmap
import re
import struct
import subprocess
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from crashline.result.report import Frame
from crashline.trace.elf import loaded_segments, mapped

_MAGIC = 0xFFFFFFF1
_HEADER = struct.Struct("<I4xQ16x5Q")
_FUNCTION = struct.Struct("<II12xIIII7xB")
_INLINED_CALL = struct.Struct("<4xII4x")
_INLINE_INDEX_TABLE = 2
_INLINE_TREE = 3
_INLINED_CALLS_MAX = 100
_SYMBOLS = re.compile(rb"(?m)^(\w+) \w (runtime\.pclntab|runtime\.text|go:func\.\*)$")
# The linker puts this at the start of the program's data.
_BUILD_INFO = b"\xff Go buildinf:"


class _Table:
    def __init__(self, path: str, data: mmap.mmap) -> None:
        self._path, self._data = path, data
        listing = subprocess.run(["nm", "--", path], capture_output=True).stdout
        symbols = {name: int(address, 16) for address, name in _SYMBOLS.findall(listing)}
        self._code_start = symbols[b"runtime.text"]
        self._function_data = self._position(symbols[b"go:func.*"])
        start = self._position(symbols[b"runtime.pclntab"])
        magic, count, *offsets = _HEADER.unpack_from(data, start)
        if magic != _MAGIC:
            raise LookupError("it is the table of another release")
        self._names, self._units, self._files, self._values, self._functions = (
            start + offset for offset in offsets
        )
        pairs = struct.unpack_from(f"<{2 * count + 1}I", data, self._functions)
        self._entries, self._records = pairs[::2], pairs[1::2]

    def _position(self, address: int) -> int:
        for segment in loaded_segments(self._data):
            if 0 <= address - segment.address < segment.size:
                return segment.position + address - segment.address
        raise LookupError("the address is not in the file")

    def _word(self, array: int, index: int) -> int:
        return int(struct.unpack_from("<I", self._data, array + 4 * index)[0])

    def _text(self, at: int) -> str:
        return self._data[at : self._data.find(b"\0", at)].decode(errors="replace")

    def _numbers(self, at: int) -> Iterator[int]:
        number = shift = 0
        for position in range(at, len(self._data)):
            number |= (self._data[position] & 0x7F) << shift
            shift += 7
            if self._data[position] < 0x80:
                yield number
                number = shift = 0

    def _value(self, table: int, offset: int) -> int:
        """A table has pairs: a signed change of the value, and the bytes of code that have it."""
        value, end = -1, 0
        numbers = self._numbers(self._values + table) if table else iter(())
        for change, size in zip(numbers, numbers, strict=False):
            if change == 0 and end > 0:
                break
            value += (change >> 1) ^ -(change & 1)
            end += size
            if offset < end:
                return value
        return -1

    def frames(self, address: int) -> Iterator[Frame]:
        """The function at that address, and those that it was inlined into."""
        index = bisect_right(self._entries, address - self._code_start) - 1
        if not 0 <= index < len(self._records):
            return
        record = self._functions + self._records[index]
        entry, name, files, lines, tables, unit, _ = _FUNCTION.unpack_from(self._data, record)
        rest = record + _FUNCTION.size
        inlining = self._word(rest, _INLINE_INDEX_TABLE) if tables > _INLINE_INDEX_TABLE else 0
        offset = address - self._code_start - entry
        for _ in range(_INLINED_CALLS_MAX):
            file = self._word(self._units, unit + self._value(files, offset))
            line, own_name = self._value(lines, offset), name
            if (call := self._value(inlining, offset)) >= 0:
                tree = self._function_data + self._word(rest, tables + _INLINE_TREE)
                at = tree + call * _INLINED_CALL.size
                own_name, offset = _INLINED_CALL.unpack_from(self._data, at)
            function, source = self._text(self._names + own_name), self._text(self._files + file)
            yield Frame(function=function, object=self._path, file=source, line=line)
            if call < 0:
                return


def go_lines_in(path: str, addresses: Iterable[int]) -> dict[int, list[Frame]]:
    """Nothing if it is no such program."""
    with suppress(OSError, LookupError, ValueError, struct.error), mapped(Path(path)) as data:
        if data.find(_BUILD_INFO) >= 0:
            table = _Table(path, data)
            return {at: frames for at in addresses if (frames := list(table.frames(at)))}
    return {}
