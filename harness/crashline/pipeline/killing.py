"""--crash process and --crash both: the workload runs once for each point at which it can die."""

import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from crashline import _engine
from crashline.pipeline.death_findings import (
    Death,
    Symptom,
    add_death,
    failure_of,
    oracles_symptom,
    survivors_symptom,
)
from crashline.pipeline.schedules import check_each
from crashline.recording.deaths import LiveOracle, Place, WorkloadRun, run_workload
from crashline.recording.recorder import data_bytes
from crashline.recording.restarting import Restarter, restarter_of, seeds_of
from crashline.replaying.keeping import attach_trace
from crashline.replaying.searching import replay
from crashline.replaying.workload_output import usable_output
from crashline.result.merge import merge_schedules
from crashline.result.report import Evidence, Subject
from crashline.result.result import Conditions, Counts, Result
from crashline.result.variants import variants_of
from crashline.sandbox.pools import describe_pools
from crashline.settings import Crash, Crashes, Level, Oracle, Scope, Search, Target, require
from crashline.trace.reading import Trace
from crashline.util.scratch import scratch_folder
from crashline.util.terminal import counted, note, progress

# Survivors may need this many times the undisturbed run, and --timeout on top.
_SURVIVORS_SLOWDOWN = 2

RerunCommand = Callable[[int, int | None], str]
"""The command line for one seed, and for one death if that is given."""


def survivors_limit(undisturbed: WorkloadRun, timeout: float) -> float:
    return timeout + _SURVIVORS_SLOWDOWN * undisturbed.seconds


def _site(point: Place) -> Hashable:
    return tuple(point.stack), point.which


def _one_for_each_site(points: Sequence[Place]) -> list[int]:
    """The first point of each site at which another process waits, or else just its first."""
    numbered = sorted(enumerate(points, 1), key=lambda each: not each[1].another_is_waiting)
    chosen: dict[Hashable, int] = {}
    for number, point in numbered:
        chosen.setdefault(_site(point), number)
    return sorted(chosen.values())


def _is_same_course(points: Sequence[Place], others: Sequence[Place]) -> bool:
    def course(places: Sequence[Place]) -> list[Hashable]:
        return [(each.process, _site(each)) for each in places]

    return course(points) == course(others)


@dataclass(frozen=True)
class _Work:
    """What all schedules share."""

    crashes: Crashes
    restarter: Restarter
    oracle: Oracle
    live_oracle: LiveOracle
    trace: Path
    """Each run overwrites it."""
    rerun: RerunCommand


class _Schedule:
    """The deaths of one seed."""

    def __init__(self, work: _Work, seed: int, search: Search) -> None:
        self._work = work
        self._seed = seed
        self._search = replace(search, seed=seed)
        self._deadline = time.monotonic() + (search.time_limit or float("inf"))
        self._own = Result(
            Subject.DEATHS,
            exhaustive=False,
            conditions=Conditions(seed=seed, schedule_seed=seed, level_wanted=search.level),
        )
        self._power_failures: list[Result] = []
        self._kills = 0
        self._sites_killed_at: set[Hashable] = set()
        self._as_planned: set[int] = set()
        """The points at which a process died after the same events as in the undisturbed run."""
        self._strays = 0
        """The runs that took another course."""

    def result(self) -> Result:
        work = self._work
        note(f"Recording the workload with seed {self._seed}...")
        undisturbed = run_workload(work.restarter.fresh(self._seed), work.trace)
        info = Trace(work.trace).info
        evidence = self._check_undisturbed(undisturbed)
        plan = [] if self._fails_undisturbed() else self._plan(undisturbed.points)
        with progress(f"Killing a process at {counted(len(plan), 'point')}") as show:
            for done, number in enumerate(plan):
                if self._should_stop():
                    break
                show(counted(done, "death"), done / len(plan))
                self._kill_at(number, undisturbed)
        if work.live_oracle.has_opened_output and not self._own.failures:
            usable_output(info)
        evidence.deaths = self._kills
        return self._summed_up(evidence, undisturbed.points)

    def _plan(self, points: list[Place]) -> list[int]:
        if only := self._work.crashes.death:
            require(
                only <= len(points),
                f"--death {only} is past this schedule's last death point, which is {len(points)}. "
                "Give the workload and --seed of the finding.",
            )
            return [only]
        sites = _one_for_each_site(points)
        if self._search.level is Level.SITES:
            return sites
        return list(dict.fromkeys([*sites, *range(1, len(points) + 1)]))

    def _should_stop(self) -> bool:
        has_failed = any(part.failures for part in (self._own, *self._power_failures))
        if has_failed and not self._search.accepted:
            return True
        if time.monotonic() > self._deadline:
            self._own.conditions.stopped_by = "time-limit"
            self._own.warnings.append("--time-limit ran out before the last death.")
            return True
        return False

    def _fails_undisturbed(self) -> bool:
        return any(finding.needs_no_crash for finding in self._own.findings)

    def _check_undisturbed(self, run: WorkloadRun) -> Evidence:
        work = self._work
        pools = [pool.given for pool in Trace(work.trace).info.pools]
        if symptom := self._ask_oracle():
            self._own.failures.append(failure_of(symptom, None, work.rerun(self._seed, None)))
        elif work.crashes.kind is Crash.BOTH and not work.crashes.death:
            self._fail_power(None)
        read, saw_change = (set(), False) if symptom else work.live_oracle.reads(work.trace)
        return Evidence(
            changed_pools=[name for n, name in enumerate(pools) if run.stored_pools >> n & 1],
            read_pools=[pools[number] for number in sorted(read)],
            saw_change=saw_change,
        )

    def _ask_oracle(self) -> Symptom | None:
        oracle, trace = self._work.live_oracle, self._work.trace
        run = oracle.run(trace)
        if run.status == 0:
            return None
        waiting = oracle.where_it_hangs(trace) if run.status == _engine.HUNG else []
        return oracles_symptom(run, waiting, self._search.timeout)

    def _kill_at(self, number: int, undisturbed: WorkloadRun) -> None:
        work = self._work
        limit_seconds = survivors_limit(undisturbed, self._search.timeout)
        run = run_workload(work.restarter.fresh(self._seed), work.trace, number, limit_seconds)
        if _is_same_course(run.points, undisturbed.points[:number]):
            self._as_planned.add(number)
        else:
            self._strays += 1
        if len(run.points) < number:
            require(
                run.waiting is None,
                "the workload hung before any process was killed, though it had ended with the "
                "same seed. Make it independent of timing, or raise --timeout.",
            )
            return
        self._kills += 1
        self._sites_killed_at.add(_site(run.points[-1]))
        death = Death(self._seed, number, run.points[-1])
        if symptom := survivors_symptom(run, undisturbed) or self._ask_oracle():
            self._own.failures.append(failure_of(symptom, death, work.rerun(self._seed, number)))
        # A gate may accept that finding, which says nothing about a power failure.
        has_trace = run.waiting is None and run.stored_pools
        if work.crashes.kind is Crash.BOTH and has_trace and (not symptom or self._search.accepted):
            self._fail_power(death)

    def _fail_power(self, death: Death | None) -> None:
        """What came before a death has been searched in the undisturbed run."""
        trace, search = self._work.trace, self._search
        if death:
            boundaries = Trace(trace).native.boundaries()
            earlier = sum(event < death.point.events for event, _ in boundaries)
            search = replace(search, scopes=(Scope.SKIP,) * earlier)
        if search.time_limit:
            search = replace(search, time_limit=max(self._deadline - time.monotonic(), 1))
        result = replay(trace, self._work.oracle, search, quiet=death is not None)
        result.counts.schedules = None
        for finding in variants_of(result.findings):
            if death:
                add_death(finding, death)
        self._power_failures.append(attach_trace(result, trace, is_scratch=True))

    def _level(self, points: list[Place]) -> Level:
        if not self._kills:
            return Level.NONE
        if len(self._as_planned) == len(points):
            return Level.POINTS
        return Level.SITES if self._sites_killed_at.issuperset(map(_site, points)) else Level.NONE

    def _summed_up(self, evidence: Evidence, points: list[Place]) -> Result:
        own = self._own
        own.evidence, own.level = evidence, self._level(points)
        own.counts = Counts(
            schedules=1,
            crash_points=len(points),
            bounded_crash_points=len(points) - len(self._as_planned),
            states_checked=self._kills,
            states_covered=len(self._as_planned),
            states_total=len(points),
            deaths=self._kills,
            death_points=len(points),
        )
        own.conditions.processes = len({point.process for point in points})
        if self._strays:
            own.warnings.append(
                f"{counted(self._strays, 'run')} took another course than the first with the same "
                "seed, so some deaths were missed, and a finding may not come again. The workload "
                "depends on time, on chance or on a process outside it."
            )
        return merge_schedules([own, *self._power_failures])


def kill_and_check(
    target: Target, oracle: Oracle, search: Search, crashes: Crashes, rerun: RerunCommand
) -> Result:
    with (
        restarter_of(target) as restarter,
        scratch_folder(data_bytes(Path(target.pool))) as scratch,
    ):
        require(
            any(Path(pool.path).exists() for pool in describe_pools(target).pools)
            and (not (moved := restarter.target.relocation) or moved.had_pools),
            f"there is no pool {target.pool} before the workload, and a process that dies while "
            "it makes one leaves nothing to check. Create the pool with --setup.",
        )
        live_oracle = LiveOracle(restarter.target, oracle, search.timeout, scratch)
        work = _Work(crashes, restarter, oracle, live_oracle, scratch / "trace", rerun)

        def check(seed: int, left: Search) -> Result:
            return _Schedule(work, seed, left).result()

        result = check_each((partial(check, seed) for seed in seeds_of(target)), search)
        if not result.failures:
            restarter.start_over()
        return result
