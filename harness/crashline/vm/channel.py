"""Messages between the host and the agent, over a virtio serial port.

Both ends are one installation of crashline, so a message's body is a pickle. Its job's number
pairs it with a call.
"""

import os
import struct
import threading
from collections.abc import Callable
from enum import IntEnum

CHUNK_BYTES = 1 << 16
HEARTBEAT_SECONDS = 2.0
_HEAD = struct.Struct("<BIQ")


class Message(IntEnum):
    CALL = 1
    """From the host: a function and its arguments."""
    INPUT = 2
    """From the host, once for each WANTS_INPUT: raw bytes, or none at the end."""
    ALIVE = 3
    RETURNED = 4
    RAISED = 5
    PROGRESS = 6
    """A title that begins a display, a status and a fraction for it, or None that ends it."""
    WANTS_INPUT = 7
    OUTPUT = 8
    """Raw bytes. The number is not a job's, but 1 or 2 for the stream."""


def write_all(fd: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(fd, rest) :]


class Channel:
    def __init__(self, fd: int, before_reading: Callable[[], None] = lambda: None) -> None:
        self._fd = fd
        self._before_reading = before_reading
        self._lock = threading.Lock()

    def send(self, kind: Message, number: int = 0, body: bytes = b"") -> None:
        with self._lock:
            write_all(self._fd, _HEAD.pack(kind, number, len(body)) + body)

    def _read(self, count: int) -> bytes:
        data = bytearray()
        while len(data) < count:
            self._before_reading()
            if not (more := os.read(self._fd, min(count - len(data), CHUNK_BYTES))):
                raise EOFError
            data += more
        return bytes(data)

    def receive(self) -> tuple[Message, int, bytes]:
        kind, number, length = _HEAD.unpack(self._read(_HEAD.size))
        return Message(kind), number, self._read(length)
