"""Groups the engine's causes into findings, and tells each in the user's source lines."""

import os
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Literal

from crashline import _engine
from crashline._engine import Shape, Verdict
from crashline.replaying.output_rule import OutputRule
from crashline.replaying.outputs import Outputs
from crashline.replaying.timeline import timelines
from crashline.result.fingerprints import FLAKY, TORN_SECTOR, fingerprint
from crashline.result.report import Culprit, Failure, Finding, Frame, Role, Step, Timeline
from crashline.result.variants import joined
from crashline.sandbox.stages import Stage, describe_outcome
from crashline.trace.files import Files
from crashline.trace.reading import (
    STORE_COUNT,
    STORE_ROLE,
    STORE_SIZE,
    Kind,
    RemarkKind,
    Trace,
    event_name,
    offset_text,
)
from crashline.trace.symbols import Stack, culprit_at, is_users_own, place, users_part
from crashline.util.grouping import group_by_keys
from crashline.util.terminal import counted

_FLAKY_SUMMARY = (
    "The checker gave two answers for one image. Make it depend on the image alone; "
    "with --observe, --ignore-lines and --unordered hide output that varies."
)
# See harness/runner/last_words.c.
_LAST_WORDS = re.compile(rb"crashline: (.* was killed by SIG\w+)\n")
_OUTPUT_MAX_CHARACTERS = 4000
_STEPS_PER_ROLE_MAX = 8
_VARIANT_TIMELINES_MAX = 32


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


def _kind_of_output(cause: _engine.Cause) -> str:
    if not cause.marked:
        return "unexpected-output"
    return "not-durable" if cause.after_return else "not-atomic"


def _kind(cause: _engine.Cause) -> str:
    if cause.verdict is Verdict.FLAKY:
        return FLAKY
    if any(note.tears_sector for note in cause.levels[-1].lost):
        return TORN_SECTOR
    if cause.verdict is Verdict.WRONG_OUTPUT:
        return _kind_of_output(cause)
    return "check-hung" if cause.status == _engine.HUNG else "check-failed"


@dataclass
class _Located:
    """A cause with its stacks looked up. A stack starts at the line that is named for it."""

    cause: _engine.Cause
    lost: list[tuple[_engine.StoreNote, Stack]]
    survivor: Stack
    last_durable: Stack

    @property
    def lines_at_fault(self) -> list[Frame]:
        """As opposed to the lines that merely stand near the crash."""
        shape = self.cause.shape
        stacks = [] if shape is Shape.IN_ORDER else [stack for _, stack in self.lost]
        if shape in (Shape.REORDERED, Shape.IN_ORDER):
            stacks.append(self.survivor)
        return [stack[0] for stack in stacks or [self.last_durable] if stack]

    @property
    def rank(self) -> list[int]:
        """The cause with the lowest rank shows its bug most clearly."""
        order = [Shape.REORDERED, Shape.OUTLIVED, Shape.IN_ORDER, Shape.ALREADY_BAD]
        return [int(self.cause.verdict is Verdict.FAILED), order.index(self.cause.shape)]

    @property
    def keys(self) -> set[Hashable]:
        """Causes that share a line at fault are one bug."""
        # One bug may give a wrong output in one state, and kill the checker in the next.
        kind = _kind(self.cause) if _kind(self.cause) in ("not-durable", TORN_SECTOR, FLAKY) else ""
        depth = len(self.cause.levels)
        return {(kind, depth, frame) for frame in self.lines_at_fault} or {(kind, depth)}


def _shared_frames(one: Stack, other: Stack) -> int:
    """How many innermost frames two stacks share before they part: a helper that both call."""
    return next((i for i, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), 0)


def _at(stack: Stack) -> str:
    return place(stack[0]) if stack else "an unknown place"


def _store_text(note: _engine.StoreNote, files: Files | None) -> str:
    if files:
        details = files.effect(note.store, note.offset, note.size).details
        return details if note.size else f"{details}, already durable"
    if not note.size:
        return f"a store at {offset_text(note.offset)}, already durable"
    part = " of a longer store" if note.partly else ""
    return f"{counted(note.size, 'byte')}{part} at {offset_text(note.offset)}"


def _is_one_call(lost: _engine.StoreNote, survivor: _engine.StoreNote, files: Files | None) -> bool:
    """Whether they are the bytes and the size of one append, given that they have one stack."""
    first, second = (files and files.effect(n.store, n.offset, 0) for n in (lost, survivor))
    return bool(first and second and first.is_of_bytes and not second.is_of_bytes)


def _moment_text(moment: _engine.Moment, in_recovery: bool) -> str:
    if moment.kind == 0:
        return f"after {'recovery' if in_recovery else 'the workload'} ended"
    if moment.kind == Kind.MARKER:
        return "at the boundary of an operation"
    if moment.kind == Kind.RESIZE:
        return "before the pool changed size"
    if moment.kind == Kind.STORE and STORE_COUNT <= moment.flags & STORE_ROLE <= STORE_SIZE:
        return "during this call"
    return f"before this {event_name(moment.kind, moment.flags)} completed"


def _event_and_offset(about: _engine.StoreNote | _engine.Moment) -> tuple[int | None, int | None]:
    if isinstance(about, _engine.StoreNote):
        return about.store, about.offset
    has_offset = about.kind in (Kind.STORE, Kind.FLUSH, Kind.SYNC)
    return about.index if about.kind else None, about.offset if has_offset else None


class FindingBuilder:
    """Turns the causes of one replay into findings."""

    def __init__(
        self,
        trace: Trace,
        recovery_stacks: list[Stack],
        outputs: Outputs | None,
        timeout: float,
        rule: OutputRule | None,
        on_disk: bool,
    ) -> None:
        self._trace = trace
        self._recovery_stacks = recovery_stacks
        self._outputs = outputs
        self._timeout = timeout
        self._rule = rule
        self._on_disk = on_disk
        self._atoms = (
            "512-byte sectors"
            if on_disk or trace.info.has_whole_sectors
            else "aligned 8-byte words"
        )

    def failures(self, causes: list[_engine.Cause]) -> list[Failure]:
        """One finding for each bug."""
        groups = self._bugs([self._locate(cause) for cause in causes])
        others = [located.cause for group in groups for located in group[1:]]
        shown = [*(group[0].cause for group in groups), *others[:_VARIANT_TIMELINES_MAX]]
        drawn = dict(zip((cause.id for cause in shown), timelines(self._trace, shown), strict=True))
        return [self._failure(group, drawn) for group in groups]

    def summaries(self, causes: list[_engine.Cause]) -> dict[str, str]:
        """The summary of each bug by its fingerprint, without the cost of its timeline."""
        groups = self._bugs([self._locate(cause) for cause in causes])
        findings = (self._finding(group[0], None) for group in groups)
        return {finding.fingerprint: finding.summary for finding in findings}

    @staticmethod
    def _bugs(causes: list[_Located]) -> list[list[_Located]]:
        """The causes of each bug: the clearest first, and last those that continue another."""
        first_causes = [each for each in causes if each.cause.continues is None]
        groups = group_by_keys(first_causes, lambda each: each.keys)
        groups = [sorted(group, key=lambda each: each.rank) for group in groups]
        group_of = {id(each): group for group in groups for each in group}
        for each in causes:
            if each.cause.continues is not None:
                group_of[id(causes[each.cause.continues])].append(each)
        return groups

    def _failure(self, group: list[_Located], drawn: dict[str, Timeline]) -> Failure:
        own = [each for each in group if each.cause.continues is None]
        finding = joined(self._finding(each, drawn.get(each.cause.id)) for each in group)
        if finding.kind != FLAKY:
            others = (place(frame) for each in own for frame in each.lines_at_fault)
            finding.sources = list(dict.fromkeys([*finding.sources, *others]))
            finding.failing_states = sum(each.cause.failing_states for each in group)
        if any(each.cause.fails_without_crash for each in group):
            self._add_stored_addresses(finding)
        return Failure(
            keys=sorted({ascii(key) for each in own for key in each.keys}),
            rank=group[0].rank,
            continues=all(each.cause.shape is Shape.ALREADY_BAD for each in own),
            findings=[finding],
        )

    def _add_stored_addresses(self, finding: Finding) -> None:
        """They are a likely cause if the oracle fails with no crash at all."""
        steps = {}
        remarks = self._trace.remarks(RemarkKind.ADDRESS)
        if re.search("SIGSEGV|SIGBUS", finding.outcome or ""):
            remarks += self._trace.remarks(RemarkKind.POOL_ADDRESS)
        for remark in remarks:
            if is_users_own(self._trace.stack(remark.stack)):
                stack = self._trace.users_stack(remark.stack)
                where = offset_text(remark.first_offset)
                text = f"the pool holds an address of one process at {where}"
                steps[_at(stack)] = Step(
                    role="earlier", text=text, stack=stack, offset=remark.first_offset
                )
        shown = list(steps)[:_STEPS_PER_ROLE_MAX]
        finding.steps = [*(steps[source] for source in shown), *(finding.steps or [])]
        finding.sources = list(dict.fromkeys([*shown, *finding.sources]))

    def _whole_stack(self, number: int, in_recovery: bool) -> Stack:
        if not in_recovery:
            return self._trace.stack(number)
        return self._recovery_stacks[number - 1] if number else []

    def _stack(self, number: int, in_recovery: bool) -> Stack:
        return users_part(self._whole_stack(number, in_recovery))

    def _culprit(self, cause: _engine.Cause) -> Culprit | None:
        lost = cause.levels[-1].lost
        role: Role
        store: _engine.StoreNote | _engine.Moment
        if cause.shape is Shape.IN_ORDER and cause.survivor:
            role, store = "survived", cause.survivor
        elif lost:
            role, store = "pending" if cause.shape is Shape.ALREADY_BAD else "lost", lost[0]
        elif cause.last_durable.kind:
            role, store = "durable", cause.last_durable
        else:
            return None
        return culprit_at(role, self._whole_stack(store.stack, len(cause.levels) > 1), store.offset)

    def _locate(self, cause: _engine.Cause) -> _Located:
        in_recovery = len(cause.levels) > 1
        lost = [(note, self._stack(note.stack, in_recovery)) for note in cause.levels[-1].lost]
        survivor = self._stack(cause.survivor.stack, in_recovery) if cause.survivor else []
        helper = min((_shared_frames(stack, survivor) for _, stack in lost), default=0)
        return _Located(
            cause,
            [(note, stack[helper:]) for note, stack in lost],
            survivor[helper:],
            self._stack(cause.last_durable.stack, in_recovery),
        )

    def _finding(self, located: _Located, timeline: Timeline | None) -> Finding:
        cause = located.cause
        kind = _kind(cause)
        if kind == FLAKY:
            return Finding(
                id=cause.id,
                fingerprint=fingerprint(kind, []),
                kind=kind,
                summary=_FLAKY_SUMMARY,
                sources=[],
            )
        steps = self._steps(located)
        named = [stack[0] for stack in (*(s for _, s in located.lost), located.survivor) if stack]
        named += located.lines_at_fault
        named = named or [step.stack[0] for step in steps if step.stack]
        observed = cause.verdict is Verdict.WRONG_OUTPUT
        stage = Stage(cause.stage)
        outcome = describe_outcome(cause.status, self._timeout, stage)
        if death := _LAST_WORDS.search(cause.stderr):
            outcome += f", after {death[1].decode(errors='replace')}"
        return Finding(
            id=cause.id,
            fingerprint=fingerprint(kind, located.lines_at_fault),
            kind=kind,
            summary=self._summary(located, kind),
            sources=list(dict.fromkeys(place(frame) for frame in named)),
            steps=steps,
            outcome=None if observed else outcome,
            program=None if observed or stage is Stage.ORACLE else stage.program,
            output=quoted_output(
                b"" if observed else cause.stdout, _LAST_WORDS.sub(b"", cause.stderr)
            )
            or None,
            diff=self._diff(cause) if observed else None,
            failing_states=cause.failing_states,
            timeline=timeline,
            exit_status=os.WEXITSTATUS(cause.status) if cause.status > 0xFF else None,
            needs_no_crash=cause.fails_without_crash or None,
            culprit=self._culprit(cause),
        )

    def _steps(self, located: _Located) -> list[Step]:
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
                step.size = about.size or None if isinstance(about, _engine.StoreNote) else None
                steps.append(step)

        cause = located.cause
        for depth, level in enumerate(cause.levels):
            in_recovery = depth > 0
            files = None if in_recovery else self._trace.files
            survivor_text = _store_text(cause.survivor, files) if cause.survivor else ""
            if depth + 1 < len(cause.levels):
                for note in level.lost:
                    add(
                        "lost", _store_text(note, files), self._stack(note.stack, in_recovery), note
                    )
            else:
                if cause.survivor and cause.shape is Shape.IN_ORDER:
                    add("survived", survivor_text, located.survivor, cause.survivor)
                if cause.shape is Shape.ALREADY_BAD and located.last_durable and not located.lost:
                    text = "the last store to become durable"
                    add("survived", text, located.last_durable, cause.last_durable)
                for note, stack in located.lost:
                    add("lost", _store_text(note, files), stack, note)
                if cause.survivor and cause.shape is not Shape.IN_ORDER:
                    add("survived", survivor_text, located.survivor, cause.survivor)
            crash_stack = self._stack(level.before.stack, in_recovery)
            add("crash", _moment_text(level.before, in_recovery), crash_stack, level.before)
        return steps

    def _what_goes_wrong(self, located: _Located) -> str:
        cause = located.cause
        files = self._trace.files if len(cause.levels) == 1 else None

        def named(event: int, offset: int, stack: Stack) -> str:
            return (
                f"{files.effect(event, offset, 0).noun if files else 'the store'} at {_at(stack)}"
            )

        lost = survivor = fix = ""
        if cause.survivor:
            survivor = named(cause.survivor.store, cause.survivor.offset, located.survivor)
        if located.lost:
            note, stack = located.lost[0]
            lost = named(note.store, note.offset, stack)
            if files and self._on_disk:
                fix = f". Sync {files.effect(note.store, note.offset, 0).synced_by}"
        if cause.survivor and located.lost and note.store == cause.survivor.store:
            return f"{lost} can be torn, since only {self._atoms} are atomic"
        if cause.shape in (Shape.REORDERED, Shape.OUTLIVED):
            if (
                fix
                and cause.survivor
                and note.stack == cause.survivor.stack
                and _is_one_call(note, cause.survivor, files)
            ):
                return (
                    f"{lost} can be lost while the size that it gave the file survives, so that "
                    "the file shows zeros or older bytes"
                )
            later = survivor.replace("the ", "the later ", 1).replace("later new", "new")
            return f"{lost} can be lost while {later} survives{fix and f'{fix} between them'}"
        if cause.shape is Shape.IN_ORDER:
            return (
                f"recovery goes wrong once {survivor} has persisted, even with all "
                f"{'calls' if files else 'stores'} in program order"
            )
        if located.lost:
            return f"{lost} is not yet durable when recovery needs it{fix and f'{fix} after it'}"
        if located.last_durable:
            last = named(cause.last_durable.index, cause.last_durable.offset, located.last_durable)
            return f"recovery goes wrong with nothing lost, after {last}"
        return "recovery goes wrong before any store has become durable"

    def _summary(self, located: _Located, kind: str) -> str:
        cause = located.cause
        if kind == TORN_SECTOR:
            stack = next(stack for note, stack in located.lost if note.tears_sector)
            return (
                f"Recovery needs whole sectors, but one that {_at(stack)} writes can be torn. "
                "Only an NVDIMM in sector mode (BTT) keeps them whole."
            )
        what = self._what_goes_wrong(located)
        if len(cause.levels) > 1:
            what = f"in a crash during recovery, {what}"
        if cause.verdict is Verdict.WRONG_OUTPUT and self._rule and self._rule.failure:
            what = f"{self._rule.failure}: {what}"
        elif kind in ("not-atomic", "not-durable"):
            name = cause.operation.decode(errors="replace")
            subject = f"operation {name}" if name else "an operation"
            if kind == "not-durable":
                subject = "an operation that has returned"
            what = f"{subject} is {kind.replace('-', ' ')}: {what}"
        elif kind == "unexpected-output":
            what = f"no in-order prefix of the stores gives this output: {what}"
        return f"{what[0].upper()}{what[1:]}."

    def _diff(self, cause: _engine.Cause) -> str | None:
        kind = _kind_of_output(cause)
        if self._outputs is None or cause.printed is None:
            return None
        if self._rule:
            return self._rule.objection(cause.segment, self._outputs.text(cause.printed))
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
