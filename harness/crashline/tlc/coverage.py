"""Which actions a specification has, and which of them TLC took.

TLC's own `-coverage` inlines every operator before it starts, and does not get through the
protocols. The labels on the edges of the state graph give the same answer.
"""

import re
from pathlib import Path

from crashline.tlc.source import read_source, without_comments

_EDGE = re.compile(rb'-?\d+ -> -?\d+ \[label="(\w+)')
_EXTENDS = re.compile(r"^EXTENDS\s+(\w+(?:\s*,\s*\w+)*)", re.MULTILINE)
_DEFINITION = re.compile(r"^(\w+)(?:\([^)]*\))? ==(.*?)(?=^\S|\Z)", re.MULTILINE | re.DOTALL)
_QUANTIFIER = re.compile(r"\\E \w+ \\in \w+ :")
_APPLICATION = re.compile(r"[\s(]*(\w+)(?:\([\w, ]*\))?[\s)]*")


def fired_actions(graph: Path) -> frozenset[str]:
    """The labels in a file written by `-dump dot,actionlabels`."""
    with graph.open("rb") as lines:
        return frozenset(match[1].decode() for line in lines if (match := _EDGE.match(line)))


def modules_of(module: Path) -> list[Path]:
    """The module, then those in its folder that it extends."""
    modules = [module]
    for path in modules:
        for names in _EXTENDS.findall(without_comments(read_source(path))):
            extended = (path.with_name(f"{name.strip()}.tla") for name in names.split(","))
            modules += [other for other in extended if other.exists() and other not in modules]
    return modules


def _definitions(module: Path) -> dict[str, str]:
    texts = (without_comments(read_source(path)) for path in modules_of(module))
    return {name: body for text in texts for name, body in _DEFINITION.findall(text)}


def declared_actions(module: Path) -> frozenset[str]:
    """What `Next` is a disjunction of, followed through every definition that is only that."""
    definitions = _definitions(module)

    def leaves(name: str) -> set[str]:
        body = _QUANTIFIER.sub("", definitions.get(name, ""))
        matches = [_APPLICATION.fullmatch(part) for part in body.split("\\/") if part.strip()]
        if not matches or not all(matches):
            return {name}
        return {leaf for match in matches if match for leaf in leaves(match[1])}

    return frozenset(leaves("Next"))
