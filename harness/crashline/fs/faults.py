"""The faults that the library's test build can seed, and a campaign that reaches each.

Only the choice of workloads depends on the fault. No oracle is told of it.
"""

import ctypes
import difflib
from dataclasses import dataclass
from itertools import count

from crashline.errors import CrashlineError
from crashline.fs.library import installed
from crashline.fs.sequences import sequences
from crashline.fs.workload import Workload, parse


@dataclass(frozen=True)
class Fault:
    name: str
    about: str
    generated: str = ""
    """How the names of its workloads start, among those of `--seq`. A `;` parts operations."""
    depth: int = 1
    script: str = ""
    """For `--crash process`: a workload, with `;` for the end of a line."""

    @property
    def seq(self) -> int:
        return self.generated.count(";") + 1

    @property
    def campaign(self) -> str:
        """The options of the campaign that its workloads belong to."""
        if self.script:
            return "--crash process"
        return f"--seq {self.seq}" + f" --depth {self.depth}" * (self.depth > 1)

    def workloads(self) -> list[Workload]:
        if self.script:
            return [parse(self.script.replace(";", "\n"), self.name)]
        return [each for each in sequences(self.seq) if each.name.startswith(self.generated)]


_SEEN_ELSEWHERE = [
    Fault(
        "rename-clears-first",
        "Rename clears the old name before it sets the new",
        "basic: rename bar foo",
    ),
    Fault(
        "rename-sets-first",
        "Rename sets the new name while the old one stands",
        "basic: rename A B",
    ),
    Fault(
        "rename-unlinks-target",
        "Rename removes the name that it replaces first",
        "basic: rename foo bar | file bar",
    ),
    Fault(
        "rename-frees-linked",
        "Rename frees the file that it replaces, though that has another name",
        "basic: link foo bar; rename A/foo bar | file bar",
    ),
    Fault(
        "copy-leaves-ends",
        "A non-temporal copy leaves its unaligned ends in the cache",
        "basic: append foo 1024",
    ),
    Fault(
        "attributes-not-durable",
        "A change of attributes is flushed only if the clock has moved",
        "basic: chmod foo 600",
    ),
    Fault(
        "long-name-in-part",
        "Only the first line of an entry is flushed",
        "long names: create",
    ),
    Fault(
        "hash-block-in-part",
        "Of a new hash block, only the head and the row in use are flushed",
        "full row: create",
    ),
    Fault(
        "node-linked-early",
        "A node of a file's map is linked before it is filled",
        "basic: append A/foo 4096",
    ),
    Fault(
        "size-before-data",
        "An append sets the size before it writes",
        "basic: append A/foo 13",
    ),
    Fault(
        "truncate-frees-first",
        "Truncation frees blocks before it sets the size",
        "basic: truncate foo 0",
    ),
    Fault(
        "truncate-shows-tail",
        "Truncation to a larger size does not zero the rest of the last block",
        "basic: truncate A/foo 9000",
    ),
    Fault(
        "fallocate-shows-stale",
        "Preallocated blocks are not marked as unwritten",
        "basic: fallocate foo 0 8192",
    ),
    Fault(
        "append-at-stale-end",
        "A descriptor appends where it last did, though another has truncated the file",
        "two descriptors: truncate @2 10; append @1",
    ),
    Fault(
        "unlink-leaks-blocks",
        "A file's blocks are not freed with it",
        "basic: append A/foo 13",
    ),
    Fault(
        "blocks-freed-twice",
        "The first block of a run is freed twice",
        "reuse: append bar 5000",
    ),
    Fault(
        "recovery-ignores-log",
        "Recovery finishes a move in the directory that it was to leave",
        "basic: rename foo A/bar",
    ),
    Fault(
        "recovery-clears-first",
        "Recovery clears a renamed file's old slot before it sets the new",
        "basic: rename bar foo",
        depth=2,
    ),
    Fault(
        "recovery-keeps-parent",
        "Recovery trusts a directory's parent word",
        "basic: rename A/C B/C",
    ),
    Fault(
        "recovery-trusts-links",
        "Recovery trusts link counts",
        "basic: link foo bar",
    ),
    Fault(
        "recovery-keeps-tail",
        "Recovery leaves blocks beyond the size in a file's map",
        "basic: truncate A/foo 4096",
    ),
    Fault(
        "recovery-keeps-orphans",
        "Recovery believes the valid bit of an object that the root does not reach",
        "basic: rename foo bar | file bar",
    ),
    Fault(
        "recovery-keeps-slabs",
        "Recovery does not free empty slabs",
        "basic: create foo",
    ),
    Fault(
        "recovery-forgets-nodes",
        "Recovery leaves the nodes of files' maps out of the allocator's bitmap",
        "basic: append A/foo 4096",
    ),
]

_PUBLISHED = [
    Fault(
        "without-slot-first",
        "Delete frees an entry before it clears its slot",
        "basic: unlink foo",
    ),
    Fault(
        "without-slot-mark",
        "Only a hash mismatch shows a rename under way",
        "full row: rename A/n0 A/n184",
    ),
]

FAULTS = {fault.name: fault for fault in (*_PUBLISHED, *_SEEN_ELSEWHERE)}


def seedable() -> dict[str, str]:
    """Every name that the test build knows, with the source line if it drops a flush or fence."""
    library = ctypes.CDLL(str(installed("lib/libsimurghfs-steps.so")))
    library.simurgh_fault_name.restype = library.simurgh_fault_place.restype = ctypes.c_char_p
    places: dict[str, str] = {}
    for index in count():
        if not (name := library.simurgh_fault_name(index)):
            break
        places[name.decode()] = library.simurgh_fault_place(index).decode()
    return places


def drops() -> list[Fault]:
    """In the order of the source."""
    sites = [(*place.split(":"), name) for name, place in seedable().items() if place]
    sites.sort(key=lambda site: (site[0], int(site[1]), "-fence-" in site[2]))
    return [
        Fault(name, f"The {name.split('-')[-2]} at {file}:{line} is left out")
        for file, line, name in sites
    ]


def find(name: str) -> Fault:
    known = FAULTS if name in FAULTS else FAULTS | {fault.name: fault for fault in drops()}
    if name in known:
        return known[name]
    near = difflib.get_close_matches(name[:80], known, 1)
    advice = f"Did you mean {near[0]}?" if near else "`crashline fs faults` lists them."
    raise CrashlineError(f"there is no fault {name[:80]!r}. {advice}")
