"""The power-failure campaign on a stranger, with one recording for each workload."""

import stat
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from crashline.errors import CrashlineError
from crashline.fs import batch
from crashline.fs.batch import Moment, Outcome
from crashline.fs.campaign import (
    Campaign,
    check_all,
    explanations,
    failures,
    findings_of,
    summarise,
)
from crashline.fs.choice import Choice
from crashline.fs.driver import RESET, Driver
from crashline.fs.strangers import synced
from crashline.fs.strangers.offers import expected_results, missing_verbs, offered
from crashline.fs.strangers.settings import Contract, Stranger
from crashline.fs.strangers.volume import Volume, borrowed
from crashline.fs.trees import Recovered, parse_output
from crashline.fs.workload import Workload
from crashline.recording import record
from crashline.replaying import replay
from crashline.report import Report
from crashline.scratch import scratch_folder
from crashline.settings import Search
from crashline.terminal import Progress, note

_USUAL_MODES = {stat.S_IFDIR: 0o755, stat.S_IFREG: 0o644, stat.S_IFLNK: 0o777}


class _Atomic(batch.Contract):
    """Permission bits count only in a workload that sets some."""

    def __init__(self, moments: list[Moment], *, blames: bool) -> None:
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


class _Synced(batch.Contract):
    def __init__(self, moments: list[Moment], *, blames: bool) -> None:
        super().__init__(moments, 0, blames=blames)
        self._versions = list(synced.histories([(each.call, each.after) for each in moments]))

    def objection(self, segment: int, output: bytes) -> str | None:
        return synced.objection(self.recovered(output).tree, self._versions[segment - 1])


class _Checker:
    def __init__(self, volume: Volume, contract: Contract) -> None:
        self._volume = volume
        self._referee = _Atomic if contract is Contract.ATOMIC else _Synced
        self._pool_is_free = threading.Lock()

    def _record(self, workload: Workload, trace: Path) -> list[int]:
        """The results, of fewer calls if the library died."""
        with self._pool_is_free:
            try:
                record(self._volume.target(workload.calls), trace)
            except CrashlineError:
                if len(self._volume.results()) in (0, len(workload.calls) + 1):
                    raise
            told = self._volume.results()[1:]
        # Where a call should fail, any error will do.
        pairs = zip(told, expected_results(workload.calls, told), strict=True)
        return [wanted if max(result, wanted) < 0 else result for result, wanted in pairs]

    def _check(
        self, workload: Workload, search: Search, trace: Path | None, on_progress: Progress | None
    ) -> Outcome:
        outcome = Outcome()
        with scratch_folder() as folder:
            path = trace or folder / "trace"
            results = self._record(workload, path)
            if len(results) < len(workload.calls):
                died = batch.death_finding(workload.calls[len(results)])
                return Outcome(failing={0: len(results)}, findings=[died])
            plan = [(0, number, call) for number, call in enumerate((RESET, *workload.calls), -1)]
            referee = self._referee(batch.follow(plan, [0, *results], outcome), blames=bool(trace))
            if "a" in referee.scopes:
                settings = replace(search, scopes=referee.scopes)
                oracle = self._volume.oracle()
                report = replay(
                    path, oracle, settings, quiet=True, referee=referee, on_progress=on_progress
                )
                batch.add_replay(outcome, report, referee)
        return outcome

    def __call__(
        self,
        workloads: Sequence[Workload],
        _driver: Driver,
        search: Search,
        trace: Path | None,
        on_progress: Progress | None,
    ) -> Outcome:
        total = Outcome()
        for place, workload in enumerate(workloads):
            one = self._check(workload, search, trace, on_progress)
            total.crash_points += one.crash_points
            total.states_checked += one.states_checked
            total.states_covered += one.states_covered
            total.bounded += [place] * bool(one.bounded)
            total.failing |= {place: one.failing[0]} if one.failing else {}
            total.findings += one.findings
        return total


def run_stranger(stranger: Stranger, choice: Choice, search: Search) -> Report:
    began = time.monotonic()
    workloads = choice.workloads(search.seed)
    needs_syncs = stranger.contract is Contract.FSYNC
    with borrowed(stranger) as volume:
        note("Trying which calls the file system offers...")
        missing = missing_verbs(volume)
        if needs_syncs and "fsync" in missing:
            raise CrashlineError(
                f"the file system lacks fsync, {missing['fsync']}. Use --contract atomic."
            )
        workloads, names, left_out = offered(workloads, missing, volume)
        if not workloads:
            raise CrashlineError(f"no workload can be run. Write others. {' '.join(left_out)}")
        if needs_syncs and not choice.files:
            workloads = [synced.with_syncs(workload) for workload in workloads]
        if needs_syncs and not any(c.verb == "fsync" for each in workloads for c in each.calls):
            left_out.append("No workload has an fsync, so nothing had to survive.")
        campaign = Campaign(Driver(elsewhere=_Checker(volume, stranger.contract)), search)
        batches = [[workload] for workload in workloads]
        outcomes = check_all(batches, campaign)
        explained = explanations(failures(batches, outcomes), campaign)
    report = summarise(batches, outcomes, findings_of(explained), campaign, began)
    report.warnings, report.left_out_workloads = left_out or None, names
    return report
