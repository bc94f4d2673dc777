"""The power-failure campaign on a user's own file system, with one recording for each workload."""

import fcntl
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from crashline.execute.executor import Context, Executor, Threads
from crashline.fs.campaign import batch
from crashline.fs.campaign.batch import CheckedCall
from crashline.fs.campaign.driver import RESET
from crashline.fs.campaign.explaining import explain
from crashline.fs.campaign.loop import Batch, Campaign, Checked, batch_result, unshrunk
from crashline.fs.posix.trees import Recovered, parse_output
from crashline.fs.posix.workload import Workload
from crashline.fs.preloaded import synced
from crashline.fs.preloaded.settings import Contract, PreloadedFileSystem
from crashline.fs.preloaded.supported_calls import expected_results, missing_verbs, runnable
from crashline.fs.preloaded.volume import Volume, empty_volume
from crashline.recording.recorder import record
from crashline.result.merge import merge
from crashline.result.report import Finding
from crashline.result.result import Result
from crashline.util.errors import CrashlineError
from crashline.util.scratch import scratch_folder
from crashline.util.terminal import note

_USUAL_MODES = {stat.S_IFDIR: 0o755, stat.S_IFREG: 0o644, stat.S_IFLNK: 0o777}
_BATCH_WORKLOADS = 16


class _Atomic(batch.CallContract):
    """Permission bits count only in a workload that sets some."""

    def __init__(self, moments: list[CheckedCall], *, blames: bool) -> None:
        super().__init__(moments, 0, blames=blames)
        self._set = {
            path
            for moment in moments
            for path, number in moment.after.walk()
            if stat.S_IMODE(mode := moment.after.nodes[number].mode)
            != _USUAL_MODES[stat.S_IFMT(mode)]
        }

    def recovered(self, output: bytes) -> Recovered:
        tree = parse_output(output).tree
        for path in tree.keys() - self._set:
            kind = stat.S_IFMT(tree[path].mode)
            tree[path] = replace(tree[path], mode=kind | _USUAL_MODES.get(kind, 0))
        return Recovered(tree, 0)


class _Synced(batch.CallContract):
    def __init__(self, moments: list[CheckedCall], *, blames: bool) -> None:
        super().__init__(moments, 0, blames=blames)
        self._versions = list(synced.histories([(each.call, each.after) for each in moments]))

    def objection(self, segment: int, output: bytes) -> str | None:
        return synced.objection(self.recovered(output).tree, self._versions[segment - 1])


def _record(volume: Volume, workload: Workload, trace: Path) -> list[int]:
    """The results of the calls. If the library died, there are fewer."""
    try:
        record(volume.target(workload.calls), trace)
    except CrashlineError:
        if len(volume.results()) in (0, len(workload.calls) + 1):
            raise
    returned = volume.results()[1:]
    # Where a call should fail, any error will do.
    pairs = zip(returned, expected_results(workload.calls, returned), strict=True)
    return [wanted if max(result, wanted) < 0 else result for result, wanted in pairs]


@dataclass(frozen=True)
class PreloadedCampaign(Campaign):
    """The library knows one path for its pool, so a machine checks one batch at a time."""

    file_system: PreloadedFileSystem
    adds_syncs: bool
    """Generated workloads have no fsync of their own."""
    batches_at_once = 1

    def tested_files(self) -> list[Path]:
        return [self.file_system.library]

    def plan(self, workloads: Sequence[Workload]) -> tuple[list[Batch], Result]:
        needs_syncs = self.file_system.contract is Contract.FSYNC
        with empty_volume(self.file_system) as volume:
            note("Trying which calls the file system supports...")
            missing = missing_verbs(volume)
            if needs_syncs and "fsync" in missing:
                raise CrashlineError(
                    f"the file system lacks fsync, {missing['fsync']}. Use --contract atomic."
                )
            usable, left_out, reasons = runnable(workloads, missing, volume)
        if not usable:
            raise CrashlineError(f"no workload can be run. Write others. {' '.join(reasons)}")
        if needs_syncs and self.adds_syncs:
            usable = [synced.with_syncs(workload) for workload in usable]
        if needs_syncs and not any(call.verb == "fsync" for each in usable for call in each.calls):
            raise CrashlineError(
                "no workload has an fsync, so under --contract fsync nothing would have to "
                "survive. Add one."
            )
        starts = range(0, len(usable), _BATCH_WORKLOADS)
        batches = [usable[start : start + _BATCH_WORKLOADS] for start in starts]
        return batches, Result(self.subject, warnings=reasons, left_out_workloads=left_out)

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
        contract = _Atomic if self.file_system.contract is Contract.ATOMIC else _Synced

        def judge(workload: Workload, results: list[int], trace: Path, ours: Context) -> Checked:
            context.heartbeat("", None)
            if (died := len(results)) < len(workload.calls):
                result = batch_result(self.subject, None, changed=False)
                result.failures = unshrunk([batch.death_finding(workload.calls[died])])
                return Checked(result, failing={0: died})
            plan = [(0, n, call) for n, call in enumerate((RESET, *workload.calls), -1)]
            return batch.judge(
                batch.Recorded([workload], plan, [0, *results], 0, trace),
                partial(contract, blames=explains),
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
