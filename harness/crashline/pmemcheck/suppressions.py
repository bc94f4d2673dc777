"""The file that says which of lint's findings are known and accepted, and why."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from crashline.pmemcheck.checks import Fault, Note
from crashline.result.report import Frame
from crashline.util.errors import CrashlineError
from crashline.util.toml_file import parse_toml, read_text

_FILE_MAX_MIB = 1
_KEYS = ("kind", "function", "file", "reason")


@dataclass(frozen=True)
class Suppression:
    kind: str
    reason: str
    function: str | None = None
    file: str | None = None

    def _names(self, frame: Frame) -> bool:
        names = (frame.function, frame.function.partition("(")[0])
        path = frame.file or frame.object
        return (
            self.function is None
            or any(name == self.function or fnmatchcase(name, self.function) for name in names)
        ) and (
            self.file is None
            or fnmatchcase(path, self.file)
            or fnmatchcase(f"/{path}", "*/" + self.file.removeprefix("./"))
        )

    def covers(self, note: Note) -> bool:
        return self.kind == note.fault.kind and any(map(self._names, note.stack))

    def __str__(self) -> str:
        return " in ".join(filter(None, (self.kind, self.function, self.file)))


def _parse(entry: object) -> Suppression:
    if not isinstance(entry, dict):
        raise ValueError("is not a table. Start each with [[suppress]]")
    for key, value in entry.items():
        if key not in _KEYS:
            raise ValueError(f"has the unknown key {key!r}. Use {', '.join(_KEYS)}")
        if not isinstance(value, str) or not value.strip():
            raise ValueError(f"has no text for {key}. Give it some, in quotes")
    values = {key: value.strip() for key, value in entry.items()}
    kinds = [fault.kind for fault in Fault]
    if values.get("kind") not in kinds:
        has = f"the unknown kind {values['kind']!r}" if "kind" in values else "no kind"
        raise ValueError(f"has {has}. Give one of {', '.join(kinds)}")
    if "reason" not in values:
        raise ValueError("has no reason. Say why the finding is acceptable")
    if "function" not in values and "file" not in values:
        raise ValueError("names no function and no file. Give one, or both")
    return Suppression(**values)


def load_suppressions(path: Path) -> list[Suppression]:
    """Reads the [[suppress]] tables of a TOML file, which may hold other things too."""
    document = parse_toml(read_text(path, _FILE_MAX_MIB, "Use patterns."), path)
    entries = document.get("suppress", None if document else [])
    if not isinstance(entries, list):
        raise CrashlineError(f"{path} has no [[suppress]] table. Start each entry with that line.")
    suppressions = []
    for number, entry in enumerate(entries, 1):
        try:
            suppressions.append(_parse(entry))
        except ValueError as error:
            raise CrashlineError(f"{path}: suppression {number} {error}.") from None
    return suppressions
