"""What a Dask worker does with a job: it runs it in a process that ends if the worker does."""

import os
import pickle
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from crashline.cluster.spread import installed_version
from crashline.errors import CrashlineError
from crashline.launching import end, python_calling, tail
from crashline.scratch import scratch_folder


def packed(thing: object) -> bytes:
    """Dask looks into no bytes, and so takes nothing in them for a task of its own."""
    return pickle.dumps(thing)


def unpacked(data: bytes) -> Any:
    return pickle.loads(data)


def _read_while_wanted(stream: IO[bytes]) -> bytes:
    """Dask cannot stop a task that runs, but it marks one whose client has gone."""
    from distributed import get_worker

    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    data = bytearray()
    while task.state != "cancelled":
        if select.select([stream], [], [], 0.5)[0]:
            if not (block := os.read(stream.fileno(), 1 << 16)):
                return bytes(data)
            data += block
    raise CrashlineError("the job was cancelled.")


def work(job: bytes, files: Mapping[str, bytes], folder: Path | None, version: str) -> Any:
    """The job is called with a scratch folder that holds `files`. It runs in `folder` if this
    machine has that, and otherwise in the scratch folder's `work`."""
    if version != installed_version():
        raise CrashlineError(
            f"a worker has crashline {installed_version()}, not {version}. Install the same."
        )
    process = subprocess.Popen(
        python_calling(__name__),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    assert process.stdin and process.stdout
    with process:
        try:
            with suppress(BrokenPipeError):
                pickle.dump((job, files, folder), process.stdin)
                process.stdin.flush()
            printed, has_result, result = _read_while_wanted(process.stdout).partition(_RESULT)
            process.wait()
        finally:
            end(process)
    if process.returncode != 0 or not has_result:
        said = tail(printed.decode(errors="replace"))
        raise CrashlineError(f"a job on a worker ended with status {process.returncode}.{said}")
    outcome = unpacked(result)
    if isinstance(outcome, CrashlineError):
        raise CrashlineError(f"on a worker: {outcome}")
    return outcome


_RESULT = b"\n\0crashline: the result follows\0\n"


def _stop_with_the_worker() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> None:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    job, files, folder = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_stop_with_the_worker, daemon=True).start()
    try:
        with scratch_folder(sum(map(len, files.values())), executable=True) as scratch:
            (scratch / "work").mkdir()
            for name, contents in files.items():
                (scratch / name).parent.mkdir(parents=True, exist_ok=True)
                (scratch / name).write_bytes(contents)
                (scratch / name).chmod(0o700)
            os.chdir(folder if folder and os.access(folder, os.X_OK) else scratch / "work")
            outcome = unpacked(job)(scratch)
    except CrashlineError as error:
        outcome = error
    sys.stdout.buffer.write(_RESULT + packed(outcome))
