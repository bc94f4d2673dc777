"""Reads the text of TLA+ modules and TLC configurations."""

import codecs
import re
from pathlib import Path

from crashline.util.errors import CrashlineError

_MAX_BYTES = 64 << 20
_LEXEME = re.compile(r'"(?:[^"\\\n]|\\.)*"|\\\*[^\n]*|\(\*|\*\)')
_BRACKET = re.compile(r"\(\*|\*\)")


def read_source(path: Path) -> str:
    """The text of a file as any editor may have saved it."""
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise CrashlineError(f"cannot read {path}: {error.strerror}. Check the path.") from error
    if len(data) > _MAX_BYTES:
        raise CrashlineError(
            f"{path} is larger than {_MAX_BYTES >> 20} MiB, the limit for a module or a "
            "configuration. Check the path."
        )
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
