"""An executor that saves each job's value, so that a campaign can go on after it is killed."""

import base64
import hashlib
import os
import pickle
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from crashline.execute.executor import Executor, Job, Value
from crashline.util.paths import cache_folder
from crashline.util.terminal import note


def _checksum(data: bytes) -> bytes:
    return hashlib.sha256(data).hexdigest()[:16].encode()


class Resumable:
    """Its file has a line with a checksum for each job. `work` is a digest of all the jobs."""

    def __init__(self, executor: Executor, work: str, *, resume: bool) -> None:
        self._executor = executor
        self._resume = resume
        self._path: Path | None = cache_folder() / "progress" / work

    def _saved(self) -> dict[int, Any]:
        lines = []
        with suppress(OSError):
            lines = self._path.read_bytes().split(b"\n") if self._path else []
        entries = (line.partition(b" ") for line in lines)
        whole = (data for checksum, _, data in entries if checksum == _checksum(data))
        return dict(pickle.loads(base64.b64decode(data)) for data in whole)

    def _save(self, index: int, value: object) -> None:
        if self._path is None:
            return
        data = base64.b64encode(pickle.dumps((index, value)))
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self._path.open("ab") as file:
                # The newline goes first, to part this line from one that a kill cut short.
                file.write(b"\n" + _checksum(data) + b" " + data)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            note(f"warning: progress is not saved: {error}. Set XDG_CACHE_HOME.", style="yellow")
            self._path = None

    def run(self, jobs: Sequence[Job[Value]]) -> Iterator[tuple[int, Value]]:
        saved = self._saved() if self._resume else {}
        if saved:
            note(f"Resuming after {len(saved):,} of {len(jobs):,} parts.")
        elif self._resume:
            note("No progress was saved for this campaign and build.")
        yield from saved.items()
        left = [index for index in range(len(jobs)) if index not in saved]
        for position, value in self._executor.run([jobs[index] for index in left]):
            if len(jobs) > 1:
                self._save(left[position], value)
            yield left[position], value

    def discard(self) -> None:
        if self._path:
            with suppress(OSError):
                self._path.unlink()
