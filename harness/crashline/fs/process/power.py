"""Power failures after a death or during a stop: schedules run under the recorder, and the engine
tries the crash states of every point from then on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from crashline.fs.campaign.driver import Driver
from crashline.fs.campaign.loop import Checked, batch_result, name_workloads, replay_under
from crashline.fs.posix.trees import parse_output, space_objection
from crashline.fs.process.cast import Cast
from crashline.fs.process.conductor import MARK_CALLS, Line, Venue, recorded
from crashline.fs.process.histories import Judge, Possibilities
from crashline.fs.process.judging import differences, history_of, mishap, most_in_root
from crashline.fs.process.schedules import Schedule
from crashline.replaying.output_rule import OutputRule
from crashline.result.report import Subject
from crashline.settings import Scope, Search
from crashline.util.errors import CrashlineError
from crashline.util.terminal import Progress, unwatched

_DISTURBED, _SEEN, _OVER = 1, 2, 3

Trial = tuple[Cast, Schedule]


@dataclass(frozen=True)
class _Stretch:
    """From one mark to the next. With no `possibilities` it is not crashed."""

    trial: int
    judge: Judge
    possibilities: Possibilities | None


class _Contract(OutputRule):
    """A mark is an empty operation, so segment 2N follows mark N."""

    def __init__(self, trials: Sequence[Trial], stretches: list[_Stretch], *, blames: bool) -> None:
        super().__init__(blames=blames)
        self._trials = trials
        self._stretches = stretches
        self._parse = lru_cache(256)(parse_output)

    @property
    def scopes(self) -> tuple[Scope, ...]:
        scopes = [Scope.SKIP]
        for stretch in self._stretches:
            scopes += [Scope.SKIP, Scope.ALL if stretch.possibilities else Scope.SKIP]
        return tuple(scopes)

    def stretch(self, segment: int) -> _Stretch:
        return self._stretches[(segment - 1) // 2]

    def objection(self, segment: int, output: bytes) -> str | None:
        stretch, recovered = self.stretch(segment), self._parse(output)
        assert stretch.possibilities
        if not stretch.judge.may_recover(stretch.possibilities, recovered.tree):
            return differences(recovered.tree, stretch.possibilities)
        cast, _ = self._trials[stretch.trial]
        return space_objection(recovered, cast.workload.volume_bytes, most_in_root(cast))


def _commands(trials: Sequence[Trial], casts: Sequence[Cast]) -> Iterator[str]:
    firsts, total = {}, 0
    for cast in casts:
        firsts[cast] = total
        total += len(cast.workload.calls)
        yield from ("new", f"rehearse {firsts[cast]} {len(cast.workload.calls)}")
    yield MARK_CALLS
    for cast, schedule in trials:
        yield from schedule.opening(cast, firsts[cast])
        yield f"mark {_DISTURBED}"
        yield from schedule.moves(cast, firsts[cast])
        yield from schedule.ending(cast, "look")
        yield from (f"mark {_SEEN}", f"mark {_OVER}")
    # The oracle is first tried on the final image, and that had better not be at fault.
    yield "new"


def _stretches(trial: int, log: Sequence[Line], judge: Judge) -> Iterator[_Stretch]:
    history = history_of(log)
    stages = judge.follow(history)
    if mishap(log) or not stages[-1].worlds:
        raise CrashlineError(
            "a schedule that passed by itself fails under the recorder, so the library's behaviour "
            "varies. Run it again with a longer --timeout."
        )
    events, judged = 0, False
    for line in log:
        now = stages[events := events + (line.kind in ("call", "return"))]
        if line.kind == "mark":
            judged = line.numbers[0] != _OVER
        if line == Line("mark", (_SEEN,)) and not judge.may_lose_bytes(now):
            (output,) = (line.text for line in log if line.kind == "tree")
            # The listing has waited for every lock, so no call is under way any more.
            now = replace(judge.showing(now, parse_output(output).tree), calls={})
        if line.kind in ("call", "return", "mark"):
            yield _Stretch(trial, judge, now if judged else None)


def check(
    trials: Sequence[Trial],
    judges: dict[Cast, Judge],
    driver: Driver,
    search: Search,
    folder: Path,
    heartbeat: Progress = unwatched,
    *,
    explains: bool = False,
) -> Checked:
    """All must have volumes of one size, and have passed with the power on. The answer names
    trials by their index, and the trace is left in the folder."""
    casts = list(dict.fromkeys(cast for cast, _ in trials))
    volume_bytes = casts[0].workload.volume_bytes
    plan = b"".join(cast.plan for cast in casts)
    venue = Venue(driver.fault, volume_bytes, plan, search.timeout)
    log = recorded(venue, list(_commands(trials, casts)), folder)
    ends = [place + 1 for place, line in enumerate(log) if line == Line("mark", (_OVER,))]
    stretches = [
        stretch
        for trial, ((cast, _), start, end) in enumerate(zip(trials, [0, *ends], ends, strict=False))
        for stretch in _stretches(trial, log[start:end], judges[cast])
    ]
    contract = _Contract(trials, stretches, blames=explains)
    oracle = driver.oracle(volume_bytes)
    replayed = replay_under(contract, folder / "trace", oracle, search, heartbeat)
    name_workloads(replayed, lambda segment: trials[contract.stretch(segment).trial][0].workload)
    return Checked(
        batch_result(Subject.PROCESS_CAMPAIGN, replayed.result, changed=False),
        failing={contract.stretch(n).trial: 0 for n in sorted(replayed.failing_segments)},
        bounded=sorted({contract.stretch(n).trial for n in replayed.bounded_segments}),
    )
