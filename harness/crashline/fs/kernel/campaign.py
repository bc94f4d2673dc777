"""The power-failure campaign on a file system of the kernel."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from crashline.execute.executor import Context, Executor, run_one
from crashline.fs.campaign import batch
from crashline.fs.campaign.driver import RESET, encode, seeded
from crashline.fs.campaign.explaining import ending_at, explain, findings_of
from crashline.fs.campaign.loop import Batch, Campaign, Checked, with_the_rest
from crashline.fs.external.contracts import rule_for
from crashline.fs.external.planning import plan_batches
from crashline.fs.external.supported_calls import with_expected_errors
from crashline.fs.kernel.guest import FAILURES, KernelStoppedError, Reply, request
from crashline.fs.kernel.recording import Recording
from crashline.fs.kernel.recovering import Outcome
from crashline.fs.kernel.settings import MountedFileSystem
from crashline.fs.kernel.volume import Volume, formatted_volume
from crashline.fs.posix.workload import Workload
from crashline.replaying.findings import quoted_output
from crashline.result.report import Failure, Finding
from crashline.result.result import Conditions, Result
from crashline.result.variants import variants_of
from crashline.settings import Nvdimm
from crashline.util.paths import bundled
from crashline.vm.kernel import find_kernel

_RUN_TIMEOUT_FACTOR = 25
"""The oracle judges the kernel's hangs itself. The engine's limit also covers --fsck."""
_OUTCOMES: dict[int | None, tuple[str, str]] = {
    Outcome.MOUNT_FAILED: ("mount", "failed"),
    Outcome.USE_FAILED: ("volume", "cannot be used after the mount"),
    Outcome.FSCK_FAILED: ("fsck", "failed after recovery"),
    Outcome.PANICKED: ("kernel", "panicked"),
    Outcome.OOPSED: ("kernel", "oopsed"),
}


class _MountFailedError(Exception):
    """With no crash, the kernel would not mount or unmount the volume."""

    outcome = "fails to mount or unmount"

    def __init__(self, log: str) -> None:
        self.log = log


def _is_hang(finding: Finding) -> bool:
    return (finding.outcome or "").startswith("hung")


def _result_of(reply: Reply) -> int:
    if reply.result in FAILURES:
        raise _MountFailedError(reply.text.decode(errors="replace"))
    return reply.result


def _record(plan: batch.Plan, volume: Volume, recording: Recording, results: list[int]) -> None:
    """Adds each call's result to `results` as it returns."""
    for place, (call, seed) in enumerate(seeded(call for _, _, call in plan)):
        if call is not RESET:
            results.append(_result_of(recording.ask(encode(call, seed), call.verb)))
            continue
        recording.begin(call.verb)
        if place > 0:
            _result_of(recording.ask(request("unmount")))
        recording.restore()
        if place + 1 < len(plan):
            _result_of(recording.ask(volume.mounting))
        recording.end()
        results.append(0)


@dataclass(frozen=True)
class KernelCampaign(Campaign):
    file_system: MountedFileSystem
    adds_syncs: bool

    def tested_files(self) -> list[Path]:
        ours = (
            bundled(f"libexec/{name}") for name in ("crashline-agent", "libcrashline-plugin.so")
        )
        kernel = find_kernel(self.file_system.guest.kernel) / "kernel"
        return [*ours, kernel, *self.file_system.modules]

    @property
    def conditions(self) -> Conditions:
        nvdimm, usual = self.file_system.guest.nvdimm, super().conditions
        return replace(
            usual,
            tear="sector" if nvdimm is Nvdimm.SECTOR else usual.tear,
            recorded_on=nvdimm.label,
            checked_on=nvdimm.label,
        )

    def plan(self, workloads: Sequence[Workload]) -> tuple[list[Batch], Result]:
        with formatted_volume(self.file_system, self.search) as volume:
            volume.check_recovery()
            return plan_batches(
                workloads, volume, self.file_system.contract, adds_syncs=self.adds_syncs
            )

    def _name_outcomes(self, findings: Iterable[Finding]) -> None:
        for finding in variants_of(findings):
            if finding.exit_status in _OUTCOMES:
                finding.program, finding.outcome = _OUTCOMES[finding.exit_status]
            elif _is_hang(finding):
                finding.program = "recovery"
                finding.outcome = f"hung for more than {self.search.timeout:g} s"

    def _check_all(self, workloads: Batch, context: Context, *, explains: bool) -> Checked:
        """It may leave the batch unfinished, once some workload has failed."""
        plan, results = batch.plan_of(workloads), list[int]()
        search = context.fit(self.batch_search)
        with formatted_volume(self.file_system, search) as volume:
            (folder := volume.folder / "recording").mkdir()
            with Recording(volume.snapshot, volume.empty, folder, volume.timeout) as recording:
                try:
                    recording.start()
                    _record(plan, volume, recording, results)
                except (KernelStoppedError, _MountFailedError) as error:
                    return _failed_without_crash(plan, len(results), error)
                recording.finish(self.file_system.modules)
            calls = [call for _, _, call in plan]
            checked = batch.judge(
                batch.Recorded(
                    workloads, plan, with_expected_errors(calls, results), 0, recording.trace
                ),
                partial(rule_for, self.file_system.contract, blames=explains),
                volume.oracle(),
                replace(search, timeout=volume.timeout * _RUN_TIMEOUT_FACTOR),
                context.heartbeat,
            )
        self._name_outcomes(checked.result.findings)
        return checked

    def check(self, workloads: Batch, context: Context, *, explains: bool = False) -> Checked:
        checked = self._check_all(workloads, context, explains=explains)
        if checked.is_unfinished and checked.failing:
            return with_the_rest(checked, workloads, partial(self.check, context=context))
        return checked

    def rank(self, workload: Workload, call: int) -> Failure:
        """A kernel writes when it is asked to sync, so the call that counts is the one before."""
        verbs = [each.verb for each in workload.calls[: call + 1] if each.verb != "fsync"]
        return Failure(keys=verbs[-1:] or ["fsync"], rank=[call], findings=[])

    def explain(self, workload: Workload, call: int, executor: Executor) -> list[Finding]:
        """Shrinking a workload that hangs would take many timeouts."""
        workload = ending_at(workload, call)
        alone = run_one(executor, partial(self.check, [workload], explains=True))
        if any(_is_hang(finding) for finding in alone.result.findings):
            return findings_of(alone, workload)
        shrunk = explain(workload, call, self.check, executor, tearing_counts=bool(alone.tearing))
        return shrunk or findings_of(alone, workload)


def _failed_without_crash(
    plan: batch.Plan, done: int, error: KernelStoppedError | _MountFailedError
) -> Checked:
    index, number, call = batch.call_that_died(plan, done)
    finding = batch.death_finding(call)
    finding.summary = f"With no crash, the kernel {error.outcome} in `{call}` or just after it."
    finding.output = quoted_output(b"", error.log.encode())
    return batch.unfinished(index, number, finding)
