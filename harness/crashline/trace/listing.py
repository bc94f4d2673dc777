"""A trace as text or as JSON, one event a line."""

import json
import shlex
import struct
from collections.abc import Iterator, Sequence
from functools import cache

from crashline import _engine
from crashline.trace.events import events_of, fields_of
from crashline.trace.files import Files
from crashline.trace.layout import LINE_BYTES, Layout, field_name
from crashline.trace.reading import (
    STORE_COUNT,
    STORE_JOINED,
    STORE_ROLE,
    Kind,
    Trace,
    event_name,
    mark_text,
    split_mark,
)
from crashline.trace.symbols import place_and_function
from crashline.util.terminal import counted

_SHOWN_BYTES_MAX = 16
_WORD_BYTES = 8


def _data(payload: bytes) -> str:
    return payload[:_SHOWN_BYTES_MAX].hex() + ".." * (len(payload) > _SHOWN_BYTES_MAX)


def _details(kind: int, flags: int, offset: int, payload: bytes, field: str) -> str:
    place = field or f"{offset:#x}"
    if kind == Kind.STORE:
        data = _data(payload)
        if flags & STORE_JOINED:
            data += " (continued)"
        return f"{place} +{len(payload)} = {data}"
    if kind == Kind.FLUSH:
        return place
    if kind in (Kind.SYNC, Kind.LOAD):
        return f"{offset:#x} +{struct.unpack_from('<Q', payload)[0]}"
    if kind in (Kind.MAP, Kind.UNMAP):
        length, address = struct.unpack_from("<QQ", payload)
        return f"{offset:#x} +{length} at {address:#x}"
    if kind == Kind.ANNOTATION and len(payload) >= 16:
        length, transaction = struct.unpack_from("<QQ", payload)
        parts = [f"{offset:#x} +{length}"] if length else []
        if transaction:
            parts.append(f"#{transaction}")
        return " ".join(parts)
    if kind == Kind.RESIZE:
        return f"to {counted(offset, 'byte')}"
    if kind in (Kind.MARKER, Kind.STEP) and payload:
        name, integers = split_mark(payload)
        return mark_text(repr(name) if name else "", integers)
    return ""


def _about_files(
    files: Files, index: int, kind: int, flags: int, offset: int, payload: bytes
) -> str | None:
    if kind == Kind.SYNC:
        return files.synced(payload, index)
    if kind != Kind.STORE:
        return None
    effect = files.effect(index, offset, len(payload))
    if flags & STORE_ROLE == STORE_COUNT and flags & STORE_JOINED:
        return f"{struct.unpack('<Q', payload)[0]}"
    return effect.details + (f" = {_data(payload)}" if effect.is_of_bytes else "")


def list_trace(trace: Trace, layouts: Sequence[Layout] = (), *, callers: bool) -> Iterator[str]:
    info, files = trace.info, trace.files
    yield f"workload: {shlex.join(info.workload)}"
    for names, size in zip(info.pools, trace.native.pool_bytes, strict=True):
        at_first = "absent" if size is None else counted(size, "byte")
        yield f"pool: {names.path}, {'a folder' if names.is_folder else f'at first {at_first}'}"
    if info.server:
        yield f"server: {shlex.join(info.server)}"
    for path in info.volatile:
        yield f"volatile: {path}"
    if info.schedule_seed is not None:
        yield f"schedule: seed {info.schedule_seed}"
    yield f"annotations: {'on' if info.annotations else 'off'}"
    yield f"{'event':>7} {'thread':>6}  {'what':<19}{'offset +bytes = data':<32}  where"

    @cache
    def where(stack: int) -> str:
        frames = trace.users_stack(stack)
        return " < ".join(map(place_and_function, frames if callers else frames[:1]))

    for index, kind, flags, pool, thread, pid, stack, offset, payload in _engine.EventReader(
        trace.native
    ):
        whole_offset = offset
        offset %= _engine.POOL_SPAN_BYTES
        size = len(payload) if kind == Kind.STORE else LINE_BYTES
        is_named = layouts and kind in (Kind.STORE, Kind.FLUSH)
        field = field_name(layouts, trace.place_of(whole_offset), size) if is_named else ""
        details = (
            f"process {pid}"
            if kind == Kind.DEATH
            else _details(kind, flags, offset, payload, field)
        )
        if files and (about := _about_files(files, index, kind, flags, whole_offset, payload)):
            details = f"{field}, {about}" if field else about
        elif len(info.pools) > 1 and kind not in (Kind.FENCE, Kind.MARKER, Kind.STEP, Kind.DEATH):
            details = f"pool {pool + 1} {details}"
        name = event_name(kind, flags)
        yield f"{index:>7} {thread:>6}  {name:<19}{details:<32}  {where(stack)}".rstrip()


def json_lines(trace: Trace, layouts: Sequence[Layout], *, callers: bool) -> Iterator[str]:
    @cache
    def stack(number: int) -> list[dict[str, object]]:
        frames = trace.users_stack(number)
        return [each.model_dump(exclude_none=True) for each in (frames if callers else frames[:1])]

    for event in events_of(trace):
        fields = fields_of(event, layouts)
        for each in (fields, *fields["parts"]):
            if event.kind == "store" and each["size"] > _WORD_BYTES:
                each["value"] = None
        more = {"data": event.data.hex(), "stack": stack(event.stack)}
        yield json.dumps({"index": event.index, **fields, **more})
