"""A trace as text, one event a line."""

import shlex
import struct
from collections.abc import Iterator
from functools import cache

from crashline import _engine
from crashline.trace.reading import STORE_JOINED, Kind, Trace, event_name
from crashline.trace.symbols import place_and_function
from crashline.util.terminal import counted

_SHOWN_BYTES_MAX = 16


def _details(kind: int, flags: int, offset: int, payload: bytes) -> str:
    if kind == Kind.STORE:
        data = payload[:_SHOWN_BYTES_MAX].hex()
        if len(payload) > _SHOWN_BYTES_MAX:
            data += ".."
        if flags & STORE_JOINED:
            data += " (continued)"
        return f"{offset:#x} +{len(payload)} = {data}"
    if kind == Kind.FLUSH:
        return f"{offset:#x}"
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
    if kind == Kind.MARKER and payload:
        return repr(payload.decode(errors="replace"))
    return ""


def list_trace(trace: Trace, *, callers: bool) -> Iterator[str]:
    info = trace.info
    yield f"workload: {shlex.join(info.workload)}"
    for names, size in zip(info.pools, trace.native.pool_bytes, strict=True):
        yield f"pool: {names.path}, at first {'absent' if size is None else counted(size, 'byte')}"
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
        offset %= _engine.POOL_SPAN_BYTES
        details = f"process {pid}" if kind == Kind.DEATH else _details(kind, flags, offset, payload)
        if len(info.pools) > 1 and kind not in (Kind.FENCE, Kind.MARKER, Kind.DEATH):
            details = f"pool {pool + 1} {details}"
        name = event_name(kind, flags)
        yield f"{index:>7} {thread:>6}  {name:<19}{details:<32}  {where(stack)}".rstrip()
