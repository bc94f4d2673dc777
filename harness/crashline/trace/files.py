"""Says which file or call an event stands for, in a trace that follows files."""

import os
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import PurePath

from crashline import _engine
from crashline.util.terminal import counted

_DEPTH_MAX = 256


class _Call(IntEnum):
    """`cl_change` of harness/engine/base/event_kinds.h."""

    CREATE = 0
    MKDIR = 1
    SYMLINK = 2
    LINK = 3
    UNLINK = 4
    RMDIR = 5
    RENAME = 6
    EXCHANGE = 7
    SET_SIZE = 8
    SET_MODE = 9


@dataclass(frozen=True)
class Effect:
    """What one store does to the files."""

    noun: str
    """As in "the write to db"."""
    details: str
    """As in "8 bytes at 0x40 of db"."""
    synced_by: str
    """What must be synced to make it durable: "db", or "the folder data"."""
    is_of_bytes: bool = False


class Files:
    """Paths begin with the pool as it was given, and are those of the moment of an event."""

    def __init__(self, trace: _engine.Trace, tree: _engine.FileTree, pools: Sequence[str]) -> None:
        self._tree = tree
        self._pools = pools
        self._names = tree.names()
        self._changes = tree.changes()
        self._change_events = trace.change_events()
        # For each file: the number of each change that gave it a name, and that name.
        self._namings: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for name, (_, _, file) in enumerate(self._names):
            if file is not None:
                self._namings[file].append((0, name))
        for number, (_, bindings, _, _) in enumerate(self._changes):
            for name, file in bindings:
                if file is not None:
                    self._namings[file].append((number, name))

    def _name_of(self, file: int, change: int) -> int | None:
        namings = self._namings[file]
        earlier = [name for number, name in namings if number <= change]
        return earlier[-1] if earlier else None

    def _path_of_name(self, name: int, change: int) -> PurePath:
        parts: list[str] = []
        for _ in range(_DEPTH_MAX):
            folder, text, _ = self._names[name]
            if folder is None:
                return PurePath(self._pools[name], *parts)
            parts.insert(0, os.fsdecode(text))
            if (outer := self._name_of(folder, change)) is None:
                break
            name = outer
        return PurePath(*parts)

    def _path_of_file(self, file: int, change: int) -> str:
        if (name := self._name_of(file, change)) is not None:
            return str(self._path_of_name(name, change))
        for number, name in self._namings[file]:
            return f"the new {self._path_of_name(name, number)}"
        return "a file with no name"

    def _change_at(self, event: int) -> int:
        """The number of the last change that began by this event."""
        return bisect_right(self._change_events, event)

    def synced(self, payload: bytes, event: int) -> str:
        """What the sync with this payload is of."""
        if not (word := payload[16:24]):
            return "everything"
        file = int.from_bytes(word, "little")
        path = self._path_of_file(file, self._change_at(event))
        if self._tree.is_folder(file):
            return f"the folder {path}"
        return path if self._namings[file] else "the folder of a pool"

    def offset_in_file(self, offset: int) -> int | None:
        """None if that offset of the image is in no file."""
        located = self._tree.locate(offset)
        return located[1] if located else None

    def change(self, event: int) -> tuple[str, list[str], int]:
        """The call that this event is of, its paths with any new one first, and its new value."""
        number = self._change_at(event)
        call, bindings, file, value = self._changes[number]
        if not bindings:
            return _Call(call).name.lower(), [self._path_of_file(file, number)], value
        paths = [str(self._path_of_name(name, number)) for name, _ in bindings]
        return _Call(call).name.lower(), paths, 0

    def effect(self, event: int, offset: int, size: int) -> Effect:
        """Of the store that begins at this event. `size` is 0 if it is not known."""
        change = self._change_at(event)
        if (located := self._tree.locate(offset)) is None:
            return self.effect_of_change(change)
        path = self._path_of_file(located[0], change)
        what = counted(size, "byte") if size else "a write"
        return Effect(f"the write to {path}", f"{what} at {located[1]:#x} of {path}", path, True)

    def effect_of_change(self, number: int) -> Effect:
        call, bindings, file, value = self._changes[number]
        if not bindings:
            path = self._path_of_file(file, number)
            what, new = ("size", counted(value, "byte"))
            if call == _Call.SET_MODE:
                what, new = "mode", f"{value:o}"
            return Effect(f"the new {what} of {path}", f"the new {what} of {path}, {new}", path)
        first, *others = (self._path_of_name(name, number) for name, _ in bindings)
        noun = f"the {'removal' if bindings[0][1] is None else 'creation'} of {first}"
        if call == _Call.EXCHANGE and others:
            noun = f"the exchange of {others[0]} and {first}"
        elif call in (_Call.RENAME, _Call.EXCHANGE) and bindings[0][1] is not None:
            noun = f"the rename {f'of {others[0]} ' if others else ''}to {first}"
        elif call == _Call.LINK:
            noun = f"the link {first}"
        return Effect(noun, noun, f"the folder {first.parent}")
