"""A trace's events as mappings and scripts get them. docs/events.md has the fields."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from crashline import _engine
from crashline.trace.files import Files
from crashline.trace.layout import LINE_BYTES, Field, Layout, field_at
from crashline.trace.reading import (
    STORE_APPENDED,
    STORE_COUNT,
    STORE_JOINED,
    STORE_ROLE,
    Kind,
    Trace,
    event_name,
    split_mark,
)

PARTS_MAX = 64
_WORD_BYTES = 8
_MARKS = ("step", "begin", "end")
_KILLED = 1
_WITH_RANGE = ("store", "flush", "sync")
_ROLES_OF_BYTES = (0, STORE_APPENDED)
_KINDS: dict[int, str] = {
    Kind.STORE: "store",
    Kind.FLUSH: "flush",
    Kind.FENCE: "fence",
    Kind.SYNC: "sync",
    Kind.RESIZE: "resize",
    Kind.DEATH: "death",
    Kind.STEP: "step",
}


@dataclass(slots=True)
class Event:
    index: int
    """In the trace, which also has events that are left out here."""
    stack: int
    kind: str
    name: str
    thread: int
    process: int
    pid: int
    pool: int = 0
    """From 1, or 0 if the event concerns none."""
    file: str = ""
    old_file: str = ""
    offset: int = 0
    size: int = 0
    data: bytes | bytearray = b""
    args: tuple[int, ...] = ()


class _Numbering:
    """Numbers threads and processes from 1, in the order of their first events."""

    def __init__(self) -> None:
        self._threads: dict[int, int] = {}
        self._processes: dict[int, int] = {}
        self._latest_thread: dict[int, int] = {}
        self._process_count = 0

    def of(self, thread: int, pid: int, *, is_death: bool) -> tuple[int, int]:
        if pid not in self._processes:
            self._processes[pid] = self._process_count = self._process_count + 1
        # The recorder gives a process's end a thread of its own.
        thread = self._latest_thread.get(pid, thread) if is_death else thread
        self._latest_thread[pid] = thread
        return self._threads.setdefault(thread, len(self._threads) + 1), self._processes[pid]

    def forget(self, pid: int) -> None:
        """The kernel may give the id to another process."""
        self._processes.pop(pid, None)
        self._latest_thread.pop(pid, None)


def _kind_of(kind: int, flags: int) -> str | None:
    """None for what is no event here."""
    if kind == Kind.MARKER:
        return _MARKS[flags]
    if kind == Kind.STORE and flags & STORE_ROLE not in _ROLES_OF_BYTES:
        return "change" if flags & STORE_ROLE == STORE_COUNT else None
    return None if kind == Kind.DEATH and flags != _KILLED else _KINDS.get(kind)


def _add_place(event: Event, trace: Trace, offset: int, payload: bytes) -> None:
    """For a store, a flush or a sync."""
    if event.kind == "store":
        event.data, event.size = payload, len(payload)
    else:
        event.size = LINE_BYTES if event.kind == "flush" else struct.unpack_from("<Q", payload)[0]
    if not (place := trace.place_of(offset)):
        event.size = 0
    else:
        event.pool, event.offset = place[0] + 1, place[1]
    if not trace.files:
        event.file = trace.info.pools[event.pool - 1].given
    elif event.kind == "sync":
        event.file = trace.files.synced(payload, event.index).removeprefix("the folder ")
    else:
        event.file = trace.files.effect(event.index, offset, 0).synced_by


def _add_change(event: Event, files: Files) -> None:
    event.name, (event.file, *others), value = files.change(event.index)
    event.old_file = "".join(others)
    if event.name == "set_size":
        event.kind, event.name, event.size = "resize", "resize", value
    elif event.name == "set_mode":
        event.name, event.args = "chmod", (value,)


def _pieces(trace: Trace) -> Iterator[tuple[Event, bool]]:
    """Each event, and whether it continues a store."""
    numbering, operations = _Numbering(), {}
    for index, kind, flags, pool, thread, pid, stack, offset, payload in _engine.EventReader(
        trace.native
    ):
        if word := _kind_of(kind, flags):
            who = numbering.of(thread, pid, is_death=kind == Kind.DEATH)
            event = Event(index, stack, word, event_name(kind, flags), *who, pid)
            if word in _MARKS:
                event.name, event.args = split_mark(payload)
                if word == "begin":
                    operations[thread] = event.name
                elif word == "end":
                    event.name = operations.get(thread, "")
            elif word == "resize":
                event.pool, event.size = pool + 1, offset % _engine.POOL_SPAN_BYTES
                event.file = trace.info.pools[pool].given
            elif word == "change" and trace.files:
                _add_change(event, trace.files)
            elif word in _WITH_RANGE:
                _add_place(event, trace, offset, payload)
            yield event, word == "store" and bool(flags & STORE_JOINED)
        if kind == Kind.DEATH:
            numbering.forget(pid)


def _adjoins(first: Event, second: Event) -> bool:
    is_alike = (first.kind, first.thread, first.file) == (second.kind, second.thread, second.file)
    return is_alike and first.offset + first.size == second.offset


def events_of(trace: Trace) -> Iterator[Event]:
    """The adjoining pieces of one instruction or system call are one store."""
    held = None
    for event, continues in _pieces(trace):
        if held and continues and _adjoins(held, event):
            held.data = held.data if isinstance(held.data, bytearray) else bytearray(held.data)
            held.data += event.data
            held.size += event.size
            continue
        if held:
            yield held
        held = event
    if held:
        yield held


def _range(event: Event, start: int, end: int, field: Field | None) -> dict[str, Any]:
    is_signed = bool(field and field.type.is_signed and field.fills(start, end))
    data = event.data[start - event.offset : end - event.offset]
    return {
        "offset": start,
        "size": end - start,
        "value": int.from_bytes(data, "little", signed=is_signed),
        "field": field.name_of(start, end) if field else "",
        "path": field.path if field else (),
    }


def _parts(event: Event, field: Field | None) -> list[dict[str, Any]]:
    """A store's share of each scalar that it covers, or without a layout of each word."""
    start, end = event.offset, event.offset + event.size
    shares: Iterator[tuple[int, int, Field | None]]
    if field:
        shares = ((it.offset, it.end, it) for it in field.scalars(start, end))
    else:
        words = range(start - start % _WORD_BYTES, end, _WORD_BYTES)
        shares = ((word, word + _WORD_BYTES, None) for word in words)
    few = list(islice(shares, PARTS_MAX + 1))
    if not 1 < len(few) <= PARTS_MAX:
        return []
    return [_range(event, max(first, start), min(last, end), it) for first, last, it in few]


def fields_of(event: Event, layouts: Sequence[Layout]) -> dict[str, Any]:
    """Every event has every field, with 0 or nothing in those that do not apply to it."""
    has_range = event.kind in _WITH_RANGE and event.size > 0
    field = field_at(layouts, event.pool - 1, event.offset, event.size) if has_range else None
    return {
        "kind": event.kind,
        "name": event.name,
        "thread": event.thread,
        "process": event.process,
        "pid": event.pid,
        "pool": event.pool,
        "file": event.file,
        "old_file": event.old_file,
        **_range(event, event.offset, event.offset + event.size, field),
        "parts": _parts(event, field) if event.kind == "store" else [],
        "args": event.args,
    }
