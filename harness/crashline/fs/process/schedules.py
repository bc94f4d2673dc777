"""The ways in which a workload's processes are interleaved, stopped and killed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum

from crashline.fs.process.process_plan import OBSERVER, ProcessPlan
from crashline.fs.process.step_scheduler import LogEntry


class Disturbance(str, Enum):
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

    kind: Disturbance
    victim: int
    steps: int = -1
    helper: int = 0
    helper_steps: int = 0
    head_starts: tuple[tuple[int, int], ...] = ()
    """Other processes, and the steps that each takes before the victim starts."""

    def moves(self, plan: ProcessPlan, first_call: int = 0) -> list[str]:
        """The commands that disturb the victim, once it has taken its steps."""
        victim, helper = self.victim, self.helper
        if self.kind is Disturbance.LAST_DEATH:
            others = (p for p in plan.processes if p != victim)
            return [
                *(f"kill {process}" for process in plan.calls_of),
                *(f"start {OBSERVER} 0 0 0", f"run {OBSERVER} -1"),
                *(command for process in others for command in plan.start(process, first_call)),
            ]
        asleep = f"others {victim}"
        awaited = [asleep, f"kill {victim}"]
        helping = [*awaited, f"run {helper} {self.helper_steps}"]
        return {
            Disturbance.UNDISTURBED: [],
            Disturbance.STOP: _stopping(victim),
            Disturbance.LATE_STOP: _stopping(victim),
            Disturbance.DEATH: [f"kill {victim}"],
            Disturbance.DEATH_AWAITED: awaited,
            Disturbance.UNLOCKING_DEATH: [
                asleep,
                f"run {victim} {self.helper_steps}",
                f"kill {victim}",
            ],
            Disturbance.SLEEPER_DEATH: [asleep, f"kill {helper}"],
            Disturbance.HELPER_STOP: [*helping, *_stopping(helper)],
            Disturbance.HELPER_DEATH: [*helping, f"kill {helper}"],
        }[self.kind]

    def opening(self, plan: ProcessPlan, first_call: int = 0) -> list[str]:
        starts = (command for p in plan.calls_of for command in plan.start(p, first_call))
        runs = (f"run {p} {steps}" for p, steps in (*self.head_starts, (self.victim, self.steps)))
        return ["new", *starts, *runs]

    def ending(self, plan: ProcessPlan, task: str) -> list[str]:
        """Lets all finish, and gives the observer its task. Finished processes are killed, since
        unmounting would clean up after a dead one and hide what it left."""
        kills = (f"kill {process}" for process in plan.processes)
        return [f"finish {self.victim}", *kills, f"task {OBSERVER} {task}", f"finish {OBSERVER}"]

    def commands(self, plan: ProcessPlan) -> list[str]:
        return [*self.opening(plan), *self.moves(plan), *self.ending(plan, "inspect")]


def _stopping(process: int) -> list[str]:
    return [f"stop {process}", f"others {process}", f"continue {process}"]


def actions_of(log: Sequence[LogEntry], process: int) -> list[str]:
    """After N steps the process is about to take action N of these."""
    return [entry.action for entry in log if entry.kind == "step" and entry.numbers[0] == process]


def waking_schedules(
    plan: ProcessPlan, base: Schedule, log: Sequence[LogEntry]
) -> Iterator[Schedule]:
    """Schedules that kill the victim between its unlock and its wake-up call, or kill a sleeper.
    `log` is that of `base`, which stopped the victim just before it unlocked."""
    actions = actions_of(log, base.victim)[base.steps :]
    if "Lock_Wake" not in actions:
        return
    for steps in range(1, actions.index("Lock_Wake") + 1):
        yield Schedule(Disturbance.UNLOCKING_DEATH, base.victim, base.steps, helper_steps=steps)
    for sleeper in plan.processes:
        if sleeper != base.victim and "Lock_Wait" in actions_of(log, sleeper):
            yield Schedule(Disturbance.SLEEPER_DEATH, base.victim, base.steps, sleeper)


def helper_schedules(
    plan: ProcessPlan, base: Schedule, log: Sequence[LogEntry]
) -> Iterator[Schedule]:
    """Schedules that kill or stop, at each of its steps, the process that finished the victim's
    call. `log` is that of `base`."""
    after = log[[entry.kind for entry in log].index("killed") :]
    for helper in [entry.numbers[0] for entry in after if entry.action.endswith("_Claim")][:1]:
        actions = actions_of(after, helper)
        last = actions.index("Help_Done") + 1 if "Help_Done" in actions else 0
        # A stopped helper differs from a slow one only if a third process can run meanwhile.
        kinds = [Disturbance.HELPER_DEATH]
        if len(plan.processes) > 2:
            kinds.append(Disturbance.HELPER_STOP)
        for steps in range(1, last + 1):
            yield from (Schedule(kind, base.victim, base.steps, helper, steps) for kind in kinds)
