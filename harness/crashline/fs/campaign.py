"""A power-failure campaign: workloads cut into batches, checked on all cores, and added up."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from decimal import Decimal

from crashline.errors import CrashlineError
from crashline.fs.batch import Outcome, check
from crashline.fs.driver import Driver
from crashline.fs.explaining import explain
from crashline.fs.workload import Workload
from crashline.report import Explained, Finding, Report
from crashline.settings import Search
from crashline.terminal import counted, progress

DEFAULT_MAX_STATES = 128
"""Lower than a replay's: only a large overwrite reaches it, and no bound would be enough there."""

_BATCH_CALLS_MIN, _BATCH_CALLS_MAX = 200, 1500
_BATCHES_WANTED = 16
_EXPLAINED_MAX = 3

Batch = list[Workload]
Executor = Callable[[Sequence[Batch], "Campaign"], Iterator[tuple[int, Outcome]]]
"""Yields each batch's place and outcome, in any order."""


@dataclass(frozen=True)
class Campaign:
    driver: Driver
    search: Search

    @property
    def batch_search(self) -> Search:
        return replace(self.search, max_states=self.search.max_states or DEFAULT_MAX_STATES)


def batches_of(workloads: Sequence[Workload]) -> list[Batch]:
    """The cut depends on nothing but the workloads, and so neither does the report."""
    total = sum(len(workload.calls) for workload in workloads)
    limit = min(max(total // _BATCHES_WANTED, _BATCH_CALLS_MIN), _BATCH_CALLS_MAX)
    by_size: dict[int, list[Batch]] = defaultdict(list)
    room: dict[int, int] = defaultdict(int)
    for workload in workloads:
        size = workload.volume_bytes
        if room[size] <= 0:
            by_size[size].append([])
            room[size] = limit
        by_size[size][-1].append(workload)
        room[size] -= len(workload.calls)
    return [batch for batches in by_size.values() for batch in batches]


def on_all_cores(batches: Sequence[Batch], campaign: Campaign) -> Iterator[tuple[int, Outcome]]:
    """A batch to a core. The engine lets go of the interpreter, so threads will do."""
    workers = campaign.search.workers
    search = replace(campaign.batch_search, jobs=max(1, workers // max(1, len(batches))))
    stopped = threading.Event()

    def stop_if_told(_status: str, _fraction: float | None) -> None:
        if stopped.is_set():
            raise CancelledError

    with ThreadPoolExecutor(workers) as pool:
        try:
            futures = {
                pool.submit(check, batch, campaign.driver, search, on_progress=stop_if_told): place
                for place, batch in enumerate(batches)
            }
            for future in as_completed(futures):
                yield futures[future], future.result()
        finally:
            stopped.set()
            pool.shutdown(cancel_futures=True)


def check_all(
    batches: Sequence[Batch], campaign: Campaign, executor: Executor = on_all_cores
) -> list[Outcome]:
    outcomes: dict[int, Outcome] = {}
    total, done = sum(map(len, batches)), 0
    with progress(f"Crashing {counted(total, 'workload')}") as show:
        for place, outcome in executor(batches, campaign):
            outcomes[place] = outcome
            done += len(batches[place])
            show(f"{done:,} done", done / total)
    return [outcomes[place] for place in range(len(batches))]


def _first_few(failures: Sequence[Explained]) -> list[int]:
    """The places of the one that fails soonest for each of a few kinds of call."""
    by_verb: dict[tuple[str, ...], int] = {}
    for place in sorted(range(len(failures)), key=lambda place: failures[place].rank):
        by_verb.setdefault(tuple(failures[place].keys), place)
    return list(by_verb.values())[:_EXPLAINED_MAX]


def explanations(failing: list[tuple[Workload, int]], campaign: Campaign) -> list[Explained]:
    """A failure that is among the first few of all is also among those of its shard."""
    if not failing:
        return []
    ranked = [Explained(keys=[w.calls[n].verb], rank=[n], findings=[]) for w, n in failing]
    chosen = []
    with progress("Shrinking the workloads that fail"):
        for place in _first_few(ranked):
            ranked[place].findings = explain(
                *failing[place], campaign.driver, campaign.batch_search
            )
            chosen.append(ranked[place])
    if not any(each.findings for each in chosen):
        raise CrashlineError(
            f"the workload '{failing[0][0].name}' failed in its batch but not by itself, so the "
            "library's behaviour varies. Run it again with a longer --timeout."
        )
    return [each for each in chosen if each.findings]


def findings_of(explained: Sequence[Explained]) -> list[Finding]:
    findings: dict[str, Finding] = {}
    for place in _first_few(explained):
        for finding in explained[place].findings:
            findings.setdefault(finding.fingerprint, finding)
    return list(findings.values())


def failures(batches: Sequence[Batch], outcomes: Sequence[Outcome]) -> list[tuple[Workload, int]]:
    """Each workload that failed, with the number of the call in which it did."""
    pairs = zip(batches, outcomes, strict=True)
    return [(batch[place], n) for batch, done in pairs for place, n in sorted(done.failing.items())]


def summarise(
    batches: Sequence[Batch],
    outcomes: Sequence[Outcome],
    findings: list[Finding],
    campaign: Campaign,
    began: float,
) -> Report:
    pairs = zip(batches, outcomes, strict=True)
    bounded = [batch[place].name for batch, done in pairs for place in done.bounded]
    search = campaign.search
    return Report(
        findings=findings,
        verdict="fail" if findings else "pass",
        warnings=[text for outcome in outcomes for text in outcome.warnings] or None,
        exhaustive=not bounded,
        workloads=sum(map(len, batches)),
        bounded_workloads=bounded,
        failing_workloads=sum(len(outcome.failing) for outcome in outcomes),
        crash_points=sum(outcome.crash_points for outcome in outcomes),
        states_checked=sum(outcome.states_checked for outcome in outcomes),
        states_covered=f"{Decimal(sum(outcome.states_covered for outcome in outcomes)):f}",
        search=search.kind.value,
        domain=search.domain.value,
        tear=search.tear.value,
        depth=search.depth,
        seed=search.seed,
        seconds=round(time.monotonic() - began, 3),
    )
