"""Turns the output of `tlc2.TLC -tool` into a verdict. Whatever is unclear is no verdict."""

import re
from dataclasses import dataclass, field
from typing import Literal

from crashline.tlc.values import State, parse_state
from crashline.util.errors import CrashlineError

Violation = Literal["deadlock", "assertion", "safety", "temporal"]

_MARK = re.compile(r"@!@!@(?:STARTMSG (\d{1,9}):(\d)|ENDMSG \d{1,9}) @!@!@\n?")
_COUNTS = re.compile(
    r"(\d[\d,]{0,30}) distinct states found(?: \([^)]*\))?, (\d[\d,]{0,30}) states left on queue"
)
_HEADING = re.compile(r"(\d{1,9}): (?:Back to state:? ?)?(?:<(\w+)(\(.*\))? line )?")
_VIOLATED = re.compile(r"(?:Invariant|[Pp]roperty) (.+?) (?:is|was) violated")
_FALSE_POSTCONDITION = re.compile(r"Postcondition (\w+) ")
_MISSING_MODULE = re.compile(r"Cannot find source file for module (\w+)")
_MISSING_CLASS = re.compile(r"NoClassDefFoundError\s*: (tlc2/[\w/]+)")
_NEWER_STANDARD_MODULES = ("TLCExt", "Json")
_SANY_CHATTER = ("Parsing file ", "Semantic processing of module ", "Linting of module ")

# The numbers of tlc2.output.EC.
_GENERAL, _STACK_OVERFLOW, _OUT_OF_MEMORY = 1000, 1005, {1001, 1002, 1003}
_NESTED_EXPRESSION, _IN_INITIAL_STATE = 2103, {2107, 2108}
_INVARIANT, _ACTION_PROPERTY, _DEADLOCK, _TEMPORAL, _ASSERT = 2110, 2112, 2114, 2116, 2132
_TRACE_FOLLOWS, _BACK_TO_STATE, _STATE, _STUTTERING = {2121, 2264}, 2122, {2216, 2217}, 2218
_FINISHED, _SUCCESS, _STATISTICS, _PROGRESS, _PARSING_FAILED = 2186, 2193, 2199, 2200, 3002
_CHECKS_LIVENESS, _LIVENESS_WITH_SYMMETRY, _LIVENESS_WITH_CONSTRAINT = 2212, 2279, 2284
_UNCLEAR_SUBSCRIPT, _VARIABLE_NOT_IN_SUBSCRIPT, _GARBAGE_COLLECTOR_ADVICE = 2139, 2140, 2401
_POSTCONDITION = 2404
_VIOLATIONS = {
    *_IN_INITIAL_STATE,
    _INVARIANT,
    _ACTION_PROPERTY,
    _DEADLOCK,
    _TEMPORAL,
    _ASSERT,
    _POSTCONDITION,
}
_KINDS: dict[int, Violation] = {_DEADLOCK: "deadlock", _ASSERT: "assertion", _TEMPORAL: "temporal"}
_ERROR_SEVERITIES, _WARNING_SEVERITY = (1, 2), 3
_VIOLATION_STATUSES = range(10, 15)
_MAX_QUOTED_LINES = 14


@dataclass(frozen=True)
class Message:
    code: int
    severity: int
    text: str


@dataclass(frozen=True)
class TraceStep:
    action: str
    state: State


@dataclass(frozen=True)
class Counterexample:
    steps: list[TraceStep]
    """The initial state first."""
    loops_to: int | None = None
    """For a temporal property, the index of the step that follows the last."""


@dataclass(frozen=True)
class Verdict:
    outcome: Literal["holds", "violated"]
    distinct_states: int
    violated: str | None = None
    counterexample: Counterexample = field(default_factory=lambda: Counterexample([]))
    warnings: tuple[str, ...] = ()
    """What TLC thought suspect in the specification, and does not make the outcome wrong."""
    kind: Violation | None = None
    """Of the violation."""
    checked_liveness: bool = False


def split_messages(output: str) -> tuple[list[Message], str]:
    """The whole messages, an inner one before the one around it, and the text between them."""
    messages: list[Message] = []
    loose: list[str] = []
    unclosed: list[tuple[int, int, list[str]]] = []
    position = 0
    for mark in _MARK.finditer(output):
        (unclosed[-1][2] if unclosed else loose).append(output[position : mark.start()])
        position = mark.end()
        if mark[1]:
            unclosed.append((int(mark[1]), int(mark[2]), []))
        elif unclosed:
            code, severity, parts = unclosed.pop()
            messages.append(Message(code, severity, "".join(parts).strip()))
            if unclosed:
                unclosed[-1][2].extend(parts)
    return messages, "".join(loose) + output[position:]


def _counts(messages: list[Message], codes: set[int]) -> tuple[int, int] | None:
    for message in reversed(messages):
        if message.code in codes and (match := _COUNTS.search(message.text)):
            return int(match[1].replace(",", "")), int(match[2].replace(",", ""))
    return None


def states_so_far(output: str) -> int:
    """The distinct states in TLC's latest progress report."""
    counts = _counts(split_messages(output)[0], {_PROGRESS, _STATISTICS})
    return counts[0] if counts else 0


def _counterexample(messages: list[Message]) -> Counterexample:
    steps: list[TraceStep] = []
    loops_to = None
    for message in messages:
        heading, _, body = message.text.partition("\n")
        match = _HEADING.match(heading)
        if message.code in _STATE | _IN_INITIAL_STATE:
            action = match[2] + (match[3] or "") if match and match[2] else "Next"
            steps.append(TraceStep(action if steps else "Init", parse_state(body)))
        elif message.code == _STUTTERING and steps:
            loops_to = len(steps) - 1
        elif message.code == _BACK_TO_STATE and match and 0 < int(match[1]) <= len(steps):
            loops_to = int(match[1]) - 1
    return Counterexample(steps, loops_to)


def _property(violation: Message, temporal: tuple[str, ...]) -> str:
    if violation.code == _DEADLOCK:
        return "Deadlock"
    if violation.code == _ASSERT:
        return f"Assert({' '.join(violation.text.splitlines()[1:])})"
    if match := _VIOLATED.search(violation.text) or _FALSE_POSTCONDITION.match(violation.text):
        return match[1]
    # TLC 2.15 does not say which temporal property failed.
    return " or ".join(temporal) or "a temporal property"


def _quoted(text: str) -> str:
    lines = [
        line.rstrip()[:300]
        for line in text.splitlines()
        if line.strip() and not line.startswith(_SANY_CHATTER)
    ]
    return "".join(f"\n  {line}" for line in lines[:_MAX_QUOTED_LINES])


def _warnings(messages: list[Message]) -> tuple[str, ...]:
    # The caller tests whether a constraint leaves any fair behaviour.
    left_out = (_GARBAGE_COLLECTOR_ADVICE, _LIVENESS_WITH_CONSTRAINT)
    texts = (
        " ".join(message.text.split())
        for message in messages
        if message.severity == _WARNING_SEVERITY and message.code not in left_out
    )
    return tuple(dict.fromkeys(texts))[:_MAX_QUOTED_LINES]


def _missing_module(name: str) -> str:
    if name in _NEWER_STANDARD_MODULES:
        return f"this TLC is too old for the module {name}. Set TLA2TOOLS to a newer tla2tools.jar."
    return (
        f"there is no module {name}. Put {name}.tla beside the specification, or name its folder "
        "or jar with --library, as for the library of TLAPS or CommunityModules-deps.jar."
    )


def _failure(messages: list[Message], loose: str, errors: list[Message], status: int) -> str:
    codes = {message.code for message in messages}
    if codes & _OUT_OF_MEMORY or re.search("OutOfMemoryError|Too small maximum heap", loose):
        return "TLC ran out of memory. Raise --memory or make the model smaller."
    if _STACK_OVERFLOW in codes:
        return "TLC's stack overflowed. Look for a recursive definition that does not end."
    everything = "\n".join([loose, *(error.text for error in errors)])
    if missing := _MISSING_MODULE.search(everything):
        return _missing_module(missing[1])
    if missing := _MISSING_CLASS.search(everything):
        return (
            f"this TLC is too old for a library's Java code, which needs {missing[1]}. Set "
            "TLA2TOOLS to a newer tla2tools.jar, or give --library a folder of only the modules."
        )
    if _PARSING_FAILED in codes or "Parse Error" in loose:
        return f"the specification does not parse. Correct it and run again:{_quoted(loose)}"
    if errors:
        said = _quoted("\n".join(error.text for error in errors))
        return f"TLC could not check the model. Correct it or its .cfg and run again:{said}"
    ending = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
    return (
        f"TLC {ending} and gave no verdict. "
        f"Check Java, TLA2TOOLS and the free memory and disk space.{_quoted(loose)}"
    )


def parse_failure(output: bytes) -> str:
    """Why SANY, which printed this, could not read a specification."""
    return _failure([Message(_PARSING_FAILED, 1, "")], output.decode(errors="replace"), [], 1)


def before_first_error(output: str) -> str:
    errors = (
        mark for mark in _MARK.finditer(output) if mark[2] and int(mark[2]) in _ERROR_SEVERITIES
    )
    return output[: next((mark.start() for mark in errors), len(output))]


def _check_pass(messages: list[Message], distinct_states: int) -> None:
    """Refuses TLC's "no error" where its own messages show that it has not looked everywhere."""
    if distinct_states == 0:
        raise CrashlineError(
            "the model has no state, so nothing was checked. "
            "Give the .cfg a specification whose initial predicate can be true."
        )
    for message in messages:
        if message.code == _LIVENESS_WITH_SYMMETRY:
            raise CrashlineError(
                "under SYMMETRY, TLC can miss the violation of a temporal property, so finding "
                "none is no verdict. Take SYMMETRY or that PROPERTY out of the .cfg."
            )
        if message.code in (_UNCLEAR_SUBSCRIPT, _VARIABLE_NOT_IN_SUBSCRIPT):
            raise CrashlineError(
                "[][Next]_v allows any step that leaves v unchanged, and TLC does not try those "
                "steps, so finding no violation is no verdict. Make v a tuple of all the "
                f"variables:{_quoted(message.text)}"
            )


def read_verdict(output: str, status: int, temporal: tuple[str, ...] = ()) -> Verdict:
    """`status` is TLC's exit status and `temporal` the PROPERTY names of the configuration."""
    messages, loose = split_messages(output.replace("\r\n", "\n"))
    codes = {message.code for message in messages}
    violations = [message for message in messages if message.code in _VIOLATIONS]
    # TLC reports a failed Assert as an exception with the assertion inside.
    harmless = _VIOLATIONS | _TRACE_FOLLOWS
    if _ASSERT in codes:
        harmless |= {_GENERAL, _NESTED_EXPRESSION}
    errors = [m for m in messages if m.severity in _ERROR_SEVERITIES and m.code not in harmless]
    counts = _counts(messages, {_STATISTICS})
    warnings = _warnings(messages)

    if _FINISHED in codes and not errors:
        if violations and (status == 0 or status in _VIOLATION_STATUSES or _ASSERT in codes):
            name = _property(violations[0], temporal)
            states = counts[0] if counts else 1
            kind = _KINDS.get(violations[0].code, "safety")
            return Verdict("violated", states, name, _counterexample(messages), warnings, kind)
        if not violations and status == 0 and _SUCCESS in codes and counts and counts[1] == 0:
            _check_pass(messages, counts[0])
            liveness = _CHECKS_LIVENESS in codes
            return Verdict("holds", counts[0], warnings=warnings, checked_liveness=liveness)
    raise CrashlineError(_failure(messages, loose, errors, status))
