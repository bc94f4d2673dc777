"""Power failures after a death or during a stop: schedules run under the recorder, and the engine
tries the crash states of every point from then on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from crashline.fs.campaign.driver import Driver
from crashline.fs.campaign.loop import Checked, batch_result, name_workloads, replay_under
from crashline.fs.posix.trees import parse_output, space_objection
from crashline.fs.process.histories import HistoryChecker, Possibilities
from crashline.fs.process.process_plan import ProcessPlan
from crashline.fs.process.schedules import Schedule
from crashline.fs.process.step_scheduler import MARK_CALLS, LogEntry, RunConfig, recorded
from crashline.fs.process.violations import differences, history_of, most_in_root, process_failure
from crashline.replaying.output_rule import OutputRule
from crashline.result.report import Subject
from crashline.settings import Scope, Search
from crashline.util.errors import CrashlineError
from crashline.util.terminal import Progress, unwatched

_DISTURBED, _SEEN, _OVER = 1, 2, 3

Trial = tuple[ProcessPlan, Schedule]


@dataclass(frozen=True)
class _Interval:
    """From one mark to the next. With no `possibilities` it is not crashed."""

    trial: int
    checker: HistoryChecker
    possibilities: Possibilities | None


class _Contract(OutputRule):
    """A mark is an empty operation, so segment 2N follows mark N."""

    failure = "no order of the calls explains the tree after a power failure"

    def __init__(
        self, trials: Sequence[Trial], intervals: list[_Interval], *, blames: bool
    ) -> None:
        super().__init__(blames=blames)
        self._trials = trials
        self._intervals = intervals
        self._parse = lru_cache(256)(parse_output)

    @property
    def scopes(self) -> tuple[Scope, ...]:
        scopes = [Scope.SKIP]
        for interval in self._intervals:
            scopes += [Scope.SKIP, Scope.ALL if interval.possibilities else Scope.SKIP]
        return tuple(scopes)

    def interval(self, segment: int) -> _Interval:
        return self._intervals[(segment - 1) // 2]

    def objection(self, segment: int, output: bytes) -> str | None:
        interval, recovered = self.interval(segment), self._parse(output)
        assert interval.possibilities
        if not interval.checker.may_recover(interval.possibilities, recovered.tree):
            return differences(recovered.tree, interval.possibilities)
        plan, _ = self._trials[interval.trial]
        return space_objection(recovered, plan.workload.volume_bytes, most_in_root(plan))


def _commands(trials: Sequence[Trial], plans: Sequence[ProcessPlan]) -> Iterator[str]:
    firsts, total = {}, 0
    for plan in plans:
        firsts[plan] = total
        total += len(plan.workload.calls)
        yield from ("new", f"warm {firsts[plan]} {len(plan.workload.calls)}")
    yield MARK_CALLS
    for plan, schedule in trials:
        yield from schedule.opening(plan, firsts[plan])
        yield f"mark {_DISTURBED}"
        yield from schedule.moves(plan, firsts[plan])
        yield from schedule.ending(plan, "look")
        yield from (f"mark {_SEEN}", f"mark {_OVER}")
    # The oracle is first tried on the final image, so the run ends on an empty volume.
    yield "new"


def _intervals(trial: int, log: Sequence[LogEntry], checker: HistoryChecker) -> Iterator[_Interval]:
    history = history_of(log)
    stages = checker.follow(history)
    if process_failure(log) or not stages[-1].candidates:
        raise CrashlineError(
            "a schedule that passed by itself fails under the recorder, so the library's behaviour "
            "varies. Run it again with a longer --timeout."
        )
    events, judged = 0, False
    for entry in log:
        if entry.kind in ("call", "return"):
            events += 1
        now = stages[events]
        if entry.kind == "mark":
            judged = entry.numbers[0] != _OVER
        if entry == LogEntry("mark", (_SEEN,)) and not checker.may_lose_bytes(now):
            (output,) = (entry.text for entry in log if entry.kind == "tree")
            # The listing has waited for every lock, so no call is under way any more.
            now = replace(checker.consistent_with(now, parse_output(output).tree), calls={})
        if entry.kind in ("call", "return", "mark"):
            yield _Interval(trial, checker, now if judged else None)


def check(
    trials: Sequence[Trial],
    checkers: dict[ProcessPlan, HistoryChecker],
    driver: Driver,
    search: Search,
    folder: Path,
    heartbeat: Progress = unwatched,
    *,
    explains: bool = False,
) -> Checked:
    """Crashes the trials, which must have volumes of one size and have passed with the power on.
    The result names them by their index, and the trace is left in the folder."""
    plans = list(dict.fromkeys(plan for plan, _ in trials))
    volume_bytes = plans[0].workload.volume_bytes
    encoded = b"".join(plan.encoded for plan in plans)
    config = RunConfig(driver.fault, volume_bytes, encoded, search.timeout)
    log = recorded(config, list(_commands(trials, plans)), folder)
    ends = [place + 1 for place, entry in enumerate(log) if entry == LogEntry("mark", (_OVER,))]
    intervals = [
        interval
        for trial, ((plan, _), start, end) in enumerate(zip(trials, [0, *ends], ends, strict=False))
        for interval in _intervals(trial, log[start:end], checkers[plan])
    ]
    contract = _Contract(trials, intervals, blames=explains)
    oracle = driver.oracle(volume_bytes)
    replayed = replay_under(contract, folder / "trace", oracle, search, heartbeat)
    name_workloads(replayed, lambda segment: trials[contract.interval(segment).trial][0].workload)
    return Checked(
        batch_result(Subject.PROCESS_CAMPAIGN, replayed.result, changed=False),
        failing={contract.interval(n).trial: 0 for n in sorted(replayed.failing_segments)},
        bounded=sorted({contract.interval(n).trial for n in replayed.bounded_segments}),
    )
