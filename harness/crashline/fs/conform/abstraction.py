"""Reads a pool as the memory of tla/protocols/Layout.tla, by spec/fs-format.md.

A line of the model is one cache line here. An object is named by its offset, such as `"0x2000"`,
until a direction gives it the model's name. Data, times and slabs are left out, and a free object
is blank whatever it holds.
"""

import stat
import struct
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

from crashline.fs.conform.scenarios import MODES, ROWS, SLOTS, Scenario, spellings
from crashline.tlc.notation import (
    NIL,
    boolean,
    fields_of,
    function,
    items_of,
    plain,
    record,
    renamed,
    sequence,
    set_of,
    text,
)
from crashline.tlc.values import Sequence, Value

LINE_BYTES = 64
HEAD, LOG = text("head"), text("log")

_BLOCK_BYTES = _SLAB_TABLE = 4096
_FILES, _DIRECTORIES, _HASH_BLOCKS, _ENTRIES = 1, 2, 3, 4
_OBJECT_BYTES = {_FILES: 128, _DIRECTORIES: 2048, _HASH_BLOCKS: 2048, _ENTRIES: 64}
_PREFIXES = {_FILES: "i", _DIRECTORIES: "i", _HASH_BLOCKS: "b", _ENTRIES: "e"}
_ROW_PARTS = {text(f"row{row + 1}"): 192 + LINE_BYTES * row for row in range(ROWS)}
_PARTS = {_DIRECTORIES: {HEAD: 0, LOG: 128, **_ROW_PARTS}, _HASH_BLOCKS: {HEAD: 0, **_ROW_PARTS}}
_MARKS = (None, "rename", "move", "both")
_IDS = {mode: name for name, mode in MODES.items()}

Lines = dict[Value, Value]
"""The content of each line that is not blank, in objects that are not free."""


def atom(offset: int) -> str:
    return text(f"{offset:#x}") if offset else NIL


def offset_of(name: Value) -> int:
    return int(plain(name), 16)


def line_of(owner: Value, part: Value) -> Sequence:
    return sequence([owner, part])


def id_of(mode: int) -> str | None:
    return _IDS.get(mode, stat.filemode(mode & 0xFFFF)) if mode else None


def _head(kind: int, data: bytes) -> Value:
    valid, dirty, owner = struct.unpack_from("<BBH", data)
    fields: dict[str, Value] = {}
    if kind == _ENTRIES:
        inode, length = struct.unpack_from("<QB", data, 8)
        spelling = data[18 : 18 + length]
        known = (name for name, it in spellings().items() if it.encode() == spelling)
        fields = {"name": text(next(known, spelling.hex() or None)), "inode": atom(inode)}
    elif kind != _HASH_BLOCKS:
        mode, links, parent = struct.unpack_from("<II24xQ", data, 8)
        fields = {"id": text(id_of(mode)), "links": str(links), "parent": atom(parent)}
    owned = text(f"p{owner}" if owner else None)
    return record(valid=boolean(valid), dirty=boolean(dirty), owner=owned, **fields)


def _slot(word: int) -> Value:
    entry = atom(word & (1 << 48) - 4)
    return record(entry=entry, mark=text(_MARKS[word & 3])) if word else NIL


def _content(kind: int, part: str, data: bytes) -> Value:
    words = struct.unpack("<8Q", data)
    if part == HEAD:
        return _head(kind, data)
    if part == LOG:
        return record(toDir=atom(words[0]), toName=NIL, dirty="FALSE", renaming="FALSE")
    return record(slots=sequence(map(_slot, words[:SLOTS])), next=atom(words[SLOTS]))


@lru_cache(1024)
def _slab(kind: int, start: int, data: bytes) -> Lines:
    lines: Lines = {}
    for at in range(0, _BLOCK_BYTES, _OBJECT_BYTES[kind]):
        if not any(data[at : at + 2]):
            continue
        for part, inner in _PARTS.get(kind, {HEAD: 0}).items():
            if any(line := data[at + inner : at + inner + LINE_BYTES]):
                lines[line_of(atom(start + at), part)] = _content(kind, part, line)
    return lines


class AbstractVolume:
    def __init__(self, image: bytes) -> None:
        self.image = image
        self.lines: Lines = {}
        for start in range(0, len(image), _BLOCK_BYTES):
            if (kind := self._kind(start)) in _OBJECT_BYTES:
                self.lines |= _slab(kind, start, image[start : start + _BLOCK_BYTES])

    def _kind(self, offset: int) -> int:
        return self.image[_SLAB_TABLE + offset // _BLOCK_BYTES]

    @property
    def objects(self) -> dict[Value, int]:
        """The objects that are not free, with their kinds."""
        owners = (owner for owner, part in map(items_of, self.lines) if part == HEAD)
        return {owner: self._kind(offset_of(owner)) for owner in owners}

    def _head_field(self, owner: Value, name: str) -> Value:
        return fields_of(self.lines.get(line_of(owner, HEAD), NIL)).get(name, NIL)

    def handle(self, directory: str) -> str | None:
        """The offset and the generation of the directory with that id."""
        for owner in self.objects:
            if self._head_field(owner, "id") == text(directory):
                (head,) = struct.unpack_from("<Q", self.image, offset_of(owner))
                return f"{offset_of(owner)} {head >> 32 << 32}"
        return None

    def durable_by(self, line: Value, kind: int) -> int:
        """The cache line whose flush makes this line's content durable."""
        owner = offset_of(items_of(line)[0])
        if self._kind(owner) == kind:
            return cache_line_of(line, kind)
        return (_SLAB_TABLE + owner // _BLOCK_BYTES) // LINE_BYTES * LINE_BYTES

    def start(self, scenario: Scenario, names: Mapping[Value, Value]) -> Value:
        """The argument of StartFrom in tla/conformance/TraceBase.tla."""
        lines, procs = renamed(function(self.lines), names), set_of(map(text, scenario.processes))
        return record(lines=lines, procs=procs, full=boolean(scenario.full))


def parts_of(owner: Value, kind: int) -> Iterator[Value]:
    return (line_of(owner, part) for part in _PARTS.get(kind, [HEAD]))


def cache_line_of(line: Value, kind: int) -> int:
    owner, part = items_of(line)
    return offset_of(owner) + _PARTS.get(kind, {HEAD: 0})[str(part)]


def model_names(objects: Iterable[tuple[Value, int]]) -> dict[Value, Value]:
    """Names the objects as the spec does, in the order of their offsets and so of their locks."""
    names: dict[Value, Value] = {}
    for owner, kind in sorted(objects, key=lambda pair: offset_of(pair[0])):
        prefix = _PREFIXES[kind]
        number = 1 + sum(plain(name).startswith(prefix) for name in names.values())
        names[owner] = text(f"{prefix}{number}")
    return names
