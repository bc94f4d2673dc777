"""Writes the sources of the test build: those of ../src, with every fault behind a switch.

    python seed.py FOLDER

Code is only ever inserted within a line, so findings name the right lines of the real sources.
"""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

HERE = Path(__file__).resolve().parent
FUNCTION = re.compile(r"^\w[^;{}#/]*?(\w+)\([^;{}()]*\)\n\{$.*?^\}", re.MULTILINE | re.DOTALL)
HUNK = re.compile(r"@@ (\S+) (\w+)\n((?: .*\n)*)((?:-.*\n)*)((?:\+.*\n)*)((?: .*\n)*)")
# What each durability function does that can be dropped. faults.h has a macro for each.
DROPPABLE = {
    "pm_flush": ["flush"],
    "pm_fence": ["fence"],
    "pm_persist": ["flush", "fence"],
    "pm_set_word": ["flush"],
}


@dataclass
class Source:
    path: Path
    text: str
    insertions: list[tuple[tuple[int, ...], str]] = field(default_factory=list)
    """Each text with its sort key, which starts with its offset."""

    def surround(self, start: int, end: int, before: str, after: str) -> None:
        """Sorts so that of two ranges, the longer or else the earlier one encloses the other."""
        order = len(self.insertions)
        self.insertions += [((start, 2, -end, order), before), ((end, 0, -start, -order), after)]

    def insert(self, offset: int, text: str) -> None:
        self.insertions.append(((offset, 1), text))

    def seeded(self) -> str:
        text = self.text
        for (offset, *_), added in sorted(self.insertions, reverse=True):
            text = text[:offset] + added + text[offset:]
        header = '#include "faults.h"\n' if self.insertions else ""
        return f'{header}#line 1 "{self.path}"\n{text}'


def code_of(lines: str) -> str:
    return " ".join(line[1:].strip() for line in lines.splitlines())


def pattern_of(lines: str) -> str:
    tokens = re.findall(r"\w+|\S", code_of(lines))
    return r"\s*".join(rf"\b{t}\b" if t.isidentifier() else re.escape(t) for t in tokens)


def apply_hunk(source: Source, hunk: re.Match[str], name: str, index: int) -> None:
    function, above, removed, added, below = hunk.groups()[1:]
    parts = [pattern_of(above), f"({pattern_of(removed)})", pattern_of(below)]
    pattern = re.compile(r"\s*".join(part for part in parts if part))
    bodies = [body for body in FUNCTION.finditer(source.text) if body[1] == function]
    found = [match for body in bodies for match in pattern.finditer(source.text, *body.span())]
    if len(found) != 1:
        sys.exit(
            f"The patch of {name} matches {len(found)} places in {function}() of {source.path}, "
            f"not one. Bring it up to date in {HERE / 'faults.toml'}."
        )
    start, end = found[0].span(1)
    switch, old, new = f"seeded_faults[{index}]", code_of(removed), code_of(added)
    if not old:
        source.insert(found[0].end(1) if below else found[0].end(), f" if ({switch}) {{ {new} }} ")
    elif old.endswith((";", "}")):
        source.surround(start, end, f"{{ if ({switch}) {{ {new} }} else {{ ", " } }")
    else:
        source.surround(start, end, f"({switch} ? ({new}) : (", "))")


def make_droppable(source: Source, index: int) -> Iterator[tuple[str, str]]:
    """Gives each flush and fence a switch, from that index on. Yields its name and its place."""
    call_pattern = re.compile(rf"\b({'|'.join(DROPPABLE)})\(")
    for body in FUNCTION.finditer(source.text):
        seen: Counter[str] = Counter()
        for call in call_pattern.finditer(source.text, *body.span()):
            source.insert(call.end(1), "_unless")
            source.insert(call.end(), f"{index}, ")
            line = source.text.count("\n", 0, call.start()) + 1
            for verb in DROPPABLE[call[1]]:
                seen[verb] += 1
                index += 1
                # Named for its function, so that the name outlasts edits elsewhere.
                name = f"drop-{body[1].replace('_', '-')}-{verb}-{seen[verb]}"
                yield name, f"{source.path.name}:{line}"


def write_if_changed(path: Path, text: str) -> None:
    if not path.exists() or path.read_text() != text:
        path.write_text(text)


def main(folder: Path) -> None:
    library = {p.name: Source(p, p.read_text()) for p in sorted(HERE.parent.glob("src/*.[ch]"))}
    faults: list[tuple[str, str]] = []
    for name, fault in tomllib.loads((HERE / "faults.toml").read_text()).items():
        if HUNK.sub("", fault["patch"]):
            sys.exit(f"The patch of {name} has a line that belongs to no hunk.")
        for hunk in HUNK.finditer(fault["patch"]):
            apply_hunk(library[hunk[1]], hunk, name, len(faults))
        faults.append((name, ""))
    for source in library.values():
        if source.path.suffix == ".c":
            faults += make_droppable(source, len(faults))
    folder.mkdir(parents=True, exist_ok=True)
    for source in [*library.values(), *(Source(p, p.read_text()) for p in HERE.glob("*.[ch]"))]:
        write_if_changed(folder / source.path.name, source.seeded())
    rows = "".join(f'    {{"{name}", "{place}"}},\n' for name, place in faults)
    write_if_changed(
        folder / "fault_table.c",
        f'#include "faults.h"\nconst struct fault fault_table[] = {{\n{rows}    {{0}}}};\n'
        f"bool seeded_faults[{len(faults)}];\n",
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
