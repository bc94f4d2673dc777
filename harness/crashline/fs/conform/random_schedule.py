"""Runs the library on a seeded random schedule. TLC then checks the run against the spec."""

from collections.abc import Iterator
from random import Random

from crashline.fs.conform.abstraction import LINE_BYTES
from crashline.fs.conform.scenarios import ScenarioRun
from crashline.fs.conform.stepping import BOOT, Move, Stepper

_SAME_ACTOR_CHANCE, _PAUSE_CHANCE, _REAP_CHANCE = 0.8, 0.3, 0.3
_WAITS_MAX = 200
_STORES_TO_ROWS = ("Slot", "LinkBlock")


class _RandomSchedule:
    def __init__(self, stepper: Stepper, scenario_run: ScenarioRun) -> None:
        self._stepper = stepper
        self._rng = Random(scenario_run.seed)
        self._scripts = dict(
            zip(
                scenario_run.scenario.processes,
                map(list, scenario_run.scenario.scripts),
                strict=True,
            )
        )
        self._crashes = list(scenario_run.crashes)
        self._since_crash = 0
        self._busy: dict[str, str] = {}
        """For each actor at work, the action that will end that work."""
        self._may_reap = False
        self._unfenced: dict[str, dict[int, bytes]] = {}
        """For each actor, the old bytes of the rows that it has stored to since its last fence."""
        self._last = ""

    def _may_call(self, process: str) -> bool:
        volume = self._stepper.volume()
        script = self._scripts[process]
        return bool(script) and all(volume.handle(where) for where, _ in script[0].places)

    def _begin(self, process: str) -> Move | None:
        reaping = self._stepper.pending(process) == "Reap_Claim"
        may_call = self._may_call(process) and not reaping
        if may_call and not (self._may_reap and self._rng.random() < _REAP_CHANCE):
            self._busy[process] = "Return"
            return self._stepper.call(process, self._scripts[process].pop(0))
        if move := self._stepper.reap(process):
            self._busy[process] = "Help_Done"
        self._may_reap = False
        return move

    def _continue(self, actor: str) -> Move | None:
        stores_to_row = self._stepper.pending(actor).endswith((*_STORES_TO_ROWS, "Flush"))
        before = self._stepper.volume().image if stores_to_row else b""
        move = self._stepper.advance(actor, pauses_at_timeout=self._rng.random() < _PAUSE_CHANCE)
        if move and before and move.action.endswith(_STORES_TO_ROWS):
            line = move.subject - move.subject % LINE_BYTES
            self._unfenced.setdefault(actor, {})[line] = before[line : line + LINE_BYTES]
        elif move and move.action == "Fence":
            self._unfenced.pop(actor, None)
        if move and move.action == self._busy[actor]:
            del self._busy[actor]
        return move

    def _recovering(self) -> None:
        """The run ends with the recovery."""
        self._scripts, self._busy, self._unfenced = {}, {BOOT: "Recover_Done"}, {}

    def _crash(self) -> Iterator[Move]:
        kind, after = self._crashes[0] if self._crashes else ("", 0)
        if self._since_crash < after:
            return
        if kind == "power":
            lines = [pair for rows in self._unfenced.values() for pair in rows.items()]
            yield self._stepper.lose_dram("PowerFailure")
            yield self._stepper.power_on(dict(p for p in lines if self._rng.random() < 0.5))
            self._recovering()
        elif kind == "death" and self._last in self._busy:
            yield self._stepper.die(self._last)
            self._unfenced.pop(self._last, None)
            if self._last != BOOT:
                del self._busy[self._last], self._scripts[self._last]
                self._may_reap = True
            if not (self._scripts or self._busy):
                yield self._stepper.lose_dram("Reopen")
                self._recovering()
        else:
            return
        self._since_crash = 0
        self._crashes.pop(0)

    def moves(self) -> Iterator[Move]:
        waits = 0
        while waits < _WAITS_MAX:
            idle = [
                process
                for process in self._scripts
                if process not in self._busy
                and (
                    self._may_reap
                    or self._stepper.pending(process) != "Idle"
                    or self._may_call(process)
                )
            ]
            movers = sorted([*self._busy, *idle])
            if not movers:
                break
            if waits or self._last not in movers or self._rng.random() > _SAME_ACTOR_CHANCE:
                self._last = self._rng.choice(movers)
            actor = self._last
            move = self._continue(actor) if actor in self._busy else self._begin(actor)
            waits = 0 if move else waits + 1
            if move:
                yield move
                self._since_crash += 1
                if move.action != "Recover_Done":
                    yield from self._crash()
        yield Move("End")


def random_moves(stepper: Stepper, scenario_run: ScenarioRun) -> Iterator[Move]:
    """The last move is `End`, which the model allows only if nobody is still waiting."""
    return _RandomSchedule(stepper, scenario_run).moves()
