"""The executor for a Dask cluster. Each job carries its input, and its value is sent back."""

import logging
import os
import pickle
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from crashline.execute.child import call_in_child
from crashline.execute.executor import Context, Job, Value
from crashline.util.digests import installed_version
from crashline.util.errors import CrashlineError
from crashline.util.scratch import scratch_folder
from crashline.util.terminal import counted, note

_CONNECT_SECONDS = 15
_PATIENCE_SECONDS = 3
# These name folders of the caller's machine, which a worker need not have.
_MACHINES_OWN_VARIABLES = ("TMPDIR", "XDG_CACHE_HOME")


@dataclass(frozen=True)
class Caller:
    """What every job takes with it from the command that sends it."""

    cores: int
    """For each job."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    """They appear in the job's `Context.sent`."""
    folder: Path | None = None
    """The jobs run in this folder where a worker has it, and otherwise in `Context.sent`/work."""
    environment: Mapping[str, str] = field(default_factory=lambda: dict(os.environ))


def _adopt_environment(callers: Mapping[str, str]) -> None:
    own = dict(os.environ)
    os.environ.clear()
    os.environ.update({k: v for k, v in callers.items() if k not in _MACHINES_OWN_VARIABLES})
    os.environ.update({k: v for k, v in own.items() if k in _MACHINES_OWN_VARIABLES})
    os.environ["PATH"] = os.pathsep.join(filter(None, (callers.get("PATH"), own.get("PATH"))))


def _as_the_caller(job: bytes, caller: Caller) -> Any:
    """Runs in a child of the worker."""
    _adopt_environment(caller.environment)
    with scratch_folder(sum(map(len, caller.files.values())), executable=True) as sent:
        (sent / "work").mkdir()
        for name, contents in caller.files.items():
            (sent / name).parent.mkdir(parents=True, exist_ok=True)
            (sent / name).write_bytes(contents)
            (sent / name).chmod(0o700)
        is_here = caller.folder and os.access(caller.folder, os.X_OK)
        os.chdir(caller.folder if caller.folder and is_here else sent / "work")
        return pickle.loads(job)(Context(caller.cores, sent=sent))


def _work(job: bytes, caller: Caller, version: str) -> Any:
    """Runs on a worker."""
    from distributed import get_worker

    if version != installed_version():
        raise CrashlineError(
            f"a worker has crashline {installed_version()}, not {version}. Install the same."
        )
    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]

    def stop_if_cancelled() -> None:
        # Dask cannot stop a task that runs, but it marks one whose client has gone.
        if task.state == "cancelled":
            raise CrashlineError("the job was cancelled.")

    try:
        return call_in_child(partial(_as_the_caller, job, caller), on_tick=stop_if_cancelled)[0]
    except CrashlineError as error:
        raise CrashlineError(f"on a worker: {error}") from None


class Cluster:
    def __init__(self, client: Any, caller: Caller) -> None:
        self._client = client
        if not client.nthreads():
            note("Waiting for a worker to join the scheduler...")
            client.wait_for_workers(1)
        self.threads: int = max(1, sum(client.nthreads().values()))
        note(f"The scheduler has {counted(self.threads, 'worker thread')}.")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            # As a task and not scattered: the scheduler then has a copy that outlives any worker.
            self._caller = client.submit(pickle.loads, pickle.dumps(caller), pure=False)

    def run(self, jobs: Sequence[Job[Value]]) -> Iterator[tuple[int, Value]]:
        """The scheduler gives the jobs of a worker that dies to another."""
        # Dask looks into no bytes, and so takes nothing in a pickle for a task of its own.
        shared = (self._caller, installed_version())
        indexes = {
            self._client.submit(_work, pickle.dumps(job), *shared, pure=False): index
            for index, job in enumerate(jobs)
        }
        ended: SimpleQueue[Any] = SimpleQueue()
        for future in indexes:
            future.add_done_callback(ended.put)
        had_workers = True
        while indexes:
            try:
                future = ended.get(timeout=_PATIENCE_SECONDS)
            except Empty:
                has_workers = bool(self._client.nthreads())
                if had_workers and not has_workers:
                    note("No worker is left. Waiting for one to join the scheduler...")
                had_workers = has_workers
            else:
                yield indexes.pop(future), future.result()


@contextmanager
def connected(address: str, caller: Caller) -> Iterator[Cluster]:
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise CrashlineError(
            "--scheduler needs Dask. Install crashline with that extra: `pip install '.[dask]'`."
        ) from None

    class Connection(Client):
        def __del__(self) -> None:
            """Dask's own would wait for one that never opened to close, and print a traceback."""

    connect: Callable[..., Any] = Connection
    # It logs each failure with a traceback, besides raising it.
    for name in ("distributed", "asyncio", "tornado"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        client = connect(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise CrashlineError(
            f"cannot reach a Dask scheduler at {address}: {error}. Check the address."
        ) from None
    try:
        yield Cluster(client, caller)
    except KilledWorker:
        raise CrashlineError("several workers died on one job. Give them more memory.") from None
    except (CancelledError, OSError, ImportError, RuntimeError) as error:
        raise CrashlineError(
            f"the cluster at {address} gave no result: {error!r}. "
            "Check that the scheduler runs, and that it and every worker have crashline."
        ) from None
    finally:
        client.close(timeout=_CONNECT_SECONDS)
