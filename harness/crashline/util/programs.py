"""Finds the programs that a user's command runs, and the scripts and libraries that they use."""

import os
import re
import shutil
import struct
import subprocess
from pathlib import Path

from crashline.util.shell import files_named

ELF_MAGIC = b"\x7fELF\2"
_PT_INTERP = 3
_SOURCE_SUFFIXES = (".so", ".py", ".sh", ".jar")
_SYSTEM_FOLDERS = ("/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/", "/bin/", "/usr/bin/")
# One command asks about a binary several times, and ldd is slow.
_with_system_libraries_only: set[object] = set()


def is_dynamic(program: str) -> bool:
    """Whether it is an x86-64 ELF program that will load a preloaded library."""
    try:
        with Path(program).open("rb") as file:
            head = file.read(4096)
        table, entry_bytes, entries = struct.unpack_from("<Q14xHH", head, 32)
        return head.startswith(ELF_MAGIC) and any(
            struct.unpack_from("<I", head, table + i * entry_bytes) == (_PT_INTERP,)
            for i in range(entries)
        )
    except (OSError, struct.error, OverflowError):
        return False


def library_and_function(check_lib: str) -> list[str]:
    """A library that is a file here gets its full path. The loader looks for any other."""
    library, _, function = check_lib.rpartition(":")
    return [str(Path(library).absolute()) if Path(library).exists() else library, function]


def _imported_by(script: Path, text: str) -> list[Path]:
    """The modules and packages beside a Python script that its import statements name."""
    statements = re.findall(r"(?m)^\s*(?:from|import)\s([^#\n]*)", text)
    beside = [script.resolve().parent / name for name in re.findall(r"\w+", " ".join(statements))]
    modules = [path.with_suffix(".py") for path in beside]
    return [*filter(Path.is_file, modules), *(it for path in beside for it in path.rglob("*.py"))]


def _used_by(program: Path) -> list[Path]:
    """The files that a script names or imports, or a binary's libraries but for the system's."""
    if str(program).startswith(_SYSTEM_FOLDERS):
        return []
    data = program.read_bytes()
    if program.suffix == ".py" or re.match(rb"#!.*python", data):
        return _imported_by(program, os.fsdecode(data))
    if not data.startswith(ELF_MAGIC):
        is_shell_script = program.suffix == ".sh" or re.match(rb"#!.*sh\b", data)
        return files_named(re.sub(r"(?m)^\s*#.*", "", os.fsdecode(data))) if is_shell_script else []
    return _own_libraries(program)


def _own_libraries(binary: Path) -> list[Path]:
    settings = (os.environ.get(name) for name in ("LD_LIBRARY_PATH", "LD_PRELOAD"))
    key = (os.path.realpath(binary), binary.stat().st_ctime_ns, *settings)
    if key in _with_system_libraries_only:
        return []
    command = [shutil.which("ldd", path=os.defpath) or "ldd", "--", str(binary.absolute())]
    listing = subprocess.run(command, capture_output=True).stdout
    libraries = map(os.fsdecode, re.findall(rb"=> (.+) \(0x", listing))
    own = [Path(path) for path in libraries if not path.startswith(_SYSTEM_FOLDERS)]
    if not own and b"not found" not in listing:
        _with_system_libraries_only.add(key)
    return own


def programs_used(*commands: str | None) -> list[Path]:
    """The programs that the commands name, by their path or through PATH, and what those use."""
    programs: dict[str, Path] = {}
    waiting = files_named(*commands)
    while waiting:
        path = waiting.pop()
        is_program = os.access(path, os.X_OK) or set(path.suffixes) & set(_SOURCE_SUFFIXES)
        if is_program and os.access(path, os.R_OK) and os.path.realpath(path) not in programs:
            programs[os.path.realpath(path)] = path
            waiting += _used_by(path)
    return list(programs.values())


def files_used(*commands: str | None) -> list[Path]:
    """Every file that the commands name, and every program that they use."""
    return [*files_named(*commands), *programs_used(*commands)]
