"""Putting paths for `{pool}`, `{pool2}`... in users' commands, so that each stays one word."""

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from crashline.util.errors import CrashlineError

PLACEHOLDER = re.compile(r"\{pool([1-9][0-9]{0,3})?\}")

_SHELLS = {"sh", "ash", "bash", "dash", "ksh", "zsh"}
# These pass text on, and succeed whatever it says.
_FILTERS = {
    *("awk", "cat", "column", "cut", "fold", "gawk", "gzip", "head", "less", "logger", "mawk"),
    *("more", "nl", "sed", "sort", "tac", "tail", "tee", "tr", "ts", "uniq", "wc", "xz", "zstd"),
}
_TOKEN = re.compile(r"\{pool(?:[1-9][0-9]{0,3})?\}|\$\(|\\.|.", re.DOTALL)
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
_NEEDS_SHELL = re.compile(r"[|&;<>()$`*?\[#~{!\n]|^\s*\w+=")


def placeholder(number: int) -> str:
    """Of the pool with this number, counted from 0."""
    return f"{{pool{number + 1}}}" if number else "{pool}"


def _path_for(found: re.Match[str], paths: Sequence[str]) -> str:
    if (number := int(found[1] or 1)) > len(paths):
        raise CrashlineError(
            f"{found[0]} stands for nothing: --pool was given {len(paths)} of {number} times. "
            "Add the pool; a poolset counts as one."
        )
    return paths[number - 1]


def fill_script(script: str, *paths: str) -> str:
    """Quotes each path to suit the quotes that its placeholder stands in, if any."""
    open_quotes = [""]
    pieces = []
    for token in _TOKEN.findall(script):
        inside = open_quotes[-1]
        if found := PLACEHOLDER.fullmatch(token):
            quote = inside if inside in ("'", '"') else ""
            # Leave the user's quotes, write the path in our own, and go back in.
            pieces.append(quote + shlex.quote(_path_for(found, paths)) + quote)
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


def _is_script(arguments: Sequence[str], number: int) -> bool:
    """Whether that argument follows a shell's `-c`."""
    return (
        number >= 2
        and re.fullmatch(r"-[a-z]*c[a-z]*", arguments[number - 1]) is not None
        and any(Path(earlier).name in _SHELLS for earlier in arguments[:number])
    )


def fill_arguments(arguments: Sequence[str], *paths: str) -> list[str]:
    """Arguments need no quoting, except the script that follows a shell's `-c`."""
    return [
        fill_script(argument, *paths)
        if _is_script(arguments, number)
        else PLACEHOLDER.sub(lambda found: _path_for(found, paths), argument)
        for number, argument in enumerate(arguments)
    ]


def plain_words(script: str) -> list[str] | None:
    """The script's words, if it uses nothing of the shell but quotes."""
    if _NEEDS_SHELL.search(script):
        return None
    try:
        return shlex.split(script) or None
    except ValueError:
        return None


def script_words(script: str) -> list[str]:
    """A command line that runs the script, with a shell only if it needs one."""
    words = plain_words(script)
    return words if words and shutil.which(words[0]) else ["/bin/sh", "-c", script]


def _sets_own_status(program: str, arguments: str) -> bool:
    ways = {"awk": r"\bexit\b", "sed": r"[qQ] ?[1-9]", "sort": r"\s(-[a-zA-Z]*[cC]|--check)"}
    way = ways.get(program[-3:] if program.endswith("awk") else program)
    return way is not None and re.search(rf"{way}|\s-f\s", arguments) is not None


def closing_filter(script: str) -> str | None:
    """The `tee` or the like that ends the script's last pipeline, and so gives it the status 0."""
    if "pipefail" in script:
        return None
    unquoted = _QUOTED.sub(lambda quoted: "_" * len(quoted[0]), script)
    # A pipeline in `$(...)` gives the script text, and not its status.
    end = r"[\s;)}]*$" if "$(" not in unquoted else r"[\s;}]*$"
    last = re.search(rf"(?<!\|)\|&?\s*(?:\S*/)?(\w+)((?:\s(?:>&|[^|&;)`\n])*)?){end}", unquoted)
    if last:
        hides = last[1] in _FILTERS and not _sets_own_status(last[1], script[slice(*last.span(2))])
        return last[1] if hides else None
    with suppress(ValueError):
        words = shlex.split(script)
        if not re.search(r"[|&;\n]", unquoted):
            inner = [word for number, word in enumerate(words) if _is_script(words, number)]
            return closing_filter(inner[0]) if inner else None
    return None


def workload_words(text: str, where: str = "the workload") -> list[str]:
    """No shell reads a workload, so `a && b` would run only `a`."""
    try:
        unquoted = _QUOTED.sub("", text.strip())
        if syntax := re.search(r"[|&;<>$`*\n]", unquoted):
            raise ValueError(f"it has the shell's {syntax[0]!r}, and no shell runs it")
        return shlex.split(text)
    except ValueError as error:
        raise CrashlineError(
            f'{where}: {error}. Write it as a list, or as ["sh", "-c", "..."].'
        ) from None


def files_named(*commands: str | None) -> list[Path]:
    """The regular files that these commands or arguments name, by their path or through PATH."""
    words: list[str] = []
    for command in filter(None, commands):
        words += [command, *re.split(r"""[\s'"`|&;()<>:=]+""", command)]
        with suppress(ValueError):
            words += shlex.split(command)
    names = [word for word in dict.fromkeys(words) if word and "\0" not in word]
    paths = (path for name in names for path in (name, shutil.which(name)) if path)
    return [Path(path) for path in dict.fromkeys(paths) if os.path.isfile(path)]  # noqa: PTH113 (Path.is_file may raise)
