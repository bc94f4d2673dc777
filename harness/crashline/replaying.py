"""Replays a trace against an oracle, and makes the report."""

from __future__ import annotations

import os
import time
from contextlib import ExitStack, closing, nullcontext
from pathlib import Path

from crashline import _engine, medium
from crashline.errors import CrashlineError
from crashline.findings import Narrator, describe_outcome, flaky_finding, quoted_output
from crashline.oracle import EngineSettings, Workplace
from crashline.outputs import Outputs
from crashline.referee import Referee
from crashline.report import Explained, Finding, Report, Shard
from crashline.scratch import scratch_folder
from crashline.settings import Domain, Oracle, Search, SearchKind, Tear
from crashline.symbols import symbolize
from crashline.terminal import Progress, counted, progress
from crashline.trace import Trace, TraceInfo

_CANNOT_START = (126 << 8, 127 << 8)


class _TwoAnswersError(Exception):
    """The oracle disagrees with itself about the final image."""

    def __init__(self, first: _engine.Run, second: _engine.Run) -> None:
        self.runs = (first, second)


class _Prober:
    """Tries the oracle on the final image, before the search relies on it."""

    def __init__(self, engine: _engine.Replay, outputs: Outputs | None, search: Search) -> None:
        self._engine = engine
        self._outputs = outputs
        self._search = search
        self._first = engine.probe(tracked=False)
        if not self._first.opened_image:
            raise CrashlineError(self._why_unopened())
        if outputs is not None:
            self._confirm(self._first, tracked=False)

    def _why_unopened(self) -> str:
        said = quoted_output(self._first.stdout, self._first.stderr)
        said = said and "\n  " + said.replace("\n", "\n  ")
        if self._first.status in _CANNOT_START:
            return f"the checker cannot start. Check its path and its libraries.{said}"
        outcome = describe_outcome(self._first.status, self._search.timeout)
        if self._first.status == _engine.HUNG:
            return f"the checker {outcome} and never opened the crash image. Raise --timeout.{said}"
        return (
            f"the checker never opened the crash image, and {outcome}. "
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

    def obstacle_to_tracking(self) -> str | None:
        """Turns read tracking on, or says why that cannot be."""
        if self._first.status == _engine.HUNG:
            return "it hangs on the final image"
        run = self._engine.probe(tracked=True)
        if run.refusal:
            return run.refusal.decode(errors="replace").rstrip(".")
        if not self._agree(self._first, run) or not run.opened_image:
            self._confirm(self._first, tracked=False)
            self._confirm(run, tracked=True)
            return "it behaves differently under Valgrind, as programs built with a sanitizer do"
        if self._search.kind is SearchKind.LAZY:
            self._engine.track_reads(run.seconds)
        return None


def _search(
    engine: _engine.Replay, outputs: Outputs | None, search: Search, referee: Referee | None
) -> str | None:
    """Returns why reads could not be tracked, if they were to be."""
    prober = _Prober(engine, outputs, search)
    obstacle = prober.obstacle_to_tracking() if _needs_valgrind(search) else None
    if obstacle and search.depth > 1:
        raise CrashlineError(f"--depth cannot record this checker: {obstacle}. Use --depth 1.")

    def accepts(segment: int, number: int) -> bool:
        assert referee is not None and outputs is not None
        return referee.objection(segment, outputs.text(number)) is None

    number, count = search.part or (1, 1)
    engine.search(
        caches_survive=search.domain is Domain.EADR,
        tears_by_line=search.tear is Tear.LINE,
        on_disk=search.domain is Domain.DISK,
        max_states=search.states_per_point(SearchKind.EAGER if obstacle else search.kind),
        seed=search.seed,
        depth=search.depth,
        scopes=search.scopes,
        accepts=accepts if referee else None,
        blames=referee is None or referee.blames,
        part=number - 1,
        parts=count,
    )
    return obstacle


def _needs_valgrind(search: Search) -> bool:
    return search.kind is SearchKind.LAZY or search.depth > 1


def _refuse_empty_pass(summary: _engine.Summary, outputs: Outputs | None) -> None:
    if not summary["changed_pools"]:
        raise CrashlineError("no store changed a byte of the pool. Empty the pool in --setup.")
    if summary["formatting_took_whole_run"]:
        raise CrashlineError(
            "the new pool first recovers after the workload's last store, so every crash was put "
            "down to formatting. Create the pool with --setup."
        )
    if summary["too_many_hangs"]:
        raise CrashlineError(
            "the checker hung so often before the pool was formatted that the search stopped. "
            "Create the pool with --setup."
        )
    if summary["covered"] == "0" or (summary["out_of_time"] and summary["undecided"]):
        raise CrashlineError("--time-limit ran out before the crash states were judged. Raise it.")
    if not summary["has_formed"]:
        raise CrashlineError(
            "the search stopped before the new pool was seen to recover. "
            "Create the pool with --setup, or raise --time-limit."
        )
    if summary["undecided"]:
        raise CrashlineError(
            f"the output of {counted(summary['undecided'], 'crash state')} cannot be judged: "
            "operations overlap there, and the outputs do not show them to be independent. "
            "Use --check, which decides by itself what is consistent."
        )
    if outputs is not None and len(outputs) == 1 and not outputs.lines(0):
        raise CrashlineError(
            "the --observe command printed nothing for any image, so nothing was compared. "
            "Have it print the pool's contents to standard output, and check --ignore-lines."
        )


def _warnings(summary: _engine.Summary, forming: int, outputs: Outputs | None) -> list[str]:
    candidates = (
        (
            forming,
            f"{counted(forming, 'crash state')} failed before the new pool first became "
            "recoverable. Create the pool with --setup to leave that stage out.",
        ),
        (summary["out_of_time"], "--time-limit ran out, so later crash points were not searched."),
        (
            summary["too_many_hangs"],
            "The search stopped after several hangs, since each costs a whole --timeout.",
        ),
        (
            summary["undecided"],
            f"The output of {counted(summary['undecided'], 'crash state')} could not be judged.",
        ),
        (
            summary["unanalysed"],
            f"{counted(summary['unanalysed'], 'failing state')} were not traced to a cause. "
            "Fix the findings and run again.",
        ),
        (
            summary["unfollowed_runs"] and summary["bounded_points"],
            "Some runs read the whole image, or read it in a way that cannot be followed, so each "
            "covered only its own state. A checker that maps the image covers more.",
        ),
        (
            summary["unfinished_operations"],
            f"{counted(summary['unfinished_operations'], 'operation')} never ended, and so did "
            "not have to be durable.",
        ),
        (
            not summary["reads_seen"],
            "The checker never read a byte that the workload stored. Check that it looks at them.",
        ),
        (
            outputs is not None and len(outputs) == 1,
            "The --observe command printed the same for every image. Check that it prints what the "
            "workload changes.",
        ),
    )
    return [text for applies, text in candidates if applies]


def _target_warnings(
    info: TraceInfo, summary: _engine.Summary, search: Search, failed: bool
) -> list[str]:
    """Refuses a pass that rests on a pool which no run opened."""
    warnings = []
    unopened = [p.given for n, p in enumerate(info.pools) if summary["unopened_pools"] >> n & 1]
    if unopened and not (failed or search.part):
        raise CrashlineError(
            f"the checker never opened {unopened[0]}, which the workload changes. Have it open "
            "each of {pool}, {pool2} and so on, or declare that file --volatile instead."
        )
    if unopened and not failed:
        warnings.append(f"The checker never read {', '.join(unopened)}.")
    if info.on_disk and search.domain is not Domain.DISK:
        warnings.append("The trace was recorded for a disk. Add --domain disk if that is meant.")
    elif failed and not info.on_disk and search.domain is Domain.DISK:
        warnings.append(
            "The trace was recorded without --domain disk, so PMDK and MAP_SYNC took the pool for "
            "persistent memory, and the workload may have left out its syncs."
        )
    return warnings


def _shard(search: Search, exhaustive: bool, explained: list[Explained]) -> Shard | None:
    if search.part is None:
        return None
    number, count = search.part
    return Shard(number=number, count=count, work="", exhaustive=exhaustive, explained=explained)


def replay(
    path: Path,
    oracle: Oracle,
    search: Search,
    *,
    quiet: bool = False,
    referee: Referee | None = None,
    on_progress: Progress | None = None,
) -> Report:
    """`on_progress` replaces the display, and may raise to stop the replay."""
    began = time.monotonic()
    trace = Trace(path)
    trace.info.volatile = list(dict.fromkeys([*trace.info.volatile, *oracle.volatile_paths]))
    on_disk = search.domain is Domain.DISK
    outputs = Outputs(oracle) if oracle.observe else None
    with (
        scratch_folder((search.workers + 1) * trace.native.content_bytes) as scratch,
        nullcontext(on_progress or (lambda *_: None))
        if quiet or on_progress
        else progress("Checking crash states") as show,
        ExitStack() as seats,
    ):
        workplace = Workplace(
            oracle, trace.info, scratch, tracks=_needs_valgrind(search), on_disk=on_disk
        )
        settings = EngineSettings(
            seats=[workplace.seat(number, seats) for number in range(search.workers)],
            stdin=os.fsencode(workplace.stdin),
            timeout=search.timeout,
            time_limit=search.time_limit or 0,
            records_recovery=search.depth > 1,
            on_disk=on_disk,
            number_output=None if outputs is None else outputs.number_and_sum,
        )
        engine = _engine.Replay(
            trace.native,
            os.fsencode(scratch / "image"),
            settings,
            lambda runs, fraction: show(counted(runs, "run"), fraction),
        )
        with closing(engine):
            search_began = time.monotonic()
            findings: list[Finding] = []
            obstacle = None
            try:
                obstacle = _search(engine, outputs, search, referee)
            except _TwoAnswersError as error:
                findings.append(flaky_finding(engine.final_id(), error.runs, outputs))
            search_seconds = time.monotonic() - search_began
            summary, causes = engine.summary(), engine.causes()
            recovery_stacks = engine.recovery_stacks() if causes else []

    for name, event in summary["unended_operations"]:
        raise CrashlineError(
            f"the operation {name.decode(errors='replace')}, begun at event {event}, had not "
            "ended when its process exited. End it on every path."
        )
    narrator = Narrator(
        trace, symbolize(recovery_stacks), outputs, search.timeout, referee, on_disk
    )
    explained = [Explained(keys=[each.kind], rank=[], findings=[each]) for each in findings]
    searched = not findings
    explained += narrator.explained([cause for cause in causes if not cause.while_forming])
    findings = [finding for each in explained for finding in each.findings]
    if referee:
        referee.failing, referee.bounded = summary["failing_segments"], summary["bounded_segments"]
    failed = bool(findings or (referee and referee.failing))
    if not failed and (summary["crash_points"] or not search.part):
        _refuse_empty_pass(summary, outputs)
    forming = summary["forming_failures"] + sum(c.failing_states for c in causes if c.while_forming)
    warnings = _warnings(summary, forming, outputs)
    if oracle.takes_one_pool:
        summary["unopened_pools"] &= 1
    warnings += _target_warnings(trace.info, summary, search, failed)
    if obstacle:
        warnings.append(
            f"The checker's reads cannot be tracked, so the search was eager: {obstacle}."
        )
    in_process = summary["runs_without_fork"] * 2 > summary["runs"]
    whole = searched and summary["bounded_points"] == summary["undecided"] == 0
    return Report(
        verdict="fail" if failed else "pass",
        exhaustive=whole and summary["crash_points"] > 0 and not search.part,
        shard=_shard(search, whole, explained),
        unexplained_states=summary["unanalysed"] or None,
        crash_points=summary["crash_points"],
        bounded_crash_points=summary["bounded_points"],
        recovery_crash_points=summary["recovery_points"] if search.depth > 1 else None,
        states_checked=summary["runs"],
        states_covered=summary["covered"],
        states_total=summary["total"] if summary["total_is_exact"] else None,
        search=(SearchKind.EAGER if obstacle else search.kind).value,
        domain=search.domain.value,
        tear="sector" if on_disk else search.tear.value,
        depth=search.depth,
        seed=search.seed,
        threads=summary["threads"],
        switches=summary["switches"],
        schedules=None if trace.info.schedule_seed is None else 1,
        schedule_seed=trace.info.schedule_seed,
        operations=summary["operations"] or None,
        seconds=round(time.monotonic() - began, 3),
        search_seconds=round(search_seconds, 3),
        oracle_seconds=round(summary["oracle_seconds"], 3),
        runner="in process" if in_process else workplace.native_names[summary["native_choice"]],
        recorded_on=trace.info.recorded_on or "host",
        checked_on=medium.current.name or "host",
        findings=findings,
        warnings=warnings or None,
    )
