"""Validates the runs and their tampered copies, and makes a result of that."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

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
from crashline.tlc.validating import EvaluationError, EventMapping, EventTrace, Validation, validate
from crashline.tlc.workspace import Limits, Workspace, workspace_for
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


class _Check:
    def __init__(
        self, mapping: EventMapping, workspace: Workspace, runs: list[RecordedRun]
    ) -> None:
        self._mapping = mapping
        self._workspace = workspace
        self._runs = runs
        self._traces = [EventTrace(run.in_tla(run.events)) for run in runs]
        self._tamperings = list(tamperings(runs))
        self._validations: list[Validation] = []
        self._noticed: list[tuple[Tampering, bool]] = []

    def _validate(self, traces: list[EventTrace]) -> list[Validation]:
        return validate(self._mapping, traces, self._workspace)

    def validate(self) -> None:
        count = len(self._runs)
        try:
            try:
                found = self._validate([*self._traces, *(it.trace for it in self._tamperings)])
                self._noticed = [
                    (each, not validation.conforms(each.trace))
                    for each, validation in zip(self._tamperings, found[count:], strict=True)
                ]
            except EvaluationError as error:
                if error.trace < count:
                    raise
                # A specification need not be defined on events that never happened.
                self._noticed = [(self._tamperings[error.trace - count], True)]
                found = self._validate(self._traces)
        except EvaluationError as error:
            run = self._runs[error.trace]
            at_end = error.consumed == len(run.events)
            where = (
                "after the last event"
                if at_end
                else f"at {event_label(run, run.events[error.consumed])}"
            )
            raise CrashlineError(f"{where}: {error}") from error
        self._validations = found[:count]

    def rejections(self) -> list[tuple[Finding, RecordedRun]]:
        """The first few that are at different lines. TLC runs again, to print their states."""
        by_site: dict[object, tuple[RecordedRun, EventTrace]] = {}
        for run, trace, validation in zip(self._runs, self._traces, self._validations, strict=True):
            if validation.conforms(trace):
                continue
            consumed, broken = validation.consumed, validation.broken
            require(
                consumed or not broken,
                f"{broken} fails in every initial state, before any event. Correct it or Init.",
            )
            event = run.events[consumed - bool(broken)]
            cut = replace(
                trace, events=trace.events[: consumed + 1], shows=range(consumed, consumed + 1)
            )
            by_site.setdefault((broken, event.kind, event_place(run, event)), (run, cut))
        chosen = list(by_site.values())[:_FINDINGS_MAX]
        shown = self._validate([trace for _, trace in chosen]) if chosen else []
        findings: dict[str, tuple[Finding, RecordedRun]] = {}
        for (run, trace), validation in zip(chosen, shown, strict=True):
            require(
                validation.states and validation.consumed == trace.shows[0],
                "TLC followed one trace twice, with different results. Keep chance, time and "
                "TLCGet out of the specification.",
            )
            finding = rejection(run, validation, self._mapping.model.name)
            findings.setdefault(finding.id, (finding, run))
        return list(findings.values())

    def _unchecked_places(self) -> list[str]:
        """Where the mapping accepts every change to an event."""
        is_checked: dict[str, bool] = {}
        for each, noticed in self._noticed:
            label = f"the {each.event.kind} at {event_place(each.run, each.event)}"
            if each.is_followed or noticed:
                is_checked[label] = is_checked.get(label, False) or noticed
        return [label for label in is_checked if not is_checked[label]]

    def result(self, findings: list[Finding]) -> Result:
        pairs = list(zip(self._traces, self._validations, strict=True))
        result = Result(
            Subject.TRACE_CONFORMANCE,
            failures_of(findings),
            coverage={
                "recorded runs": len(pairs),
                "runs that conform": sum(it.conforms(trace) for trace, it in pairs),
                "events matched": sum(it.consumed for _, it in pairs),
                "deaths among them": sum(
                    event.kind == "death"
                    for run, it in zip(self._runs, self._validations, strict=True)
                    for event in run.events[: it.consumed]
                ),
                "invariants": len(self._mapping.model.config.invariants),
            },
        )
        if not findings:
            rejected = sum(noticed for _, noticed in self._noticed)
            result.coverage["tampered traces"] = len(self._noticed)
            result.coverage["tampered traces rejected"] = rejected
            result.counts = Counts(rejected_tamperings=rejected)
            if unchecked := self._unchecked_places():
                result.warnings.append(f"The mapping notices no change to {_listed(unchecked)}.")
        return result


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _PLACES_MAX:,} more" if len(names) > _PLACES_MAX else ""
    return ", ".join(names[:_PLACES_MAX]) + more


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
            check = _Check(mapping, workspace, runs)
            check.validate()
            rejections = check.rejections()
        for finding, run in rejections:
            path = keep(run.path, finding) if is_recorded else run.path
            finding.trace, finding.repro = str(path.absolute()), command_for(path)
        return check.result([finding for finding, _ in rejections])
