"""Putting a pool's path for `{pool}` in users' commands, so that it stays one word of text."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

PLACEHOLDER = "{pool}"

_SHELLS = {"sh", "ash", "bash", "dash", "ksh", "zsh"}
_TOKEN = re.compile(r"\{pool\}|\$\(|\\.|.", re.DOTALL)
_NEEDS_SHELL = re.compile(r"[|&;<>()$`*?\[#~{!\n]|^\s*\w+=")


def fill_script(script: str, path: str) -> str:
    """Quotes `path` to suit the quotes that each placeholder stands in, if any."""
    open_quotes = [""]
    pieces = []
    for token in _TOKEN.findall(script):
        inside = open_quotes[-1]
        if token == PLACEHOLDER:
            quote = inside if inside in ("'", '"') else ""
            # Leave the user's quotes, write the path in our own, and go back in.
            pieces.append(quote + shlex.quote(path) + quote)
            continue
        pieces.append(token)
        if inside == "'":
            if token.endswith("'"):
                open_quotes.pop()
        elif token == inside or (token == ")" and inside == "("):
            open_quotes.pop()
        elif token == "$(" or (token == "(" and inside != '"'):
            open_quotes.append("(")
        elif token in ("'", '"') and inside != '"':
            open_quotes.append(token)
    return "".join(pieces)


def fill_arguments(arguments: Sequence[str], path: str) -> list[str]:
    """Arguments need no quoting, except the script that follows a shell's `-c`."""
    filled = []
    for number, argument in enumerate(arguments):
        is_script = (
            number >= 2
            and re.fullmatch(r"-[a-z]*c[a-z]*", arguments[number - 1])
            and any(Path(earlier).name in _SHELLS for earlier in arguments[:number])
        )
        filled.append(
            fill_script(argument, path) if is_script else argument.replace(PLACEHOLDER, path)
        )
    return filled


def plain_words(script: str) -> list[str] | None:
    """The script's words, if it uses nothing of the shell but quotes."""
    if _NEEDS_SHELL.search(script):
        return None
    try:
        return shlex.split(script) or None
    except ValueError:
        return None
