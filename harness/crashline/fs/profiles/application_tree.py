"""Follows what a program does to one folder, and writes it as the calls of a workload.

A file that was there before enters the workload, by `setup` calls, when it is first changed.
"""

import os
import posixpath
import re
import stat
from dataclasses import dataclass, field
from pathlib import Path

from crashline.fs.posix.workload import DEFAULT_VOLUME_BYTES, FILE_BYTES_MAX, Call, Workload, parse
from crashline.util.errors import CrashlineError

_BLOCK_BYTES = 4096
_VOLUME_BYTES_MAX = 8 << 20
_SURVEYED_MAX = 100_000
_LINKS_FOLLOWED_MAX = 40


@dataclass(eq=False)
class Node:
    kind: int = stat.S_IFREG
    size: int = 0
    target: str = ""
    in_workload: bool = False
    """Whether a call of the workload has created it yet."""
    children: dict[str, "Node"] = field(default_factory=dict)

    def blocks(self) -> int:
        """An upper estimate of the blocks that the node takes in a volume."""
        return 4 if self.kind == stat.S_IFDIR else self.size // _BLOCK_BYTES + 2


def _writable(path: str) -> str:
    """Bytes that a workload file cannot hold are spelled out."""
    return re.sub("[\x00-\x1f\udc80-\udcff]", lambda match: f"%{ord(match[0]) & 255:02x}", path)


class Tree:
    """Paths are relative to the folder, which is `.` itself."""

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self._root = Node(stat.S_IFDIR, in_workload=True)
        self._blocks: dict[Node, int] = {}

    def survey(self, folder: Path) -> None:
        """Lists what is there before the program runs. Any further entries come from the log."""
        pending, seen = [(str(folder), self._root)], 0
        for path, parent in pending:
            for entry in os.scandir(path) if os.access(path, os.R_OK | os.X_OK) else ():
                if (seen := seen + 1) > _SURVEYED_MAX:
                    return
                status = entry.stat(follow_symlinks=False)
                node = Node(stat.S_IFMT(status.st_mode), status.st_size if entry.is_file() else 0)
                node.target = str(Path(entry).readlink()) if entry.is_symlink() else ""
                parent.children[entry.name] = node
                if node.kind == stat.S_IFDIR:
                    pending.append((entry.path, node))

    def find(self, path: str) -> Node | None:
        node: Node | None = self._root
        for name in path.split("/") if path != "." else ():
            node = node and node.children.get(name)
        return node

    def resolve(self, path: str, *, follow: bool) -> str | None:
        """The path without symbolic links, or None if one leads out of the folder."""
        done, pending, followed = ".", path.split("/")[::-1], 0
        while pending:
            step = posixpath.normpath(f"{done}/{pending.pop()}")
            node = self.find(step)
            if step.partition("/")[0] == ".." or followed > _LINKS_FOLLOWED_MAX:
                return None
            if not (node and node.target and (pending or follow)):
                done = step
            elif node.target.startswith("/"):
                return None
            else:
                pending += node.target.split("/")[::-1]
                followed += 1
        return done

    def known(self, path: str, kind: int = stat.S_IFREG) -> Node:
        """The node of a path that the log shows to exist. An unseen one was there before."""
        node = self._root
        names = path.split("/") if path != "." else []
        for number, name in enumerate(names, 1):
            node.kind = stat.S_IFDIR
            node = node.children.setdefault(name, Node(kind if number == len(names) else 0))
        return node

    def add_call(
        self, verb: str, *paths: str, numbers: tuple[int, ...] = (), setup: bool = False
    ) -> None:
        self.calls.append(Call(verb, tuple(map(_writable, paths)), numbers, setup=setup))

    def _make(self, path: str, node: Node, *, setup: bool) -> None:
        node.in_workload = True
        if node.kind == stat.S_IFLNK:
            target = "/".join(filter(None, node.target.split("/"))) or "."
            self.add_call("symlink", target, path, setup=setup)
        else:
            self.add_call("mkdir" if node.kind == stat.S_IFDIR else "create", path, setup=setup)
        if node.kind == stat.S_IFREG and node.size:
            self.add_call("append", path, numbers=(node.size,), setup=setup)
        self.resize(node, node.size)

    def prepared(self, path: str, kind: int = stat.S_IFREG) -> Node:
        """Like `known`, and adds `setup` calls that make the node and its parents if need be."""
        node = self.known(path, kind)
        names = path.split("/")
        for above in ("/".join(names[:count]) for count in range(1, len(names) + 1)):
            if not (each := self.known(above)).in_workload:
                self._make(above, each, setup=True)
        return node

    def resize(self, node: Node, size: int) -> None:
        node.size = size
        self._blocks[node] = max(self._blocks.get(node, 0), node.blocks())

    def _parent(self, path: str) -> tuple[Node, str]:
        above, _, name = path.rpartition("/")
        return self.prepared(above or ".", stat.S_IFDIR), name

    def _clear(self, path: str, *, setup: bool) -> None:
        """Removes what the log shows to be gone, with all in it."""
        parent, name = self._parent(path)
        node = parent.children.get(name)
        if node and node.in_workload:
            for child in list(node.children):
                self._clear(f"{path}/{child}", setup=True)
            self.add_call("rmdir" if node.kind == stat.S_IFDIR else "unlink", path, setup=setup)
        parent.children.pop(name, None)

    def _place(self, path: str, node: Node) -> None:
        self._clear(path, setup=True)
        parent, name = self._parent(path)
        parent.children[name] = node

    def create(self, path: str, node: Node) -> Node:
        self._place(path, node)
        self._make(path, node, setup=False)
        return node

    def link(self, old: str, new: str) -> None:
        self._place(new, self.prepared(old))
        self.add_call("link", old, new)

    def remove(self, path: str, kind: int = stat.S_IFREG) -> None:
        self.prepared(path, kind)
        self._clear(path, setup=False)

    def rename(self, old: str, new: str) -> None:
        node, replaced = self.prepared(old), self.find(new)
        if replaced:
            self.prepared(new)
        (source, old_name), (target, new_name) = self._parent(old), self._parent(new)
        self.add_call("rename", old, new)
        if replaced is not node:
            target.children[new_name] = source.children.pop(old_name)

    def workload_text(self, name: str) -> str:
        """Refuses a workload that exceeds the limits of a workload file."""
        advice = "Give the program a smaller input, or narrow --root."
        pending, largest, blocks = [self._root], 0, 0
        for node in pending:
            pending += [child for child in node.children.values() if child.in_workload]
            largest, blocks = max(largest, node.size), blocks + node.size // _BLOCK_BYTES
        if largest > FILE_BYTES_MAX or blocks * _BLOCK_BYTES > _VOLUME_BYTES_MAX:
            raise CrashlineError(
                f"a workload has at most 4 MiB in a file and 8 MiB in all. {advice}"
            )
        needed = (sum(self._blocks.values()) + 32) * _BLOCK_BYTES
        volume = min(max(1 << needed.bit_length(), DEFAULT_VOLUME_BYTES), _VOLUME_BYTES_MAX)
        text = str(Workload(tuple(self.calls), volume))
        try:
            parse(text, name)
        except CrashlineError as error:
            raise CrashlineError(f"the program does not fit a workload: {error} {advice}") from None
        return text
