"""Moves the library's processes by one action of tla/protocols/Hardened.tla at a time.

The library reports more steps than the model has actions. Waiting, the growth of slabs and each
single flush are folded here into the action that they belong to.
"""

import errno
from collections.abc import Mapping
from dataclasses import dataclass, field

from crashline.fs.campaign.driver import encode
from crashline.fs.conform.abstraction import AbstractVolume, atom, id_of, line_of
from crashline.fs.conform.scenarios import (
    MODES,
    ROWS,
    Operation,
    Scenario,
    parse_operation,
    spellings,
)
from crashline.fs.posix.workload import DEFAULT_VOLUME_BYTES, Call
from crashline.fs.process.step_scheduler import MARK_STEPS, LogEntry, RunConfig, StepScheduler
from crashline.fs.process.violations import process_failure
from crashline.tlc.notation import NIL, sequence, set_of, text
from crashline.tlc.values import SetOf, Value

BOOT = "boot"

_PROCESS_NUMBERS = {BOOT: 0, "p1": 1, "p2": 2, "p3": 3}
_QUIET = ("Lock_Wait", "Lock_Timeout", "Lock_Wake", "Lookup_Begin")
_IN_ALLOCATION = ("Blocks_", "Slab_", "Flush", "Fence")
_FOLDED_MAX = 200
_KEY_OF_FILE = 1 << 63
_SHADOW_RATIO, _DIRECTORY_BYTES, _FIRST_ROW_LOCK = 8, 2048, 16
_TIMEOUT_SECONDS = 30.0


class DivergedError(Exception):
    """The library does what no behaviour of the model does."""


@dataclass(frozen=True)
class Move:
    """One action, as the library took it."""

    action: str
    by: str | None = None
    locks: SetOf = field(default_factory=lambda: set_of([]))
    """The locks that are held after the action."""
    turns: tuple[int, ...] = ()
    """The numbers of the scheduler's `run` commands that it took."""
    operand: Value = NIL
    """A call's operation, or a return's result."""
    subject: int = 0
    address: int = 0
    """Of the step, in the library's code."""


def scheduler_config(fault: str | None) -> RunConfig:
    """Its first call fills a volume. The other six are those of WARM_UP."""
    name, other = spellings()["a"], spellings()["b"]
    calls = [
        Call("append", (name,), (DEFAULT_VOLUME_BYTES,)),
        *(Call("mkdir", (other,)), Call("create", (name,)), Call("link", (name, "link"))),
        *(Call("rename", (name, f"{other}/a")), Call("unlink", (f"{other}/a",))),
        Call("rmdir", (other,)),
    ]
    encoded = b"".join(encode(call, 0) for call in calls)
    return RunConfig(fault, DEFAULT_VOLUME_BYTES, encoded, _TIMEOUT_SECONDS)


WARM_UP = "warm 1 6"


def _result(subject: int) -> Value:
    if subject >> 63:
        return text(id_of((1 << 64) - subject))
    return text(errno.errorcode.get(subject, str(subject)) if subject else "ok")


class Stepper:
    """Moves the processes of one scenario, from the empty volume."""

    def __init__(self, scheduler: StepScheduler, scenario: Scenario) -> None:
        self.commands: list[str] = []
        self.log: list[LogEntry] = []
        self.turns = 0
        self._scheduler = scheduler
        self._pending: dict[int, LogEntry] = {}
        self._unclaimed: dict[str, list[int]] = {actor: [] for actor in _PROCESS_NUMBERS}
        self._last: dict[str, str] = {}
        self._layout = (0, 0)
        self._locks: dict[int, int] = {}
        self._set_up(scenario)
        self.setup_turns = self.turns

    def volume(self) -> AbstractVolume:
        return AbstractVolume(self._scheduler.pool.read_bytes())

    def _execute(self, *commands: str) -> None:
        self.commands += commands
        self.turns += sum(command.startswith("run ") for command in commands)
        log = self._scheduler.execute(commands)
        self.log += log
        if wrong := process_failure(log):
            raise DivergedError(wrong.summary)
        for entry in log:
            if entry.kind == "step":
                self._pending[entry.numbers[0]] = entry
            elif entry.kind == "layout":
                self._layout = (entry.numbers[0], entry.numbers[1])
            elif entry.kind == "locks":
                self._locks = dict(zip(entry.numbers[::2], entry.numbers[1::2], strict=True))

    def _task(self, actor: str, operation: Operation) -> str:
        volume = self.volume()
        places = [
            f"{volume.handle(place[0])} {spellings()[place[1]]}" if place else "0"
            for place in (operation.source, operation.target)
        ]
        mode = MODES.get(operation.id or "", 0)
        return f"task {_PROCESS_NUMBERS[actor]} {operation.kind} {mode} {' '.join(places)}"

    def _set_up(self, scenario: Scenario) -> None:
        numbers = [_PROCESS_NUMBERS[process] for process in scenario.processes]
        starts = (command for n in numbers for command in (f"start {n} 0 0 1", f"run {n} -1"))
        self._execute("new", MARK_STEPS, *starts)
        # A thread keeps to the record that it first got. After this, process N has record N.
        for process in scenario.processes:
            self._execute(
                self._task(process, parse_operation("unlink a")),
                f"run {_PROCESS_NUMBERS[process]} 0",
            )
        self._execute(*(f"run {n} -1" for n in numbers))
        for operation in scenario.setup:
            self._execute(self._task("p1", operation), "run 1 -1")
        if scenario.full:
            self._execute("start 0 0 1 0", "run 0 -1", "kill 0")

    def _lock(self, key: int) -> Value:
        shadows, tree = self._layout
        if key == tree:
            return line_of(text("volume"), text("tree"))
        offset = (key % _KEY_OF_FILE - shadows) * _SHADOW_RATIO
        if key >= _KEY_OF_FILE:
            return line_of(atom(offset), text("links"))
        row = (offset % _DIRECTORY_BYTES // _SHADOW_RATIO - _FIRST_ROW_LOCK) // 8
        directory = atom(offset - offset % _DIRECTORY_BYTES)
        return line_of(directory, text("log" if row == ROWS else f"row{row + 1}"))

    def _move(
        self, action: str, by: str | None, step: LogEntry | None = None, operand: Value = NIL
    ) -> Move:
        held = (sequence([self._lock(key), text(f"p{n}")]) for key, n in self._locks.items())
        turns: tuple[int, ...] = ()
        if by:
            turns, self._unclaimed[by], self._last[by] = tuple(self._unclaimed[by]), [], action
        subject, address = step.numbers[1:] if step else (0, 0)
        return Move(action, by, set_of(held), turns, operand, subject, address)

    def pending(self, actor: str) -> str:
        return self._pending[_PROCESS_NUMBERS[actor]].action

    def _turn(self, actor: str) -> LogEntry:
        """Takes the pending step, and returns it."""
        step = self._pending[_PROCESS_NUMBERS[actor]]
        self._unclaimed[actor].append(self.turns)
        self._execute(f"run {_PROCESS_NUMBERS[actor]} 1")
        return step

    def _ends_action(self, actor: str, step: LogEntry) -> str | None:
        """The action that is complete now that this step is taken, if any."""
        action = step.action
        if "_Alloc" in action or action == "Recover_FlushRows":
            folded = _IN_ALLOCATION if "_Alloc" in action else "Flush"
            while self.pending(actor).startswith(folded):
                self._turn(actor)
        if action == "Return" and self.pending(actor) == "Lock_Wake":
            self._turn(actor)
        following = self.pending(actor)
        if action in _QUIET:
            return "Lookup_Begin" if following == "Lookup_ReadRow" else None
        if action == "Lock":
            return action if self._locks.get(step.numbers[1]) == _PROCESS_NUMBERS[actor] else None
        if action == "Flush":
            return action if following == "Fence" else None
        return None if following in ("Alloc_Fail", "Lookup_Retry") else action

    def advance(self, actor: str, *, pauses_at_timeout: bool = False) -> Move | None:
        """Takes the actor's next action, or returns None if it has to wait. `pauses_at_timeout`
        stops it between reading a lock and asking whether its holder is alive."""
        if (self.pending(actor), self._last.get(actor), actor) == (
            "Rename7_SetSlot",
            "Fence",
            BOOT,
        ):
            # One scan finds all marked slots, where the model scans again for each.
            return self._move("Recover_Scan", actor)
        timeouts = 0
        for _ in range(_FOLDED_MAX):
            if self.pending(actor) == "Idle":
                raise DivergedError(f"{actor} has nothing more to do.")
            step = self._turn(actor)
            if action := self._ends_action(actor, step):
                result = _result(step.numbers[1]) if action == "Return" else NIL
                return self._move(action, actor, step, result)
            timeouts += self.pending(actor) == "Lock_Timeout"
            if (timeouts > 1 and self.pending(actor) == "Lock_Wait") or (
                pauses_at_timeout and timeouts
            ):
                return None
        raise DivergedError(f"{actor} takes {_FOLDED_MAX} steps, and none is an action.")

    def call(self, actor: str, operation: Operation) -> Move:
        if self.pending(actor) == "Idle":
            self._execute(self._task(actor, operation), f"run {_PROCESS_NUMBERS[actor]} 0")
        step = self._turn(actor)
        return self._move(step.action, actor, step, operation.value)

    def reap(self, actor: str) -> Move | None:
        """Starts to clean up after a dead process, or returns None if there is none."""
        if self.pending(actor) == "Idle":
            self._execute(
                f"task {_PROCESS_NUMBERS[actor]} reap", f"run {_PROCESS_NUMBERS[actor]} 0"
            )
        return None if self.pending(actor) == "Idle" else self.advance(actor)

    def _boot(self) -> None:
        self._execute("start 0 0 0 1", "run 0 0")

    def die(self, actor: str) -> Move:
        self._execute(f"kill {_PROCESS_NUMBERS[actor]}")
        move = self._move("Die", actor, self._pending[_PROCESS_NUMBERS[actor]])
        if actor == BOOT:
            self._boot()
        return move

    def lose_dram(self, action: str) -> Move:
        """Kills every process, for the actions PowerFailure and Reopen."""
        self._execute(*(f"kill {number}" for number in _PROCESS_NUMBERS.values()))
        self._locks = {}
        if action == "Reopen":
            self._boot()
        return self._move(action, None)

    def power_on(self, lines: Mapping[int, bytes]) -> Move:
        """Starts recovery, after writing these cache lines as the power failure left them."""
        self._execute(*(f"poke {offset} {data.hex()}" for offset, data in lines.items()))
        self._boot()
        return Move("PowerOn", turns=(self.turns - 1,))
