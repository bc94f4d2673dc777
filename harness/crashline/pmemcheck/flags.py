"""The command line of `valgrind --tool=pmemcheck`."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, fields

from crashline.util.errors import CrashlineError

# Valgrind's own, which mean nothing here: there is no error manager and no debugger.
_IGNORED = re.compile(
    r"-v|--verbose|--(suppressions|gen-suppressions|read-inline-info|read-var-info|vgdb[\w-]*"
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
    log_fd: int = 2
    log_file: str = ""
    tool: str = "pmemcheck"
    valgrind: str = ""


@dataclass
class Invocation:
    flags: Flags = field(default_factory=Flags)
    quiet: bool = False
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


def parse_command_line(arguments: Sequence[str]) -> Invocation:
    """As under Valgrind, the first word that is no flag is the program."""
    result = Invocation()
    names = {"--" + each.name.replace("_", "-"): each.name for each in fields(Flags)}
    rest = list(arguments)
    while rest and rest[0].startswith("-") and (word := rest.pop(0)) != "--":
        flag, equals, text = word.partition("=")
        is_ours = flag == "--valgrind"
        if flag in names:
            text = rest.pop(0) if is_ours and not equals and rest else text
            setattr(result.flags, names[flag], _value(names[flag], text))
        elif word in ("-q", "--quiet"):
            result.quiet = True
        elif _PASSED_ON.fullmatch(word):
            result.for_valgrind.append(word)
        elif not _IGNORED.fullmatch(word):
            raise CrashlineError(
                f"pmemcheck has no flag {flag} here. `crashline pmemcheck --help` lists them."
            )
        if not is_ours:
            result.given.append(word)
    if not rest:
        raise CrashlineError("there is no program. Put its command after the flags.")
    result.program = rest
    return result
