"""Cuts from a trace the few events that show how a failing state came about."""

import struct
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from functools import cache
from typing import Literal

from crashline import _engine
from crashline.result.report import Event, Frame, Timeline
from crashline.trace.files import Files
from crashline.trace.layout import LINE_BYTES
from crashline.trace.reading import STORE_JOINED, Kind, Trace, event_name, mark_text, split_mark

_LOST_MAX = 6
_CONTEXT_ROWS = 4
_MARGIN_EVENTS = 256
_KINDS: dict[int, Literal["store", "flush", "fence", "sync", "marker"]] = {
    Kind.STORE: "store",
    Kind.FLUSH: "flush",
    Kind.FENCE: "fence",
    Kind.SYNC: "sync",
    Kind.MARKER: "marker",
}


def _line(offset: int) -> int:
    return offset - offset % LINE_BYTES


class _Cut:
    """Keeps the events at fault and a few around each, as `grep -C` does."""

    def __init__(self, cause: _engine.Cause, frame: Callable[[int], Frame | None]) -> None:
        self._frame = frame
        level = cause.levels[0]
        in_workload = len(cause.levels) == 1
        survivor = cause.survivor if in_workload else None
        named = [(note.store, note.offset) for note in level.lost[:_LOST_MAX]]
        if survivor:
            named.append((survivor.store, survivor.offset))
        elif in_workload and cause.last_durable.kind:
            named.append((cause.last_durable.index, cause.last_durable.offset))
        self._named = named
        self._keys = {store for store, _ in named}
        self._partly = {note.store: note.partly for note in level.lost}
        self._survivor = survivor.store if survivor else None
        # The engine does not say what became of the stores after such a survivor.
        reordered = survivor and cause.shape is _engine.Shape.REORDERED
        self._known_until = survivor.store if survivor and reordered else sys.maxsize

        self.lines = {_line(offset) for _, offset in named}
        if level.before.kind == Kind.FLUSH:
            self.lines.add(_line(level.before.offset))
        self._omitted_lines = len({_line(note.offset) for note in level.lost} - self.lines)
        before = level.before.index if level.before.kind else sys.maxsize
        # A crash within a store comes after some of its pieces.
        self._crash = before + (level.before.kind == Kind.STORE)
        self.first = min([before, *self._keys]) - _MARGIN_EVENTS
        self.last = self._crash + _MARGIN_EVENTS

        self._rows: list[Event] = []
        self._waiting: deque[Event] = deque(maxlen=_CONTEXT_ROWS)
        self._unflushed: set[int] = set()
        self._previous: tuple[object, Event] | None = None
        self._omitted = self._wanted = 0
        self._crashed = False

    def _fate(
        self, store: int, index: int
    ) -> Literal["lost", "torn", "survived", "persisted"] | None:
        if store in self._partly:
            return "torn" if self._partly[store] else "lost"
        if self._survivor in (store, index):
            return "survived"
        return "persisted" if store < min(self._known_until, self._crash) else None

    def _extends_previous(self, likeness: object, row: Event, joined: bool) -> bool:
        if not self._previous or self._previous[0] != likeness:
            return False
        last = self._previous[1]
        if row.offset is not None and last.offset is not None:
            end = last.offset + (last.size or 0)
            if row.offset not in (last.offset, end):
                return False
            last.size = row.size and max(end, row.offset + row.size) - last.offset
        last.count += not joined
        if self._waiting and self._waiting[-1] is last:
            self._omitted += not joined
        return True

    def take(self, event: "_engine.RawEvent", store: int, label: str | None) -> None:
        """`store` names the store that the event is a piece of, or else is its index."""
        index, kind, flags, _, thread, _, stack, offset, payload = event
        row = Event(
            index=store, kind=_KINDS[kind], name=label or event_name(kind, flags), thread=thread
        )
        is_key = store in self._keys or index in self._keys
        if kind == Kind.STORE:
            row.offset, row.size, row.fate = offset, len(payload), self._fate(store, index)
            if is_key:
                self._unflushed.add(_line(offset))
        elif kind == Kind.FLUSH:
            row.offset, is_key = offset, _line(offset) in self._unflushed and index < self._crash
            self._unflushed.discard(_line(offset))
        elif kind == Kind.SYNC:
            row.offset, row.size = offset, struct.unpack_from("<Q", payload)[0]
        elif kind == Kind.MARKER:
            row.name = f"{row.name} {mark_text(*split_mark(payload))}".rstrip()
        if store >= self._crash and not self._crashed:
            self._crashed = is_key = True

        row.frame = self._frame(stack)
        likeness = (row.name, row.frame, thread, row.fate, self._crashed)
        if not self._extends_previous(likeness, row, store != index):
            self._previous = (likeness, row)
            if self._wanted:
                self._wanted -= 1
                self._rows.append(row)
            else:
                self._waiting.append(row)
                self._omitted += 1
        if is_key:
            self._keep_waiting()

    def _keep_waiting(self) -> None:
        if self._waiting and self._rows:
            kept = sum(row.count for row in self._waiting)
            self._waiting[0].omitted_before = self._omitted - kept
        self._rows += self._waiting
        self._waiting.clear()
        self._omitted, self._wanted = 0, _CONTEXT_ROWS

    def _title(self, line: int, files: Files) -> str:
        store, offset = next((each for each in self._named if _line(each[1]) == line), (0, line))
        return files.effect(store, offset, 0).noun

    def timeline(self, events: int, files: Files | None) -> Timeline:
        if not self._crashed:
            self._keep_waiting()
        return Timeline(
            lines=sorted(self.lines),
            titles=[self._title(line, files) for line in sorted(self.lines)] if files else None,
            events=self._rows,
            crash=min(self._crash, events),
            omitted_lines=self._omitted_lines,
        )


def _label(files: Files, event: "_engine.RawEvent") -> str | None:
    index, kind, flags, _, _, _, _, offset, payload = event
    if kind == Kind.SYNC:
        return f"{event_name(kind, flags)} of {files.synced(payload, index)}"
    return files.effect(index, offset, len(payload)).details if kind == Kind.STORE else None


def timelines(trace: Trace, causes: Sequence[_engine.Cause]) -> list[Timeline]:
    """Of each cause's crash in the workload, from one pass over the trace."""
    frame = cache(lambda stack: next(iter(trace.users_stack(stack)), None))
    cuts = [_Cut(cause, frame) for cause in causes]
    by_line: dict[int, list[_Cut]] = defaultdict(list)
    for cut in cuts:
        for line in cut.lines:
            by_line[line].append(cut)
    first = min((cut.first for cut in cuts), default=0)
    last = max((cut.last for cut in cuts), default=-1)
    stores: dict[int, int] = {}
    index = -1
    for event in _engine.EventReader(trace.native):
        index, kind, flags, _, thread, _, _, offset, payload = event
        if index > last:
            break
        if index < first or kind not in _KINDS:
            continue
        label = _label(trace.files, event) if trace.files else None
        name, concerned = index, cuts
        if kind == Kind.STORE:
            name = stores[thread] = stores.get(thread, index) if flags & STORE_JOINED else index
        if kind in (Kind.STORE, Kind.FLUSH):
            lines = range(_line(offset), offset + max(len(payload), 1), LINE_BYTES)
            concerned = list(dict.fromkeys(c for line in lines for c in by_line.get(line, ())))
        for cut in concerned:
            if cut.first <= index <= cut.last:
                cut.take(event, name, label)
    return [cut.timeline(index + 1, trace.files) for cut in cuts]
