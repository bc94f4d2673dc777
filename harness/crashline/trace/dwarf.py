"""Reads the types of --layout from a program's debug information."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path, PurePath
from typing import Any

from elftools.common.exceptions import DWARFError, ELFError
from elftools.dwarf.die import DIE
from elftools.dwarf.dwarf_expr import DWARFExprParser
from elftools.dwarf.enums import ENUM_DW_ATE
from elftools.elf.elffile import ELFFile

from crashline.result.report import Frame
from crashline.trace.layout import DataType, Layout, Member
from crashline.util.errors import CrashlineError

_OPTION = re.compile(
    r"\s*(?:(?P<keyword>struct|class|union)\s+)?(?P<name>[^@]*?)\s*"
    r"(?:@\s*(?P<offset>0x[0-9a-fA-F]{1,10}|0|[1-9][0-9]{0,11})\s*)?"
)
_COMPOUNDS = ("DW_TAG_structure_type", "DW_TAG_class_type", "DW_TAG_union_type")
_SCOPES = ("DW_TAG_namespace", *_COMPOUNDS)
_ALIASES = {
    f"DW_TAG_{name}"
    for name in ("typedef", "const_type", "volatile_type", "restrict_type", "atomic_type")
}
_SIGNED = (ENUM_DW_ATE["DW_ATE_signed"], ENUM_DW_ATE["DW_ATE_signed_char"])
_POINTER_BYTES = 8


def _attribute(entry: DIE, name: str, default: Any = None) -> Any:
    attribute = entry.attributes.get(f"DW_AT_{name}")
    return default if attribute is None else attribute.value


def _name(entry: DIE) -> str:
    return str(_attribute(entry, "name", b"").decode(errors="replace"))


def _beneath_aliases(entry: DIE) -> DIE:
    while True:
        if "DW_AT_signature" in entry.attributes:
            entry = entry.get_DIE_from_attribute("DW_AT_signature")
        elif entry.tag in _ALIASES and "DW_AT_type" in entry.attributes:
            entry = entry.get_DIE_from_attribute("DW_AT_type")
        else:
            return entry


def _type_of(entry: DIE) -> DataType:
    return _data_type(_beneath_aliases(entry.get_DIE_from_attribute("DW_AT_type")))


def _length(dimension: DIE) -> int:
    count, last = _attribute(dimension, "count"), _attribute(dimension, "upper_bound", -1)
    # GCC writes the bound of an array of no elements as -1 without its sign.
    return int(count) if count is not None else (last + 1) % 2**64


def _array(entry: DIE) -> DataType:
    array = _type_of(entry)
    for dimension in reversed(list(entry.iter_children())):
        length, element = _length(dimension), array.model_copy(update={"is_open": False})
        array = DataType(
            size=length * element.size,
            is_open=length == 0,
            element=element,
            stride=max(element.size, 1),
        )
    return array


def _member(entry: DIE) -> Member:
    data_type, offset = _type_of(entry), _attribute(entry, "data_member_location", 0)
    if isinstance(offset, list):  # before DWARF 4 it is an expression that adds a constant
        offset = DWARFExprParser(entry.cu.structs).parse_expr(offset)[0].args[0]
    if bits := _attribute(entry, "bit_size"):
        first_bit = _attribute(entry, "data_bit_offset")
        if first_bit is None:  # before DWARF 5 bits are counted from the top of their word
            word_bytes = _attribute(entry, "byte_size", data_type.size)
            first_bit = 8 * (offset + word_bytes) - _attribute(entry, "bit_offset", 0) - bits
        offset = first_bit // 8
        data_type = DataType(size=(first_bit + bits + 7) // 8 - offset)
    return Member(name=_name(entry), offset=offset, type=data_type)


def _has_a_fixed_place(entry: DIE) -> bool:
    """Static members and virtual base classes have none."""
    is_data = entry.tag in ("DW_TAG_member", "DW_TAG_inheritance")
    return is_data and not (_attribute(entry, "declaration") or _attribute(entry, "virtuality"))


def _compound(entry: DIE) -> DataType:
    members = [_member(child) for child in entry.iter_children() if _has_a_fixed_place(child)]
    # An empty base class would otherwise overlap the first member.
    members = [each for each in members if each.name or each.type.members]
    is_union = entry.tag == "DW_TAG_union_type"
    if not is_union:
        members.sort(key=lambda member: member.offset)
        for member in members[:-1]:
            member.type = member.type.model_copy(update={"is_open": False})
    members = [each for each in members if each.type.size or each.type.is_open]
    return DataType(
        size=_attribute(entry, "byte_size", 0),
        is_open=any(member.type.is_open for member in members),
        is_union=is_union,
        members=members,
    )


def _data_type(entry: DIE) -> DataType:
    if entry.tag == "DW_TAG_array_type":
        return _array(entry)
    if entry.tag in _COMPOUNDS:
        return _compound(entry)
    if entry.tag == "DW_TAG_enumeration_type" and "DW_AT_type" in entry.attributes:
        return _type_of(entry)
    return DataType(
        size=_attribute(entry, "byte_size", _POINTER_BYTES),
        is_signed=_attribute(entry, "encoding") in _SIGNED,
    )


def _definitions(scope: DIE, name: str, tags: Collection[str]) -> Iterator[DIE]:
    """`name` may begin with namespaces and classes, as in `store::Queue`."""
    for child in scope.iter_children():
        own = _name(child)
        if own == name and child.tag in tags:
            if not _attribute(defined := _beneath_aliases(child), "declaration"):
                yield defined
        elif child.tag in _SCOPES and name.startswith(f"{own}::"):
            yield from _definitions(child, name.removeprefix(f"{own}::"), tags)
        elif child.tag == "DW_TAG_namespace" and not own:
            yield from _definitions(child, name, tags)


@cache
def _type_in(
    program: str, name: str, tags: tuple[str, ...], files: frozenset[str]
) -> DataType | None:
    """Two source files may give one name to different types, so `files` are searched first."""
    try:
        with ELFFile.load_from_path(program) as elf:
            units = [unit.get_top_DIE() for unit in elf.get_dwarf_info().iter_CUs()]
            units.sort(key=lambda unit: PurePath(_name(unit)).name not in files)
            found = (entry for unit in units for entry in _definitions(unit, name, tags))
            return next(map(_data_type, found), None)
    except (OSError, ELFError, DWARFError, KeyError, TypeError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise CrashlineError(
            f"--layout cannot read the debug information of {program}: {cause}. Build it with -g, "
            "and give --layout to `crashline record`, which keeps the type in the trace."
        ) from error


def _layout(option: str, frames: Collection[Frame]) -> Layout:
    given = _OPTION.fullmatch(option)
    if not given or not given["name"]:
        raise CrashlineError(
            f"--layout {option!r} is not TYPE or TYPE@OFFSET. Write it like 'struct root@0x1000'."
        )
    tags = _COMPOUNDS if given["keyword"] else (*_COMPOUNDS, "DW_TAG_typedef")
    files = frozenset(PurePath(frame.file).name for frame in frames if frame.file)
    programs = programs_among(frames)
    for program in programs:
        data_type = _type_in(program, given["name"], tags, files)
        if data_type and (data_type.members or data_type.element):
            return Layout(name=option, offset=int(given["offset"] or "0", 0), type=data_type)
    where = " or ".join(Path(program).name for program in programs) or "the workload"
    raise CrashlineError(
        f"--layout {option}: the debug information of {where} defines no such struct, class, "
        "union or array. Check the name, and that the program uses the type and is built with -g."
    )


def programs_among(frames: Iterable[Frame]) -> list[str]:
    """The programs and libraries that have debug information."""
    return list(dict.fromkeys(frame.object for frame in frames if frame.file))


def read_layouts(options: Sequence[str], frames: Collection[Frame], pools: int) -> list[Layout]:
    """The types are looked for in the programs that `frames` are in."""
    if len(options) > pools:
        raise CrashlineError(
            "there are more --layout than pools. Give at most one for each, in the same order."
        )
    return [_layout(option, frames) for option in options]
