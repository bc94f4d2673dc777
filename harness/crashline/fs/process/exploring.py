"""Runs every schedule of one workload with the power on."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from crashline.fs.campaign.driver import Driver
from crashline.fs.posix.workload import Call
from crashline.fs.process.cast import Cast
from crashline.fs.process.conductor import Conductor, Line, Venue, conducting
from crashline.fs.process.histories import Judge
from crashline.fs.process.judging import Objection, objection
from crashline.fs.process.schedules import (
    Kind,
    Schedule,
    actions_of,
    helper_schedules,
    waking_schedules,
)
from crashline.settings import Search
from crashline.util.errors import CrashlineError

STEPS_MAX = 1000

_HELPING = ("_Claim", "Help_Done")
_STOPS = (Kind.STOP, Kind.LATE_STOP)
_BEFORE_POWER_FAILS = (Kind.STOP, Kind.DEATH_AWAITED, Kind.LAST_DEATH)


@dataclass(frozen=True)
class Failure:
    schedule: Schedule
    log: list[Line]
    objection: Objection


@dataclass
class Exploration:
    cast: Cast
    runs: Counter[Kind] = field(default_factory=Counter)
    helped: int = 0
    """Runs in which one process finished for another."""
    waited: int = 0
    """Runs in which one timed out on a stopped one."""
    failures: list[Failure] = field(default_factory=list)
    for_power: list[Schedule] = field(default_factory=list)
    """The schedules after which the power is to fail too. They passed with it on."""
    results: dict[Call, int] = field(default_factory=dict)
    """The best that each call has returned."""
    power_judge: Judge = field(init=False)

    def __post_init__(self) -> None:
        self.power_judge = Judge(self.cast, power_fails=True)

    @property
    def failure(self) -> Failure | None:
        return self.failures[0] if self.failures else None


class _FailedError(Exception):
    pass


class _Explorer:
    def __init__(
        self,
        cast: Cast,
        conductor: Conductor,
        heartbeat: Callable[[], None],
        *,
        past_failures: bool,
    ) -> None:
        self.found = Exploration(cast)
        self._past_failures = past_failures
        self._cast = cast
        self._conductor = conductor
        self._heartbeat = heartbeat
        self._judge = Judge(cast)
        self._judge.short_writes = self.found.power_judge.short_writes
        self._actions: dict[int, list[str]] = {}
        self._passed: set[tuple[Line, ...]] = set()

    def run(self, schedule: Schedule) -> list[Line]:
        self._heartbeat()
        log = self._conductor.obey(schedule.commands(self._cast))
        actions = {line.action for line in log}
        self.found.runs[schedule.kind] += 1
        self.found.helped += "Help_Done" in actions
        self.found.waited += schedule.kind in _STOPS and "Lock_Timeout" in actions
        outward = tuple(
            line for line in log if line.kind != "step" or line.action.endswith(_HELPING)
        )
        if outward not in self._passed:
            if wrong := objection(outward, self._cast, self._judge):
                self.found.failures.append(Failure(schedule, log, wrong))
                if self._past_failures:
                    return log
                raise _FailedError
            self._passed.add(outward)
            for process, number, result in (it.numbers for it in log if it.kind == "return"):
                call, _ = self._cast.parts[process][number]
                self.found.results[call] = max(result, self.found.results.get(call, result))
        return log

    def _alone(self, process: int) -> list[str]:
        """Its steps when it goes first."""
        if process not in self._actions:
            log = self.run(Schedule(Kind.UNDISTURBED, process))
            self._actions[process] = actions_of(log, process)[:-1]
        return self._actions[process]

    def _head_starts(self, victim: int) -> tuple[tuple[int, int], ...]:
        """A process that waits in a path's lookup never gets to race for the locks behind it."""
        others = ((p, self._alone(p)) for p in self._cast.processes if p != victim)
        firsts = ((p, actions.index("Call")) for p, actions in others if "Call" in actions)
        return tuple((process, steps) for process, steps in firsts if steps > 1)

    def disturb(self, victim: int) -> None:
        actions = self._alone(victim)
        if len(actions) > STEPS_MAX:
            raise CrashlineError(
                f"process {victim} of {self._cast.workload.name} takes {len(actions):,} steps, and "
                f"the limit is {STEPS_MAX:,}. Use fewer or smaller calls."
            )
        # Stops come first, since they show the judge how far each write gets on a full volume.
        for kind in (Kind.STOP, Kind.DEATH, Kind.DEATH_AWAITED):
            for steps in range(1, len(actions)):
                log = self.run(schedule := Schedule(kind, victim, steps))
                at_fence = actions[steps] == "Fence"
                if kind is Kind.DEATH_AWAITED and (at_fence or len(self._cast.processes) > 2):
                    for further in helper_schedules(self._cast, schedule, log):
                        self.run(further)
                if kind is Kind.STOP and actions[steps] == "Unlock" != actions[steps - 1]:
                    for further in waking_schedules(self._cast, schedule, log):
                        self.run(further)
        if head_starts := self._head_starts(victim):
            for steps in range(1, len(actions) + 1):
                self.run(Schedule(Kind.LATE_STOP, victim, steps, head_starts=head_starts))
        # Just before a fence the most is stored and not yet durable.
        for steps in (n for n, action in enumerate(actions) if action == "Fence"):
            self.run(Schedule(Kind.LAST_DEATH, victim, steps))
            self.found.for_power += (Schedule(kind, victim, steps) for kind in _BEFORE_POWER_FAILS)


def venue_of(cast: Cast, driver: Driver, search: Search) -> Venue:
    return Venue(driver.fault, cast.workload.volume_bytes, cast.plan, search.timeout)


def explore(
    cast: Cast,
    driver: Driver,
    search: Search,
    heartbeat: Callable[[], None] = lambda: None,
    *,
    past_failures: bool = False,
) -> Exploration:
    """`heartbeat` may raise to stop it. Without `past_failures`, so does the first failure."""
    with conducting(venue_of(cast, driver, search)) as conductor:
        explorer = _Explorer(cast, conductor, heartbeat, past_failures=past_failures)
        found = explorer.found
        try:
            for victim in cast.victims:
                explorer.disturb(victim)
        except _FailedError:
            found.for_power = []
    failed = {failure.schedule for failure in found.failures}
    found.for_power = [schedule for schedule in found.for_power if schedule not in failed]
    return found
