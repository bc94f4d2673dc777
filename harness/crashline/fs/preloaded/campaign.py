"""The power-failure campaign on a user's own file system, with one recording for each workload."""

import fcntl
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from crashline.execute.executor import Context, Executor, Threads
from crashline.fs.campaign import batch
from crashline.fs.campaign.driver import RESET
from crashline.fs.campaign.explaining import explain
from crashline.fs.campaign.loop import Batch, Campaign, Checked
from crashline.fs.external.contracts import rule_for
from crashline.fs.external.planning import plan_batches
from crashline.fs.external.supported_calls import with_expected_errors
from crashline.fs.posix.workload import Workload
from crashline.fs.preloaded.settings import PreloadedFileSystem
from crashline.fs.preloaded.volume import Volume, empty_volume
from crashline.recording.recorder import record
from crashline.result.merge import merge
from crashline.result.report import Finding
from crashline.result.result import Result
from crashline.util.errors import CrashlineError
from crashline.util.scratch import scratch_folder


def _record(volume: Volume, workload: Workload, trace: Path) -> list[int]:
    """The results of the calls. If the library died, there are fewer."""
    try:
        record(volume.target(workload.calls), trace)
    except CrashlineError:
        if len(volume.results()) in (0, len(workload.calls) + 1):
            raise
    return with_expected_errors(workload.calls, volume.results()[1:])


@dataclass(frozen=True)
class PreloadedCampaign(Campaign):
    """The library knows one path for its pool, so a machine checks one batch at a time."""

    file_system: PreloadedFileSystem
    adds_syncs: bool
    batches_at_once = 1

    def tested_files(self) -> list[Path]:
        return [self.file_system.library]

    def plan(self, workloads: Sequence[Workload]) -> tuple[list[Batch], Result]:
        with empty_volume(self.file_system) as volume:
            return plan_batches(
                workloads, volume, self.file_system.contract, adds_syncs=self.adds_syncs
            )

    @contextmanager
    def _volume_in_turn(self) -> Iterator[Volume]:
        """A cluster may give one machine several batches at once."""
        folder = os.open(self.file_system.pool.resolve().parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            with empty_volume(self.file_system) as volume:
                yield volume
        finally:
            os.close(folder)

    def check(self, workloads: Batch, context: Context, *, explains: bool = False) -> Checked:
        def judge(workload: Workload, results: list[int], trace: Path, ours: Context) -> Checked:
            context.heartbeat("", None)
            if (died := len(results)) < len(workload.calls):
                return batch.unfinished(0, died, batch.death_finding(workload.calls[died]))
            plan = [(0, n, call) for n, call in enumerate((RESET, *workload.calls), -1)]
            return batch.judge(
                batch.Recorded([workload], plan, [0, *results], 0, trace),
                partial(rule_for, self.file_system.contract, blames=explains),
                volume.oracle(),
                ours.fit(self.batch_search),
                ours.heartbeat,
            )

        with self._volume_in_turn() as volume, scratch_folder() as folder:
            # All are recorded first: a replay would take a recording's open of the pool for its
            # own oracle's.
            jobs = []
            for number, workload in enumerate(workloads):
                context.heartbeat("", None)
                (trace := folder / str(number) / "trace").parent.mkdir()
                jobs.append(partial(judge, workload, _record(volume, workload, trace), trace))
            parts = dict(sorted(Threads(context.cores).run(jobs), key=lambda pair: pair[0]))
        if len(parts) == 1:
            return parts[0]
        return Checked(
            merge([part.result for part in parts.values()]),
            failing={index: part.failing[0] for index, part in parts.items() if part.failing},
            bounded=[index for index, part in parts.items() if part.bounded],
        )

    def explain(self, workload: Workload, call: int, executor: Executor) -> list[Finding]:
        return explain(workload, call, self.check, executor)
