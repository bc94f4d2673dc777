"""Turns runs of the library into traces for tla/conformance/TraceHardened.tla.

A random schedule runs natively, and then again under the recorder. So the stores, flushes and
fences of a trace are the instructions that ran, and not what the library says of itself.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from crashline import _engine
from crashline.fs.conform.abstraction import (
    HEAD,
    LINE_BYTES,
    AbstractVolume,
    cache_line_of,
    model_names,
    parts_of,
)
from crashline.fs.conform.random_schedule import random_moves
from crashline.fs.conform.scenarios import ScenarioRun
from crashline.fs.conform.stepping import WARM_UP, DivergedError, Move, Stepper, scheduler_config
from crashline.fs.process.step_scheduler import LogEntry, recorded, running_scheduler
from crashline.tlc.notation import (
    NIL,
    boolean,
    function,
    items_of,
    renamed,
    set_of,
    text,
)
from crashline.tlc.values import Value, show
from crashline.trace.reading import Kind, Trace
from crashline.util.errors import CrashlineError
from crashline.util.scratch import scratch_folder
from crashline.util.terminal import Progress

_BEGINS, _ENDS = 1, 2
_SFENCE = 0


@dataclass(frozen=True)
class RecordedStep:
    """tla/conformance/TraceHardened.tla describes the fields."""

    action: str
    by: str | None
    operand: Value = NIL
    stores: tuple[tuple[Value, Value], ...] = ()
    flushed: frozenset[Value] = frozenset()
    fenced: bool = False
    locks: Value = field(default_factory=lambda: set_of([]))
    address: int = field(default=0, compare=False)

    @cached_property
    def event(self) -> dict[str, Value]:
        return {
            "action": text(self.action),
            "by": text(self.by),
            "op": self.operand,
            "stores": function(dict(self.stores)),
            "flushed": set_of(self.flushed),
            "fenced": boolean(self.fenced),
            "locks": self.locks,
        }


@dataclass(frozen=True)
class Recording:
    scenario_run: ScenarioRun
    start: Value
    steps: tuple[RecordedStep, ...]
    divergence: str | None = None
    """What cut the run short."""


@dataclass
class _Turn:
    """The instructions of one `run` command, and the scheduler's own stores before it."""

    lines: list[tuple[bool, int]] = field(default_factory=list)
    """Whether it is a store or a flush, and of which cache line."""
    fenced: bool = False
    after: AbstractVolume = field(init=False)


def blank(line: Value) -> str:
    return f"Blank[{show(line)}]"


def _turns(trace: Path, empty: bytes) -> Iterator[_Turn]:
    image, turn, volume = bytearray(empty), _Turn(), AbstractVolume(empty)
    for _, kind, flags, _, _, _, _, offset, payload in _engine.EventReader(Trace(trace).native):
        if kind == Kind.STORE:
            image[offset : offset + len(payload)] = payload
            lines = range(offset - offset % LINE_BYTES, offset + len(payload), LINE_BYTES)
            turn.lines += ((True, line) for line in lines)
        elif kind == Kind.FLUSH:
            turn.lines.append((False, offset))
        elif kind == Kind.FENCE:
            turn.fenced |= flags == _SFENCE
        elif kind == Kind.MARKER and flags == _BEGINS:
            turn.fenced = False
        elif kind == Kind.MARKER and flags == _ENDS:
            if any(stores for stores, _ in turn.lines):
                volume = AbstractVolume(bytes(image))
            turn.after = volume
            yield turn
            turn = _Turn()


class _Abstractor:
    def __init__(self, turns: Sequence[_Turn], setup_turns: int) -> None:
        self._turns = turns
        self.volume = turns[setup_turns - 1].after
        volumes = {id(turn.after): turn.after for turn in turns[setup_turns - 1 :]}.values()
        kinds = {owner: kind for volume in volumes for owner, kind in volume.objects.items()}
        self.names = model_names(kinds.items())
        self._kinds = {
            line: kind for owner, kind in kinds.items() for line in parts_of(owner, kind)
        }
        self._by_offset = {cache_line_of(line, kind): line for line, kind in self._kinds.items()}
        self._flushed: dict[str | None, set[int]] = {}

    def _stores(self, places: set[int], before: AbstractVolume) -> tuple[tuple[Value, Value], ...]:
        now = self.volume.lines
        lines = {self._by_offset[place] for place in places if place in self._by_offset}
        # An object is freed with its slab, too.
        lines |= {line for line in before.lines.keys() - now.keys() if items_of(line)[1] == HEAD}
        return tuple(
            (name, renamed(now[line], self.names) if line in now else blank(name))
            for line in sorted(lines, key=show)
            for name in [renamed(line, self.names)]
        )

    def step(self, move: Move) -> RecordedStep:
        turns = [self._turns[number] for number in move.turns]
        flushed, stored = self._flushed.setdefault(move.by, set()), set[int]()
        for stores, place in (pair for turn in turns for pair in turn.lines):
            if stores:
                flushed.discard(place)
                stored.add(place)
            else:
                flushed.add(place)
        before = self.volume
        self.volume = turns[-1].after if stored else before
        step = RecordedStep(move.action, move.by, move.operand, self._stores(stored, before))
        step = replace(step, locks=renamed(move.locks, self.names), address=move.address)
        if move.action in ("Flush", "Recover_FlushRows"):
            kinds = self._kinds.items()
            lines = (line for line, kind in kinds if self.volume.durable_by(line, kind) in flushed)
            return replace(step, flushed=frozenset(renamed(line, self.names) for line in lines))
        if move.action in ("Fence", "Die"):
            flushed.clear()
        elif move.by is None:
            self._flushed.clear()
        return replace(step, fenced=move.action == "Fence" and any(turn.fenced for turn in turns))


def _steps_and_locks(log: Sequence[LogEntry]) -> list[LogEntry]:
    return [line for line in log if line.kind in ("step", "locks")]


def record_runs(
    scenario_runs: Sequence[ScenarioRun], fault: str | None, heartbeat: Progress
) -> list[Recording]:
    runs: list[tuple[Stepper, list[Move], str | None]] = []
    with running_scheduler(scheduler_config(fault)) as scheduler:
        empty = scheduler.pool.read_bytes()
        for scenario_run in scenario_runs:
            heartbeat("", None)
            stepper, moves, divergence = (
                Stepper(scheduler, scenario_run.scenario),
                list[Move](),
                None,
            )
            try:
                moves.extend(random_moves(stepper, scenario_run))
            except DivergedError as error:
                divergence = str(error)
            runs.append((stepper, moves, divergence))
    commands = [WARM_UP, *(command for stepper, _, _ in runs for command in stepper.commands)]
    with scratch_folder(len(empty)) as folder:
        log = recorded(scheduler_config(fault), commands, folder)
        turns = list(_turns(folder / "trace", empty))
    if _steps_and_locks(log) != [
        line for stepper, _, _ in runs for line in _steps_and_locks(stepper.log)
    ]:
        raise CrashlineError(
            "the library takes other steps under the recorder than without it, so its behaviour "
            "varies. Run `crashline doctor`."
        )
    recordings = []
    for scenario_run, (stepper, moves, divergence) in zip(scenario_runs, runs, strict=True):
        # Each turn that ends logs the locks. One in which its process crashes does not end.
        count = sum(line.kind == "locks" for line in stepper.log)
        abstractor, turns = _Abstractor(turns[:count], stepper.setup_turns), turns[count:]
        start = abstractor.volume.start(scenario_run.scenario, abstractor.names)
        recordings.append(
            Recording(scenario_run, start, tuple(map(abstractor.step, moves)), divergence)
        )
    return recordings
