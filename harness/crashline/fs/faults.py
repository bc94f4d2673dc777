"""The faults that the library's test build can seed, and a campaign that reaches each.

Only the choice of workloads depends on the fault. No oracle is told of it.
"""

import ctypes
import difflib
from dataclasses import dataclass
from itertools import count

from crashline.errors import CrashlineError
from crashline.fs.library import installed
from crashline.fs.process.scenarios import scenarios
from crashline.fs.sequences import sequences
from crashline.fs.workload import Workload


@dataclass(frozen=True)
class Fault:
    name: str
    about: str
    generated: str = ""
    """How the names of its workloads start, among those of `--seq`. A `;` parts operations."""
    depth: int = 1
    script: str = ""
    """Or the name of its workload among those of `--crash process`."""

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
            return [each for each in scenarios() if each.name == self.script]
        return [each for each in sequences(self.seq) if each.name.startswith(self.generated)]


_PUBLISHED = [
    Fault(
        "stale-lock-stamp",
        "A waiter takes a lock whose holder has yet to write its timestamp",
        script="create and its rival",
    ),
    Fault(
        "without-death-test",
        "A timeout takes the lock from a live holder",
        script="create and its rival",
    ),
    Fault("without-claim", "Two waiters both help one dead process", script="two waiters"),
    Fault(
        "without-slot-first", "Delete frees an entry before it clears its slot", "basic: unlink foo"
    ),
    Fault(
        "link-dropped-twice",
        "A link count is subtracted from, so a helper does it again",
        script="both names of a file go",
    ),
    Fault(
        "without-inode-lock",
        "A link count changes without the inode's lock",
        script="both names of a file go",
    ),
    Fault(
        "without-owner",
        "A helper does not free the dead process's objects",
        script="create and its rival",
    ),
    Fault("without-validate", "A lookup ignores the row's lock", script="rename and lookups"),
    Fault(
        "without-log-lock",
        "Two moves share a directory's log",
        script="two moves out of a directory",
    ),
    Fault(
        "without-lock-order", "A move locks the old row and then the new", script="opposite moves"
    ),
    Fault(
        "without-tree-lock",
        "Two directories can change parent at once",
        script="directories move into each other",
    ),
    Fault(
        "without-redo",
        "A helper does not flush the stores that it finds made",
        script="rename and lookups",
    ),
    Fault(
        "without-recovery-flush",
        "Recovery believes rows that only the cache holds",
        script="rename and lookups",
    ),
    Fault(
        "without-slot-mark",
        "Only a hash mismatch shows a rename under way",
        "full row: rename A/n0 A/n184",
    ),
    Fault(
        "without-target-lock",
        "Rename does not lock the new name's row",
        script="rename and a create of its target",
    ),
    Fault(
        "without-victim-rows",
        "A directory is removed without the locks of its rows",
        script="rmdir and a create in it",
    ),
    Fault(
        "without-row-links",
        "The rows of a hash block store their links as one field",
        script="two rows grow",
    ),
    Fault(
        "empty-block-freed",
        "Delete frees an empty hash block under another row's lock",
        script="a row grows beside an unlink",
    ),
]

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
        "reuse: remount; unlink foo",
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

_OF_WAITING = [
    Fault(
        "lost-wake-up",
        "A waiter does not look at the lock again before it sleeps",
        script="create and its rival",
    ),
    Fault(
        "wake-up-omitted", "A holder does not wake those who sleep", script="create and its rival"
    ),
]

FAULTS = {fault.name: fault for fault in (*_PUBLISHED, *_OF_WAITING, *_SEEN_ELSEWHERE)}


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
