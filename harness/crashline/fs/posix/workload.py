"""Workload files, as spec/fs-workloads.md defines them."""

import codecs
import difflib
import os
import re
import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path

from crashline.util.errors import CrashlineError

FILE_BYTES_MAX = 4 << 20
DESCRIPTORS_MAX = 16
PROCESSES_MAX = 3
DEFAULT_VOLUME_BYTES = 256 << 10
_VOLUME_BYTES = range(64 << 10, (8 << 20) + 1, 4096)
_TEXT_BYTES_MAX = 1 << 20
_CALLS_MAX = 5000
_PATH_BYTES_MAX = 2000

SIGNATURES = {
    "create": "PATH",
    "mkdir": "PATH",
    "unlink": "PATH",
    "rmdir": "PATH",
    "rename": "PATH PATH",
    "link": "PATH PATH",
    "symlink": "TARGET PATH",
    "clone": "PATH PATH",
    "chmod": "PATH MODE",
    "chown": "PATH ID ID",
    "utimens": "PATH SECONDS",
    "stat": "PATH",
    "open": "PATH @N",
    "close": "@N",
    "write": "FILE OFFSET LENGTH",
    "append": "FILE LENGTH",
    "truncate": "FILE SIZE",
    "fallocate": "FILE OFFSET LENGTH",
    "punch": "FILE OFFSET LENGTH",
    "read": "FILE",
    "fsync": "FILE",
    "su": "ID",
    "remount": "",
}
_RANGES = {
    "MODE": range(0o10000),
    "ID": range(1 << 31),
    "SECONDS": range(1 << 32),
    "OFFSET": range(FILE_BYTES_MAX + 1),
    "SIZE": range(FILE_BYTES_MAX + 1),
    "LENGTH": range(1, FILE_BYTES_MAX + 1),
}


@dataclass(frozen=True)
class Call:
    verb: str
    paths: tuple[str, ...] = ()
    numbers: tuple[int, ...] = ()
    descriptor: int = 0
    setup: bool = False
    """No crash is placed in it."""
    process: int = 0
    """From 1, in a workload of several."""

    def __str__(self) -> str:
        words = ["setup"] if self.setup else []
        if self.process:
            words.append(f"{self.process}:")
        words.append(self.verb)
        for path in self.paths:
            like_descriptor = path.startswith("@") and SIGNATURES[self.verb].startswith("FILE")
            words.append(shlex.quote(f"./{path}" if like_descriptor else path))
        if self.descriptor:
            words.append(f"@{self.descriptor}")
        words += [f"{n:o}" if self.verb == "chmod" else str(n) for n in self.numbers]
        return " ".join(words)


@dataclass(frozen=True)
class Workload:
    calls: tuple[Call, ...]
    volume_bytes: int = DEFAULT_VOLUME_BYTES
    name: str = ""
    from_file: bool = field(default=False, compare=False)
    """Generated ones have calls that fail on purpose; in a file that is more likely a slip."""

    def __str__(self) -> str:
        """As a file that reads back the same."""
        lines = list(map(str, self.calls))
        if self.volume_bytes != DEFAULT_VOLUME_BYTES:
            lines.insert(0, f"volume {self.volume_bytes >> 10}K")
        return "".join(f"{line}\n" for line in lines)


def _shown(word: str) -> str:
    return repr(word if len(word) <= 40 else f"{word[:40]}...")


def _number(kind: str, word: str) -> int:
    if kind == "MODE":
        if not re.fullmatch(r"0?[0-7]{1,4}", word):
            raise ValueError(f"{_shown(word)} is not a mode. Give one in octal, such as 644.")
        return int(word, 8)
    match = re.fullmatch(r"([0-9]{1,12})([KM]?)", word.upper(), re.ASCII)
    if not match:
        raise ValueError(f"{_shown(word)} is not a number. Give one such as 100 or 8K.")
    number = int(match[1]) << 10 * " KM".index(match[2] or " ")
    allowed = _RANGES.get(kind, _VOLUME_BYTES)
    if number not in allowed:
        step = ", in steps of 4K" if allowed is _VOLUME_BYTES else ""
        raise ValueError(
            f"{kind} {word} is out of range. Give {allowed[0]} to {allowed[-1]}{step}."
        )
    return number


def _path(kind: str, word: str) -> str:
    path = word if kind == "TARGET" or word == "." else word.removeprefix("./")
    names = path.split("/")
    if len(os.fsencode(path)) > _PATH_BYTES_MAX or any(len(os.fsencode(n)) > 255 for n in names):
        raise ValueError(f"a name has at most 255 bytes, and a path {_PATH_BYTES_MAX}. Shorten it.")
    dots = kind != "TARGET" and path != "." and {".", ".."} & set(names)
    if "" in names or dots or re.search(r"[\x00-\x1f]", path):
        raise ValueError(
            f"{_shown(word)} is not a plain path. Give one from the volume's root, such as A/foo."
        )
    return path


def _descriptor(word: str) -> int:
    if not re.fullmatch(r"@[0-9]{1,2}", word) or not 1 <= int(word[1:]) <= DESCRIPTORS_MAX:
        raise ValueError(f"{_shown(word)} is not a descriptor. Give @1 to @{DESCRIPTORS_MAX}.")
    return int(word[1:])


def _call(words: list[str]) -> Call:
    setup = words[0].lower() == "setup"
    if setup:
        words = words[1:]
    process = 0
    if words and (match := re.fullmatch(r"([0-9]{1,3}):", words[0])):
        process, words = int(match[1]), words[1:]
        if setup or not 1 <= process <= PROCESSES_MAX:
            raise ValueError(
                f"processes are 1 to {PROCESSES_MAX}, and set-up has none. Correct it."
            )
    if not words:
        raise ValueError("the call is missing. Add one, such as `create foo`.")
    verb = words[0].lower()
    if verb not in SIGNATURES:
        near = difflib.get_close_matches(verb[:40], SIGNATURES, 1)
        advice = f"Did you mean {near[0]}?" if near else f"Use one of {', '.join(SIGNATURES)}."
        raise ValueError(f"there is no call {_shown(words[0])}. {advice}")
    kinds = SIGNATURES[verb].split()
    if len(words) != 1 + len(kinds):
        raise ValueError(
            f"the arguments do not fit. Write `{verb} {SIGNATURES[verb]}".strip() + "`."
        )
    paths, numbers, descriptor = [], [], 0
    for kind, word in zip(kinds, words[1:], strict=True):
        if kind == "@N" or (kind == "FILE" and word.startswith("@")):
            descriptor = _descriptor(word)
        elif kind in _RANGES:
            numbers.append(_number(kind, word))
        else:
            paths.append(_path(kind, word))
    in_volume = paths[1:] if verb == "symlink" else paths
    if "." in in_volume and verb not in ("chmod", "chown", "utimens", "fsync"):
        raise ValueError(f"{verb} cannot take the root. Name something in it.")
    if "OFFSET" in kinds and sum(numbers) > FILE_BYTES_MAX:
        raise ValueError(f"a file has at most {FILE_BYTES_MAX} bytes. Use a smaller offset.")
    return Call(verb, tuple(paths), tuple(numbers), descriptor, setup, process)


def _words(line: str) -> list[str]:
    """A `#` starts a comment only at the start of a word, as in the shell."""
    code = re.match(r"""(?:[^\s'"\\]|\\.|'[^']*'|"(?:\\.|[^"\\])*"|\s(?!#))*""", f" {line}")
    assert code
    if line[code.end() - 1 :][:1] in ("'", '"', "\\") and code.end():
        raise ValueError("a quote or a backslash is left open. Close it.")
    if re.search(r"[^\S \t]|[\u2018\u2019\u201c\u201d]", re.sub(r"'[^']*'", "", code[0])):
        raise ValueError("it has a curly quote or an unusual space. Use plain ones.")
    return shlex.split(code[0])


def parse_call(line: str) -> Call:
    return _call(_words(line))


def parse(text: str, name: str) -> Workload:
    calls: list[Call] = []
    volume_bytes = None
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        try:
            if len(line) > 4 * _PATH_BYTES_MAX:
                raise ValueError("the line is too long. Shorten it.")
            words = _words(line)
            if words and words[0].lower() == "volume":
                if calls or volume_bytes or len(words) != 2:
                    raise ValueError("`volume SIZE` comes once, before all calls. Move it there.")
                volume_bytes = _number("the volume's size", words[1])
            elif words:
                calls.append(_call(words))
            if len(calls) > _CALLS_MAX:
                raise ValueError(f"a workload has at most {_CALLS_MAX} calls. Split it.")
        except ValueError as error:
            raise CrashlineError(f"{name}, line {number}: {error}") from None
    if all(call.setup for call in calls):
        raise CrashlineError(f"{name} has no call to crash in. Add one, such as `create foo`.")
    return Workload(tuple(calls), volume_bytes or DEFAULT_VOLUME_BYTES, name)


def load(path: Path) -> Workload:
    try:
        with path.open("rb") as file:
            data = file.read(_TEXT_BYTES_MAX + 1)
    except OSError as error:
        raise CrashlineError(f"cannot read {path}: {error.strerror}. Check the path.") from error
    if len(data) > _TEXT_BYTES_MAX:
        raise CrashlineError(f"{path} is larger than 1 MiB, the limit for a workload. Split it.")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise CrashlineError(f"{path}, line {line}: it is not UTF-8. Save it as that.") from None
    return replace(parse(text, str(path)), from_file=True)
