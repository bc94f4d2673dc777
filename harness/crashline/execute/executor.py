"""The interface of executors, and the one that uses this machine's cores."""

import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol, TypeVar

from crashline.settings import Search
from crashline.util.terminal import Progress, progress, unwatched

Value = TypeVar("Value")


@dataclass(frozen=True)
class Context:
    """What a job learns of the place where it runs."""

    cores: int
    heartbeat: Progress = unwatched
    """The job calls it now and then. It raises once the job is no longer wanted."""
    slowdown: int = 1
    """How many times longer than on the host a program may take there."""
    sent: Path = Path()
    """The folder with the files that were sent to a cluster."""

    def fit(self, search: Search) -> Search:
        return replace(search, jobs=self.cores, timeout=search.timeout * self.slowdown)


Job = Callable[[Context], Value]
"""To run outside this process, a job and its value must be picklable."""


class Executor(Protocol):
    def run(self, jobs: Sequence[Job[Value]]) -> Iterator[tuple[int, Value]]:
        """Yields each job's index and value, in any order."""


@dataclass(frozen=True)
class Threads:
    """The engine releases the interpreter's lock, so threads keep all cores busy."""

    cores: int
    jobs_at_once: int | None = None
    """By default, one for each core."""

    def run(self, jobs: Sequence[Job[Value]]) -> Generator[tuple[int, Value], None, None]:
        stopped = threading.Event()

        def heartbeat(_status: str, _fraction: float | None) -> None:
            if stopped.is_set():
                raise CancelledError

        threads = max(1, min(self.jobs_at_once or self.cores, len(jobs)))
        context = Context(self.cores // threads, heartbeat)
        with ThreadPoolExecutor(threads) as pool:
            try:
                indexes = {pool.submit(job, context): index for index, job in enumerate(jobs)}
                for future in as_completed(indexes):
                    yield indexes[future], future.result()
            finally:
                stopped.set()
                pool.shutdown(cancel_futures=True)


def run_all(executor: Executor, jobs: Sequence[Job[Value]], title: str) -> list[Value]:
    """The values in the order of the jobs. Progress shows under `title`."""
    values: dict[int, Value] = {}
    with progress(title) as show:
        for index, value in executor.run(jobs):
            values[index] = value
            show(f"{len(values):,} of {len(jobs):,} parts done", len(values) / len(jobs))
    return [values[index] for index in range(len(jobs))]


def run_one(executor: Executor, job: Job[Value]) -> Value:
    ((_, value),) = executor.run([job])
    return value


def share_of(items: Sequence[Value], shard: tuple[int, int] | None) -> Sequence[Value]:
    """With more shards than items, some shards have none."""
    index, count = shard or (1, 1)
    return items[(index - 1) * len(items) // count : index * len(items) // count]
