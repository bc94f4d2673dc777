"""Runs jobs on a Dask cluster. Each job carries its input, and its result is sent back."""

import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from crashline.cluster import worker
from crashline.cluster.spread import installed_version
from crashline.errors import CrashlineError
from crashline.terminal import counted, note

_CONNECT_SECONDS = 15
_PATIENCE_SECONDS = 3
Result = TypeVar("Result")


class Cluster:
    def __init__(self, client: Any) -> None:
        self._client = client
        if not client.nthreads():
            note("Waiting for a worker to join the scheduler...")
            client.wait_for_workers(1)
        self.threads: int = max(1, sum(client.nthreads().values()))
        note(f"The scheduler has {counted(self.threads, 'worker thread')}.")

    def run(
        self,
        jobs: Sequence[Callable[[Path], Result]],
        files: Mapping[str, bytes],
        folder: Path | None = None,
    ) -> Iterator[tuple[int, Result]]:
        """Yields each job's place and result, in any order. See `worker.work` for the rest.

        The scheduler gives the jobs of a worker that dies to another."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            # As a task and not scattered: the scheduler then has a copy that outlives any worker.
            shared = self._client.submit(worker.unpacked, worker.packed(files), pure=False)
        fixed = (shared, folder, installed_version())
        places = {
            self._client.submit(worker.work, worker.packed(job), *fixed, pure=False): place
            for place, job in enumerate(jobs)
        }
        ended: SimpleQueue[Any] = SimpleQueue()
        for future in places:
            future.add_done_callback(ended.put)
        had_workers = True
        while places:
            try:
                future = ended.get(timeout=_PATIENCE_SECONDS)
            except Empty:
                has_workers = bool(self._client.nthreads())
                if had_workers and not has_workers:
                    note("No worker is left. Waiting for one to join the scheduler...")
                had_workers = has_workers
            else:
                yield places.pop(future), future.result()


@contextmanager
def connected(address: str) -> Iterator[Cluster]:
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
        yield Cluster(client)
    except KilledWorker:
        raise CrashlineError("several workers died on one job. Give them more memory.") from None
    except (CancelledError, OSError, ImportError, RuntimeError) as error:
        raise CrashlineError(
            f"the cluster at {address} gave no result: {error!r}. "
            "Check that the scheduler runs, and that it and every worker have crashline."
        ) from None
    finally:
        client.close(timeout=_CONNECT_SECONDS)
