"""Lints a workload or a trace, and gives the result."""

import hashlib
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from crashline.pmemcheck.checks import Checks, Fault, Note, notes_from_remarks, uses_pool_library
from crashline.pmemcheck.suppressions import Suppression
from crashline.recording.recorder import capture, data_bytes, layouts_of, set_up
from crashline.recording.restarting import each_schedule
from crashline.result.decide import decide
from crashline.result.fingerprints import fingerprint
from crashline.result.merge import merge_schedules
from crashline.result.report import Finding, Frame, Report, Step, Subject
from crashline.result.result import Conditions, Counts, Result, failures_of
from crashline.result.variants import joined
from crashline.sandbox.pools import describe_pools
from crashline.settings import Accepted, Domain, Target
from crashline.trace.files import Files
from crashline.trace.layout import name_fields
from crashline.trace.reading import Trace, offset_text
from crashline.trace.symbols import Stack, culprit_at, past_flush_helpers, place, users_part
from crashline.util.errors import CrashlineError
from crashline.util.scratch import scratch_folder
from crashline.util.terminal import counted

_CALL_PATHS_MAX = 4
_POOL_SIGNATURES = (b"PMEMOBJ\0", b"PMEMLOG\0", b"PMEMBLK\0")

# What is counted, the summary, and what the earlier stack is.
_TEXTS = {
    Fault.MISSING_FLUSH: (
        "range",
        "The store at {} is never flushed or synced, so a crash can lose it at any later time.",
        "",
    ),
    Fault.MISSING_FENCE: (
        "range",
        "The store at {} is flushed or non-temporal, but no fence of that thread follows.",
        "the flush",
    ),
    Fault.OUTSIDE_TRANSACTION: (
        "store",
        "The store at {} is to a range that was not added to a transaction, so it is not undone.",
        "the transaction began",
    ),
    Fault.OVERLAPPING_TRANSACTIONS: (
        "time",
        "The range added at {} also belongs to another open transaction.",
        "the other transaction added it",
    ),
    Fault.OPEN_TRANSACTION: ("transaction", "The transaction begun at {} never ends.", ""),
    Fault.REDUNDANT_FLUSH: (
        "time",
        "The flush at {} repeats one that is still waiting for its fence.",
        "the store",
    ),
    Fault.NEEDLESS_FLUSH: ("time", "The flush at {} has no store to write back.", ""),
    Fault.OVERWRITTEN_STORE: (
        "time",
        "The store at {} overwrites one that is not durable yet.",
        "the overwritten store",
    ),
    Fault.NEEDLESS_FENCE: ("time", "The fence at {} has no flush to complete.", ""),
    Fault.MAPPING_WITHOUT_MAP_SYNC: (
        "mapping",
        "The pool is a sparse file, mapped without MAP_SYNC, so flushes such as that at {} do not "
        "make it durable on a file system. Map it with MAP_SYNC, or call msync.",
        "",
    ),
    Fault.UNFENCED_CLFLUSH: (
        "time",
        "The clflush at {} is followed by another store with no fence between. Intel's processors "
        "keep that order, but AMD's manual wants a fence.",
        "",
    ),
    Fault.STRAY_FLUSH: (
        "line",
        "The flush at {} is of memory outside every pool. The wrong address may have been flushed.",
        "",
    ),
    Fault.STORED_ADDRESS: (
        "store",
        "The store at {} puts an address outside every pool into a pool, and it becomes durable. "
        "No other process can use it.",
        "",
    ),
    Fault.RENAMED_BEFORE_SYNC: (
        "time",
        "The call at {} gives a file a new name before the file is synced, so a crash can leave "
        "that name without the contents. Sync the file first.",
        "the write",
    ),
    Fault.UNSYNCED_NAME: (
        "name",
        "The change to a name at {} is never made durable, so a crash can undo it at any later "
        "time. Sync its folder.",
        "",
    ),
    Fault.UNSYNCED_SIZE: (
        "file",
        "The size set at {} is never made durable, so a crash can undo it at any later time. Sync "
        "the file.",
        "",
    ),
}


def _blamed(stack: Stack, is_flush_or_fence: bool) -> Stack:
    stack = users_part(stack)
    return past_flush_helpers(stack) if is_flush_or_fence else stack


def _stacks(note: Note) -> tuple[Stack, Stack]:
    stores = (Fault.OVERWRITTEN_STORE, Fault.STORED_ADDRESS)
    flushes = note.fault >= Fault.REDUNDANT_FLUSH and note.fault not in stores
    flushes &= not note.fault.is_of_files
    return (
        _blamed(note.stack, flushes),
        _blamed(note.earlier_stack, note.fault is Fault.MISSING_FENCE),
    )


def _address(note: Note) -> str:
    return f"{note.address:#x}" if note.is_virtual else offset_text(note.address)


def _extent(note: Note) -> str:
    text = counted(note.times, _TEXTS[note.fault][0])
    if note.subject:
        return note.subject if note.times == 1 else f"{text}, the first {note.subject}"
    if not note.size:
        return text
    first = f"{counted(note.size, 'byte')} at {_address(note)}"
    return first if note.times == 1 else f"{text}, the first of {first}"


def _with_subject(note: Note, files: Files) -> Note:
    if note.change:
        return note._replace(subject=files.effect_of_change(note.change).details)
    if note.size:
        return note._replace(subject=files.effect(sys.maxsize, note.address, note.size).details)
    return note


def _finding(notes: list[Note], reason: str | None) -> Finding:
    """The notes are of one fault at one source line."""
    fault = notes[0].fault
    _, summary, earlier_text = _TEXTS[fault]
    paths: dict[tuple[Frame, ...], Note] = {}
    for note in sorted(notes, key=lambda note: -note.times):
        known = paths.setdefault(key := tuple(_stacks(note)[0]), note)
        if known is not note:
            paths[key] = known._replace(times=known.times + note.times)
    steps = []
    for note in list(paths.values())[:_CALL_PATHS_MAX]:
        stack, earlier = _stacks(note)
        steps.append(Step(role="here", text=_extent(note), stack=stack))
        if note.size and not note.is_virtual:
            steps[-1].offset, steps[-1].size = note.address, note.size
        if earlier:
            steps.append(Step(role="earlier", text=earlier_text, stack=earlier))
    blamed = steps[0].stack[:1]
    where = place(blamed[0]) if blamed else f"offset {_address(notes[0])}"
    digest = hashlib.sha256(ascii((fault.kind, where, [f.function for f in blamed])).encode())
    return Finding(
        id=f"lint-{digest.hexdigest()[:12]}",
        fingerprint=fingerprint(fault.kind, blamed),
        kind=fault.kind,
        summary=summary.format(where),
        sources=[where] if blamed else [],
        steps=steps,
        count=sum(note.times for note in notes),
        reason=reason,
    )


def _with_variants(finding: Finding, notes: list[Note]) -> Finding:
    """Adds a variant for each further chain of calls, which a gate accepts one by one."""
    variants: list[Finding] = []
    for note in sorted(notes, key=lambda note: -note.times):
        variants.append(_finding([note], None) if variants else finding)
        variants[-1].culprit = culprit_at("here", note.stack, note.address)
    return joined(variants)


def result_of(
    notes: Iterable[Note], suppressions: Sequence[Suppression] = (), *, strict: bool = False
) -> Result:
    """One finding for each kind of fault at each source line."""
    groups: dict[tuple[object, ...], list[Note]] = defaultdict(list)
    unused = dict.fromkeys(suppressions)
    for note in notes:
        rules = [rule for rule in suppressions if rule.covers(note)]
        for rule in rules:
            unused.pop(rule, None)
        key = (rules[0].reason if rules else "", note.fault, *_stacks(note)[0][:1])
        groups[key].append(note)
    findings: list[Finding] = []
    advice: list[Finding] = []
    suppressed: list[Finding] = []
    for (reason, *_), group in groups.items():
        finding = _finding(group, str(reason) or None)
        if reason:
            suppressed.append(finding)
        elif group[0].fault.fails(strict=strict):
            findings.append(_with_variants(finding, group))
        else:
            advice.append(finding)
    advice.sort(key=lambda finding: -(finding.count or 0))
    return Result(
        Subject.LINT,
        failures=failures_of(findings),
        advice=advice,
        suppressed=suppressed,
        warnings=[f"The suppression of {rule} matched nothing." for rule in unused],
    )


def _refuse_unannotated(trace: Trace | None, stacks: list[Stack], checks: Checks) -> None:
    """These libraries keep volatile data in the pool, which only their annotations tell apart."""
    signatures = (checks.totals.signature, trace.native.signature if trace else b"")
    if checks.totals.registrations or not (
        any(map(uses_pool_library, stacks)) or set(signatures) & set(_POOL_SIGNATURES)
    ):
        return
    if trace and trace.info.imported_from:
        step = "A store log holds none: run `crashline lint --pool FILE -- PROGRAM` instead."
    elif trace and not trace.info.annotations:
        step = "Record it again with --annotations."
    else:
        step = "This PMDK makes none: use one built with Valgrind support, such as Debian's."
    raise CrashlineError(
        "the pool is one of libpmemobj, libpmemlog or libpmemblk, whose volatile data cannot be "
        f"told from a missing flush without their annotations. {step}"
    )


@dataclass(frozen=True)
class Linter:
    suppressions: Sequence[Suppression] = ()
    strict: bool = False
    transactions_only: bool = False
    domain: Domain | None = None
    """By default, the one that the trace was recorded for."""
    output: Path | None = None
    """Where a workload's trace is kept."""
    accepted: Sequence[Accepted] = ()
    layouts: Sequence[str] = ()
    """For a trace, in place of its own."""

    def lint(self, source: Target | Path) -> Result:
        """Lints a trace, or a workload as it runs.

        Stops at the first schedule with findings, unless a gate may accept them.
        """
        if not isinstance(source, Target) or (source.schedules or 1) == 1:
            return self._lint_once(source)
        parts = []
        with closing(each_schedule(source)) as schedules:
            for one in schedules:
                parts.append(self._lint_once(one))
                if parts[-1].findings and not self.accepted:
                    break
        return merge_schedules(parts)

    def lint_into(self, target: Target, output: Path | None = None) -> Result:
        return replace(self, output=output).lint(target)

    def _lint_once(self, source: Target | Path) -> Result:
        if not isinstance(source, Target):
            return self._lint_events(source)
        with set_up(source) as target:
            if not target.on_disk and not describe_pools(target).folders:
                return self._lint_events(target)
            # Only a whole trace says which file each event is in.
            with scratch_folder(data_bytes(Path(target.pool))) as scratch:
                trace = self.output or scratch / "trace"
                capture(replace(target, annotations=True), trace)
                result = self._lint_events(trace)
        result.conditions.trace = str(self.output.absolute()) if self.output else None
        if target.schedules:
            result.counts.schedules, result.conditions.schedule_seed = 1, target.seed
        return result

    def _lint_events(self, source: Target | Path) -> Result:
        trace = None if isinstance(source, Target) else Trace(source)
        recorded = trace.info if trace else source
        assert not isinstance(recorded, Path)
        domain = self.domain or Domain.recorded_for(recorded.on_disk, recorded.for_eadr)
        checks = Checks(domain=domain.value, transactions_only=self.transactions_only)
        if isinstance(source, Target):
            annotated = replace(source, annotations=True)
            stacks, _, remarks = capture(annotated, self.output, checks.listen_to)
            kept, seed = self.output, source.seed if source.schedules else None
            layouts = layouts_of(source, {frame: None for stack in stacks for frame in stack})
        else:
            assert trace
            layouts = trace.layouts(self.layouts)
            stacks = [trace.stack(number + 1) for number in range(len(trace.info.stacks))]
            checks.read(trace.native, trace.stack)
            remarks = trace.info.remarks
            kept, seed = source, None
        totals = checks.totals
        if totals.stores:
            _refuse_unannotated(trace, stacks, checks)

        notes = checks.notes(stacks)[0]
        if notes and trace and trace.files:
            notes = [_with_subject(note, trace.files) for note in notes]
        notes += notes_from_remarks(remarks, stacks, notes)
        result = result_of(notes, self.suppressions, strict=self.strict)
        name_fields([*result.findings, *result.advice, *result.suppressed], layouts)
        if trace and trace.info.imported_from:
            result.warnings.append(
                "A store log shows no transactions, threads or msync, and shows a non-temporal "
                "store as an ordinary one. Lint the program itself to have them checked."
            )
        elif trace and not trace.info.annotations:
            result.warnings.append(
                "The trace was recorded without --annotations, so has no transactions."
            )
        result.counts = Counts(
            stores=totals.stores,
            excused_bytes=totals.excused_bytes or None,
            schedules=None if seed is None else 1,
        )
        result.conditions = Conditions(
            domain=domain.value,
            recorded_on=trace.info.recorded_on if trace else None,
            schedule_seed=seed,
            trace=str(kept.absolute()) if kept else None,
        )
        return result


def lint(source: Target | Path, **settings: Any) -> Report:
    """The settings are those of `Linter`. Prints nothing."""
    began = time.monotonic()
    result = Linter(**settings).lint(source)
    result.seconds = time.monotonic() - began
    return decide(result).report
