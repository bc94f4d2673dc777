"""Crash-tests several workloads with one recording and one replay.

Starting Valgrind costs more than a workload does, and an answer about one workload's image often
serves the next one's too.
"""

import errno
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import lru_cache
from pathlib import Path

from crashline import medium
from crashline.errors import CrashlineError
from crashline.findings import fingerprint
from crashline.fs.driver import RESET, Driver, seeded
from crashline.fs.reference import State, describe_result, step
from crashline.fs.trees import Recovered, difference, is_allowed, parse_output, space_objection
from crashline.fs.workload import Call, Workload
from crashline.recording import record
from crashline.referee import Referee
from crashline.replaying import replay
from crashline.report import Finding, Frame, Report
from crashline.scratch import scratch_folder
from crashline.settings import Search, Target
from crashline.terminal import Progress, counted

_CALL_OVERHEAD_BYTES_MAX = 7 * 4096


@dataclass
class Outcome:
    """Workloads are named by their place in the batch."""

    crash_points: int = 0
    states_checked: int = 0
    states_covered: int = 0
    bounded: list[int] = field(default_factory=list)
    failing: dict[int, int] = field(default_factory=dict)
    """The number of each one's first call that fails."""
    findings: list[Finding] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Moment:
    """One operation of the trace."""

    workload: int
    number: int
    call: Call
    before: State
    after: State
    most_in_root: int
    judged: bool


class Contract(Referee):
    """Segment 2N + 1 lies within operation N, and the next one after its return."""

    def __init__(self, moments: list[Moment], volume_bytes: int, *, blames: bool) -> None:
        super().__init__(blames=blames)
        self._moments = moments
        self._volume_bytes = volume_bytes
        self._parse = lru_cache(256)(self.recovered)

    def recovered(self, output: bytes) -> Recovered:
        return parse_output(output)

    @property
    def scopes(self) -> str:
        return "s" + "".join("aa" if moment.judged else "ss" for moment in self._moments)

    def moment(self, segment: int) -> Moment:
        return self._moments[(segment - 1) // 2]

    def objection(self, segment: int, output: bytes) -> str | None:
        moment, recovered = self.moment(segment), self._parse(output)
        before = moment.before if segment % 2 else moment.after
        if is_allowed(recovered.tree, before, moment.after, moment.call.verb):
            return space_objection(recovered, self._volume_bytes, moment.most_in_root)
        states = {f"before `{moment.call}`": before} if segment % 2 else {}
        states[f"after `{moment.call}`"] = moment.after
        return "\n".join(difference(recovered.tree, s, label) for label, s in states.items())


def _call_finding(kind: str, call: Call, summary: str) -> Finding:
    mark = fingerprint(kind, [Frame(function=call.verb, object="")])
    return Finding(id=mark, fingerprint=mark, kind=kind, summary=summary, sources=[])


def death_finding(call: Call) -> Finding:
    summary = f"With no crash, the library dies, hangs or gives up in `{call}` or just after it."
    return _call_finding("call-died", call, summary)


def _bytes_taken_at_most(call: Call) -> int:
    """Its data, and blocks for new slabs, nodes of a file's map and partly filled ends."""
    data = call.numbers[-1] if call.verb in ("write", "append", "fallocate") else 0
    return data + _CALL_OVERHEAD_BYTES_MAX


def follow(
    plan: list[tuple[int, int, Call]], results: list[int], outcome: Outcome, volume_bytes: int = 0
) -> list[Moment]:
    """Takes the model through the calls, and notes those whose result it disputes."""
    moments = []
    state, most_in_root, taken = State(), 0, 0
    seeds = (seed for _, seed in seeded(call for _, _, call in plan))
    for (workload, number, call), seed, told in zip(plan, seeds, results, strict=False):
        taken = _bytes_taken_at_most(call) + (0 if call is RESET else taken)
        is_credible = taken >= volume_bytes or told in (-errno.EACCES, -errno.EPERM)
        believed = told if is_credible else None
        expected, after = (0, State()) if call is RESET else step(state, call, seed, believed)
        most_in_root = 0 if call is RESET else max(most_in_root, len(after.nodes[0].children))
        if expected != told and workload not in outcome.failing:
            outcome.failing[workload] = number
            summary = (
                f"With no crash, `{call}` returns {describe_result(told)} "
                f"where it should return {describe_result(expected)}."
            )
            outcome.findings.append(_call_finding("wrong-result", call, summary))
        judged = not call.setup and workload not in outcome.failing
        moments.append(Moment(workload, number, call, state, after, most_in_root, judged))
        state = after
    return moments


def shortfall(call: Call, result: int) -> str | None:
    """How a call did less than it says, if it did. A `stat` is there to ask."""
    if result < 0 and call.verb != "stat":
        return f"`{call}` returns {describe_result(result)}"
    if call.verb in ("write", "append") and result < call.numbers[-1]:
        return f"`{call}` writes only {counted(result, 'byte')}"
    return None


def _warnings(
    workloads: Sequence[Workload], plan: list[tuple[int, int, Call]], results: list[int]
) -> list[str]:
    """A call that fails as it may is no finding, but it leaves a crash little to break."""
    short: dict[int, list[str]] = {}
    for (place, _, call), result in zip(plan, results, strict=False):
        if workloads[place].from_file and (how := shortfall(call, result)):
            short.setdefault(place, []).append(how)
    return [
        f"In {workloads[place].name}, {first}"
        + f", and {counted(len(rest), 'later call')} fell short too" * bool(rest)
        + ". What was not done was not crashed."
        for place, (first, *rest) in short.items()
    ]


def add_replay(outcome: Outcome, report: Report, contract: Contract) -> None:
    outcome.crash_points = report.crash_points or 0
    outcome.states_checked = report.states_checked or 0
    outcome.states_covered = read_count(report.states_covered or "0")
    outcome.bounded = sorted({contract.moment(segment).workload for segment in contract.bounded})
    for moment in map(contract.moment, sorted(contract.failing)):
        outcome.failing.setdefault(moment.workload, moment.number)
    outcome.findings += report.findings
    if report.verdict == "fail" and not outcome.failing:
        raise CrashlineError("the oracle is unsteady on an empty volume. Run `crashline doctor`.")


def read_count(digits: str) -> int:
    """`int` refuses to read more than 4,300 digits."""
    return int(Decimal(digits))


def _record(target: Target, trace: Path) -> None:
    """In a guest, the volume is on the NVDIMM."""
    if not medium.current.is_persistent_memory:
        record(target, trace)
        return
    with medium.current.place(Path(), "volume") as place:
        if not place.path.exists():
            place.folder.mkdir()
            shutil.copyfile(target.pool, place.path)
        record(replace(target, pool=str(place.path), on_host=(target.pool, target.pool)), trace)


def check(
    workloads: Sequence[Workload],
    driver: Driver,
    search: Search,
    *,
    trace: Path | None = None,
    on_progress: Progress | None = None,
) -> Outcome:
    """All must have volumes of one size. Only with a `trace` to write are failures explained."""
    if driver.elsewhere:
        return driver.elsewhere(workloads, driver, search, trace, on_progress)
    volume_bytes = workloads[0].volume_bytes
    plan = [
        (place, number, call)
        for place, workload in enumerate(workloads)
        for number, call in enumerate((RESET, *workload.calls), -1)
    ]
    # The oracle is first tried on the final image, and that had better not be at fault.
    plan.append((len(workloads) - 1, len(workloads[-1].calls) - 1, RESET))
    outcome = Outcome()
    with scratch_folder(volume_bytes) as folder:
        target = driver.target((call for _, _, call in plan), volume_bytes, folder)
        path = trace or folder / "trace"
        try:
            _record(target, path)
        except CrashlineError:
            done = len((folder / "results").read_text().split())
            if done in (0, len(plan)):
                raise
            # What goes wrong in a reset is the unmounting of the workload before it.
            place, number, call = plan[done - (plan[done][2] is RESET)]
            return _without(place, number, call, workloads, driver, search, on_progress)
        results = [int(word) for word in (folder / "results").read_text().split()]
        outcome.warnings = _warnings(workloads, plan, results)
        contract = Contract(
            follow(plan, results, outcome, volume_bytes), volume_bytes, blames=bool(trace)
        )
        if "a" in contract.scopes:
            settings = replace(search, scopes=contract.scopes)
            oracle = driver.oracle(volume_bytes)
            report = replay(
                path, oracle, settings, quiet=True, referee=contract, on_progress=on_progress
            )
            add_replay(outcome, report, contract)
    return outcome


def _without(
    place: int,
    number: int,
    call: Call,
    workloads: Sequence[Workload],
    driver: Driver,
    search: Search,
    on_progress: Progress | None,
) -> Outcome:
    """The outcome of a batch in which one workload killed the driver."""
    others = [*workloads[:place], *workloads[place + 1 :]]
    outcome = check(others, driver, search, on_progress=on_progress) if others else Outcome()
    outcome.bounded = [other + (other >= place) for other in outcome.bounded]
    outcome.failing = {other + (other >= place): n for other, n in outcome.failing.items()}
    outcome.failing[place] = number
    outcome.findings.append(death_finding(call))
    return outcome
