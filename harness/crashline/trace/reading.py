"""A trace file as Python sees it: the kinds of event, and the text that goes with them."""

import json
import os
import struct
from collections.abc import Sequence
from enum import IntEnum, IntFlag
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, NonNegativeInt, model_validator

from crashline import _engine
from crashline.result.report import Frame
from crashline.settings import Nvdimm
from crashline.trace.files import Files
from crashline.trace.layout import Layout
from crashline.trace.symbols import Stack, users_part
from crashline.util.errors import CrashlineError


class Kind(IntEnum):
    STORE = 1
    FLUSH = 2
    FENCE = 3
    SYNC = 4
    RESIZE = 5
    MARKER = 7
    DEATH = 8
    MAP = 9
    UNMAP = 10
    ANNOTATION = 128
    UNFENCED_END = 129
    LOAD = 130
    LEFT_OPEN = 131
    STEP = 140


_NAMES: dict[int, tuple[str, ...]] = {
    Kind.FLUSH: ("clflush", "clflushopt", "clwb"),
    Kind.FENCE: ("sfence", "mfence", "locked instruction"),
    Kind.SYNC: ("msync", "fsync", "synchronous write", "sync"),
    Kind.RESIZE: ("resize", "create", "remove"),
    Kind.MARKER: ("marker", "begin", "end"),
    Kind.DEATH: ("exit", "killed"),
    Kind.UNFENCED_END: ("thread ends unfenced",),
    Kind.LOAD: ("load",),
    Kind.STEP: ("step",),
    Kind.LEFT_OPEN: ("thread leaves open", "process leaves open"),
    Kind.MAP: ("map",),
    Kind.UNMAP: ("unmap",),
    Kind.ANNOTATION: (
        "register",
        "volatile",
        "set clean",
        "tx begin",
        "tx end",
        "tx add",
        "tx remove",
        "tx join",
        "tx leave",
        "tx ignore",
    ),
}
_STORE_NAMES = {1: "non-temporal store", 2: "kernel store", 4: "atomic store"}
STORE_JOINED = 8
STORE_ROLE = 0x70
STORE_COUNT, STORE_NAME, STORE_SIZE = 0x10, 0x20, 0x30
"""The roles of the stores that stand for a change to a file."""
STORE_APPENDED = 0x40
"""That of bytes past their file's size."""
_ROLE_NAMES = {STORE_COUNT: "count of changes", STORE_NAME: "name", STORE_SIZE: "size"}


def event_name(kind: int, flags: int) -> str:
    if kind == Kind.STORE:
        name = _STORE_NAMES.get(flags & ~STORE_JOINED & ~STORE_ROLE, "store")
        return _ROLE_NAMES.get(flags & STORE_ROLE, name)
    return _NAMES[kind][flags] if flags < len(_NAMES.get(kind, ())) else f"event {kind}"


def split_mark(payload: bytes) -> tuple[str, tuple[int, ...]]:
    """The name and the integers of a marker or a step."""
    name, _, integers = payload.partition(b"\0")
    return name.decode(errors="replace"), struct.unpack_from(f"<{len(integers) // 8}q", integers)


def mark_text(name: str, integers: Sequence[int]) -> str:
    """`push`, or `push(7, 1)`."""
    return f"{name}({', '.join(map(str, integers))})" if integers else name


def offset_text(offset: int) -> str:
    """Of an offset from the engine: `0x40`, or `0x40 of pool 2`."""
    pool, within = divmod(offset, _engine.POOL_SPAN_BYTES)
    return f"{within:#x} of pool {pool + 1}" if pool else f"{within:#x}"


class PoolNames(BaseModel):
    path: str
    given: str
    alias: str | None = None
    poolset: NonNegativeInt | None = None
    is_folder: bool | None = None


class PoolSet(BaseModel):
    path: str
    given: str
    text: str


class Change(IntFlag):
    """What the workload did to a file that is not a pool."""

    CONTENTS = 1
    NAME = 2
    """It was created or removed."""
    TREE = 4
    """It was renamed or linked, and so was all that lies beneath it."""
    STATUS = 8
    XATTRS = 16
    CONSUMED = 32
    """It is a pipe, socket or terminal, and was read under --schedules. Never in a trace."""


class SideFiles(BaseModel):
    changed: list[tuple[str, NonNegativeInt]] = []
    """Each path, with the sum of its `Change` flags."""
    folder: str | None = None
    """The workload's working folder."""
    period_ns: tuple[int, int] | None = None
    """When the recording began and ended, by the clock of file times."""


class Printed(BaseModel):
    """The standard output of the workload."""

    text: str = ""
    marks: list[tuple[NonNegativeInt, NonNegativeInt]] = []
    """In order: once so many events had happened, so many bytes had been printed."""
    is_complete: bool = True

    @staticmethod
    def of(text: bytes, marks: list[tuple[int, int]]) -> "Printed":
        return Printed(text=text.decode("latin-1"), marks=marks)

    @property
    def bytes(self) -> bytes:
        return self.text.encode("latin-1")

    @model_validator(mode="after")
    def _is_consistent(self) -> "Printed":
        ends = [*self.marks, (2**64 - 1, len(self.bytes))]
        if any(a > c or b > d for (a, b), (c, d) in pairwise(ends)):
            raise ValueError("the marks of the output are out of order")
        return self


class RemarkKind(IntEnum):
    STRAY_FLUSH = 0
    ADDRESS = 1
    """The store put an address of its process, outside every pool, into a pool."""
    POOL_ADDRESS = 2
    """Likewise an address within a pool, which lasts only if the pool is always mapped there."""


class Remark(NamedTuple):
    """Something that one stack did, and that no event shows."""

    kind: int
    stack: NonNegativeInt
    first_offset: NonNegativeInt
    """For a stray flush it is the address."""
    times: NonNegativeInt


class TraceInfo(BaseModel):
    """The INFO chunk of spec/trace-format.md."""

    pools: list[PoolNames]
    poolsets: list[PoolSet] = []
    volatile: list[str] = []
    side_files: SideFiles | None = None
    schedule_seed: int | None = None
    on_disk: bool = False
    for_eadr: bool = False
    workload: list[str] = []
    server: list[str] | None = None
    printed: Printed | None = None
    remarks: list[Remark] = []
    avx512_objects: list[str] = []
    annotations: bool = False
    imported_from: str | None = None
    recorded_on: str | None = None
    kernel: str | None = None
    layouts: list[Layout] | None = None
    frames: list[Frame] = []
    stacks: list[list[NonNegativeInt]] = []

    @model_validator(mode="after")
    def _is_consistent(self) -> "TraceInfo":
        if any(number >= len(self.frames) for stack in self.stacks for number in stack):
            raise ValueError("a stack names a frame that is not there")
        files: list[PoolNames | PoolSet] = [*self.pools, *self.poolsets]
        entries = [*self.volatile, *(pool.alias for pool in self.pools if pool.alias is not None)]
        paths = [*entries, *(file.path + file.given for file in files)]
        if self.side_files:
            paths += [path for path, _ in self.side_files.changed]
        if any(b"\0" in os.fsencode(path) for path in paths):
            raise ValueError("a path has a NUL in it")
        # A replay removes files at these paths within a scratch folder, so none may lead out of it.
        if any(
            not text.startswith("/") or {"", ".", ".."} & {*text[1:].split("/")} for text in entries
        ):
            raise ValueError("a path is not absolute and plain")
        if any(not folder.is_absolute() or ".." in folder.parts for folder in self.folders):
            raise ValueError("a folder's path is not absolute and plain")
        if {pool.poolset for pool in self.pools} - {None} != set(range(len(self.poolsets))):
            raise ValueError("the poolsets and their parts do not match")
        return self

    @property
    def commands(self) -> list[str]:
        """The words of the workload and of its server."""
        return [*self.workload, *(self.server or [])]

    @property
    def has_whole_sectors(self) -> bool:
        return self.recorded_on == Nvdimm.SECTOR.label

    @property
    def folders(self) -> list[Path]:
        """The pools that are."""
        return [Path(pool.path) for pool in self.pools if pool.is_folder]

    def set_stacks(self, stacks: list[Stack]) -> None:
        numbers: dict[Frame, int] = {}
        self.stacks = [[numbers.setdefault(f, len(numbers)) for f in stack] for stack in stacks]
        self.frames = list(numbers)

    def encode(self) -> bytes:
        return json.dumps(self.model_dump(exclude_none=True), separators=(",", ":")).encode()


class Trace:
    """An opened trace. Its checksums have been verified."""

    def __init__(self, path: Path) -> None:
        if path.exists() and not path.is_file():
            raise CrashlineError(f"{path} is not a regular file. Name a trace file.")
        self.native = _engine.Trace(os.fsencode(path))
        try:
            self.info = TraceInfo.model_validate(json.loads(self.native.info))
            if len(self.info.pools) != len(self.native.pool_bytes):
                raise ValueError("the pools and their names do not match")
        except (ValueError, RecursionError) as error:
            raise CrashlineError(
                f"{path} is corrupt: its symbols cannot be read. Copy or record it again."
            ) from error

    def layouts(self, options: Sequence[str] = ()) -> list[Layout]:
        """Those that the values of --layout name, or without any those that were recorded."""
        recorded = self.info.layouts or []
        if not options or list(options) == [layout.name for layout in recorded]:
            return recorded
        from crashline.trace.dwarf import programs_among, read_layouts

        period = self.info.side_files and self.info.side_files.period_ns
        for program in map(Path, programs_among(self.info.frames)):
            if period and program.exists() and program.stat().st_mtime_ns > period[1]:
                raise CrashlineError(
                    f"{program} has changed since the recording, so its types may not be the "
                    "trace's. Record again with --layout, which keeps the type in the trace."
                )
        return read_layouts(options, self.info.frames, len(self.info.pools))

    @cached_property
    def files(self) -> Files | None:
        """None if each pool is one file, whose name and size do not crash."""
        if (tree := self.native.tree) is None:
            return None
        return Files(self.native, tree, [pool.given for pool in self.info.pools])

    def place_of(self, offset: int) -> tuple[int, int] | None:
        """The pool that has an offset of the image, and the offset in its file."""
        pool, within = divmod(offset, _engine.POOL_SPAN_BYTES)
        in_file = self.files.offset_in_file(offset) if self.files else within
        return None if in_file is None else (pool, in_file)

    def stack(self, number: int) -> Stack:
        if not 1 <= number <= len(self.info.stacks):
            return []
        return [self.info.frames[frame] for frame in self.info.stacks[number - 1]]

    def remarks(self, kind: RemarkKind) -> list[Remark]:
        return [remark for remark in self.info.remarks if remark.kind == kind]

    def users_stack(self, number: int) -> Stack:
        return users_part(self.stack(number))
