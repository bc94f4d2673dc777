"""The guest's end of the channel: it makes the host's calls, each in a thread of its own."""

import gc
import os
import pickle
import queue
import select
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from crashline.util import terminal
from crashline.util.errors import CrashlineError
from crashline.vm.channel import CHUNK_BYTES, HEARTBEAT_SECONDS, Channel, Message, write_all

_PORT = "/dev/vport0p1"
_PROGRESS_SECONDS = 0.25
_PIPE_CHUNKS_MAX = 16

_channel: Channel
_job = threading.local()
_inputs: dict[int, "queue.SimpleQueue[bytes]"] = {}
_outputs: dict[int, int] = {}
"""The pipes behind this process's standard output and error, and which of them each is."""
_forwarding = threading.Lock()


def _start(function: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=function, args=arguments, daemon=True).start()


def _forward_output() -> None:
    with _forwarding:
        for fd, stream in _outputs.items():
            with suppress(BlockingIOError):
                for _ in range(_PIPE_CHUNKS_MAX):
                    _channel.send(Message.OUTPUT, stream, os.read(fd, CHUNK_BYTES))


def _keep_talking() -> None:
    while True:
        if select.select(list(_outputs), [], [], HEARTBEAT_SECONDS)[0]:
            _forward_output()
        else:
            _channel.send(Message.ALIVE)


def feed_input(fd: int) -> None:
    """Copies the host's standard input to `fd` while the calling job lasts, and then closes it."""
    number = _job.number
    chunks = _inputs[number] = queue.SimpleQueue()

    def feed() -> None:
        with suppress(OSError):
            _channel.send(Message.WANTS_INPUT, number)
            while data := chunks.get():
                write_all(fd, data)
                _channel.send(Message.WANTS_INPUT, number)
        os.close(fd)

    _start(feed)


@contextmanager
def host_input(file: tuple[Path, int] | None = None) -> Iterator[None]:
    """Programs that start in this block read the host's standard input.

    If that is a file, its path and position let them rewind it.
    """
    before = os.dup(0)
    if file:
        reading = os.open(file[0], os.O_RDONLY)
        os.lseek(reading, file[1], os.SEEK_SET)
    else:
        reading, writing = os.pipe()
        feed_input(writing)
    os.dup2(reading, 0)
    os.close(reading)
    try:
        yield
    finally:
        os.dup2(before, 0)
        os.close(before)


@contextmanager
def _shown_by_host(title: str) -> Iterator[terminal.Progress]:
    number, last = _job.number, 0.0

    def send(body: object) -> None:
        _forward_output()
        _channel.send(Message.PROGRESS, number, pickle.dumps(body))

    def report(status: str, fraction: float | None) -> None:
        nonlocal last
        if time.monotonic() - last > _PROGRESS_SECONDS:
            last = time.monotonic()
            send((status, fraction))

    send(title)
    try:
        yield report
    finally:
        send(None)


def _run(number: int, body: bytes) -> None:
    _job.number = number
    try:
        function, arguments = pickle.loads(body)
        kind, answer = Message.RETURNED, pickle.dumps(function(*arguments))
    except (CrashlineError, OSError, MemoryError) as error:
        kind, answer = Message.RAISED, pickle.dumps(error)
    except BaseException as error:
        kind, answer = Message.RAISED, pickle.dumps(RuntimeError(f"in the guest: {error!r}"))
    if chunks := _inputs.pop(number, None):
        chunks.put(b"")
    _forward_output()
    _channel.send(kind, number, answer)


def serve() -> None:
    global _channel
    # Collections during the imports to come would cost the emulated processor a second.
    gc.set_threshold(100_000)
    terminal.display = _shown_by_host
    _channel = Channel(os.open(_PORT, os.O_RDWR))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for stream in (1, 2):
        reading, writing = os.pipe()
        os.set_blocking(reading, False)
        os.dup2(writing, stream)
        _outputs[reading] = stream
    _channel.send(Message.ALIVE)
    _start(_keep_talking)
    while True:
        kind, number, body = _channel.receive()
        if kind is Message.CALL:
            _start(_run, number, body)
        elif chunks := _inputs.get(number):
            chunks.put(body)
