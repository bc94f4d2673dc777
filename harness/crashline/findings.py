"""Groups the engine's causes into findings, and tells each in the user's source lines."""

import hashlib
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Literal

from crashline import _engine
from crashline._engine import Shape, Verdict
from crashline.grouping import group_by_keys
from crashline.outputs import Outputs
from crashline.processes import describe_status
from crashline.referee import Referee
from crashline.report import Failure, Finding, Frame, Step, Timeline
from crashline.symbols import Stack, place, users_part
from crashline.terminal import counted
from crashline.timeline import timelines
from crashline.trace import Kind, Trace, event_name, offset_text

FLAKY = "flaky-checker"

_FLAKY_SUMMARY = (
    "The checker gave two answers for one image. Make it depend on the image alone; "
    "with --observe, --ignore-lines and --unordered hide output that varies."
)
_OUTPUT_MAX_CHARACTERS = 4000
_STEPS_PER_ROLE_MAX = 8


def describe_outcome(status: int, timeout: float) -> str:
    return (
        f"hung for more than {timeout:g} s" if status == _engine.HUNG else describe_status(status)
    )


def quoted_output(stdout: bytes, stderr: bytes) -> str:
    """Both streams, each cut down to its start and its end if it is long."""
    parts = []
    for stream in (stdout, stderr):
        text = stream.decode(errors="backslashreplace").strip("\n")
        if len(text) > _OUTPUT_MAX_CHARACTERS:
            half = _OUTPUT_MAX_CHARACTERS // 2
            text = f"{text[:half]}\n[...]\n{text[-half:]}"
        parts.append(text)
    return "\n".join(filter(None, parts))


def fingerprint(kind: str, frames: Iterable[Frame]) -> str:
    """Of nothing that rebuilding, or an edit that only moves lines, would change."""
    names = {
        f"{'' if f.function.startswith('0x') else f.function}@{PurePath(f.file or f.object).name}"
        for f in frames
    }
    text = "\n".join([kind, *sorted(names)])
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def flaky_finding(state: str, runs: Sequence[_engine.Run], outputs: Outputs | None) -> Finding:
    first, second = runs
    diff = None
    if outputs is not None and first.status == second.status == 0:
        diff = outputs.diff(
            outputs.number(first.stdout), "first run", outputs.number(second.stdout)
        )
    return Finding(
        id=state,
        fingerprint=fingerprint(FLAKY, []),
        kind=FLAKY,
        summary=_FLAKY_SUMMARY,
        sources=[],
        diff=diff and diff.replace("+++ after the crash", "+++ second run", 1),
    )


def _kind(cause: _engine.Cause) -> str:
    if cause.verdict is Verdict.FLAKY:
        return FLAKY
    if cause.verdict is Verdict.WRONG_OUTPUT:
        if not cause.marked:
            return "unexpected-output"
        return "not-durable" if cause.after_return else "not-atomic"
    return "check-hung" if cause.status == _engine.HUNG else "check-failed"


@dataclass
class _Story:
    """A cause with its stacks looked up. A stack starts at the line that is named for it."""

    cause: _engine.Cause
    lost: list[tuple[_engine.StoreNote, Stack]]
    survivor: Stack
    last_durable: Stack

    @property
    def culprits(self) -> list[Frame]:
        """The lines at fault, as opposed to those that merely stand near the crash."""
        shape = self.cause.shape
        stacks = [] if shape is Shape.IN_ORDER else [stack for _, stack in self.lost]
        if shape in (Shape.REORDERED, Shape.IN_ORDER):
            stacks.append(self.survivor)
        return [stack[0] for stack in stacks or [self.last_durable] if stack]

    @property
    def rank(self) -> list[int]:
        """The lowest tells its bug most clearly."""
        order = [Shape.REORDERED, Shape.OUTLIVED, Shape.IN_ORDER, Shape.ALREADY_BAD]
        return [int(self.cause.verdict is Verdict.FAILED), order.index(self.cause.shape)]

    @property
    def keys(self) -> set[Hashable]:
        """Causes that share a line at fault are one bug."""
        # One bug may give a wrong output in one state, and kill the checker in the next.
        kind = _kind(self.cause) if _kind(self.cause) in ("not-durable", FLAKY) else ""
        depth = len(self.cause.levels)
        return {(kind, depth, frame) for frame in self.culprits} or {(kind, depth)}


def _clearest(group: list[_Story]) -> _Story:
    return min(group, key=lambda story: story.rank)


def _shared_frames(one: Stack, other: Stack) -> int:
    """How many innermost frames two stacks share before they part: a helper that both call."""
    return next((i for i, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), 0)


def _at(stack: Stack) -> str:
    return place(stack[0]) if stack else "an unknown place"


def _store_text(note: _engine.StoreNote) -> str:
    if not note.size:
        return f"a store at {offset_text(note.offset)}, already durable"
    size = counted(note.size, "byte") + " of a longer store" * note.partly
    return f"{size} at {offset_text(note.offset)}"


def _moment_text(moment: _engine.Moment, in_recovery: bool) -> str:
    if moment.kind == 0:
        return f"after {'recovery' if in_recovery else 'the workload'} ended"
    if moment.kind == Kind.MARKER:
        return "at the boundary of an operation"
    if moment.kind == Kind.RESIZE:
        return "before the pool changed size"
    return f"before this {event_name(moment.kind, moment.flags)} completed"


def _event_and_offset(about: _engine.StoreNote | _engine.Moment) -> tuple[int | None, int | None]:
    if isinstance(about, _engine.StoreNote):
        return about.store, about.offset
    has_offset = about.kind in (Kind.STORE, Kind.FLUSH, Kind.SYNC)
    return about.index if about.kind else None, about.offset if has_offset else None


class Narrator:
    def __init__(
        self,
        trace: Trace,
        recovery_stacks: list[Stack],
        outputs: Outputs | None,
        timeout: float,
        referee: Referee | None,
        on_disk: bool,
    ) -> None:
        self._trace = trace
        self._recovery_stacks = recovery_stacks
        self._outputs = outputs
        self._timeout = timeout
        self._referee = referee
        self._atoms = "512-byte sectors" if on_disk else "aligned 8-byte words"

    def explained(self, causes: list[_engine.Cause]) -> list[Failure]:
        """One finding for each bug."""
        causes = [cause for cause in causes if cause.continues is None]
        groups = group_by_keys(map(self._story, causes), lambda story: story.keys)
        drawn = timelines(self._trace, [_clearest(group).cause for group in groups])
        return [
            Failure(
                keys=sorted({ascii(key) for story in group for key in story.keys}),
                rank=_clearest(group).rank,
                continues=all(story.cause.shape is Shape.ALREADY_BAD for story in group),
                findings=[self._finding(group, timeline)],
            )
            for group, timeline in zip(groups, drawn, strict=True)
        ]

    def _stack(self, number: int, in_recovery: bool) -> Stack:
        if not in_recovery:
            return self._trace.users_stack(number)
        return users_part(self._recovery_stacks[number - 1]) if number else []

    def _story(self, cause: _engine.Cause) -> _Story:
        in_recovery = len(cause.levels) > 1
        lost = [(note, self._stack(note.stack, in_recovery)) for note in cause.levels[-1].lost]
        survivor = self._stack(cause.survivor.stack, in_recovery) if cause.survivor else []
        helper = min((_shared_frames(stack, survivor) for _, stack in lost), default=0)
        return _Story(
            cause,
            [(note, stack[helper:]) for note, stack in lost],
            survivor[helper:],
            self._stack(cause.last_durable.stack, in_recovery),
        )

    def _finding(self, group: list[_Story], timeline: Timeline) -> Finding:
        story = _clearest(group)
        cause = story.cause
        kind = _kind(cause)
        if kind == FLAKY:
            return Finding(
                id=cause.id,
                fingerprint=fingerprint(kind, []),
                kind=kind,
                summary=_FLAKY_SUMMARY,
                sources=[],
            )
        steps = self._steps(story)
        named = [stack[0] for stack in (*(s for _, s in story.lost), story.survivor) if stack]
        named += [frame for member in group for frame in member.culprits]
        named = named or [step.stack[0] for step in steps if step.stack]
        observed = cause.verdict is Verdict.WRONG_OUTPUT
        return Finding(
            id=cause.id,
            fingerprint=fingerprint(kind, story.culprits),
            kind=kind,
            summary=self._summary(story, kind),
            sources=list(dict.fromkeys(place(frame) for frame in named)),
            steps=steps,
            outcome=None if observed else describe_outcome(cause.status, self._timeout),
            output=quoted_output(b"" if observed else cause.stdout, cause.stderr) or None,
            diff=self._diff(cause, kind) if observed else None,
            failing_states=sum(member.cause.failing_states for member in group),
            timeline=timeline,
        )

    def _steps(self, story: _Story) -> list[Step]:
        steps: list[Step] = []

        def add(
            role: Literal["lost", "survived", "crash"],
            text: str,
            stack: Stack,
            about: _engine.StoreNote | _engine.Moment,
        ) -> None:
            alike = [s for s in steps if (s.role, s.in_recovery) == (role, in_recovery)]
            is_new = len(alike) < _STEPS_PER_ROLE_MAX and all(s.stack != stack for s in alike)
            if role == "crash" or is_new:
                step = Step(role=role, text=text, stack=stack, in_recovery=in_recovery)
                step.event, step.offset = _event_and_offset(about)
                steps.append(step)

        cause = story.cause
        for depth, level in enumerate(cause.levels):
            in_recovery = depth > 0
            if depth + 1 < len(cause.levels):
                for note in level.lost:
                    add("lost", _store_text(note), self._stack(note.stack, in_recovery), note)
            else:
                if cause.survivor and cause.shape is Shape.IN_ORDER:
                    add("survived", _store_text(cause.survivor), story.survivor, cause.survivor)
                if cause.shape is Shape.ALREADY_BAD and story.last_durable and not story.lost:
                    text = "the last store to become durable"
                    add("survived", text, story.last_durable, cause.last_durable)
                for note, stack in story.lost:
                    add("lost", _store_text(note), stack, note)
                if cause.survivor and cause.shape is not Shape.IN_ORDER:
                    add("survived", _store_text(cause.survivor), story.survivor, cause.survivor)
            crash_stack = self._stack(level.before.stack, in_recovery)
            add("crash", _moment_text(level.before, in_recovery), crash_stack, level.before)
        return steps

    def _summary(self, story: _Story, kind: str) -> str:
        cause = story.cause
        lost = _at(story.lost[0][1]) if story.lost else ""
        if cause.survivor and story.lost and story.lost[0][0].store == cause.survivor.store:
            what = f"the store at {lost} can be torn, since only {self._atoms} are atomic"
        elif cause.shape in (Shape.REORDERED, Shape.OUTLIVED):
            what = (
                f"the store at {lost} can be lost while the later store at "
                f"{_at(story.survivor)} survives"
            )
        elif cause.shape is Shape.IN_ORDER:
            what = (
                f"recovery goes wrong once the store at {_at(story.survivor)} has persisted, "
                "even with all stores in program order"
            )
        elif story.lost:
            what = f"the store at {lost} is not yet durable when recovery needs it"
        elif story.last_durable:
            what = (
                f"recovery goes wrong with nothing lost, after the store at "
                f"{_at(story.last_durable)}"
            )
        else:
            what = "recovery goes wrong before any store has become durable"

        if len(cause.levels) > 1:
            what = f"in a crash during recovery, {what}"
        if kind in ("not-atomic", "not-durable"):
            name = cause.operation.decode(errors="replace")
            subject = f"operation {name}" if name else "an operation"
            if kind == "not-durable":
                subject = "an operation that has returned"
            what = f"{subject} is {kind.replace('-', ' ')}: {what}"
        elif kind == "unexpected-output":
            what = f"no in-order prefix of the stores gives this output: {what}"
        return f"{what[0].upper()}{what[1:]}."

    def _diff(self, cause: _engine.Cause, kind: str) -> str | None:
        if self._outputs is None or cause.printed is None:
            return None
        if self._referee:
            return self._referee.objection(cause.segment, self._outputs.text(cause.printed))
        names = {
            "not-atomic": ("before the operation", "after the operation"),
            "not-durable": ("after the last operation that returned", "after the next one"),
            "unexpected-output": ("", "with no store lost"),
        }[kind]
        expected = {cause.expected_after: names[1], cause.expected_before: names[0]}
        diffs = [
            self._outputs.diff(number, name, cause.printed)
            for number, name in reversed(expected.items())
            if number is not None
        ]
        return "\n".join(diffs[:1] if kind == "not-durable" else diffs) or None
