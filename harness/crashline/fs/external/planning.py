"""Which workloads another file system can run, and in which batches."""

from collections.abc import Sequence

from crashline.fs.campaign.loop import Batch
from crashline.fs.external import synced
from crashline.fs.external.settings import Contract
from crashline.fs.external.supported_calls import Volume, missing_verbs, runnable
from crashline.fs.posix.workload import Workload
from crashline.result.report import Subject
from crashline.result.result import Result
from crashline.util.errors import CrashlineError
from crashline.util.terminal import note

_BATCH_WORKLOADS = 16


def plan_batches(
    workloads: Sequence[Workload], volume: Volume, contract: Contract, *, adds_syncs: bool
) -> tuple[list[Batch], Result]:
    """`adds_syncs` is for generated workloads, which have no fsync of their own."""
    needs_syncs = contract is Contract.FSYNC
    note("Trying which calls the file system supports...")
    missing = missing_verbs(volume)
    if needs_syncs and "fsync" in missing:
        raise CrashlineError(
            f"the file system lacks fsync, {missing['fsync']}. Use --contract atomic."
        )
    usable, left_out, reasons = runnable(workloads, missing, volume)
    if not usable:
        raise CrashlineError(f"no workload can be run. Write others. {' '.join(reasons)}")
    if needs_syncs and adds_syncs:
        usable = [synced.with_syncs(workload) for workload in usable]
    verbs = {call.verb for workload in usable for call in workload.calls}
    if needs_syncs and not verbs & {"fsync", "remount"}:
        raise CrashlineError(
            "no workload has an fsync, so under --contract fsync nothing would have to "
            "survive. Add one."
        )
    starts = range(0, len(usable), _BATCH_WORKLOADS)
    batches = [usable[start : start + _BATCH_WORKLOADS] for start in starts]
    return batches, Result(Subject.CAMPAIGN, warnings=reasons, left_out_workloads=left_out)
