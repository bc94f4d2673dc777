"""The recorded runs that are held to a specification, and their events in TLA+."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from crashline.pipeline.death_findings import survivors_symptom
from crashline.pipeline.killing import survivors_limit
from crashline.recording.deaths import run_workload
from crashline.recording.recorder import record
from crashline.recording.restarting import restarter_of, seeds_of
from crashline.settings import Target
from crashline.tlc import validating
from crashline.tlc.notation import text
from crashline.trace.events import Event, events_of, fields_of
from crashline.trace.layout import Layout
from crashline.trace.reading import Trace
from crashline.util.errors import CrashlineError
from crashline.util.terminal import counted, note, progress

_INTEGER_MAX = 2**31 - 1
_SPELLED_BITS_MAX = 128
_PATIENCE_SECONDS = 10.0


def _integer(number: int) -> str:
    """TLC's integers have 32 bits. Any other becomes a model value such as `x1ffffffff`."""
    if abs(number) <= _INTEGER_MAX:
        return str(number) if number >= 0 else f"CrashlineMinus({-number})"
    name = f"x{number:x}" if number > 0 else f"minus_x{-number:x}"
    if number.bit_length() > _SPELLED_BITS_MAX:
        name = f"hash_{hashlib.sha256(name.encode()).hexdigest()[:32]}"
    return validating.large(name)


def _in_tla(value: Any) -> str:
    if isinstance(value, int):
        return _integer(value)
    if isinstance(value, str):
        return text(value)
    if isinstance(value, dict):
        return f"[{', '.join(f'{name} |-> {_in_tla(item)}' for name, item in value.items())}]"
    return f"<<{', '.join(map(_in_tla, value))}>>"


@dataclass(frozen=True)
class RecordedRun:
    path: Path
    trace: Trace
    layouts: list[Layout]
    events: list[Event]

    def in_tla(self, events: Sequence[Event]) -> list[validating.Event]:
        return [
            {name: _in_tla(value) for name, value in fields_of(event, self.layouts).items()}
            for event in events
        ]


def read_run(path: Path, layouts: Sequence[str] = ()) -> RecordedRun:
    trace = Trace(path)
    return RecordedRun(path, trace, trace.layouts(layouts), list(events_of(trace)))


def _with_each_death(target: Target, folder: Path) -> Iterator[Path]:
    with restarter_of(target) as restarter:
        for seed in seeds_of(target):
            note(f"Recording the workload with seed {seed}...")
            undisturbed = run_workload(restarter.fresh(seed), trace := folder / f"{seed}")
            yield trace
            count, limit = len(undisturbed.points), survivors_limit(undisturbed, _PATIENCE_SECONDS)
            with progress(f"Killing a process at {counted(count, 'point')}") as show:
                for death in range(1, count + 1):
                    show(counted(death - 1, "death"), (death - 1) / count)
                    trace = folder / f"{seed}-{death}"
                    run = run_workload(restarter.fresh(seed), trace, death, limit)
                    if survivors_symptom(run, undisturbed):
                        raise CrashlineError(
                            f"after death {death} of seed {seed} another process hangs or dies of "
                            "a signal. `crashline run --crash process` shows where."
                        )
                    yield trace
        restarter.start_over()


def record_runs(target: Target, folder: Path, *, deaths: bool) -> Iterator[Path]:
    """A trace of each schedule, and with `deaths` one more for each of its death points."""
    if deaths:
        yield from _with_each_death(target, folder)
        return
    with restarter_of(target, runs_once=(target.schedules or 1) == 1) as restarter:
        for seed in seeds_of(target):
            note(f"Recording the workload with seed {seed}...")
            record(restarter.fresh(seed), trace := folder / f"{seed}")
            yield trace
