"""Moves the library's processes by one action of tla/protocols/Hardened.tla at a time.

The library reports more steps than the model has actions. Waiting, the growth of slabs and each
single flush are folded here into the action that they belong to.
"""

import errno
from collections.abc import Mapping
from dataclasses import dataclass, field

from crashline.fs.campaign.driver import encode
from crashline.fs.conform.abstraction import Volume, atom, id_of, line_of
from crashline.fs.conform.notation import NIL, sequence, set_of, text
from crashline.fs.conform.plays import MODES, ROWS, Operation, Play, parse_operation, spellings
from crashline.fs.posix.workload import DEFAULT_VOLUME_BYTES, Call
from crashline.fs.process.conductor import MARK_STEPS, Conductor, Line, Venue
from crashline.fs.process.judging import mishap
from crashline.tlc.values import SetOf, Value

BOOT = "boot"

_SEATS = {BOOT: 0, "p1": 1, "p2": 2, "p3": 3}
_QUIET = ("Lock_Wait", "Lock_Timeout", "Lock_Wake", "Lookup_Begin")
_IN_ALLOCATION = ("Blocks_", "Slab_", "Flush", "Fence")
_FOLDED_MAX = 200
_KEY_OF_FILE = 1 << 63
_SHADOW_RATIO, _DIRECTORY_BYTES, _FIRST_ROW_LOCK = 8, 2048, 16
_PATIENCE_SECONDS = 30.0


class DivergedError(Exception):
    """The library does what no behaviour of the model does."""


@dataclass(frozen=True)
class Move:
    """One action, as the library took it."""

    action: str
    by: str | None = None
    locks: SetOf = field(default_factory=lambda: set_of([]))
    """Afterwards."""
    turns: tuple[int, ...] = ()
    """The numbers of the conductor's `run` commands that it took."""
    operand: Value = NIL
    """A call's operation, or a return's result."""
    subject: int = 0
    place: int = 0
    """In the library's code."""


def venue(fault: str | None) -> Venue:
    """Its plan has the call that fills a volume, and then calls to rehearse."""
    name, other = spellings()["a"], spellings()["b"]
    calls = [
        Call("append", (name,), (DEFAULT_VOLUME_BYTES,)),
        *(Call("mkdir", (other,)), Call("create", (name,)), Call("link", (name, "link"))),
        *(Call("rename", (name, f"{other}/a")), Call("unlink", (f"{other}/a",))),
        Call("rmdir", (other,)),
    ]
    plan = b"".join(encode(call, 0) for call in calls)
    return Venue(fault, DEFAULT_VOLUME_BYTES, plan, _PATIENCE_SECONDS)


REHEARSAL = "rehearse 1 6"


def _result(subject: int) -> Value:
    if subject >> 63:
        return text(id_of((1 << 64) - subject))
    return text(errno.errorcode.get(subject, str(subject)) if subject else "ok")


class Stepper:
    """One run of a play, from the empty volume."""

    def __init__(self, conductor: Conductor, play: Play) -> None:
        self.commands: list[str] = []
        self.log: list[Line] = []
        self.turns = 0
        self._conductor = conductor
        self._pending: dict[int, Line] = {}
        self._unclaimed: dict[str, list[int]] = {actor: [] for actor in _SEATS}
        self._last: dict[str, str] = {}
        self._layout = (0, 0)
        self._locks: dict[int, int] = {}
        self._set_up(play)
        self.setup_turns = self.turns

    def volume(self) -> Volume:
        return Volume(self._conductor.pool.read_bytes())

    def _obey(self, *commands: str) -> None:
        self.commands += commands
        self.turns += sum(command.startswith("run ") for command in commands)
        log = self._conductor.obey(commands)
        self.log += log
        if wrong := mishap(log):
            raise DivergedError(wrong.summary)
        for line in log:
            if line.kind == "step":
                self._pending[line.numbers[0]] = line
            elif line.kind == "layout":
                self._layout = (line.numbers[0], line.numbers[1])
            elif line.kind == "locks":
                self._locks = dict(zip(line.numbers[::2], line.numbers[1::2], strict=True))

    def _task(self, actor: str, operation: Operation) -> str:
        volume = self.volume()
        places = [
            f"{volume.handle(place[0])} {spellings()[place[1]]}" if place else "0"
            for place in (operation.source, operation.target)
        ]
        mode = MODES.get(operation.id or "", 0)
        return f"task {_SEATS[actor]} {operation.kind} {mode} {' '.join(places)}"

    def _set_up(self, play: Play) -> None:
        seats = [_SEATS[process] for process in play.processes]
        starts = (command for n in seats for command in (f"start {n} 0 0 1", f"run {n} -1"))
        self._obey("new", MARK_STEPS, *starts)
        # A thread keeps to the record that it first got. After this, process N has record N.
        for process in play.processes:
            self._obey(self._task(process, parse_operation("unlink a")), f"run {_SEATS[process]} 0")
        self._obey(*(f"run {n} -1" for n in seats))
        for operation in play.setup:
            self._obey(self._task("p1", operation), "run 1 -1")
        if play.full:
            self._obey("start 0 0 1 0", "run 0 -1", "kill 0")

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
        self, action: str, by: str | None, step: Line | None = None, operand: Value = NIL
    ) -> Move:
        held = (sequence([self._lock(key), text(f"p{n}")]) for key, n in self._locks.items())
        turns: tuple[int, ...] = ()
        if by:
            turns, self._unclaimed[by], self._last[by] = tuple(self._unclaimed[by]), [], action
        subject, place = step.numbers[1:] if step else (0, 0)
        return Move(action, by, set_of(held), turns, operand, subject, place)

    def pending(self, actor: str) -> str:
        return self._pending[_SEATS[actor]].action

    def _turn(self, actor: str) -> Line:
        """Takes the pending step, and returns it."""
        step = self._pending[_SEATS[actor]]
        self._unclaimed[actor].append(self.turns)
        self._obey(f"run {_SEATS[actor]} 1")
        return step

    def _ends_action(self, actor: str, step: Line) -> str | None:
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
            return action if self._locks.get(step.numbers[1]) == _SEATS[actor] else None
        if action == "Flush":
            return action if following == "Fence" else None
        return None if following in ("Alloc_Fail", "Lookup_Retry") else action

    def advance(self, actor: str, *, lingers: bool = False) -> Move | None:
        """None if it has to wait. One that `lingers` stops between reading a lock and asking
        about its holder."""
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
            if (timeouts > 1 and self.pending(actor) == "Lock_Wait") or (lingers and timeouts):
                return None
        raise DivergedError(f"{actor} takes {_FOLDED_MAX} steps, and none is an action.")

    def call(self, actor: str, operation: Operation) -> Move:
        if self.pending(actor) == "Idle":
            self._obey(self._task(actor, operation), f"run {_SEATS[actor]} 0")
        step = self._turn(actor)
        return self._move(step.action, actor, step, operation.value)

    def reap(self, actor: str) -> Move | None:
        """None if there is nobody to clean up after."""
        if self.pending(actor) == "Idle":
            self._obey(f"task {_SEATS[actor]} reap", f"run {_SEATS[actor]} 0")
        return None if self.pending(actor) == "Idle" else self.advance(actor)

    def _boot(self) -> None:
        self._obey("start 0 0 0 1", "run 0 0")

    def die(self, actor: str) -> Move:
        self._obey(f"kill {_SEATS[actor]}")
        move = self._move("Die", actor, self._pending[_SEATS[actor]])
        if actor == BOOT:
            self._boot()
        return move

    def lose_dram(self, action: str) -> Move:
        """For PowerFailure and Reopen."""
        self._obey(*(f"kill {seat}" for seat in _SEATS.values()))
        self._locks = {}
        if action == "Reopen":
            self._boot()
        return self._move(action, None)

    def power_on(self, lines: Mapping[int, bytes]) -> Move:
        """With those cache lines as the failure left them."""
        self._obey(*(f"poke {offset} {data.hex()}" for offset, data in lines.items()))
        self._boot()
        return Move("PowerOn", turns=(self.turns - 1,))
