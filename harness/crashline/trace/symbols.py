"""From code addresses to source lines, and which of those lines are the user's."""

import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import PurePath

from crashline.result.fingerprints import lasting_name
from crashline.result.report import Culprit, Frame, Role
from crashline.util.errors import CrashlineError

Stack = list[Frame]

_LIBRARY_OBJECT = re.compile(
    r"(libpmem(2|obj|log|blk|pool|set)?|libc|libm|libpthread|libstdc\+\+|libgcc_s|libatomic"
    r"|ld-linux-x86-64)(-[\d.]+)?\.so[.\d]*|vgpreload_.*|libcrashline-(preload|exact)\.so"
)
_LIBRARY_SOURCE = re.compile(
    r"^/usr/(local/)?(include|lib)/|/include/libpmem|/src/libpmem|/crashline\.h$"
    r"|/fs-under-test/(src|faults)/(pool\.h|persist\.h|faulty_steps\.c)$"
)
_LOCATION = re.compile(r"(.*):(\d+)(?: \(discriminator \d+\))?")


def _lines_in(path: str, addresses: Iterable[int]) -> dict[int, Stack]:
    """For each address that has line information, its function and those it was inlined into."""
    try:
        answer = subprocess.run(
            ["addr2line", "--addresses", "--functions", "--inlines", "--demangle", "--exe", path],
            input="".join(f"{address:#x}\n" for address in addresses),
            capture_output=True,
            text=True,
            errors="replace",
            env=os.environ | {"LC_ALL": "C", "DEBUGINFOD_URLS": ""},
        )
    except FileNotFoundError:
        raise CrashlineError(
            "addr2line is not on PATH. Run `sudo apt-get install binutils`."
        ) from None
    found: dict[int, Stack] = defaultdict(list)
    lines = iter(answer.stdout.split("\n"))
    address = 0
    for line in lines:
        if re.fullmatch(r"0x[0-9a-f]+", line):
            address = int(line, 16)
        elif (place := _LOCATION.fullmatch(next(lines, ""))) and place[1] != "??":
            file = os.path.normpath(place[1])
            found[address].append(Frame(function=line, object=path, file=file, line=int(place[2])))
    return found


def symbolize(raw_stacks: Sequence[Sequence[tuple[int, bytes, bytes]]]) -> list[Stack]:
    """Library code keeps just its function's name, which the recorder has looked up."""
    wanted: dict[bytes, set[int]] = defaultdict(set)
    for stack in raw_stacks:
        for address, path, _ in stack:
            if path and not _LIBRARY_OBJECT.fullmatch(PurePath(os.fsdecode(path)).name):
                wanted[path].add(address)
    lines = {path: _lines_in(os.fsdecode(path), addresses) for path, addresses in wanted.items()}

    def frames(address: int, path: bytes, function: bytes) -> Stack:
        name = function.decode(errors="replace") or f"{address:#x}"
        return lines.get(path, {}).get(address) or [
            Frame(function=name, object=path.decode(errors="replace"))
        ]

    return [[frame for raw in stack for frame in frames(*raw)] for stack in raw_stacks]


def is_library(frame: Frame) -> bool:
    return _LIBRARY_OBJECT.fullmatch(PurePath(frame.object).name) is not None


def unresolved(raw_stack: Iterable[tuple[int, bytes, bytes]]) -> Stack:
    """Functions and objects alone, which takes no time."""
    return [
        Frame(function=function.decode(errors="replace"), object=path.decode(errors="replace"))
        for _, path, function in raw_stack
    ]


def users_part(stack: Stack) -> Stack:
    """Leaves out PMDK and the system's libraries, unless nothing else is there."""
    outside = [f for f in stack if not is_library(f)]
    with_source = [f for f in outside if f.file and not _LIBRARY_SOURCE.search(f.file)]
    return with_source or outside or stack


def culprit_at(role: Role, stack: Stack, offset: int | None) -> Culprit:
    """Unlike `users_part`, it keeps the frames of other libraries that have no source lines."""
    outside = [
        frame
        for frame in stack
        if not (is_library(frame) or _LIBRARY_SOURCE.search(frame.file or ""))
        and frame.function != "_start"
    ]
    # A recursion counts once, whatever its depth.
    frames = list(dict.fromkeys(outside or stack))
    has_line = bool(frames and frames[0].file)
    return Culprit(
        role=role,
        callers=tuple(map(lasting_name, frames)),
        lines=tuple(frame.line or 0 for frame in frames) if has_line else (),
        offset=offset,
    )


def place(frame: Frame) -> str:
    """`record.c:26`, or without debug information `main (record)`."""
    if frame.file:
        return f"{PurePath(frame.file).name}:{frame.line}"
    return f"{frame.function} ({PurePath(frame.object).name or 'unknown code'})"


def place_and_function(frame: Frame) -> str:
    return f"{place(frame)} in {frame.function}" if frame.file else place(frame)


def plain_name(function: str) -> str:
    """`ns::put`, from a mangled name or one with a return type, parameters or ABI tags."""
    if function.startswith("_Z"):
        answer = subprocess.run(["c++filt", function], capture_output=True, text=True)
        function = answer.stdout.strip() or function
    name, before = re.sub(r"\(anonymous namespace\)::|\[abi:\w+\]", "", function), ""
    while name != before:
        name, before = re.sub(r"<[^<>]*>", "", name), name
    return name.partition("(")[0].rpartition(" ")[2]
