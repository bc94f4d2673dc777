"""Runs every schedule of one workload with the power on."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from crashline.fs.campaign.driver import Driver
from crashline.fs.posix.workload import Call
from crashline.fs.process.histories import HistoryChecker
from crashline.fs.process.process_plan import ProcessPlan
from crashline.fs.process.schedules import (
    Disturbance,
    Schedule,
    actions_of,
    helper_schedules,
    waking_schedules,
)
from crashline.fs.process.step_scheduler import (
    LogEntry,
    RunConfig,
    StepScheduler,
    running_scheduler,
)
from crashline.fs.process.violations import Violation, violation
from crashline.settings import Search
from crashline.util.errors import CrashlineError

STEPS_MAX = 1000

_HELPING = ("_Claim", "Help_Done")
_STOPS = (Disturbance.STOP, Disturbance.LATE_STOP)
_BEFORE_POWER_FAILS = (Disturbance.STOP, Disturbance.DEATH_AWAITED, Disturbance.LAST_DEATH)


@dataclass(frozen=True)
class FailedSchedule:
    schedule: Schedule
    log: list[LogEntry]
    violation: Violation


@dataclass
class Exploration:
    plan: ProcessPlan
    runs: Counter[Disturbance] = field(default_factory=Counter)
    helped: int = 0
    """Runs in which one process finished for another."""
    waited: int = 0
    """Runs in which a process timed out waiting for a stopped one."""
    failures: list[FailedSchedule] = field(default_factory=list)
    for_power: list[Schedule] = field(default_factory=list)
    """The schedules after which the power is to fail too. They passed with it on."""
    results: dict[Call, int] = field(default_factory=dict)
    """The highest result of each call in any schedule."""
    power_checker: HistoryChecker = field(init=False)

    def __post_init__(self) -> None:
        self.power_checker = HistoryChecker(self.plan, power_fails=True)

    @property
    def failure(self) -> FailedSchedule | None:
        return self.failures[0] if self.failures else None


class _FailedError(Exception):
    pass


class _Explorer:
    def __init__(
        self,
        plan: ProcessPlan,
        scheduler: StepScheduler,
        heartbeat: Callable[[], None],
        *,
        past_failures: bool,
    ) -> None:
        self.found = Exploration(plan)
        self._past_failures = past_failures
        self._plan = plan
        self._scheduler = scheduler
        self._heartbeat = heartbeat
        self._checker = HistoryChecker(plan)
        self._checker.short_writes = self.found.power_checker.short_writes
        self._actions: dict[int, list[str]] = {}
        self._passed: set[tuple[LogEntry, ...]] = set()

    def run(self, schedule: Schedule) -> list[LogEntry]:
        self._heartbeat()
        log = self._scheduler.execute(schedule.commands(self._plan))
        actions = {entry.action for entry in log}
        self.found.runs[schedule.kind] += 1
        self.found.helped += "Help_Done" in actions
        self.found.waited += schedule.kind in _STOPS and "Lock_Timeout" in actions
        visible = tuple(
            entry for entry in log if entry.kind != "step" or entry.action.endswith(_HELPING)
        )
        if visible not in self._passed:
            if wrong := violation(visible, self._plan, self._checker):
                self.found.failures.append(FailedSchedule(schedule, log, wrong))
                if self._past_failures:
                    return log
                raise _FailedError
            self._passed.add(visible)
            for process, number, result in (it.numbers for it in log if it.kind == "return"):
                call, _ = self._plan.calls_of[process][number]
                self.found.results[call] = max(result, self.found.results.get(call, result))
        return log

    def _alone(self, process: int) -> list[str]:
        """The actions of the process when it runs before all others."""
        if process not in self._actions:
            log = self.run(Schedule(Disturbance.UNDISTURBED, process))
            self._actions[process] = actions_of(log, process)[:-1]
        return self._actions[process]

    def _head_starts(self, victim: int) -> tuple[tuple[int, int], ...]:
        """The steps in which each other process resolves its paths. Without that head start it
        would wait for the victim in the lookup, and never race for the call's own locks."""
        others = ((p, self._alone(p)) for p in self._plan.processes if p != victim)
        firsts = ((p, actions.index("Call")) for p, actions in others if "Call" in actions)
        return tuple((process, steps) for process, steps in firsts if steps > 1)

    def disturb(self, victim: int) -> None:
        actions = self._alone(victim)
        if len(actions) > STEPS_MAX:
            raise CrashlineError(
                f"process {victim} of {self._plan.workload.name} takes {len(actions):,} steps, and "
                f"the limit is {STEPS_MAX:,}. Use fewer or smaller calls."
            )
        # Stops come first, since they show the checker how far each write gets on a full volume.
        for kind in (Disturbance.STOP, Disturbance.DEATH, Disturbance.DEATH_AWAITED):
            for steps in range(1, len(actions)):
                log = self.run(schedule := Schedule(kind, victim, steps))
                at_fence = actions[steps] == "Fence"
                if kind is Disturbance.DEATH_AWAITED and (
                    at_fence or len(self._plan.processes) > 2
                ):
                    for further in helper_schedules(self._plan, schedule, log):
                        self.run(further)
                if kind is Disturbance.STOP and actions[steps] == "Unlock" != actions[steps - 1]:
                    for further in waking_schedules(self._plan, schedule, log):
                        self.run(further)
        if head_starts := self._head_starts(victim):
            for steps in range(1, len(actions) + 1):
                self.run(Schedule(Disturbance.LATE_STOP, victim, steps, head_starts=head_starts))
        # Just before a fence the most is stored and not yet durable.
        for steps in (n for n, action in enumerate(actions) if action == "Fence"):
            self.run(Schedule(Disturbance.LAST_DEATH, victim, steps))
            self.found.for_power += (Schedule(kind, victim, steps) for kind in _BEFORE_POWER_FAILS)


def run_config(plan: ProcessPlan, driver: Driver, search: Search) -> RunConfig:
    return RunConfig(driver.fault, plan.workload.volume_bytes, plan.encoded, search.timeout)


def explore(
    plan: ProcessPlan,
    driver: Driver,
    search: Search,
    heartbeat: Callable[[], None] = lambda: None,
    *,
    past_failures: bool = False,
) -> Exploration:
    """`heartbeat` may raise to stop it. Without `past_failures` it stops at the first failure."""
    with running_scheduler(run_config(plan, driver, search)) as scheduler:
        explorer = _Explorer(plan, scheduler, heartbeat, past_failures=past_failures)
        found = explorer.found
        try:
            for victim in plan.victims:
                explorer.disturb(victim)
        except _FailedError:
            found.for_power = []
    failed = {failure.schedule for failure in found.failures}
    found.for_power = [schedule for schedule in found.for_power if schedule not in failed]
    return found
