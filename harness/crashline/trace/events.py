"""A trace's events as mappings and scripts get them. docs/events.md has the fields."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from crashline import _engine
from crashline.trace.layout import LINE_BYTES, Field, Layout, field_at
from crashline.trace.reading import STORE_JOINED, Kind, Trace, event_name, split_mark

PARTS_MAX = 64
_WORD_BYTES = 8
_MARKS = ("step", "begin", "end")
_KILLED = 1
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


def _pieces(trace: Trace) -> Iterator[tuple[Event, bool]]:
    """Each event, and whether it continues a store."""
    numbering, operations = _Numbering(), {}
    for index, kind, flags, pool, thread, pid, stack, offset, payload in _engine.EventReader(
        trace.native
    ):
        is_exit = kind == Kind.DEATH and flags != _KILLED
        word = _MARKS[flags] if kind == Kind.MARKER else _KINDS.get(kind)
        if word and not is_exit:
            who = numbering.of(thread, pid, is_death=kind == Kind.DEATH)
            event = Event(index, stack, word, event_name(kind, flags), *who, pid)
            if word in _MARKS:
                event.name, event.args = split_mark(payload)
                if word == "begin":
                    operations[thread] = event.name
                elif word == "end":
                    event.name = operations.get(thread, "")
            elif kind == Kind.RESIZE:
                event.pool, event.size = pool + 1, offset % _engine.POOL_SPAN_BYTES
            elif kind not in (Kind.FENCE, Kind.DEATH):
                event.pool, event.offset = pool + 1, offset % _engine.POOL_SPAN_BYTES
            if kind == Kind.STORE:
                event.data, event.size = payload, len(payload)
            elif kind == Kind.FLUSH:
                event.size = LINE_BYTES
            elif kind == Kind.SYNC:
                event.size = struct.unpack_from("<Q", payload)[0]
            yield event, kind == Kind.STORE and bool(flags & STORE_JOINED)
        if kind == Kind.DEATH:
            numbering.forget(pid)


def events_of(trace: Trace) -> Iterator[Event]:
    """The adjoining pieces of one instruction or system call are one store."""
    held = None
    for event, continues in _pieces(trace):
        place = (event.kind, event.thread, event.pool, event.offset)
        if (
            held
            and continues
            and place == (held.kind, held.thread, held.pool, held.offset + held.size)
        ):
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
    has_range = event.kind in ("store", "flush", "sync") and event.size > 0
    field = field_at(layouts, event.pool - 1, event.offset, event.size) if has_range else None
    return {
        "kind": event.kind,
        "name": event.name,
        "thread": event.thread,
        "process": event.process,
        "pid": event.pid,
        "pool": event.pool,
        **_range(event, event.offset, event.offset + event.size, field),
        "parts": _parts(event, field) if event.kind == "store" else [],
        "args": event.args,
    }
