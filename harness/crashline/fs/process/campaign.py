"""The campaign of process crashes: all schedules with the power on, and then some without."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from crashline.execute.executor import Context, Executor, run_one
from crashline.fs.campaign.batch import changes_volume, shortfall
from crashline.fs.campaign.driver import Driver, refuse_clones
from crashline.fs.campaign.explaining import keep_trace
from crashline.fs.campaign.loop import Batch, Campaign, Checked, batch_result, unshrunk
from crashline.fs.posix.workload import Workload
from crashline.fs.process import power
from crashline.fs.process.explaining import explain, findings_of
from crashline.fs.process.exploring import Exploration, explore
from crashline.fs.process.process_plan import ProcessPlan, with_processes
from crashline.result.merge import merge
from crashline.result.report import Failure, Finding, Subject
from crashline.result.result import Result
from crashline.util.scratch import scratch_folder

_BATCH_WORKLOADS_MAX = 4
_BATCHES_WANTED = 6
_RECORDING_TRIALS_MAX = 150


def _trials_by_recording(explored: Sequence[Exploration]) -> Iterator[list[power.Trial]]:
    by_size: dict[int, list[power.Trial]] = {}
    for found in explored:
        trials = by_size.setdefault(found.plan.workload.volume_bytes, [])
        trials += ((found.plan, schedule) for schedule in found.for_power)
    for trials in by_size.values():
        for start in range(0, len(trials), _RECORDING_TRIALS_MAX):
            yield trials[start : start + _RECORDING_TRIALS_MAX]


def _with_the_power_on(explored: Sequence[Exploration]) -> Result:
    results = [(each, *pair) for each in explored for pair in each.results.items()]
    changed = any(changes_volume(call, result) for _, call, result in results)
    result = batch_result(Subject.PROCESS_CAMPAIGN, None, changed=changed)
    # A call that never succeeds leaves a crash little to break. In a file it is likely a slip.
    result.warnings = [
        f"In {found.plan.workload.name}, {how} at best. What was not done was not crashed."
        for found, call, best in results
        if found.plan.workload.from_file and not found.failure and (how := shortfall(call, best))
    ]
    # Whatever the engine covers, the schedules are not all the interleavings.
    result.exhaustive = False
    runs = sum((found.runs for found in explored), Counter())
    result.coverage = {
        "schedules": runs.total(),
        **{kind.value: count for kind, count in runs.items()},
        "a helper finished": sum(found.helped for found in explored),
        "a waiter timed out on a live holder": sum(found.waited for found in explored),
        "the power fails too": sum(len(found.for_power) for found in explored),
    }
    return result


@dataclass(frozen=True)
class ProcessCampaign(Campaign):
    driver: Driver = field(default_factory=Driver)
    subject = Subject.PROCESS_CAMPAIGN

    def tested_files(self) -> list[Path]:
        return Driver(self.driver.fault or "").files()

    def plan(self, workloads: Sequence[Workload]) -> tuple[list[Batch], Result]:
        refuse_clones(workloads)
        raced = [with_processes(workload) for workload in workloads]
        size = max(1, min(len(raced) // _BATCHES_WANTED, _BATCH_WORKLOADS_MAX))
        batches = [raced[start : start + size] for start in range(0, len(raced), size)]
        return batches, Result(self.subject)

    def check(self, workloads: Batch, context: Context) -> Checked:
        search, plans = context.fit(self.batch_search), [ProcessPlan(each) for each in workloads]
        heartbeat = partial(context.heartbeat, "", None)
        goes_on = bool(search.accepted)
        explored = [
            explore(plan, self.driver, search, heartbeat, past_failures=goes_on) for plan in plans
        ]
        parts, bounded = [_with_the_power_on(explored)], set()
        if goes_on:
            parts[0].failures = unshrunk(each for found in explored for each in findings_of(found))
        failing = {found.plan for found in explored if found.failure}
        checkers = {found.plan: found.power_checker for found in explored}
        for trials in _trials_by_recording(explored):
            with scratch_folder(trials[0][0].workload.volume_bytes) as folder:
                done = power.check(trials, checkers, self.driver, search, folder, context.heartbeat)
            parts.append(done.result)
            failing |= {trials[index][0] for index in done.failing}
            bounded |= {trials[index][0] for index in done.bounded}
        return Checked(
            merge(parts),
            failing={index: 0 for index, plan in enumerate(plans) if plan in failing},
            bounded=[index for index, plan in enumerate(plans) if plan in bounded],
        )

    def rank(self, workload: Workload, call: int) -> Failure:
        """The shortest workloads are explained."""
        return Failure(keys=[workload.name], rank=[len(workload.calls)], findings=[])

    def _explain_here(self, workload: Workload, context: Context) -> tuple[list[Finding], bytes]:
        return explain(ProcessPlan(workload), self.driver, context.fit(self.batch_search))

    def explain(self, workload: Workload, call: int, executor: Executor) -> list[Finding]:
        findings, trace = run_one(executor, partial(self._explain_here, workload))
        if trace:
            keep_trace(trace, findings)
        return findings
