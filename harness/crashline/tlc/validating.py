"""Has TLC find how far the behaviours of a specification can follow recorded traces."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from crashline.tlc import notation
from crashline.tlc.catalogue import Model
from crashline.tlc.config import Assignment
from crashline.tlc.notation import definition, items_of, printed_values
from crashline.tlc.values import Value, show
from crashline.tlc.workspace import Run, TimedOutError, Workspace
from crashline.util.errors import CrashlineError

Event = Mapping[str, Value]
"""All events of one validation have the same fields."""

_REACHED = re.compile(r'^<<"crashline reached", (\d+), (\d+), (\d+)>>$', re.MULTILINE)
_LARGE = re.compile(r"(?<![\w\"])CrashlineLarge_(\w+)")
_MODULE = "CrashlineGiven"
# Below this many events, Java's optimising compiler costs more than it saves.
_BRIEF_EVENTS_MAX = 30_000
# A field with so few values goes into an event's shape, which many events then share.
_SHAPE_VALUES_MAX = 64

_TEXT = """\
---- MODULE {module} ----
EXTENDS {mapping}, CrashlineValidation
{data}
CrashlineInit == CrashlineBegins /\\ {init}
CrashlineBroken == {broken}
CrashlineNext ==
    \\E crashlineBroken \\in {{CrashlineBroken}} :
        /\\ CrashlineReports(crashlineBroken) /\\ CrashlineShows(crashlineBroken, {shown})
        /\\ crashlineBroken = 0 /\\ CrashlineHasMore
        /\\ \\/ CrashlineForks /\\ UNCHANGED <<{variables}>>
           \\/ CrashlineConsumes /\\ \\E crashlineIt \\in {{CrashlineComing}} : Match(crashlineIt)
           \\/ UNCHANGED crashlinePosition /\\ {hidden}
====
"""


@dataclass(frozen=True)
class EventMapping:
    """A module that says with Match(e) which actions an event may be."""

    model: Model
    """Of its configuration, the constants, invariants, INIT and VIEW are used."""
    variables: tuple[str, ...]
    shown: str
    """An expression for what to report of a state."""
    has_hidden: bool = False
    caches_arguments: bool = True
    """See SyntaxTree.may_cache_arguments."""
    constants: Mapping[str, Value] = field(default_factory=dict)
    """Those that are too long for a configuration."""


@dataclass(frozen=True)
class EventTrace:
    events: Sequence[Event]
    parent: int | None = None
    """The position of a trace whose first `after` events come before these."""
    after: int = 0
    start: Value = "0"
    """Init has it as CrashlineStart."""
    shows: range = range(0)
    """The numbers of consumed events at which the states are wanted."""


@dataclass
class Validation:
    consumed: int = -1
    """The most events that any behaviour matches; -1 if none even gets to the trace's start."""
    broken: str | None = None
    """An invariant, if every such behaviour then breaks one."""
    states: list[Value] = field(default_factory=list)
    """What is shown of their last states, if the trace asks for that."""
    cut_short: tuple[int, str] | None = None
    """The last position at which any behaviour broke an invariant, and which that was."""

    def conforms(self, trace: EventTrace) -> bool:
        return self.consumed == len(trace.events) and not self.broken


class EvaluationError(CrashlineError):
    """TLC could not evaluate the specification at some position in a trace."""

    def __init__(self, message: str, trace: int, consumed: int) -> None:
        super().__init__(message)
        self.trace, self.consumed = trace, consumed


def large(name: str) -> str:
    """A model value, which equals no other value. Unlike a string it can be compared with any."""
    return f"CrashlineLarge_{name}"


def _numbered(rows: Iterable[tuple[str, ...]], numbers: dict[tuple[str, ...], int]) -> list[int]:
    return [numbers.setdefault(row, len(numbers) + 1) for row in rows]


def _event_table(names: list[str], rows: Sequence[tuple[str, ...]]) -> str:
    """Reading a module takes most of TLC's time on a long trace, so little is written twice."""
    columns = list(zip(*rows, strict=True))
    varied = [n for n, column in enumerate(columns) if len(set(column)) > _SHAPE_VALUES_MAX]
    fixed = [n for n in range(len(columns)) if n not in varied]
    shapes: dict[tuple[str, ...], int] = {}
    shape_numbers = _numbered((tuple(row[n] for n in fixed) for row in rows), shapes)
    entries = (
        _tuple([str(shape), *(row[n] for n in varied)])
        for shape, row in zip(shape_numbers, rows, strict=True)
    )
    places = [f"{names[n]} |-> crashlineShape[{at}]" for at, n in enumerate(fixed, 1)]
    places += [f"{names[n]} |-> crashlineEntry[{at}]" for at, n in enumerate(varied, 2)]
    return (
        definition("CrashlineShapes", _tuple(map(_tuple, shapes)))
        + definition("CrashlineEntries", _tuple(entries))
        + "GivenCrashlineEvent(crashlineNumber) ==\n"
        "    LET crashlineEntry == DataCrashlineEntries[crashlineNumber]\n"
        "        crashlineShape == DataCrashlineShapes[crashlineEntry[1]]\n"
        f"    IN [{', '.join(places)}]\n"
    )


def _tuple(items: Iterable[str]) -> str:
    return f"<<{', '.join(items)}>>"


def _positions(wanted: range) -> str:
    if len(wanted) > 1:
        return f"CrashlineUpTo({wanted[-1]})"
    return show(notation.set_of(map(str, wanted)))


def _data(traces: Sequence[EventTrace]) -> str:
    forks = defaultdict(set)
    for trace in traces:
        forks[trace.parent].add(str(trace.after))
    names = next(list(event) for trace in traces for event in trace.events)
    rows: dict[tuple[str, ...], int] = {}
    listed = []
    for number, trace in enumerate(traces):
        events = _numbered((tuple(show(it[name]) for name in names) for it in trace.events), rows)
        fields = notation.record(
            events=_tuple(map(str, events)),
            parent=str(0 if trace.parent is None else trace.parent + 1),
            after=str(trace.after),
            forks=notation.set_of(forks[number]),
            shows=_positions(trace.shows),
            start=traces[number if trace.parent is None else trace.parent].start,
        )
        listed.append(show(fields))
    return _event_table(names, list(rows)) + definition("CrashlineTraces", _tuple(listed))


def _model(mapping: EventMapping, traces: Sequence[EventTrace], workspace: Workspace) -> Model:
    """Writes the module that joins the mapping with the traces."""
    config = mapping.model.config
    data = "".join(definition(*each) for each in mapping.constants.items()) + _data(traces)
    # The configuration replaces their definitions. As constants they take SANY far longer.
    larges = list(dict.fromkeys(_LARGE.findall(notation.without_strings(data))))
    tests = (f"IF ~{name} THEN {n} ELSE " for n, name in enumerate(config.invariants, 1))
    text = _TEXT.format(
        module=_MODULE,
        mapping=mapping.model.module.stem,
        data="".join(f"{large(name)} == 0\n" for name in larges) + data,
        init=config.init or "Init",
        broken=f"{''.join(tests)}0",
        shown=mapping.shown,
        variables=", ".join(mapping.variables),
        hidden="Hidden" if mapping.has_hidden else "FALSE",
    )
    workspace.write(f"{_MODULE}.tla", text)
    given = [*mapping.constants, "CrashlineEvent", "CrashlineTraces"]
    constants = (
        *config.constants,
        *(Assignment.of(name, "<-", f"Given{name}") for name in given),
        *(Assignment.of(large(name), "=", name) for name in larges),
    )
    return replace(
        mapping.model,
        module=workspace.folder / f"{_MODULE}.tla",
        brief=sum(len(trace.events) for trace in traces) < _BRIEF_EVENTS_MAX,
        config=replace(
            config,
            specification=None,
            init="CrashlineInit",
            next="CrashlineNext",
            constants=constants,
            invariants=(),
            deadlock=False,
        ),
    )


def _validations(run: Run, invariants: Sequence[str], count: int) -> list[Validation]:
    names = [None, *invariants]
    reached = [tuple(map(int, each)) for each in _REACHED.findall(run.printed)]
    if len(reached) != run.verdict.distinct_states:
        raise CrashlineError(
            f"TLC printed {len(reached):,} of its {run.verdict.distinct_states:,} states, so there "
            "is no verdict. Check TLA2TOOLS, or unset it."
        )
    validations = [Validation() for _ in range(count)]
    for trace, consumed, broken in reached:
        best, name = validations[trace - 1], names[broken]
        if (consumed, not name) > (best.consumed, not best.broken):
            best.consumed, best.broken = consumed, name
        if name:
            best.cut_short = max(best.cut_short or (0, name), (consumed, name))
    for _, *numbers, state in map(items_of, printed_values(run.printed, "crashline shows")):
        trace, consumed, broken = (int(show(each)) for each in numbers)
        best = validations[trace - 1]
        if (consumed, names[broken]) == (best.consumed, best.broken):
            best.states.append(state)
    return validations


def validate(
    mapping: EventMapping, traces: Sequence[EventTrace], workspace: Workspace
) -> list[Validation]:
    """One for each trace. A behaviour is not followed past a state that breaks an invariant.

    `workspace` has the mapping's modules.
    """
    model = _model(mapping, traces, workspace)
    try:
        run = workspace.search(model, mapping.caches_arguments)
        if run.violated:
            raise CrashlineError(f"{run.violated} fails. Make the assertion an INVARIANT.")
    except TimedOutError:
        raise
    except CrashlineError as error:
        if reached := _REACHED.findall(workspace.output_before_error()):
            trace, consumed, _ = map(int, reached[-1])
            raise EvaluationError(str(error), trace - 1, consumed) from error
        raise
    return _validations(run, mapping.model.config.invariants, len(traces))
