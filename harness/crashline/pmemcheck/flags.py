"""The command line of `valgrind --tool=pmemcheck`."""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path

from crashline.util.errors import CrashlineError
from crashline.util.terminal import note

# Valgrind's own, which mean nothing here: there is no error manager and no debugger.
_IGNORED = re.compile(
    r"-[vs]|--verbose|--(suppressions|gen-suppressions|read-var-info|vgdb[\w-]*|error-markers"
    r"|keep-debuginfo|soname-synonyms|sigill-diagnostics|allow-mismatched-debuginfo"
    r"|fair-sched|error-limit|time-stamp|demangle|track-fds|show-below-main|fullpath-after"
    r"|child-silent-after-fork|default-suppressions|show-error-list)(=.*)?"
)
_PASSED_ON = re.compile(
    r"--(trace-children(-skip(-by-arg)?)?|max-threads|main-stacksize|max-stackframe|smc-check"
    r"|sim-hints|run-(libc|cxx)-freeres|valgrind-stacksize)=.+"
)
_LIMITS = {"error_exitcode": (0, 255), "log_stores_stacktraces_depth": (1, 500)}


@dataclass
class Flags:
    """A field is a flag, with pmemcheck's default."""

    mult_stores: bool = False
    indiff: int = 0
    flush_check: bool = False
    flush_align: bool = False
    tx_only: bool = False
    isa_rec: bool = True
    expect_fence_after_clflush: bool = False
    log_stores: bool = False
    log_stores_stacktraces: bool = False
    log_stores_stacktraces_depth: int = 1
    print_summary: bool = True
    error_summary: bool = True
    error_exitcode: int = 0
    num_callers: int = 12
    read_inline_info: bool = False
    command_line_only: bool = False
    log_fd: int = 2
    log_file: str = ""
    tool: str = "pmemcheck"
    valgrind: str = ""


@dataclass
class Invocation:
    flags: Flags = field(default_factory=Flags)
    quiet: bool = False
    asks_version: bool = False
    given: list[str] = field(default_factory=list)  # those that a real pmemcheck takes
    for_valgrind: list[str] = field(default_factory=list)
    program: list[str] = field(default_factory=list)

    def log_path(self, pid: int) -> str:
        def expand(match: re.Match[str]) -> str:
            if match[1] and match[1] not in os.environ:
                raise CrashlineError(f"--log-file names {match[1]}, which is not set. Set it.")
            return (
                os.environ[match[1]] if match[1] else {"%p": str(pid), "%n": "1"}.get(match[0], "%")
            )

        return re.sub(r"%[pn%]|%q\{(\w+)\}", expand, self.flags.log_file)


def _value(name: str, text: str) -> bool | int | str:
    flag, default = "--" + name.replace("_", "-"), getattr(Flags, name)
    if isinstance(default, bool):
        if text not in ("yes", "no"):
            raise CrashlineError(f"{flag} is {text!r}. Give {flag}=yes or {flag}=no.")
        return text == "yes"
    if isinstance(default, int):
        low, high = _LIMITS.get(name, (0, 2**31 - 1))
        if not re.fullmatch(r"[0-9]{1,10}", text) or not low <= int(text) <= high:
            raise CrashlineError(f"{flag} is {text!r}. Give {flag}=N, from {low} to {high}.")
        return int(text)
    if not text or (name == "tool" and text != default):
        raise CrashlineError(f"{flag} is {text!r}. Give {flag}={default or 'PATH'}.")
    return text


_FIELDS = {"--" + each.name.replace("_", "-"): each.name for each in fields(Flags)}


def _apply(call: Invocation, word: str) -> None:
    if for_one_tool := re.fullmatch(r"--([\w-]+):(.+)", word):
        if for_one_tool[1] == Flags.tool:
            _apply(call, f"--{for_one_tool[2]}")
        return
    flag, _, text = word.partition("=")
    if flag in _FIELDS:
        setattr(call.flags, _FIELDS[flag], _value(_FIELDS[flag], text))
    elif word in ("-q", "--quiet"):
        call.quiet = True
    elif word == "--version":
        call.asks_version = True
    elif _PASSED_ON.fullmatch(word):
        call.for_valgrind.append(word)
    elif not _IGNORED.fullmatch(word):
        raise CrashlineError(
            f"pmemcheck has no flag {flag} here. `crashline pmemcheck --help` lists them."
        )


def _read_rc(path: Path) -> str:
    """Like Valgrind, it passes over a file that another user could have written."""
    try:
        status = path.stat()
        if status.st_uid == os.geteuid() and not status.st_mode & stat.S_IWOTH and path.is_file():
            return path.read_text(encoding="utf-8-sig", errors="surrogateescape")
    except OSError:
        return ""
    note(f"crashline: warning: {path} was not read: it must be a file that only you can write.")
    return ""


def _default_flags() -> Iterator[tuple[str, str]]:
    """Each flag with where it is from, in Valgrind's order. A later one wins."""
    home = Path(os.environ.get("HOME", "."), ".valgrindrc")
    sources = {
        str(home): _read_rc(home),
        "VALGRIND_OPTS": os.environ.get("VALGRIND_OPTS", ""),
    }
    if Path.cwd() != home.parent.resolve():
        sources["./.valgrindrc"] = _read_rc(Path(".valgrindrc"))
    for source, text in sources.items():
        # Valgrind chooses its tool before it reads these.
        yield from ((source, word) for word in text.split() if not word.startswith("--tool="))


def parse_command_line(arguments: Sequence[str]) -> Invocation:
    """As under Valgrind, the first word that is no flag is the program."""
    call, words = Invocation(program=list(arguments)), []
    while call.program and call.program[0].startswith("-"):
        word = call.program.pop(0)
        if word == "--":
            break
        if word == "--valgrind" and call.program:
            word += f"={call.program.pop(0)}"
        words.append(word)
    for source, word in () if "--command-line-only=yes" in words else _default_flags():
        try:
            _apply(call, word)
        except CrashlineError as error:
            raise CrashlineError(f"in {source}: {error}") from None
    call.flags.valgrind = ""  # no file chooses what is run
    for word in words:
        _apply(call, word)
    call.given = [word for word in words if not word.startswith("--valgrind=")]
    if not (call.program or call.asks_version):
        raise CrashlineError("there is no program. Put its command after the flags.")
    return call
