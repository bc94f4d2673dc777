"""The campaign of power failures on libsimurghfs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from crashline.execute.executor import Context, Executor, run_one
from crashline.fs.campaign import batch
from crashline.fs.campaign.driver import Driver, refuse_clones
from crashline.fs.campaign.explaining import explain
from crashline.fs.campaign.loop import Batch, Campaign, Checked
from crashline.fs.posix.workload import Workload
from crashline.fs.workloads.choice import Choice
from crashline.fs.workloads.random_workloads import with_smaller_numbers
from crashline.result.report import Finding
from crashline.result.result import Result

_BATCH_CALLS_MIN, _BATCH_CALLS_MAX = 200, 1500
_BATCHES_WANTED = 16


def _batches_of(workloads: Sequence[Workload]) -> list[Batch]:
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
    return [each for batches in by_size.values() for each in batches]


@dataclass(frozen=True)
class PowerCampaign(Campaign):
    driver: Driver = field(default_factory=Driver)
    choice: Choice = field(default_factory=Choice, repr=False)
    """Where the workloads came from."""

    def tested_files(self) -> list[Path]:
        return self.driver.files()

    def plan(self, workloads: Sequence[Workload]) -> tuple[list[Batch], Result]:
        refuse_clones(workloads)
        return _batches_of(workloads), Result(self.subject)

    def check(self, workloads: Batch, context: Context, *, explains: bool = False) -> Checked:
        search = context.fit(self.batch_search)
        return batch.check(workloads, self.driver, search, context.heartbeat, explains=explains)

    def explain(self, workload: Workload, call: int, executor: Executor) -> list[Finding]:
        def still_fails(smaller: Workload) -> bool:
            return run_one(executor, partial(self.check, [smaller])).failing.get(0) == call

        if self.choice.random:
            workload = with_smaller_numbers(workload, call, still_fails)
        return explain(workload, call, self.check, executor)
