"""The committed file of accepted findings, and of the level that each check has reached."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomlkit

from crashline.settings import Accepted, Level
from crashline.util.errors import CrashlineError
from crashline.util.options import parse_value
from crashline.util.scratch import atomic_output
from crashline.util.toml_file import read_text, read_toml, refuse_unknown_keys

VERSION = 1
_TABLES = ("exhaustive", "failing_workloads", "levels")
_HEADING = f"""\
# What `crashline gate` accepts and what it holds each check to. Commit this file.
version = {VERSION}
"""


@dataclass
class Baseline:
    accepted: list[Accepted] = field(default_factory=list)
    exhaustive: dict[str, list[str]] = field(default_factory=dict)
    """For each check that was exhaustive, the workloads of a campaign that were not."""
    failing_workloads: dict[str, int] = field(default_factory=dict)
    """For each campaign with accepted findings, how many of its workloads fail."""
    levels: dict[str, Level] = field(default_factory=dict)
    """For each check that was not exhaustive, the level that it reached."""


def _values(value: object, scalar: type, where: str) -> list[Any]:
    """One value stands for a list of it."""
    values = value if isinstance(value, list) else [value]
    return [parse_value(each, scalar, where) for each in values]


def _accepted(entry: object, where: str) -> Accepted:
    if not isinstance(entry, dict):
        raise CrashlineError(f"{where}is not a table. Start each with [[accepted]].")
    refuse_unknown_keys(entry, Accepted.__annotations__, where)
    texts = {
        key: parse_value(entry.get(key, ""), str, where + key).strip()
        for key in ("check", "fingerprint", "summary", "reason")
    }
    for key in ("check", "fingerprint", "reason"):
        if not texts[key]:
            raise CrashlineError(f"{where}{key} is missing or empty. Give it.")
    return Accepted(
        **texts,
        callers=tuple(_values(entry.get("callers", []), str, f"{where}callers")),
        lines=tuple(_values(entry.get("lines", []), int, f"{where}lines")),
        offset=parse_value(entry["offset"], int, f"{where}offset") if "offset" in entry else None,
    )


def _exceptions(value: object, where: str) -> list[str]:
    if value is True:
        return []
    if not isinstance(value, dict):
        raise CrashlineError(
            f"{where} is neither true nor {{except = [...]}}. Give one, or no line."
        )
    refuse_unknown_keys(value, ["except"], f"{where}.")
    return _values(value.get("except", []), str, f"{where}.except")


def _level(value: object, where: str) -> Level:
    names = [level.value for level in Level]
    if value not in names:
        raise CrashlineError(f"{where} is not a level. Give one of {', '.join(names[1:])}.")
    return Level(value)


def load_baseline(path: Path) -> Baseline:
    document = read_toml(path) if path.exists() else {}
    version = document.get("version", VERSION)
    if parse_value(version, int, f"{path}: version") != VERSION:
        raise CrashlineError(
            f"{path} has version {version}, and this release reads {VERSION}. Upgrade crashline."
        )
    refuse_unknown_keys(document, ["version", *Baseline.__annotations__], f"{path}: ")
    entries = document.get("accepted", [])
    exhaustive, failing, levels = tables = [document.get(key, {}) for key in _TABLES]
    if not (isinstance(entries, list) and all(isinstance(table, dict) for table in tables)):
        raise CrashlineError(
            f"{path} has a wrong heading. Write [[accepted]], [exhaustive], [levels] and "
            "[failing_workloads]."
        )
    for name, count in failing.items():
        parse_value(count, int, f"{path}: failing_workloads.{name}")
    return Baseline(
        [_accepted(entry, f"{path}: accepted entry {n}: ") for n, entry in enumerate(entries, 1)],
        {name: _exceptions(v, f"{path}: exhaustive.{name}") for name, v in exhaustive.items()},
        failing,
        {name: _level(value, f"{path}: levels.{name}") for name, value in levels.items()},
    )


def _writable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _written(value: int | Level | list[str]) -> object:
    if isinstance(value, Level):
        return value.value
    if isinstance(value, int):
        return value
    listing = tomlkit.inline_table()
    listing["except"] = tomlkit.item(list(map(_writable, value))).multiline(True)
    return listing if value else True


def _fields(entry: Accepted) -> dict[str, object]:
    texts = ("check", "fingerprint", "summary", "reason")
    return {key: _writable(getattr(entry, key)) for key in texts} | _place(entry)


def _place(entry: Accepted) -> dict[str, object]:
    callers = [_writable(name) for name in entry.callers]
    place = {"callers": callers, "lines": list(entry.lines), "offset": entry.offset}
    return {key: value for key, value in place.items() if value not in (None, [])}


def update_baseline(
    path: Path, old: Baseline, edits: Mapping[int, Accepted | None], new: Baseline
) -> None:
    """Edits the file that `old` was read from, so that its comments stay.

    `edits` gives entries of `old`, by their index, a new place in the code; None removes one. `new`
    has the entries to add, and the tables as they are to be.
    """
    text = read_text(path) if path.exists() else _HEADING
    document: Any = tomlkit.parse(text.replace("\r\n", "\n"))
    document.setdefault("version", VERSION)
    for key in _TABLES:
        before, after = getattr(old, key), getattr(new, key)
        for name in before.keys() - after.keys():
            del document[key][name]
        for name, value in after.items():
            if value != before.get(name):
                document.setdefault(key, tomlkit.table())[name] = _written(value)
    for number in sorted(edits, reverse=True):
        if edited := edits[number]:
            document["accepted"][number].update(_place(edited))
        else:
            del document["accepted"][number]
    for entry in new.accepted:
        document.setdefault("accepted", tomlkit.aot()).append(_fields(entry))
    with atomic_output(path) as partial:
        newline = "\r\n" if "\r\n" in text else "\n"
        partial.write_text(tomlkit.dumps(document), encoding="utf-8", newline=newline)
