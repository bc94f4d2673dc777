"""Reads TLA+ sources, and as much of a TLC configuration as is needed to say what it checks."""

import codecs
import re
from dataclasses import dataclass
from pathlib import Path

from crashline.errors import CrashlineError

_LEXEME = re.compile(r'"(?:[^"\\\n]|\\.)*"|\\\*[^\n]*|\(\*|\*\)')
_BRACKET = re.compile(r"\(\*|\*\)")
_WORD = re.compile(r'"(?:[^"\\\n]|\\.)*"|[\w!]+')
_DEADLOCK = re.compile(r"\bCHECK_DEADLOCK\s+(TRUE|FALSE)\b")
_PLURALS = {
    "CONSTANTS": "CONSTANT",
    "CONSTRAINTS": "CONSTRAINT",
    "ACTION_CONSTRAINT": "CONSTRAINT",
    "ACTION_CONSTRAINTS": "CONSTRAINT",
    "INVARIANTS": "INVARIANT",
    "PROPERTIES": "PROPERTY",
}
_KEYWORDS = {
    *_PLURALS.values(),
    *("SPECIFICATION", "INIT", "NEXT", "VIEW", "SYMMETRY", "ALIAS", "POSTCONDITION"),
}


@dataclass(frozen=True)
class Config:
    text: str
    """For TLC: without CHECK_DEADLOCK, which 2.15 does not know. Lines keep their numbers."""
    invariants: tuple[str, ...]
    properties: tuple[str, ...]
    constraints: tuple[str, ...]
    reductions: tuple[str, ...]
    """The VIEW and the SYMMETRY, under which TLC takes different states for one."""
    deadlock: bool

    @property
    def checked(self) -> tuple[str, ...]:
        return self.invariants + self.properties + (("Deadlock",) if self.deadlock else ())


def read_source(path: Path) -> str:
    """The text of a file as any editor may have saved it."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise CrashlineError(f"cannot read {path}: {error.strerror}. Check the path.") from error
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16", errors="replace")
    else:
        try:
            text = data.decode("utf-8-sig")
        except UnicodeDecodeError:
            text = data.decode("latin-1")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _blanked(text: str) -> str:
    return re.sub(r"[^\n]", " ", text)


def without_comments(text: str) -> str:
    """`text` with spaces in place of its comments, which may nest."""
    kept: list[str] = []
    position = depth = 0
    while match := (_BRACKET if depth else _LEXEME).search(text, position):
        before, lexeme = text[position : match.start()], match[0]
        is_comment = depth > 0 or lexeme.startswith(("(", "\\"))
        kept += [_blanked(before) if depth else before, _blanked(lexeme) if is_comment else lexeme]
        if lexeme == "(*":
            depth += 1
        elif depth:
            depth -= 1
        position = match.end()
    if depth:
        raise CrashlineError("a comment is never closed. End it with *).")
    return "".join(kept) + text[position:]


def parse_config(text: str) -> Config:
    bare = without_comments(text)
    switches = _DEADLOCK.findall(bare)
    bare = _DEADLOCK.sub(lambda match: _blanked(match[0]), bare)
    sections: dict[str, list[str]] = {keyword: [] for keyword in _KEYWORDS}
    current: list[str] = []
    for word in _WORD.findall(bare):
        keyword = _PLURALS.get(word, word)
        if keyword in sections:
            current = sections[keyword]
        else:
            current.append(word)
    if not sections["SPECIFICATION"] and not sections["INIT"]:
        raise CrashlineError("it names no behaviour to check. Add SPECIFICATION, or INIT and NEXT.")
    config = Config(
        text=bare + "\n",
        invariants=tuple(sections["INVARIANT"]),
        properties=tuple(sections["PROPERTY"]),
        constraints=tuple(sections["CONSTRAINT"]),
        reductions=tuple(f"{key} {name}" for key in ("VIEW", "SYMMETRY") for name in sections[key]),
        deadlock=switches[-1:] != ["FALSE"],
    )
    if not config.checked:
        raise CrashlineError("it checks nothing. Add an INVARIANT or a PROPERTY.")
    return config


def read_config(path: Path) -> Config:
    text = read_source(path)
    try:
        return parse_config(text)
    except CrashlineError as error:
        raise CrashlineError(f"{path}: {error}") from error
