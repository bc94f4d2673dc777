"""Validates the runs and their tampered copies, and makes a result of that."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from crashline.pipeline.conform.rejections import event_label, event_place, rejection
from crashline.pipeline.conform.runs import RecordedRun, read_run, record_runs
from crashline.pipeline.conform.tampering import Tampering, tamperings
from crashline.pipeline.schedules import traces_in
from crashline.recording.recorder import data_bytes
from crashline.replaying.keeping import keep
from crashline.result.report import Finding, Subject
from crashline.result.result import Counts, Result, failures_of
from crashline.settings import Target, require
from crashline.tlc.catalogue import Model
from crashline.tlc.mapping import read_mapping
from crashline.tlc.validating import EvaluationError, EventTrace, Validation, validate
from crashline.tlc.workspace import Limits, workspace_for
from crashline.util.errors import CrashlineError
from crashline.util.scratch import scratch_folder
from crashline.util.terminal import counted, note

_FINDINGS_MAX = 3
_PLACES_MAX = 6


@dataclass(frozen=True)
class Traces:
    """A trace, or a folder of schedules."""

    path: Path
    layouts: Sequence[str]


@dataclass(frozen=True)
class Recordings:
    target: Target
    deaths: bool


Validator = Callable[[Sequence[EventTrace]], list[Validation]]


class _Outcome(NamedTuple):
    run: RecordedRun
    trace: EventTrace
    validation: Validation


def _validate_with_tampering(
    validator: Validator, traces: list[EventTrace], tampered: list[Tampering]
) -> tuple[list[Validation], list[tuple[Tampering, bool]]]:
    """Also says of each tampered trace that was tried whether it is rejected."""
    try:
        found = validator([*traces, *(each.trace for each in tampered)])
    except EvaluationError as error:
        if error.trace < len(traces):
            raise
        # A specification need not be defined on events that never happened.
        return validator(traces), [(tampered[error.trace - len(traces)], True)]
    pairs = zip(tampered, found[len(traces) :], strict=True)
    return found[: len(traces)], [(each, not it.conforms(each.trace)) for each, it in pairs]


def _follow(
    validator: Validator, runs: list[RecordedRun]
) -> tuple[list[_Outcome], list[tuple[Tampering, bool]]]:
    traces = [EventTrace(run.in_tla(run.events)) for run in runs]
    try:
        validations, tried = _validate_with_tampering(validator, traces, list(tamperings(runs)))
    except EvaluationError as error:
        run = runs[error.trace]
        coming = run.events[error.consumed : error.consumed + 1]
        where = f"at {event_label(run, coming[0])}" if coming else "after the last event"
        raise CrashlineError(f"{where}: {error}") from error
    return list(map(_Outcome, runs, traces, validations)), tried


def _rejections(
    validator: Validator, outcomes: list[_Outcome], module: str
) -> list[tuple[Finding, RecordedRun]]:
    """The first few that are at different lines. TLC runs again, to print their states."""
    by_site: dict[object, tuple[RecordedRun, EventTrace]] = {}
    for run, trace, validation in outcomes:
        if validation.conforms(trace):
            continue
        consumed, broken = validation.consumed, validation.broken
        require(
            consumed or not broken,
            f"{broken} fails in every initial state, before any event. Correct it or Init.",
        )
        event = run.events[consumed - bool(broken)]
        cut = EventTrace(trace.events[: consumed + 1], shows=range(consumed, consumed + 1))
        by_site.setdefault((broken, event.kind, event_place(run, event)), (run, cut))
    chosen = list(by_site.values())[:_FINDINGS_MAX]
    shown = validator([trace for _, trace in chosen]) if chosen else []
    findings: dict[str, tuple[Finding, RecordedRun]] = {}
    for (run, trace), validation in zip(chosen, shown, strict=True):
        require(
            validation.states and not validation.conforms(trace),
            "TLC followed one trace twice, with different results. Keep chance, time and "
            "TLCGet out of the specification.",
        )
        finding = rejection(run, validation, module)
        findings.setdefault(finding.id, (finding, run))
    return list(findings.values())


def _coverage(outcomes: list[_Outcome], model: Model) -> dict[str, int]:
    matched = [event for run, _, it in outcomes for event in run.events[: it.consumed]]
    return {
        "recorded runs": len(outcomes),
        "runs that conform": sum(it.conforms(trace) for _, trace, it in outcomes),
        "events matched": len(matched),
        "deaths among them": sum(event.kind == "death" for event in matched),
        "invariants": len(model.config.invariants),
    }


def _add_tampering(result: Result, tried: list[tuple[Tampering, bool]]) -> None:
    rejected = sum(is_rejected for _, is_rejected in tried)
    result.coverage |= {"tampered traces": len(tried), "tampered traces rejected": rejected}
    result.counts = Counts(rejected_tamperings=rejected)
    checked = {each.site for each, is_rejected in tried if is_rejected}
    sites = dict.fromkeys(each.site for each, _ in tried if each.is_followed)
    if unchecked := [site for site in sites if site not in checked]:
        more = f" and {len(unchecked) - _PLACES_MAX:,} more" * (len(unchecked) > _PLACES_MAX)
        result.warnings.append(
            f"The mapping notices no change to {', '.join(unchecked[:_PLACES_MAX])}{more}."
        )


def _runs_of(source: Traces | Recordings, scratch: Path) -> Iterable[RecordedRun]:
    if isinstance(source, Traces):
        return (read_run(path, source.layouts) for path in traces_in(source.path))
    return map(read_run, list(record_runs(source.target, scratch, deaths=source.deaths)))


def conform(
    source: Traces | Recordings, model: Model, limits: Limits, command_for: Callable[[Path], str]
) -> Result:
    """`command_for` gives the command line that checks one trace."""
    is_recorded = isinstance(source, Recordings)
    pool_bytes = data_bytes(Path(source.target.pool)) if isinstance(source, Recordings) else 0
    with workspace_for(model, limits) as workspace:
        mapping = read_mapping(model, workspace)
    with scratch_folder(pool_bytes) as scratch:
        runs = list(_runs_of(source, scratch))
        for run in runs:
            require(
                run.events,
                "the trace has no store, flush, fence or mark, so there is nothing to check. "
                "Record a workload that changes the pool.",
            )
        events = counted(sum(len(run.events) for run in runs), "event")
        note(f"Holding {events} in {counted(len(runs), 'run')} to {model.name}...")
        with workspace_for(model, limits) as workspace:
            validator = partial(validate, mapping, workspace=workspace)
            outcomes, tried = _follow(validator, runs)
            rejections = _rejections(validator, outcomes, model.name)
        for finding, run in rejections:
            path = keep(run.path, finding) if is_recorded else run.path
            finding.trace, finding.repro = str(path.absolute()), command_for(path)
    failures = failures_of(finding for finding, _ in rejections)
    result = Result(Subject.TRACE_CONFORMANCE, failures, coverage=_coverage(outcomes, model))
    if not failures:
        _add_tampering(result, tried)
    return result
