"""A campaign of process crashes: all schedules with the power on, and then some without."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import replace
from decimal import Decimal
from typing import TypeVar

from crashline.errors import CrashlineError
from crashline.fs.batch import read_count, shortfall
from crashline.fs.campaign import Campaign
from crashline.fs.process import power
from crashline.fs.process.cast import Cast, with_processes
from crashline.fs.process.explaining import explain, explain_power
from crashline.fs.process.exploring import Exploration, explore
from crashline.fs.process.schedules import Schedule
from crashline.fs.workload import Workload
from crashline.report import Finding, Report
from crashline.scratch import scratch_folder
from crashline.terminal import counted, progress

_EXPLAINED_MAX = 3
_BATCH_TRIALS = 120

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
Heartbeat = Callable[..., None]


def on_all_cores(
    title: str, work: Callable[[_Item, Heartbeat], _Result], items: Sequence[_Item], workers: int
) -> list[_Result]:
    """`work` must call its heartbeat now and then, which raises once the rest is called off."""
    stopped = threading.Event()

    def heartbeat(*_status: object) -> None:
        if stopped.is_set():
            raise CancelledError

    results: list[_Result] = []
    with progress(title) as show, ThreadPoolExecutor(workers) as pool:
        try:
            for future in [pool.submit(work, item, heartbeat) for item in items]:
                results.append(future.result())
                show(f"{len(results):,} of {len(items):,} done", len(results) / len(items))
        finally:
            stopped.set()
            pool.shutdown(cancel_futures=True)
    return results


def _batches(explored: Sequence[Exploration]) -> list[list[power.Trial]]:
    by_size: dict[int, list[power.Trial]] = {}
    for found in explored:
        trials = by_size.setdefault(found.cast.workload.volume_bytes, [])
        trials += ((found.cast, schedule) for schedule in found.for_power if not found.failure)
    return [
        trials[start : start + _BATCH_TRIALS]
        for trials in by_size.values()
        for start in range(0, len(trials), _BATCH_TRIALS)
    ]


def _fail_power(
    batches: Sequence[list[power.Trial]], explored: Sequence[Exploration], campaign: Campaign
) -> list[power.Outcome]:
    if not batches:
        return []
    judges = {found.cast: found.power_judge for found in explored}
    workers = campaign.search.workers
    shared = replace(
        campaign, search=replace(campaign.search, jobs=max(1, workers // len(batches)))
    )

    def check(trials: list[power.Trial], heartbeat: Heartbeat) -> power.Outcome:
        with scratch_folder(trials[0][0].workload.volume_bytes) as folder:
            return power.check(trials, judges, shared, folder, on_progress=heartbeat)

    title = f"Failing the power in {counted(sum(map(len, batches)), 'schedule')}"
    return on_all_cores(title, check, batches, workers)


def _findings(
    failing: Sequence[Exploration], without_power: dict[Cast, Schedule], campaign: Campaign
) -> list[Finding]:
    findings: dict[str, Finding] = {}
    with progress("Shrinking the workloads that fail"):
        for found in sorted(failing, key=lambda it: len(it.cast.workload.calls))[:_EXPLAINED_MAX]:
            for finding in (
                [explain(found.cast, found.failure, campaign)]
                if found.failure
                else explain_power(found, without_power[found.cast], campaign)
            ):
                findings.setdefault(finding.fingerprint, finding)
    if not findings:
        raise CrashlineError(
            f"the workload '{failing[0].cast.workload.name}' failed in its batch but not by "
            "itself, so the library's behaviour varies. Run it again with a longer --timeout."
        )
    return list(findings.values())


def _warnings(explored: Sequence[Exploration]) -> list[str]:
    """A call that never succeeds leaves a crash little to break. In a file it is likely a slip."""
    return [
        f"In {found.cast.workload.name}, {how} at best. What was not done was not crashed."
        for found in explored
        if found.cast.workload.from_file and not found.failure
        for call, result in found.results.items()
        if (how := shortfall(call, result))
    ]


def run_processes(workloads: Sequence[Workload], campaign: Campaign) -> Report:
    began, search = time.monotonic(), campaign.search
    casts = [Cast(with_processes(workload)) for workload in workloads]
    explored = on_all_cores(
        f"Killing and stopping the processes of {counted(len(casts), 'workload')}",
        lambda cast, heartbeat: explore(cast, campaign, heartbeat),
        casts,
        search.workers,
    )
    batches = _batches(explored)
    outcomes = _fail_power(batches, explored, campaign)
    pairs = list(zip(batches, outcomes, strict=True))
    without_power = dict(reversed([batch[n] for batch, done in pairs for n in done.failing]))
    bounded = {batch[n][0].workload.name: None for batch, done in pairs for n in done.bounded}
    failing = [found for found in explored if found.failure or found.cast in without_power]
    runs = sum((found.runs for found in explored), Counter())
    reports = [outcome.report for outcome in outcomes]
    covered = sum(read_count(report.states_covered or "0") for report in reports)
    return Report(
        findings=_findings(failing, without_power, campaign) if failing else [],
        verdict="fail" if failing else "pass",
        # Whatever the engine covers, these are not all interleavings.
        exhaustive=False,
        warnings=_warnings(explored) or None,
        workloads=len(casts),
        failing_workloads=len(failing),
        bounded_workloads=list(bounded),
        coverage={
            "schedules": runs.total(),
            **{kind.value: count for kind, count in runs.items()},
            "a helper finished": sum(found.helped for found in explored),
            "a waiter timed out on a live holder": sum(found.waited for found in explored),
            "the power fails too": sum(map(len, batches)),
        },
        crash_points=sum(report.crash_points or 0 for report in reports),
        states_checked=sum(report.states_checked or 0 for report in reports),
        states_covered=f"{Decimal(covered):f}",
        search=search.kind.value,
        domain=search.domain.value,
        tear=search.tear.value,
        depth=search.depth,
        seed=search.seed,
        seconds=round(time.monotonic() - began, 3),
    )
