"""The reference model: what each call of a workload does, by POSIX and spec/fs-contract.md.

It shares nothing with the library and knows nothing of its format. States never change, so that
those before and after a call can be kept side by side.
"""

import errno
import os
import stat
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from crashline.fs.posix.workload import FILE_BYTES_MAX, Call
from crashline.util.errors import CrashlineError

STAMP_SECONDS = 1_000_000_000
"""The driver's clock stands still at this."""

_ROOT = 0
_LINKS_FOLLOWED_MAX = 40
_BLOCK_BYTES = 4096
_TAKE_SPACE = {
    "create",
    "mkdir",
    "symlink",
    "link",
    "rename",
    "write",
    "append",
    "fallocate",
    "clone",
}
_CYCLE = bytes(range(1, 224))


@dataclass(frozen=True)
class Node:
    mode: int
    user: int = 0
    group: int = 0
    mtime: int = STAMP_SECONDS
    data: bytes = b""
    children: Mapping[str, int] = field(default_factory=dict)

    @property
    def is_dir(self) -> bool:
        return stat.S_ISDIR(self.mode)


@dataclass(frozen=True)
class State:
    nodes: Mapping[int, Node] = field(default_factory=lambda: {_ROOT: Node(stat.S_IFDIR | 0o755)})
    descriptors: Mapping[tuple[int, int], int] = field(default_factory=dict)
    """Nodes, by process and number."""
    users: Mapping[int, int] = field(default_factory=dict)
    """By process, for those that are not root."""

    def walk(self, path: str = ".", number: int = _ROOT) -> Iterator[tuple[str, int]]:
        """Every name with its node, parents first."""
        pending = [(path, number)]
        while pending:
            path, number = pending.pop()
            yield path, number
            pending += [(f"{path}/{name}", n) for name, n in self.nodes[number].children.items()]

    def find(self, path: str) -> Node | None:
        """Follows no symbolic link."""
        node = self.nodes[_ROOT]
        for name in path.split("/"):
            if name not in node.children:
                return None
            node = self.nodes[node.children[name]]
        return node


def pattern(seed: int, length: int) -> bytes:
    """The bytes that the driver writes for this seed."""
    start = seed * 37 % len(_CYCLE)
    return (_CYCLE * (length // len(_CYCLE) + 2))[start : start + length]


def _require(holds: object, code: int) -> None:
    if not holds:
        raise OSError(code, os.strerror(code))


class _Change:
    """Applies one call to a copy of a state. A call that fails raises OSError."""

    def __init__(self, state: State, call: Call) -> None:
        self.nodes = dict(state.nodes)
        self.descriptors = dict(state.descriptors)
        self.users = dict(state.users)
        self.call = call
        self.user = state.users.get(call.process, 0)
        self.held = (call.process, call.descriptor)

    def _edit(self, number: int, **fields: object) -> None:
        self.nodes[number] = replace(self.nodes[number], **fields)  # type: ignore[arg-type]

    def _resolve(self, names: list[str], *, follow: bool = True) -> list[int]:
        """The nodes from the root down to this one."""
        trail, pending, followed = [_ROOT], names[::-1], 0
        while pending:
            name, here = pending.pop(), self.nodes[trail[-1]]
            _require(here.is_dir, errno.ENOTDIR)
            if name in (".", ".."):
                trail = trail[:-1] or trail if name == ".." else trail
                continue
            _require(name in here.children, errno.ENOENT)
            node = self.nodes[here.children[name]]
            if stat.S_ISLNK(node.mode) and (pending or follow):
                followed += 1
                _require(followed <= _LINKS_FOLLOWED_MAX, errno.ELOOP)
                pending += os.fsdecode(node.data).split("/")[::-1]
            else:
                trail.append(here.children[name])
        return trail

    def _node(self, *, follow: bool = True) -> int:
        if self.call.paths:
            return self._resolve(self.call.paths[0].split("/"), follow=follow)[-1]
        _require(self.held in self.descriptors, errno.EBADF)
        return self.descriptors[self.held]

    def _file(self) -> int:
        number = self._node()
        _require(not self.nodes[number].is_dir, errno.EISDIR)
        return number

    def _place(self, path: str) -> tuple[list[int], str, int | None]:
        """The trail to a name's directory, the name, and its node if it has one."""
        *above, name = path.split("/")
        trail = self._resolve([*above, "."])
        return trail, name, self.nodes[trail[-1]].children.get(name)

    def _bind(self, directory: int, name: str, number: int | None) -> None:
        children = {key: n for key, n in self.nodes[directory].children.items() if key != name}
        children |= {} if number is None else {name: number}
        self._edit(directory, children=children, mtime=STAMP_SECONDS)

    def _make(self, mode: int, data: bytes = b"") -> int:
        trail, name, taken = self._place(self.call.paths[-1])
        _require(taken is None, errno.EEXIST)
        parent = self.nodes[trail[-1]]
        inherits = parent.mode & stat.S_ISGID
        mode |= inherits if stat.S_ISDIR(mode) else 0
        number = len(self.nodes)
        self.nodes[number] = Node(
            mode, self.user, parent.group if inherits else self.user, data=data
        )
        self._bind(trail[-1], name, number)
        return 0

    def _check_removal(self, number: int, *, wants_dir: bool) -> None:
        node = self.nodes[number]
        _require(node.is_dir == wants_dir, errno.ENOTDIR if wants_dir else errno.EISDIR)
        _require(not node.children, errno.ENOTEMPTY)

    def _unprivileged(self, node: Node) -> int:
        foreign = self.user not in (0, node.group)
        if foreign or node.mode & stat.S_IXGRP:
            return node.mode & ~(stat.S_ISUID | stat.S_ISGID)
        return node.mode & ~stat.S_ISUID

    def _set_data(self, number: int, data: bytes) -> None:
        if len(data) > FILE_BYTES_MAX:
            raise CrashlineError(
                f"`{self.call}` makes a file of more than {FILE_BYTES_MAX} bytes, which is the "
                "limit for a workload. Write less."
            )
        node = self.nodes[number]
        mode = self._unprivileged(node) if self.user else node.mode
        self._edit(number, data=data, mode=mode, mtime=STAMP_SECONDS)

    def create(self) -> int:
        return self._make(stat.S_IFREG | 0o644)

    def mkdir(self) -> int:
        return self._make(stat.S_IFDIR | 0o755)

    def symlink(self) -> int:
        return self._make(stat.S_IFLNK | 0o777, os.fsencode(self.call.paths[0]))

    def link(self) -> int:
        source = self._node(follow=False)
        trail, name, taken = self._place(self.call.paths[1])
        _require(taken is None, errno.EEXIST)
        _require(not self.nodes[source].is_dir, errno.EPERM)
        self._bind(trail[-1], name, source)
        return 0

    def clone(self) -> int:
        data = self.nodes[source := self._file()].data
        if (target := self._place(self.call.paths[1])[2]) is None:
            return self._make(stat.S_IFREG | 0o644, data)
        old = self.nodes[target]
        _require(stat.S_ISREG(old.mode), errno.EISDIR if old.is_dir else errno.ELOOP)
        ends_within_a_block = len(data) % _BLOCK_BYTES and len(data) < len(old.data)
        _require(not data or not (source == target or ends_within_a_block), errno.EINVAL)
        self._set_data(target, data + old.data[len(data) :])
        return 0

    def unlink(self) -> int:
        trail, name, _ = self._place(self.call.paths[0])
        self._check_removal(self._node(follow=False), wants_dir=self.call.verb == "rmdir")
        self._bind(trail[-1], name, None)
        return 0

    rmdir = unlink

    def rename(self) -> int:
        (old, name, _), (new, new_name, target) = map(self._place, self.call.paths)
        source = self._node(follow=False)
        _require(source not in new, errno.EINVAL)
        _require(target not in old, errno.ENOTEMPTY)
        if source == target:
            return 0
        if target is not None:
            self._check_removal(target, wants_dir=self.nodes[source].is_dir)
        self._bind(old[-1], name, None)
        self._bind(new[-1], new_name, source)
        return 0

    def chmod(self) -> int:
        node = self.nodes[number := self._node()]
        mode = self.call.numbers[0]
        if self.user not in (0, node.group):
            mode &= ~stat.S_ISGID
        self._edit(number, mode=stat.S_IFMT(node.mode) | mode)
        return 0

    def chown(self) -> int:
        node = self.nodes[number := self._node()]
        mode = node.mode if node.is_dir else self._unprivileged(node)
        self._edit(number, mode=mode, user=self.call.numbers[0], group=self.call.numbers[1])
        return 0

    def utimens(self) -> int:
        self._edit(self._node(), mtime=self.call.numbers[0])
        return 0

    def stat(self) -> int:
        number = self._node(follow=False)
        names = sum(n == number for _, n in State(self.nodes).walk())
        return 0 if self.nodes[number].is_dir else names

    def open(self) -> int:
        self.descriptors[self.held] = self._file()
        return 0

    def close(self) -> int:
        _require(self.descriptors.pop(self.held, None) is not None, errno.EBADF)
        return 0

    def write(self, seed: int, length: int) -> int:
        old = self.nodes[number := self._file()].data
        start = len(old) if self.call.verb == "append" else self.call.numbers[0]
        head = old[:start].ljust(start, b"\0")
        self._set_data(number, head + pattern(seed, length) + old[start + length :])
        return length

    def truncate(self) -> int:
        old, size = self.nodes[number := self._file()].data, self.call.numbers[0]
        self._set_data(number, old[:size].ljust(size, b"\0"))
        return 0

    def fallocate(self) -> int:
        old = self.nodes[number := self._file()].data
        self._set_data(number, old.ljust(sum(self.call.numbers), b"\0"))
        return 0

    def punch(self) -> int:
        old = self.nodes[number := self._file()].data
        start, end = self.call.numbers[0], sum(self.call.numbers)
        self._set_data(number, old[:start] + bytes(len(old[start:end])) + old[end:])
        return 0

    def read(self) -> int:
        return zlib.adler32(self.nodes[self._file()].data)

    def fsync(self) -> int:
        self._node()
        return 0

    def su(self) -> int:
        self.users[self.call.process] = self.call.numbers[0]
        return 0

    def remount(self) -> int:
        process = self.call.process
        self.descriptors = {key: n for key, n in self.descriptors.items() if key[0] != process}
        self.users.pop(process, None)
        return 0


def step(state: State, call: Call, seed: int = 0, returned: int | None = None) -> tuple[int, State]:
    """The call's result, a negative errno if it fails, and the state after it.

    The model counts no blocks and checks no permissions. So it believes `returned`, the library's
    result, if the call ran out of space or was forbidden to a user other than root (C9).
    """
    change = _Change(state, call)
    if (returned == -errno.ENOSPC and call.verb in _TAKE_SPACE) or (
        returned in (-errno.EACCES, -errno.EPERM) and change.user
    ):
        return returned, state
    try:
        if call.verb in ("write", "append"):
            length = call.numbers[-1]
            result = change.write(seed, returned if returned and 0 < returned < length else length)
        else:
            result = getattr(change, call.verb)()
    except OSError as error:
        return -(error.errno or 0), state
    return result, State(change.nodes, change.descriptors, change.users)


def node_of(state: State, call: Call) -> int | None:
    """What the call's path or descriptor leads to."""
    try:
        return _Change(state, call)._node()
    except OSError:
        return None


def describe_result(result: int) -> str:
    return errno.errorcode.get(-result, str(result))
