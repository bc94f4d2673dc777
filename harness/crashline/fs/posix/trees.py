"""Whether the tree that recovery left is one that spec/fs-contract.md allows."""

import difflib
import io
import os
import stat
import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from crashline.fs.posix.reference import State

_BLOCK_BYTES = 4096
_ROW_SLOTS = 7


@dataclass(frozen=True)
class Entry:
    mode: int
    owner: tuple[int, int]
    links: int
    first_name: str
    """The least of its inode's names, which shows what is linked to what."""
    data: bytes
    mtime: int = field(compare=False)


Tree = dict[str, Entry]


@dataclass(frozen=True)
class Recovered:
    tree: Tree
    blocks_used_when_emptied: int


def parse_output(output: bytes) -> Recovered:
    """Reads what harness/driver/inspect.c printed."""
    stream = io.BytesIO(output)
    found: list[tuple[str, list[int], bytearray]] = []
    while not (line := stream.readline()).startswith(b"used"):
        *numbers, length = map(int, line.split()[1:])
        text = stream.read(length)
        if line.startswith(b"name"):
            found.append((os.fsdecode(text), numbers, bytearray(numbers[-1])))
        else:
            found[-1][2][numbers[0] : numbers[0] + length] = text
    first_names: dict[int, str] = {}
    tree: Tree = {}
    for path, (mode, user, group, links, inode, mtime, _), data in sorted(found):
        first = first_names.setdefault(inode, path)
        # A name that is listed twice must not pass for one.
        key = f"{path} (again)" if path in tree else path
        tree[key] = Entry(mode, (user, group), links, first, bytes(data), mtime)
    return Recovered(tree, int(line.split()[1]))


def tree_of(state: State) -> Tree:
    names = defaultdict(list)
    for path, number in state.walk():
        names[number].append(path)
    return {
        path: Entry(
            node.mode, (node.user, node.group), len(paths), min(paths), node.data, node.mtime
        )
        for number, paths in names.items()
        for node in [state.nodes[number]]
        for path in paths
    }


def _is_torn(seen: bytes, old: bytes, new: bytes) -> bool:
    """C3 and C5: at the old size, each byte is the old one or the new one."""
    if len(seen) != len(old):
        return False
    for start in range(0, len(seen), _BLOCK_BYTES):
        parts = [data[start : start + _BLOCK_BYTES] for data in (seen, old, new)]
        if parts[0] != parts[1] and any(s not in (o, n) for s, o, n in zip(*parts, strict=False)):
            return False
    return True


def _is_between(seen: Entry, old: Entry, new: Entry, verb: str) -> bool:
    """C7: the set-id bits are cleared before the call changes anything else."""
    if verb in ("write", "punch") and _is_torn(seen.data, old.data, new.data):
        return seen == old or replace(seen, data=new.data) == new
    return seen in (old, new) or (verb != "chmod" and seen == replace(old, mode=new.mode))


def _times_fit(tree: Tree, state: State, others: Sequence[State]) -> bool:
    """C8: while a call is in flight, each time may be that before it or after it."""
    return all(
        any(tree[path].mtime == s.nodes[number].mtime for s in others if number in s.nodes)
        for path, number in state.walk()
    )


def is_allowed(tree: Tree, before: State, after: State, verb: str = "") -> bool:
    """After a crash in a call from one state to the other, or between calls if they are one."""
    old, new = tree_of(before), tree_of(after)
    for state, expected in ((after, new), (before, old)):
        if tree == expected and _times_fit(tree, state, (before, after)):
            return True
    if verb == "clone" and (created := new.keys() - old.keys()):  # it creates the file first
        return tree == new | {path: replace(new[path], data=b"") for path in created}
    changes_one_file = verb in ("write", "append", "punch", "truncate", "fallocate", "chown")
    return (
        changes_one_file
        and tree.keys() == old.keys() == new.keys()
        and all(_is_between(tree[path], old[path], new[path], verb) for path in tree)
        and _times_fit(tree, before, (before, after))
    )


def space_objection(recovered: Recovered, volume_bytes: int, most_in_root: int) -> str | None:
    """C19. An empty volume has a superblock, a slab table and the root. The root keeps its further
    hash blocks, and it grows one only when a row is full: the oracle's own file may fill it."""
    allowed = 2 + -(-volume_bytes // _BLOCK_BYTES**2) + most_in_root // _ROW_SLOTS
    if recovered.blocks_used_when_emptied <= allowed:
        return None
    return (
        f"With everything deleted, {recovered.blocks_used_when_emptied} blocks are still in use, "
        f"where an empty volume has at most {allowed}."
    )


def _describe(path: str, entry: Entry, other: Entry | None) -> str:
    text = f"{stat.filemode(entry.mode & 0xFFFF)} {entry.owner[0]}:{entry.owner[1]} {path}"
    if stat.S_ISLNK(entry.mode):
        text += f" -> {os.fsdecode(entry.data[:100])}"
    elif not stat.S_ISDIR(entry.mode):
        text += f", {len(entry.data)} bytes, checksum {zlib.crc32(entry.data):08x}"
        pairs = enumerate(zip(entry.data, other.data if other else b"", strict=False))
        if (at := next((i for i, (a, b) in pairs if a != b), None)) is not None:
            text += f", byte {at} is {entry.data[at]:#04x}"
    if entry.links != 1:
        text += f", {entry.links} links"
    if entry.first_name != path:
        text += f", same file as {entry.first_name}"
    if other and other.mtime != entry.mtime:
        text += f", mtime {entry.mtime}"
    return text


def difference(tree: Tree, state: State, label: str) -> str:
    expected = tree_of(state)
    old, new = [
        [_describe(path, one[path], other.get(path)) for path in sorted(one)]
        for one, other in ((expected, tree), (tree, expected))
    ]
    return "\n".join(difflib.unified_diff(old, new, label, "after the crash", n=1, lineterm=""))
