"""Reads a TLC configuration, and writes it out again for TLC.

TLC takes a character that it cannot read for the end of the file, and reports no error. So it
never gets the user's text, only the statements that were understood here.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from crashline.tlc.source import read_source, without_comments
from crashline.util.errors import CrashlineError

_TOKEN = re.compile(r'"(?:[^"\\\n]|\\[ntrf"\\])*"|-?\w+|<-|[=!,(){}[\]]|(\S)', re.ASCII)
_NAME = re.compile(r"\w*[A-Za-z]\w*", re.ASCII)
_CLOSING = {"(": ")", "[": "]", "{": "}"}
_PLURALS = {
    "CONSTANTS": "CONSTANT",
    "CONSTRAINTS": "CONSTRAINT",
    "ACTION_CONSTRAINTS": "ACTION_CONSTRAINT",
    "INVARIANTS": "INVARIANT",
    "PROPERTIES": "PROPERTY",
    "POSTCONDITIONS": "POSTCONDITION",
}
_TAKE_ONE_NAME = {"SPECIFICATION", "INIT", "NEXT", "VIEW", "SYMMETRY", "ALIAS", "CHECK_DEADLOCK"}
# TLC accepts TYPE and TYPE_CONSTRAINT and then ignores them. The others are experiments of its.
_UNSUPPORTED = {"TYPE", "TYPE_CONSTRAINT", "_PERIODIC", "_POSSIBLE", "_RL_REWARD"}
_KEYWORDS = {*_PLURALS, *_PLURALS.values(), *_TAKE_ONE_NAME, *_UNSUPPORTED}


@dataclass(frozen=True)
class Assignment:
    """`name = value` or `name <- value`, under CONSTANT."""

    name: str
    value: str
    is_replacement: bool
    """Whether it has `<-`, so that `value` names a definition."""
    target: str
    """The name with any arguments and module: what only one assignment can set."""
    text: str

    @staticmethod
    def of(name: str, operator: str, value: str) -> "Assignment":
        return Assignment(name, value, operator == "<-", name, f"{name} {operator} {value}")


@dataclass(frozen=True)
class Config:
    specification: str | None
    init: str | None
    next: str | None
    constants: tuple[Assignment, ...]
    invariants: tuple[str, ...]
    properties: tuple[str, ...]
    postconditions: tuple[str, ...]
    constraints: tuple[str, ...]
    action_constraints: tuple[str, ...]
    view: str | None
    symmetry: str | None
    alias: str | None
    deadlock: bool

    @property
    def checked(self) -> tuple[str, ...]:
        named = self.invariants + self.properties + self.postconditions
        return (*named, "Deadlock") if self.deadlock else named

    @property
    def all_constraints(self) -> tuple[str, ...]:
        return self.constraints + self.action_constraints

    @property
    def reductions(self) -> list[str]:
        """The VIEW and the SYMMETRY, under which TLC takes different states for one."""
        given = {"VIEW": self.view, "SYMMETRY": self.symmetry}
        return [f"{keyword} {name}" for keyword, name in given.items() if name]

    @property
    def text(self) -> str:
        """For TLC, which gets CHECK_DEADLOCK as an option since 2.15 lacks the keyword.

        The initial predicate comes last, so that TLC fails if it does stop reading early.
        """
        statements = {
            "CONSTANT": [each.text for each in self.constants],
            "INVARIANT": self.invariants,
            "PROPERTY": self.properties,
            "POSTCONDITION": self.postconditions,
            "CONSTRAINT": self.constraints,
            "ACTION_CONSTRAINT": self.action_constraints,
            "VIEW": [self.view],
            "SYMMETRY": [self.symmetry],
            "ALIAS": [self.alias],
            "NEXT": [self.next],
            "INIT": [self.init],
            "SPECIFICATION": [self.specification],
        }
        return "".join(
            f"{keyword} {item}\n" for keyword, items in statements.items() for item in items if item
        )


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = without_comments(text)
        self._tokens = _TOKEN.finditer(self._text)
        self._token = ""
        """The next one to be taken; empty at the end."""
        self._start = self._end = self._taken_end = 0
        self._take()

    def _error(self, problem: str) -> CrashlineError:
        position = self._start if self._token else self._taken_end
        line = self._text.count("\n", 0, position) + 1
        return CrashlineError(f"line {line}: {problem}")

    def _unexpected(self, expected: str) -> CrashlineError:
        found = self._token[:40] or "the end of the file"
        return self._error(f"expected {expected}, but found {found}. Correct the line.")

    def _take(self) -> str:
        taken, self._taken_end = self._token, self._end
        match = next(self._tokens, None)
        self._token = match[0] if match else ""
        if match:
            self._start, self._end = match.span()
        if match and match[1]:
            name = unicodedata.name(match[1], "a control character").lower()
            raise self._error(f"TLC would stop reading at {match[1]!r} ({name}). Take it out.")
        return taken

    def _in_statement(self) -> bool:
        return bool(self._token) and self._token not in _KEYWORDS

    def _name(self) -> str:
        if not (self._in_statement() and _NAME.fullmatch(self._token)):
            raise self._unexpected("a name")
        return self._take()

    def _bracketed(self, opening: str) -> str:
        """Takes a group in those brackets, if one is next. TLC checks what is inside."""
        if self._token != opening:
            return ""
        taken, depth = [self._take()], 1
        while depth:
            if not self._in_statement():
                raise self._unexpected(_CLOSING[opening])
            taken.append(self._take())
            depth += {opening: 1, _CLOSING[opening]: -1}.get(taken[-1], 0)
        return "".join(taken)

    def _assignment(self) -> Assignment:
        start, name = self._start, self._name()
        while self._token == "!":
            name += self._take() + self._name()
        arguments = self._bracketed("(")
        if self._token not in ("=", "<-"):
            raise self._unexpected(f"= or <- after {name}")
        is_replacement = self._take() == "<-"
        module = self._bracketed("[")
        if not self._in_statement():
            raise self._unexpected(f"a value for {name}")
        value = self._bracketed("{") or self._take()
        text = self._text[start : self._taken_end]
        return Assignment(name, value, is_replacement, module + name + arguments, text)

    def _set(self, constants: dict[str, Assignment]) -> None:
        new = self._assignment()
        if (old := constants.setdefault(new.target, new)).value != new.value:
            raise CrashlineError(
                f"it has both {old.text} and {new.text}, and TLC would use only one. "
                "Take the other out."
            )

    def parse(self) -> Config:
        constants: dict[str, Assignment] = {}
        lists: dict[str, list[str]] = {keyword: [] for keyword in _PLURALS.values()}
        single: dict[str, str] = {}
        while self._token:
            keyword = _PLURALS.get(self._token, self._token)
            if keyword not in _KEYWORDS:
                raise self._unexpected("a keyword such as INVARIANT")
            if keyword in _UNSUPPORTED:
                raise self._error(f"{keyword} would not be checked. Take it out.")
            if keyword in single:
                raise self._error(f"{keyword} is given twice. Take one out.")
            self._take()
            if keyword == "CHECK_DEADLOCK" and self._token not in ("TRUE", "FALSE"):
                raise self._unexpected("TRUE or FALSE")
            if keyword in _TAKE_ONE_NAME:
                single[keyword] = self._name()
                continue
            while self._in_statement():
                if keyword == "CONSTANT":
                    self._set(constants)
                else:
                    lists[keyword].append(self._name())
        return Config(
            specification=single.get("SPECIFICATION"),
            init=single.get("INIT"),
            next=single.get("NEXT"),
            constants=tuple(constants.values()),
            invariants=tuple(dict.fromkeys(lists["INVARIANT"])),
            properties=tuple(lists["PROPERTY"]),
            postconditions=tuple(lists["POSTCONDITION"]),
            constraints=tuple(lists["CONSTRAINT"]),
            action_constraints=tuple(lists["ACTION_CONSTRAINT"]),
            view=single.get("VIEW"),
            symmetry=single.get("SYMMETRY"),
            alias=single.get("ALIAS"),
            deadlock=single.get("CHECK_DEADLOCK") != "FALSE",
        )


def parse_config(text: str) -> Config:
    config = _Parser(text).parse()
    if not (config.specification or config.init):
        raise CrashlineError("it names no behaviour to check. Add SPECIFICATION, or INIT and NEXT.")
    if not config.checked:
        raise CrashlineError("it checks nothing. Add an INVARIANT or a PROPERTY.")
    return config


def _read(path: Path, parse: Callable[[str], Config]) -> Config:
    text = read_source(path)
    try:
        return parse(text)
    except CrashlineError as error:
        raise CrashlineError(f"{path}: {error}") from error


def read_config(path: Path) -> Config:
    return _read(path, parse_config)


def parse_statements(text: str) -> Config:
    """Unlike a model's configuration, it need name no behaviour and no check."""
    return _Parser(text).parse()


def read_statements(path: Path | None) -> Config:
    return _read(path, parse_statements) if path else parse_statements("")


def with_constants(config: Config, assignments: Iterable[str]) -> Config:
    """Each is a value of --constant, and takes the place of any that the configuration has."""
    constants = {each.target: each for each in config.constants}
    for text in assignments:
        try:
            given = parse_statements(f"CONSTANT {text}")
        except CrashlineError:
            given = None
        if not given or len(given.constants) != 1 or given.constants[0].text != text.strip():
            raise CrashlineError(
                f"--constant {text} is not one assignment. Write it as in a .cfg, like Size=2."
            )
        constants[given.constants[0].target] = given.constants[0]
    return replace(config, constants=tuple(constants.values()))
