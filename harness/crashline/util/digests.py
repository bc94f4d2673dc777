"""Digests that tell whether two machines or two shards work on the same input and programs."""

import hashlib
import os
import re
import struct
import subprocess
from contextlib import suppress
from pathlib import Path

from crashline.util.shell import files_named

_PT_LOAD = _EXECUTABLE = 1
_ELF = b"\x7fELF\2"
_SOURCE_SUFFIXES = (".so", ".py", ".sh", ".jar")
_SYSTEM_FOLDERS = ("/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/", "/bin/", "/usr/bin/")


def installed_version() -> str:
    from importlib.metadata import version

    return version("crashline")


def digest(*things: object) -> str:
    """Of the contents of files and the `repr` of all else, and of crashline's version."""
    total = hashlib.sha256(installed_version().encode())
    for thing in things:
        if isinstance(thing, Path):
            with thing.open("rb") as file:
                while block := file.read(1 << 20):
                    total.update(block)
        else:
            total.update(ascii(thing).encode() + b"\0")
    return total.hexdigest()[:32]


def code_of(path: Path) -> bytes:
    """A digest of what an ELF file loads, but for its headers and build id, so that two builds of
    one source agree. Of any other file, a digest of all."""
    data = path.read_bytes()
    with suppress(struct.error, OverflowError):
        table, entry_bytes, entries = struct.unpack_from("<Q14xHH", data, 32)
        starts = (table + n * entry_bytes for n in range(entries if data.startswith(_ELF) else 0))
        segments = [struct.unpack_from("<IIQ16xQ", data, start) for start in starts]
        loaded = [(at, size, flags) for kind, flags, at, size in segments if kind == _PT_LOAD]
        parts = [data[at : at + size] for at, size, flags in loaded if at or flags & _EXECUTABLE]
        data = b"".join(parts) or data
    return hashlib.sha256(data).digest()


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
    if not data.startswith(_ELF):
        is_shell_script = program.suffix == ".sh" or re.match(rb"#!.*sh\b", data)
        return files_named(re.sub(r"(?m)^\s*#.*", "", os.fsdecode(data))) if is_shell_script else []
    listing = subprocess.run(["ldd", "--", program.absolute()], capture_output=True).stdout
    libraries = map(os.fsdecode, re.findall(rb"=> (.+) \(0x", listing))
    return [Path(path) for path in libraries if not path.startswith(_SYSTEM_FOLDERS)]


def programs_digest(command: str) -> str:
    """Of the programs that a command runs, by their path or through PATH, and of what they use."""
    programs: dict[str, bytes] = {}
    waiting = files_named(command)
    while waiting:
        path = waiting.pop()
        is_program = os.access(path, os.X_OK) or set(path.suffixes) & set(_SOURCE_SUFFIXES)
        if is_program and os.access(path, os.R_OK) and os.path.realpath(path) not in programs:
            programs[os.path.realpath(path)] = code_of(path)
            waiting += _used_by(path)
    return digest(*sorted(programs.values()))
