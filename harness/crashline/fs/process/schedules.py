"""The ways in which a workload's processes are interleaved, stopped and killed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum

from crashline.fs.process.cast import OBSERVER, Cast
from crashline.fs.process.conductor import Line


class Kind(str, Enum):
    UNDISTURBED = "nobody is disturbed"
    STOP = "one is stopped"
    LATE_STOP = "one is stopped after the others have resolved their paths"
    DEATH = "one dies before the others start"
    DEATH_AWAITED = "one dies while others wait"
    UNLOCKING_DEATH = "one dies between unlocking and waking"
    SLEEPER_DEATH = "a sleeper dies"
    HELPER_STOP = "a helper is stopped"
    HELPER_DEATH = "a helper dies"
    LAST_DEATH = "the last user dies"


@dataclass(frozen=True)
class Schedule:
    """The victim runs alone for some steps, and then something happens to it."""

    kind: Kind
    victim: int
    steps: int = -1
    helper: int = 0
    helper_steps: int = 0
    head_starts: tuple[tuple[int, int], ...] = ()
    """Other processes, and the steps that each takes before the victim starts."""

    def moves(self, cast: Cast, first_of_plan: int = 0) -> list[str]:
        """From when the victim has taken its steps."""
        victim, helper = self.victim, self.helper
        if self.kind is Kind.LAST_DEATH:
            others = (p for p in cast.processes if p != victim)
            return [
                *(f"kill {process}" for process in cast.parts),
                *(f"start {OBSERVER} 0 0 0", f"run {OBSERVER} -1"),
                *(command for process in others for command in cast.start(process, first_of_plan)),
            ]
        asleep = f"others {victim}"
        awaited = [asleep, f"kill {victim}"]
        helping = [*awaited, f"run {helper} {self.helper_steps}"]
        return {
            Kind.UNDISTURBED: [],
            Kind.STOP: _stopping(victim),
            Kind.LATE_STOP: _stopping(victim),
            Kind.DEATH: [f"kill {victim}"],
            Kind.DEATH_AWAITED: awaited,
            Kind.UNLOCKING_DEATH: [asleep, f"run {victim} {self.helper_steps}", f"kill {victim}"],
            Kind.SLEEPER_DEATH: [asleep, f"kill {helper}"],
            Kind.HELPER_STOP: [*helping, *_stopping(helper)],
            Kind.HELPER_DEATH: [*helping, f"kill {helper}"],
        }[self.kind]

    def opening(self, cast: Cast, first_of_plan: int = 0) -> list[str]:
        starts = (command for p in cast.parts for command in cast.start(p, first_of_plan))
        runs = (f"run {p} {steps}" for p, steps in (*self.head_starts, (self.victim, self.steps)))
        return ["new", *starts, *runs]

    def ending(self, cast: Cast, task: str) -> list[str]:
        """Those who have finished do not unmount, which would clean up after the dead."""
        kills = (f"kill {process}" for process in cast.processes)
        return [f"finish {self.victim}", *kills, f"task {OBSERVER} {task}", f"finish {OBSERVER}"]

    def commands(self, cast: Cast) -> list[str]:
        return [*self.opening(cast), *self.moves(cast), *self.ending(cast, "inspect")]


def _stopping(process: int) -> list[str]:
    return [f"stop {process}", f"others {process}", f"continue {process}"]


def actions_of(log: Sequence[Line], process: int) -> list[str]:
    """After N steps the process is about to take action N of these."""
    return [line.action for line in log if line.kind == "step" and line.numbers[0] == process]


def waking_schedules(cast: Cast, base: Schedule, log: Sequence[Line]) -> Iterator[Schedule]:
    """In the run of `base` the victim was stopped before it unlocked, and others may have slept."""
    actions = actions_of(log, base.victim)[base.steps :]
    if "Lock_Wake" not in actions:
        return
    for steps in range(1, actions.index("Lock_Wake") + 1):
        yield Schedule(Kind.UNLOCKING_DEATH, base.victim, base.steps, helper_steps=steps)
    for sleeper in cast.processes:
        if sleeper != base.victim and "Lock_Wait" in actions_of(log, sleeper):
            yield Schedule(Kind.SLEEPER_DEATH, base.victim, base.steps, sleeper)


def helper_schedules(cast: Cast, base: Schedule, log: Sequence[Line]) -> Iterator[Schedule]:
    """One for each step of the process that helped in the run of `base`."""
    after = log[[line.kind for line in log].index("killed") :]
    for helper in [line.numbers[0] for line in after if line.action.endswith("_Claim")][:1]:
        actions = actions_of(after, helper)
        last = actions.index("Help_Done") + 1 if "Help_Done" in actions else 0
        # With no third process, a stopped helper is only a slow one.
        kinds = [Kind.HELPER_DEATH] + [Kind.HELPER_STOP] * (len(cast.processes) > 2)
        for steps in range(1, last + 1):
            yield from (Schedule(kind, base.victim, base.steps, helper, steps) for kind in kinds)
