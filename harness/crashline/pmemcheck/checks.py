"""The engine's linear pass, and which of its notes the program's author can act on."""

import re
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from itertools import takewhile
from pathlib import PurePath
from typing import NamedTuple

from crashline import _engine
from crashline.trace.reading import Remark, RemarkKind
from crashline.trace.symbols import Stack, is_library, is_users_own, unresolved

_ADDRESS_BYTES = 8
_POOL_LIBRARY = re.compile(r"libpmem(obj|log|blk|pool)\b")
_PRIMITIVE = re.compile(r"pmemobj_x?(persist|flush|drain)(@.*)?")
# To pmemcheck, all lines of a function with such a name are one place.
_COPIER = re.compile("memcpy|memset")
_LOCK_CALL = re.compile(
    r"_*(pthread_(mutex|spin|rwlock|cond|barrier)|sem|mtx|pmemobj_\w+lock)[\w@.]*"
)


class Fault(IntEnum):
    """As in harness/engine/lint/lint.hpp."""

    MISSING_FLUSH = 0
    MISSING_FENCE = 1
    OUTSIDE_TRANSACTION = 2
    OVERLAPPING_TRANSACTIONS = 3
    OPEN_TRANSACTION = 4
    REDUNDANT_FLUSH = 5
    NEEDLESS_FLUSH = 6
    OVERWRITTEN_STORE = 7
    NEEDLESS_FENCE = 8
    MAPPING_WITHOUT_MAP_SYNC = 9
    UNFENCED_CLFLUSH = 10
    RENAMED_BEFORE_SYNC = 11
    UNSYNCED_NAME = 12
    UNSYNCED_SIZE = 13
    # These two are from the recorder's remarks.
    STRAY_FLUSH = 100
    STORED_ADDRESS = 101

    @property
    def kind(self) -> str:
        return self.name.lower().replace("_", "-")

    @property
    def costs_only_time(self) -> bool:
        return Fault.REDUNDANT_FLUSH <= self <= Fault.NEEDLESS_FENCE or self is Fault.STRAY_FLUSH

    @property
    def is_only_advice(self) -> bool:
        """Whether it does harm depends on the platform, or on what recovery does."""
        return self >= Fault.MAPPING_WITHOUT_MAP_SYNC and not self.is_of_files

    @property
    def is_of_files(self) -> bool:
        return Fault.RENAMED_BEFORE_SYNC <= self <= Fault.UNSYNCED_SIZE

    def fails(self, *, strict: bool = False) -> bool:
        return strict if self.costs_only_time else not self.is_only_advice


class Note(NamedTuple):
    """See harness/engine/lint/lint.hpp. A stack is innermost first, with the libraries' frames."""

    fault: Fault
    stack: Stack
    earlier_stack: Stack
    address: int
    size: int
    flushed: bool = False
    routine: bool = False
    transaction: int = 0
    nesting: int = 0
    earlier_address: int = 0
    earlier_size: int = 0
    earlier_transaction: int = 0
    times: int = 1
    total_size: int = 0
    change: int = 0
    is_virtual: bool = False
    """The address is one in the program's memory, and not an offset."""
    subject: str = ""
    """In a trace that follows files: what it is about, in words."""


class Totals(NamedTuple):
    stores: int
    flushes: int
    fences: int
    transactions: int
    registrations: int
    excused_bytes: int
    signature: bytes


def _library_part(stack: Stack) -> Stack:
    return list(takewhile(is_library, stack))


def is_deliberate_lock(stack: Stack) -> bool:
    """The locks inside exit, printf or malloc are fences too (P6), but nobody relies on them."""
    inside = _library_part(stack)
    if inside:
        called_by_program = len(inside) < len(stack)
        is_atomic = PurePath(inside[-1].object).name.startswith("libatomic")
        return called_by_program and (is_atomic or bool(_LOCK_CALL.fullmatch(inside[-1].function)))
    # A static program has the C library inside it, where only exit is known by its name.
    names = [frame.function for frame in stack]
    return not ("__run_exit_handlers" in names and names[0].startswith("_"))


def uses_pool_library(stack: Stack) -> bool:
    return any(_POOL_LIBRARY.match(PurePath(frame.object).name) for frame in stack)


def _is_pool_librarys_own(stack: Stack) -> bool:
    inside = _library_part(stack)
    return uses_pool_library(inside) and not _PRIMITIVE.fullmatch(inside[-1].function)


def _is_librarys_own_waste(note: Note) -> bool:
    """Time that a library wastes by itself is nothing that its caller can put right."""
    if note.fault is Fault.UNFENCED_CLFLUSH:
        return bool(_library_part(note.stack))
    if not note.fault.costs_only_time:
        return False
    inside = _library_part(note.stack)
    if inside and (
        note.routine or (note.fault is Fault.NEEDLESS_FENCE and "libpmem" not in inside[0].object)
    ):
        return True
    return _is_pool_librarys_own(note.stack) or (
        note.fault is Fault.OVERWRITTEN_STORE and _is_pool_librarys_own(note.earlier_stack)
    )


def notes_from_remarks(
    remarks: Sequence[Remark], stacks: Sequence[Stack], others: Sequence[Note]
) -> list[Note]:
    """An address that never becomes durable is among the `others`, as a missing flush or fence."""
    not_durable = [note.stack for note in others if note.fault <= Fault.MISSING_FENCE]
    notes = []
    for kind, number, offset, times in remarks:
        stack = stacks[number - 1] if 1 <= number <= len(stacks) else []
        if kind == RemarkKind.STRAY_FLUSH and not _is_pool_librarys_own(stack):
            notes.append(
                Note(Fault.STRAY_FLUSH, stack, [], offset, 0, times=times, is_virtual=True)
            )
        elif kind == RemarkKind.ADDRESS and is_users_own(stack) and stack not in not_durable:
            notes.append(Note(Fault.STORED_ADDRESS, stack, [], offset, _ADDRESS_BYTES, times=times))
    return notes


@dataclass
class Checks:
    """One pass. The fields are those of LintSettings in harness/engine/lint/lint.hpp."""

    domain: str = "adr"
    transactions_only: bool = False
    as_pmemcheck: bool = False
    keeps_stores_apart: bool = False
    ignores_instructions: bool = False
    clflush_needs_fence: bool = False
    aligns_claims: bool = False
    rewrite_window: int = 0
    listed_max: int = 0
    on_message: Callable[[bytes], None] = lambda _: None
    on_report_request: Callable[[], None] = lambda: None

    def __post_init__(self) -> None:
        self._native = _engine.Linter(self)
        self._stack: Callable[[int], Stack] = lambda _: []

    def is_deliberate(self, stack: int) -> bool:
        return stack == 0 or is_deliberate_lock(self._stack(stack))

    def listen_to(self, recording: _engine.Recording) -> None:
        self._stack = lambda number: unresolved(recording.stack(number))
        recording.add_listener(self._native)

    def read(self, trace: _engine.Trace, stack: Callable[[int], Stack]) -> None:
        self._stack = stack
        self._native.read(trace)

    @property
    def totals(self) -> Totals:
        return Totals(*self._native.totals())

    def stacks_at_fault(self, faults: Container[Fault]) -> set[int]:
        """The numbers of the only stacks that `notes` needs for these faults."""
        summed, _ = self._native.notes([])
        return {
            number
            for fault, first, earlier, *_ in summed
            if Fault(fault) in faults
            for number in (first, earlier)
        }

    def _place(self, stack: Stack) -> object:
        """Neighbouring stores from one place count as one."""
        if self.as_pmemcheck and stack and (copier := _COPIER.search(stack[0].function)):
            return (copier[0], *stack[1:])
        return tuple(stack)

    def notes(self, stacks: Sequence[Stack]) -> tuple[list[Note], list[Note]]:
        """The faults summed by their stacks, and the first `listed_max` of each kind singly."""
        numbers: dict[object, int] = {}
        places = [numbers.setdefault(self._place(stack), len(numbers)) for stack in ([], *stacks)]

        @cache
        def stack(number: int) -> Stack:
            return stacks[number - 1] if 1 <= number <= len(stacks) else []

        summed, listed = (
            [
                note
                for fault, first, earlier, *rest in raw
                if not _is_librarys_own_waste(
                    note := Note(Fault(fault), stack(first), stack(earlier), *rest)._replace(
                        is_virtual=self.as_pmemcheck
                    )
                )
            ]
            for raw in self._native.notes(places)
        )
        return summed, listed
