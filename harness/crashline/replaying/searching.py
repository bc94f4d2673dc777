"""Replays a trace against an oracle, and gives the result."""

from __future__ import annotations

import os
import time
from contextlib import ExitStack, closing, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from crashline import _engine
from crashline.replaying.findings import (
    FindingBuilder,
    flaky_finding,
    quoted_output,
)
from crashline.replaying.oracle import EngineSettings, OracleLauncher
from crashline.replaying.output_rule import OutputRule
from crashline.replaying.outputs import Outputs
from crashline.replaying.progress import SearchProgress
from crashline.replaying.summarising import result_of
from crashline.replaying.workload_output import usable_output
from crashline.result.report import Failure
from crashline.result.result import Result
from crashline.sandbox.pools import refuse_links_to_real_files
from crashline.sandbox.stages import Stage, describe_outcome
from crashline.settings import Domain, FsModel, Level, Oracle, Search, SearchKind, Tear
from crashline.trace.reading import Printed, Trace
from crashline.trace.symbols import symbolize
from crashline.util.errors import CrashlineError
from crashline.util.scratch import scratch_folder
from crashline.util.terminal import Progress, progress, unwatched

_CANNOT_START = (126 << 8, 127 << 8)


class _TwoAnswersError(Exception):
    """The oracle disagrees with itself about the final image."""

    def __init__(self, first: _engine.Run, second: _engine.Run) -> None:
        self.runs = (first, second)


class _ReadsOutputError(Exception):
    """The checker reads CRASHLINE_OUTPUT, which was left empty."""


@dataclass(frozen=True)
class _Attempt:
    """A replay begins again if a shortcut proves wrong for this oracle."""

    obstacle: str | None = None
    """Why the oracle's reads cannot be tracked, if that is known already."""
    presumes_hangs: bool = True
    shows_output: bool = False
    """If so, a run answers only for the crashes that follow the same output of the workload."""


class _Prober:
    """Tries the oracle on the final image, before the search relies on it."""

    def __init__(
        self,
        engine: _engine.Replay,
        outputs: Outputs | None,
        search: Search,
        launcher: OracleLauncher,
    ) -> None:
        self._engine = engine
        self._outputs = outputs
        self._search = search
        self._opener = "server" if launcher.has_server else "checker"
        self._first = engine.probe(tracked=False)
        if launcher.has_withheld_output():
            raise _ReadsOutputError
        if not self._first.opened_image and not launcher.side_files.uses_a_folder():
            raise CrashlineError(self._why_unopened())
        if outputs is not None:
            self._confirm(self._first, tracked=False)

    def _why_unopened(self) -> str:
        said = quoted_output(self._first.stdout, self._first.stderr)
        said = said and "\n  " + said.replace("\n", "\n  ")
        stage = Stage(self._first.stage)
        failed = f"the {stage.program}"
        if self._first.status in _CANNOT_START:
            return f"{failed} cannot start. Check its path and its libraries.{said}"
        outcome = describe_outcome(self._first.status, self._search.timeout, stage)
        if self._first.status == _engine.HUNG:
            return f"{failed} {outcome} and never opened the crash image. Raise --timeout.{said}"
        if stage.program != self._opener:
            outcome = f"{failed} {outcome}"
        return (
            f"the {self._opener} never opened the crash image, and {outcome}. "
            f"Have it open the path that it is given as {{pool}}.{said}"
        )

    def _agree(self, one: _engine.Run, other: _engine.Run) -> bool:
        if one.status != 0 or other.status != 0 or self._outputs is None:
            return (one.status == 0) == (other.status == 0)
        return self._outputs.number(one.stdout) == self._outputs.number(other.stdout)

    def _confirm(self, run: _engine.Run, *, tracked: bool) -> None:
        if run.status != _engine.HUNG and not self._agree(
            run, again := self._engine.probe(tracked)
        ):
            raise _TwoAnswersError(run, again)

    def reject_sampling(self) -> None:
        """For a checker. An observer that picks at random shows it in what it prints."""
        if self._first.status == 0 and self._engine.samples_at_random(self._first.seconds):
            raise _TwoAnswersError(self._first, self._first)

    def obstacle_to_tracking(self) -> str | None:
        """Turns read tracking on, or says why that cannot be."""
        if self._first.status == _engine.HUNG:
            return "it hangs on the final image"
        run = self._engine.probe(tracked=True)
        if run.status == _engine.TWO_ANSWERS:
            raise _TwoAnswersError(self._first, run)
        if run.refusal:
            return run.refusal.decode(errors="replace").rstrip(".")
        if not self._agree(self._first, run) or run.opened_image < self._first.opened_image:
            self._confirm(self._first, tracked=False)
            self._confirm(run, tracked=True)
            return "it behaves differently under Valgrind"
        if self._search.kind is SearchKind.LAZY:
            self._engine.track_reads(run.seconds)
        return None


def _search(
    engine: _engine.Replay,
    outputs: Outputs | None,
    search: Search,
    rule: OutputRule | None,
    launcher: OracleLauncher,
    attempt: _Attempt,
) -> str | None:
    """Returns why reads could not be tracked, if they were to be."""
    obstacle = attempt.obstacle
    prober = _Prober(engine, outputs, search, launcher)
    launcher.side_files.refuse_dependence_on_workload()  # now, rather than after a long search
    if _needs_valgrind(search) and not obstacle:
        obstacle = prober.obstacle_to_tracking()
    if obstacle and search.depth > 1:
        raise CrashlineError(f"--depth cannot record this checker: {obstacle}. Use --depth 1.")
    if outputs is None:
        prober.reject_sampling()

    def accepts(segment: int, number: int) -> bool:
        assert rule is not None and outputs is not None
        return rule.objection(segment, outputs.text(number)) is None

    number, count = search.part or (1, 1)
    engine.search(
        domain=search.rules,
        tears_by_line=search.tear is Tear.LINE,
        max_states=search.states_per_point(SearchKind.EAGER if obstacle else search.kind),
        seed=search.seed,
        depth=search.depth,
        scopes=[_engine.Scope[scope.name] for scope in search.scopes],
        accepts=accepts if rule else None,
        blames=rule is None or rule.blames or bool(search.accepted),
        part=number - 1,
        parts=count,
        past_findings=bool(search.accepted),
        level=_engine.Level[(search.level or Level.EXHAUSTIVE).name],
        presumes_hangs=attempt.presumes_hangs and rule is None,
        is_of_kernel=search.is_of_kernel,
    )
    return obstacle


def _needs_valgrind(search: Search) -> bool:
    return search.kind is SearchKind.LAZY or search.depth > 1


class Replayed(NamedTuple):
    result: Result
    failing_segments: set[int]
    tearing_segments: set[int]
    """Those of them in which only states with a torn sector fail."""
    bounded_segments: set[int]
    segment_of: dict[str, int]
    """Where each finding's crash is, by its id."""


def replay(
    path: Path,
    oracle: Oracle,
    search: Search,
    *,
    quiet: bool = False,
) -> Result:
    with nullcontext(unwatched) if quiet else progress("Checking crash states") as show:
        result = replay_segments(path, oracle, search, None, show, announces=not quiet).result
        if result.failures and result.conditions.fs_model == FsModel.POSIX.value:
            _compare_with_ordered(result, path, oracle, search, show)
        return result


def _compare_with_ordered(
    result: Result, path: Path, oracle: Oracle, search: Search, show: Progress
) -> None:
    """Says of each finding whether a short search under --fs-model ordered blames the same line."""
    seconds_left = search.time_limit and search.time_limit - (result.counts.search_seconds or 0)
    if Trace(path).native.tree is None or (seconds_left is not None and seconds_left <= 0):
        return
    search = replace(
        search,
        fs_model=FsModel.ORDERED,
        level=Level.SITES if search.level is Level.SITES else Level.POINTS,
        time_limit=seconds_left,
        kind=SearchKind.EAGER,
    )
    try:
        ordered = replay_segments(path, oracle, search, None, show).result
    except CrashlineError as error:
        result.warnings.append(f"The search under --fs-model ordered gave no verdict: {error}")
        return
    keys = {key for failure in ordered.failures for key in failure.keys}
    for failure in result.failures:
        is_found = not keys.isdisjoint(failure.keys)
        if is_found or not ordered.conditions.stopped_by:
            failure.findings[0].also_ordered = is_found


def replay_segments(
    path: Path,
    oracle: Oracle,
    search: Search,
    rule: OutputRule | None,
    show: Progress,
    *,
    announces: bool = False,
) -> Replayed:
    """With `announces`, each finding gets a line on standard error as soon as it is found."""
    attempt = _Attempt()
    while True:
        try:
            return _replay_once(path, oracle, search, rule, show, attempt, announces=announces)
        except _engine.MissedReadsError as error:
            attempt = replace(attempt, obstacle=str(error))
        except _engine.SlowRunError:
            attempt = replace(attempt, presumes_hangs=False)
        except _ReadsOutputError:
            attempt = replace(attempt, shows_output=True)


def _replay_once(
    path: Path,
    oracle: Oracle,
    search: Search,
    rule: OutputRule | None,
    show: Progress,
    attempt: _Attempt,
    *,
    announces: bool,
) -> Replayed:
    trace = Trace(path)
    trace.info.volatile = list(dict.fromkeys([*trace.info.volatile, *oracle.volatile_paths]))
    recorded_for = Domain.recorded_for(trace.info.on_disk, trace.info.for_eadr)
    search = replace(
        search,
        domain=search.domain or recorded_for,
        is_of_kernel=bool(trace.info.kernel),
        has_whole_sectors=trace.info.has_whole_sectors,
    )
    on_disk = search.on_disk
    outputs = Outputs(oracle) if oracle.observe else None
    obstacle = attempt.obstacle
    printed = usable_output(trace.info) if attempt.shows_output else Printed()

    def builder(recovery_stacks: list[_engine.RawStack]) -> FindingBuilder:
        stacks = symbolize(recovery_stacks)
        return FindingBuilder(trace, stacks, outputs, search.timeout, rule, on_disk)

    with (
        scratch_folder((search.workers + 1) * trace.native.content_bytes) as scratch,
        ExitStack() as lifetime,
    ):
        refuse_links_to_real_files(trace, scratch)
        launcher = OracleLauncher(
            oracle,
            trace.info,
            scratch,
            tracks=_needs_valgrind(search),
            domain=search.domain or recorded_for,
            shows_output=attempt.shows_output,
            names_crash=trace.native.tree is not None,
        )
        settings = EngineSettings(
            workers=[launcher.worker_config(number, lifetime) for number in range(search.workers)],
            workload_output=printed.bytes,
            workload_output_marks=printed.marks,
            stdin=os.fsencode(launcher.stdin),
            timeout=search.timeout,
            time_limit=search.time_limit or 0,
            records_recovery=search.depth > 1,
            on_disk=on_disk,
            audits_thoroughly=rule is None,
            number_output=None if outputs is None else outputs.number_and_sum,
        )
        heartbeat = SearchProgress(show)
        engine = _engine.Replay(trace.native, os.fsencode(scratch / "image"), settings, heartbeat)
        if announces:
            heartbeat.summaries = lambda: builder(engine.recovery_stacks()).summaries(
                engine.causes()
            )
        with closing(engine):
            search_began = time.monotonic()
            failures: list[Failure] = []
            try:
                obstacle = _search(engine, outputs, search, rule, launcher, attempt)
            except _TwoAnswersError as error:
                finding = flaky_finding(engine.final_id(), error.runs, outputs)
                failures.append(Failure(keys=[finding.kind], findings=[finding]))
            search_seconds = time.monotonic() - search_began
            summary, causes = engine.summary(), engine.causes()
            recovery_stacks = engine.recovery_stacks() if causes else []
        if launcher.has_withheld_output():
            raise _ReadsOutputError
        lifetime.close()  # moves the files that the oracle made to their real folders
        launcher.side_files.refuse_dependence_on_workload()
        tested_pools = launcher.side_files.tested_pools()
        # A finding that the checker is flaky already says that its runs are not independent.
        if not failures and all(cause.verdict is not _engine.Verdict.FLAKY for cause in causes):
            launcher.side_files.refuse_dependence_between_runs()

    failures += builder(recovery_stacks).failures(causes)
    if obstacle or (summary["crash_points"] and not summary["tracks_reads"]):
        search = replace(search, kind=SearchKind.EAGER)
    result = result_of(summary, failures, trace, search, None if rule else outputs, tested_pools)
    if obstacle:
        result.warnings.append(
            f"The checker's reads cannot be tracked, so the search was eager: {obstacle}."
        )
    in_process = summary["runs_without_fork"] * 2 > summary["runs"]
    runner = "in process" if in_process else launcher.native_names[summary["native_choice"]]
    result.conditions.runner, result.counts.search_seconds = runner, search_seconds
    segment_of = {cause.id: cause.segment for cause in causes}
    return Replayed(
        result,
        summary["failing_segments"],
        summary["tearing_segments"],
        summary["bounded_segments"],
        segment_of,
    )
