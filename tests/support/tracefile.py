"""A second reader and writer of traces, made from spec/trace-format.md alone."""

import io
import json
import struct
from dataclasses import dataclass

import xxhash
import zstandard

MAGIC = b"\x89CRL\r\n\x1a\n"
STORE, FLUSH, FENCE, SYNC, RESIZE, THREAD, MARKER, DEATH, MAP, UNMAP, POOL = range(1, 12)
UNFENCED_END = 129
NON_TEMPORAL, KERNEL, ATOMIC, JOINED = 1, 2, 4, 8
CLFLUSH, CLFLUSHOPT, CLWB = range(3)
SFENCE, MFENCE, LOCKED = range(3)
MSYNC, FSYNC, SYNC_WRITE = range(3)
TEXT, BEGIN, END = range(3)


@dataclass(frozen=True)
class Event:
    kind: int
    flags: int = 0
    offset: int = 0
    payload: bytes = b""
    thread: int = 1
    stack: int = 0
    pid: int = 1


def store(offset, data, flags=0, thread=1):
    payload = data if isinstance(data, bytes) else struct.pack("<Q", data)
    return Event(STORE, flags, offset, payload, thread)


def sync(offset, length, events_during=0):
    words = [length, events_during] if events_during else [length]
    return Event(SYNC, MSYNC, offset, struct.pack(f"<{len(words)}Q", *words))


def sync_fields(event):
    """Its length, and how many of the events just before it it does not cover."""
    return struct.unpack("<QQ", event.payload[:16].ljust(16, b"\0"))


def persist(offset, thread=1):
    return [Event(FLUSH, CLWB, offset // 64 * 64, thread=thread), Event(FENCE, thread=thread)]


def number(value):
    out = bytearray()
    while value >= 0x80:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*out, value])


def read_number(stream):
    value = shift = 0
    while True:
        byte = stream.read(1)[0]
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            return value


def checksum(header, stored, previous):
    return xxhash.xxh3_64_intdigest(stored, xxhash.xxh3_64_intdigest(header, previous))


def pack(chunks, version=1):
    out = bytearray(MAGIC + struct.pack("<I", version))
    previous = 0
    for tag, raw in chunks:
        stored = zstandard.compress(raw)
        header = tag + struct.pack("<II", len(stored), len(raw))
        previous = checksum(header, stored, previous)
        out += header + struct.pack("<Q", previous) + stored
    return bytes(out)


def unpack(data):
    assert data[:12] in (MAGIC + struct.pack("<I", version) for version in (1, 2))
    at, previous, chunks = 12, 0, []
    while at < len(data):
        tag, stored_bytes, raw_bytes, stated = struct.unpack_from("<4sIIQ", data, at)
        stored = data[at + 20 : at + 20 + stored_bytes]
        previous = checksum(data[at : at + 12], stored, previous)
        assert previous == stated
        chunks.append((tag, zstandard.decompress(stored, raw_bytes)))
        at += 20 + stored_bytes
    return chunks


def encode_events(events):
    out = bytearray()
    offset, thread, numbers = 0, None, {}
    for event in events:
        if event.thread != thread:
            thread = event.thread
            ids = struct.pack("<III", numbers.setdefault(thread, len(numbers) + 1), 1, thread)
            out += bytes([THREAD, 0, 0, 0, len(ids)]) + ids
        change, offset = event.offset - offset, event.offset
        out += bytes([event.kind, event.flags]) + number(event.stack)
        out += number(2 * change if change >= 0 else -2 * change - 1)
        out += number(len(event.payload)) + event.payload
    return bytes(out)


def chunks_for(initial, events, **info):
    info |= {"pools": [{"path": "/nowhere/test.pool", "given": "test.pool"}]}
    return [
        (b"POOL", b"\1" + number(len(initial))),
        (b"DATA", b"\0\0" + number(len(initial)) + initial),
        (b"EVNT", encode_events(events)),
        (b"INFO", json.dumps(info).encode()),
        (b"DONE", number(len(events))),
    ]


def write(path, initial, events, **info):
    path.write_bytes(pack(chunks_for(initial, events, **info)))
    return path


def read_events(path):
    events, thread, pid = [], 0, 0
    for tag, raw in unpack(path.read_bytes()):
        stream, offset = io.BytesIO(raw if tag == b"EVNT" else b""), 0
        while head := stream.read(2):
            stack, change = read_number(stream), read_number(stream)
            offset += -(change + 1) // 2 if change & 1 else change // 2
            payload = stream.read(read_number(stream))
            if head[0] == THREAD:
                thread, pid, _ = struct.unpack("<III", payload)
            else:
                events.append(Event(head[0], head[1], offset, payload, thread, stack, pid))
    return events
