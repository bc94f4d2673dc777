"""Saves the outcome of each batch as it ends, so that a killed campaign can be resumed."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from crashline.fs.batch import Outcome
from crashline.fs.campaign import Batch, Campaign, Executor
from crashline.paths import cache_folder
from crashline.terminal import counted, note

# The number of states goes apart, in hexadecimal, since JSON's readers refuse long integers.
_ENTRY = TypeAdapter(tuple[int, str, Outcome])


def _seal(data: bytes) -> bytes:
    return hashlib.sha256(data).hexdigest()[:16].encode()


class Journal:
    """A line with a checksum for each batch. `work` is a digest of all that they rest on."""

    def __init__(self, work: str) -> None:
        self._path: Path | None = cache_folder() / "progress" / work

    def _saved(self) -> dict[int, Outcome]:
        outcomes = {}
        with suppress(OSError):
            for line in self._path.read_bytes().split(b"\n") if self._path else []:
                seal, _, data = line.partition(b" ")
                with suppress(ValidationError):
                    if seal == _seal(data):
                        place, states, outcome = _ENTRY.validate_json(data)
                        outcomes[place] = replace(outcome, states_covered=int(states, 16))
        return outcomes

    def _save(self, place: int, outcome: Outcome) -> None:
        if self._path is None:
            return
        rest = replace(outcome, states_covered=0, findings=[])
        data = _ENTRY.dump_json((place, f"{outcome.states_covered:x}", rest))
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("ab") as file:
                # The newline goes first, to part this from a line that a kill cut short.
                file.write(b"\n" + _seal(data) + b" " + data)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            note(f"warning: progress is not saved: {error}. Set XDG_CACHE_HOME.", style="yellow")
            self._path = None

    def around(self, executor: Executor, *, resume: bool) -> Executor:
        def run(batches: Sequence[Batch], campaign: Campaign) -> Iterator[tuple[int, Outcome]]:
            saved = self._saved() if resume else {}
            if resume:
                done = counted(sum(len(batches[place]) for place in saved), "workload")
                note(
                    f"Resuming after {done}."
                    if saved
                    else "No progress was saved for this campaign and build."
                )
            yield from saved.items()
            left = [place for place in range(len(batches)) if place not in saved]
            for n, outcome in executor([batches[p] for p in left], campaign) if left else ():
                if len(batches) > 1:
                    self._save(left[n], outcome)
                yield left[n], outcome

        return run

    def discard(self) -> None:
        if self._path:
            with suppress(OSError):
                self._path.unlink()
