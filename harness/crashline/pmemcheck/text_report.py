"""pmemcheck's report as text: writing ours in its form, and reading a real one."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from crashline.pmemcheck.checks import Fault, Note
from crashline.pmemcheck.importing import parse_frame
from crashline.result.report import Frame
from crashline.trace.symbols import Stack


@dataclass(frozen=True)
class _Section:
    counted: str
    heading: str | None
    faults: tuple[Fault, ...]
    names_earlier_store: bool = False


# Scripts search for these words, so they are pmemcheck's.
_SECTIONS = (
    _Section(
        "stores not made persistent",
        "Stores not made persistent properly:",
        (Fault.MISSING_FLUSH, Fault.MISSING_FENCE),
    ),
    _Section(
        "stores made without adding to transaction",
        "Stores made without adding to transactions:",
        (Fault.OUTSIDE_TRANSACTION,),
    ),
    _Section(
        "overlapping regions registered in different transactions",
        "Overlapping regions:",
        (Fault.OVERLAPPING_TRANSACTIONS,),
    ),
    _Section("active transactions", None, (Fault.OPEN_TRANSACTION,)),
    _Section(
        "redundantly flushed stores",
        "Stores flushed multiple times:",
        (Fault.REDUNDANT_FLUSH,),
        True,
    ),
    _Section("unnecessary flushes", None, (Fault.NEEDLESS_FLUSH,)),
    _Section(
        "overwritten stores",
        "Overwritten stores before they were made persistent:",
        (Fault.OVERWRITTEN_STORE,),
        True,
    ),
)
_COUNT_LINE = re.compile(r"Number of ([a-z ]+): ([0-9]{1,18})$")
_FRAME_LINE = re.compile(r"(?:\[\d+\]('?))? *(?:at|by) (0x[0-9A-Fa-f]+: .*)")
_FIELD = re.compile(r"(\w+): (0x[0-9a-f]{1,16}|[0-9]{1,20}|[A-Z]+)")


def frame_text(address: int, frame: Frame) -> str:
    function = "???" if frame.function.startswith("0x") else frame.function
    where = f"{PurePath(frame.file).name}:{frame.line}" if frame.file else f"in {frame.object}"
    return f"0x{address:X}: {function} ({where})"


def _item(
    number: int, section: _Section, note: Note, frames: Callable[[Stack], list[str]]
) -> Iterator[str]:
    def stack_lines(label: str, stack: Stack) -> Iterator[str]:
        for depth, text in enumerate(frames(stack) or ["0x0: ???"]):
            yield f"   by {text}" if depth else f"{label}   at {text}"

    yield from stack_lines(
        f"[{number}] ", note.earlier_stack if section.names_earlier_store else note.stack
    )
    extent = f"\tAddress: {note.address:#x}\tsize: {note.size}"
    if note.fault is Fault.OPEN_TRANSACTION:
        yield f"\ttx_id: {note.transaction}\t nesting: {note.nesting}"
    elif note.fault is Fault.OVERLAPPING_TRANSACTIONS:
        yield f"{extent}\ttx_id: {note.transaction}"
        yield "   First registered here:"
        yield from stack_lines(f"[{number}]'", note.earlier_stack)
        yield (
            f"\tAddress: {note.earlier_address:#x}\tsize: {note.earlier_size}"
            f"\ttx_id: {note.earlier_transaction}"
        )
    elif note.fault in (Fault.OUTSIDE_TRANSACTION, Fault.NEEDLESS_FLUSH):
        yield extent
    else:
        yield f"{extent}\tstate: {'FLUSHED' if note.flushed else 'DIRTY'}"


def report_lines(
    summed: Sequence[Note], listed: Sequence[Note], frames: Callable[[Stack], list[str]]
) -> Iterator[str]:
    """All but the line of the error summary."""
    for section in _SECTIONS:
        ours = [note for note in summed if note.fault in section.faults]
        is_first = section is _SECTIONS[0]
        if not (ours or is_first):
            continue
        count = sum(note.times for note in ours)
        if not is_first:
            yield ""
        yield f"Number of {section.counted}: {count}"
        if ours and section.heading:
            yield section.heading
        items = [note for note in listed if note.fault in section.faults]
        for number, note in enumerate(items):
            yield from _item(number, section, note, frames)
        if len(items) < count:
            yield f"... and {count - len(items)} more"
        if ours and is_first:
            yield f"Total memory not made persistent: {sum(note.total_size for note in ours)}"


def _note(section: _Section, stack: Stack, details: str) -> Note:
    values = dict(_FIELD.findall(details))
    flushed = values.get("state") == "FLUSHED"
    address, size = values.get("Address", ""), values.get("size", "")
    return Note(
        section.faults[-1 if flushed else 0],
        stack,
        [],
        int(address, 16) if address.startswith("0x") else 0,
        int(size) if size.isdigit() else 0,
        flushed,
        is_virtual=True,
    )


def parse_report(lines: Iterable[str]) -> list[Note] | None:
    """The notes of one process's last report, or None if there is no whole one."""
    sections = {section.counted: section for section in _SECTIONS}
    notes: list[Note] = []
    section, stack, is_earlier, is_whole = None, Stack(), False, False
    for raw in lines:
        line = re.sub(r"^==[\d:. ]+== ", "", raw.rstrip("\r\n"))
        if (count := _COUNT_LINE.search(line[-200:])) and count[1] in sections:
            section = sections[count[1]]
            if section is _SECTIONS[0]:
                notes, is_whole = [], False
        elif section and (frame := _FRAME_LINE.fullmatch(line)):
            if frame[1] is not None:
                stack, is_earlier = [], bool(frame[1])
            stack.append(parse_frame(frame[2]))
        elif section and line.startswith("\t") and is_earlier and notes:
            notes[-1] = notes[-1]._replace(earlier_stack=stack)
        elif section and line.startswith("\t"):
            notes.append(_note(section, stack, line))
        elif total := re.fullmatch(r"ERROR SUMMARY: ([0-9]{1,18}) errors", line):
            section, is_whole = None, int(total[1]) == len(notes)
    return notes if is_whole else None
