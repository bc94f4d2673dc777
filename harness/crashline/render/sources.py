"""Finds the source files that a report names, on this machine and in its repository."""

import os
from functools import cache
from pathlib import Path, PurePath
from textwrap import dedent

from crashline.result.report import Finding, Frame, Step

# A report or a trace may come from anywhere, and its page is passed on: it must not be able to
# have just any file quoted.
_SOURCE_SUFFIXES = frozenset(
    {".c", ".h", ".cc", ".cpp", ".cxx", ".c++", ".hh", ".hpp", ".hxx", ".inl", ".ipp", ".tcc"}
    | {".rs", ".go", ".zig", ".s", ".asm", ".f", ".f90", ".tla"}
)
_SOURCE_MAX_BYTES = 4 << 20
_LINE_MAX_CHARACTERS = 200
_CONTEXT_LINES = 2


def guilty_steps(finding: Finding) -> list[Step]:
    """The step that is most to blame comes first."""
    steps = finding.steps or []
    ranks = {"here": 1, "earlier": 1, "crash": 2}
    return sorted(steps, key=lambda step: (ranks.get(step.role, 0), not step.in_recovery))


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except (OSError, ValueError):
        return False


class Sources:
    """The repository is the one around the current folder, or else that folder."""

    def __init__(self) -> None:
        here = Path.cwd()
        self.root = next((p for p in (here, *here.parents) if (p / ".git").exists()), here)
        self._find = cache(self._find_anew)
        self.lines = cache(self._read)

    def _find_anew(self, file: str) -> Path | None:
        """What was built in another folder is found by the longest end of its path."""
        parts = [part for part in PurePath(file).parts if part not in ("/", "..")][-32:]
        ends = (self.root.joinpath(*parts[start:]) for start in range(len(parts)))
        return next((path.resolve() for path in (Path(file), *ends) if _is_file(path)), None)

    def relative(self, file: str) -> str | None:
        """The path within the repository, if the file is there."""
        path = self._find(file)
        if path and path.is_relative_to(self.root):
            return path.relative_to(self.root).as_posix()
        return None

    def _read(self, file: str) -> list[str]:
        path = self._find(file)
        if not path or path.suffix.lower() not in _SOURCE_SUFFIXES or not os.access(path, os.R_OK):
            return []
        if path.stat().st_size > _SOURCE_MAX_BYTES:
            return []
        return path.read_text(encoding="utf-8-sig", errors="replace").split("\n")

    def excerpt(self, frame: Frame) -> list[tuple[int, str]]:
        """The frame's line and its neighbours, numbered."""
        lines = self.lines(frame.file) if frame.file else []
        while lines and not lines[-1]:
            lines = lines[:-1]
        if not frame.line or not 1 <= frame.line <= len(lines):
            return []
        first = max(1, frame.line - _CONTEXT_LINES)
        shown = dedent("\n".join(lines[first - 1 : frame.line + _CONTEXT_LINES])).split("\n")
        return [(n, line[:_LINE_MAX_CHARACTERS]) for n, line in enumerate(shown, first)]
