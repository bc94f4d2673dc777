"""Crash-tests several workloads with one recording and one replay.

Starting Valgrind costs more than a workload does, and an answer about one workload's image often
serves the next one's too.
"""

import errno
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from crashline.fs.campaign.driver import RESET, Driver, seeded
from crashline.fs.campaign.loop import (
    Checked,
    batch_result,
    name_workloads,
    replay_under,
    unshrunk,
    with_the_rest,
)
from crashline.fs.posix.reference import State, describe_result, step
from crashline.fs.posix.trees import (
    Recovered,
    difference,
    is_allowed,
    parse_output,
    space_objection,
)
from crashline.fs.posix.workload import Call, Workload
from crashline.recording.recorder import record
from crashline.replaying.output_rule import OutputRule
from crashline.result.fingerprints import fingerprint
from crashline.result.report import Culprit, Finding, Frame, Subject
from crashline.settings import Oracle, Scope, Search
from crashline.util.errors import CrashlineError
from crashline.util.scratch import scratch_folder
from crashline.util.terminal import Progress, counted, unwatched

_CALL_OVERHEAD_BYTES_MAX = 7 * 4096


Plan = list[tuple[int, int, Call]]
"""Each call, after the index of its workload and its own number there."""


class Recorded(NamedTuple):
    workloads: Sequence[Workload]
    plan: Plan
    results: list[int]
    """What each call of the plan returned."""
    volume_bytes: int
    trace: Path


@dataclass(frozen=True)
class CheckedCall:
    """One call of the trace, with the reference model's states around it."""

    workload: int
    number: int
    call: Call
    before: State
    after: State
    most_in_root: int
    judged: bool


class CallContract(OutputRule):
    """Segment 2N + 1 lies within operation N, and the next one after its return."""

    def __init__(self, moments: list[CheckedCall], volume_bytes: int, *, blames: bool) -> None:
        super().__init__(blames=blames)
        self._moments = moments
        self._volume_bytes = volume_bytes
        self._parse = lru_cache(256)(self.recovered)

    def recovered(self, output: bytes) -> Recovered:
        return parse_output(output)

    @property
    def scopes(self) -> tuple[Scope, ...]:
        scopes = [Scope.SKIP]
        for moment in self._moments:
            scopes += [Scope.ALL, Scope.ALL] if moment.judged else [Scope.SKIP, Scope.SKIP]
        return tuple(scopes)

    def moment(self, segment: int) -> CheckedCall:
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
    culprit = Culprit(role="here", callers=(str(call),))
    return Finding(
        id=mark, fingerprint=mark, kind=kind, summary=summary, sources=[], culprit=culprit
    )


def death_finding(call: Call) -> Finding:
    summary = f"With no crash, the library dies, hangs or gives up in `{call}` or just after it."
    return _call_finding("call-died", call, summary)


def _bytes_taken_at_most(call: Call) -> int:
    """Its data, and blocks for new slabs, nodes of a file's map and partly filled ends."""
    data = call.numbers[-1] if call.verb in ("write", "append", "fallocate") else 0
    return data + _CALL_OVERHEAD_BYTES_MAX


def follow(
    plan: Plan, results: list[int], volume_bytes: int = 0
) -> tuple[list[CheckedCall], dict[int, tuple[int, Finding]]]:
    """Takes the reference model through the calls. Also returns, by workload, the first call
    whose result differs from the reference model's."""
    moments = []
    disputed: dict[int, tuple[int, Finding]] = {}
    state, most_in_root, taken = State(), 0, 0
    seeds = (seed for _, seed in seeded(call for _, _, call in plan))
    for (workload, number, call), seed, returned in zip(plan, seeds, results, strict=False):
        taken = _bytes_taken_at_most(call) + (0 if call is RESET else taken)
        is_credible = taken >= volume_bytes or returned in (-errno.EACCES, -errno.EPERM)
        believed = returned if is_credible else None
        expected, after = (0, State()) if call is RESET else step(state, call, seed, believed)
        most_in_root = 0 if call is RESET else max(most_in_root, len(after.nodes[0].children))
        if expected != returned and workload not in disputed:
            summary = (
                f"With no crash, `{call}` returns {describe_result(returned)} "
                f"where it should return {describe_result(expected)}."
            )
            disputed[workload] = number, _call_finding("wrong-result", call, summary)
        judged = not call.setup and workload not in disputed
        moments.append(CheckedCall(workload, number, call, state, after, most_in_root, judged))
        state = after
    return moments, disputed


def changes_volume(call: Call, result: int) -> bool:
    return result >= 0 and not call.setup and call.verb not in ("stat", "read", "su")


def shortfall(call: Call, result: int) -> str | None:
    """How a call did less than it says, if it did. A `stat` is there to ask."""
    if result < 0 and call.verb != "stat":
        return f"`{call}` returns {describe_result(result)}"
    if call.verb in ("write", "append") and result < call.numbers[-1]:
        return f"`{call}` writes only {counted(result, 'byte')}"
    return None


def _warnings(workloads: Sequence[Workload], plan: Plan, results: list[int]) -> list[str]:
    """A call that fails as it may is no finding, but it leaves a crash little to break."""
    short: dict[int, list[str]] = {}
    for (place, _, call), result in zip(plan, results, strict=False):
        if workloads[place].from_file and (how := shortfall(call, result)):
            short.setdefault(place, []).append(how)
    return [
        f"In {workloads[place].name}, {first}"
        + (f", and {counted(len(rest), 'later call')} fell short too" if rest else "")
        + ". What was not done was not crashed."
        for place, (first, *rest) in short.items()
    ]


def judge(
    recorded: Recorded,
    contract_for: Callable[[list[CheckedCall]], CallContract],
    oracle: Oracle,
    search: Search,
    heartbeat: Progress,
) -> Checked:
    """Checks the calls' results against the reference model, and their crash states against the
    contract."""
    workloads, plan, results, volume_bytes, trace = recorded
    moments, disputed = follow(plan, results, volume_bytes)
    contract = contract_for(moments)
    changed = any(map(changes_volume, (call for _, _, call in plan), results))
    checked = Checked(batch_result(Subject.CAMPAIGN, None, changed=changed))
    checked.failing = {workload: number for workload, (number, _) in disputed.items()}
    if any(moment.judged for moment in moments):
        replayed = replay_under(contract, trace, oracle, search, heartbeat)
        name_workloads(replayed, lambda segment: workloads[contract.moment(segment).workload])
        checked.result = batch_result(Subject.CAMPAIGN, replayed.result, changed=changed)
        checked.bounded = sorted({contract.moment(n).workload for n in replayed.bounded_segments})
        checked.is_unfinished = replayed.result.conditions.stopped_by == "hangs"
        for segment in sorted(replayed.failing_segments - replayed.tearing_segments):
            moment = contract.moment(segment)
            checked.failing.setdefault(moment.workload, moment.number)
        for moment in map(contract.moment, sorted(replayed.tearing_segments)):
            if moment.workload not in checked.failing:
                checked.failing[moment.workload] = moment.number
                checked.tearing.add(moment.workload)
    for index, (_, finding) in disputed.items():
        finding.workload = str(workloads[index])
    checked.result.failures[:0] = unshrunk(finding for _, finding in disputed.values())
    checked.result.warnings += _warnings(workloads, plan, results)
    checked.trace = trace.read_bytes() if contract.blames else b""
    return checked


def plan_of(workloads: Sequence[Workload]) -> Plan:
    plan = [
        (index, number, call)
        for index, workload in enumerate(workloads)
        for number, call in enumerate((RESET, *workload.calls), -1)
    ]
    # The oracle is first tried on the final image, so the run ends on an empty volume.
    return [*plan, (len(workloads) - 1, len(workloads[-1].calls) - 1, RESET)]


def call_that_died(plan: Plan, done: int) -> tuple[int, int, Call]:
    """What goes wrong in a reset is the unmounting of the workload before it."""
    return plan[done - 1] if plan[done][2] is RESET else plan[done]


def unfinished(index: int, number: int, finding: Finding) -> Checked:
    """Of a batch whose recording ended in that call of that workload."""
    result = batch_result(Subject.CAMPAIGN, None, changed=False)
    result.failures = unshrunk([finding])
    return Checked(result, failing={index: number}, bounded=[index], is_unfinished=True)


def check(
    workloads: Sequence[Workload],
    driver: Driver,
    search: Search,
    heartbeat: Progress = unwatched,
    *,
    explains: bool = False,
) -> Checked:
    """The workloads must have volumes of one size. Crashes give findings only with `explains`."""
    volume_bytes = workloads[0].volume_bytes
    plan = plan_of(workloads)
    with scratch_folder(volume_bytes) as folder:
        target = driver.target((call for _, _, call in plan), volume_bytes, folder)
        try:
            record(target, folder / "trace")
        except CrashlineError:
            done = len((folder / "results").read_text().split())
            if done in (0, len(plan)):
                raise
            index, number, call = call_that_died(plan, done)
            return with_the_rest(
                unfinished(index, number, death_finding(call)),
                list(workloads),
                lambda rest: check(rest, driver, search, heartbeat),
            )
        results = [int(word) for word in (folder / "results").read_text().split()]
        return judge(
            Recorded(workloads, plan, results, volume_bytes, folder / "trace"),
            partial(CallContract, volume_bytes=volume_bytes, blames=explains),
            driver.oracle(volume_bytes),
            search,
            heartbeat,
        )
