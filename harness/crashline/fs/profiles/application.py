"""Turns the system calls of a real program into a workload."""

import posixpath
import re
import stat
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from crashline.fs.profiles.application_tree import Node, Tree
from crashline.profiling.strace_log import Syscall, split_arguments, unescape
from crashline.util.errors import CrashlineError
from crashline.util.terminal import counted

# Each call's handler, and its arguments: `f` a descriptor, `p` a path, `d` the descriptor of the
# folder that the next path starts from, `_` one to skip, and `v` any other.
_SHAPES = {
    name: (handler, shape)
    for handler, forms in {
        "open": "open:pv creat:p openat:dpv openat2:dpv",
        "mkdir": "mkdir:p mkdirat:dp",
        "unlink": "unlink:p rmdir:p unlinkat:dp",
        "rename": "rename:pp renameat:dpdp renameat2:dpdp",
        "link": "link:pp linkat:dpdp",
        "symlink": "symlink:vp symlinkat:vdp",
        "chmod": "chmod:pv fchmod:fv fchmodat:dpv fchmodat2:dpv",
        "chown": "chown:pvv lchown:pvv fchown:fvv fchownat:dpvv",
        "utimens": "utime:pv utimes:pv futimesat:dpv utimensat:dpv",
        "truncate": "truncate:pv ftruncate:fv",
        "fallocate": "fallocate:fvvv",
        "fsync": "fsync:f fdatasync:f",
        "write": "write:f writev:f sendfile:f pwrite64:f__v pwritev:f__v pwritev2:f__v "
        "copy_file_range:__fv splice:__fv",
        "move": "read:f readv:f lseek:f",
        "dup": "dup:f dup2:f dup3:f fcntl:f",
        "stat": "stat:pv lstat:pv fstat:fv newfstatat:dpv statx:dp__v",
        "mmap": "mmap:____f",
        "ioctl": "ioctl:f",
        "other": "syncfs:f mknod:p mknodat:dp setxattr:p lsetxattr:p fsetxattr:f",
    }.items()
    for name, _, shape in (form.partition(":") for form in forms.split())
}
_FORKS = {"fork", "vfork", "clone", "clone3"}
_FOLLOWS = {"open", "chmod", "chown", "utimens", "truncate", "stat"}
_ONLY_LOOKS = {"stat", "move", "dup", "mmap", "ioctl", "open"}
_DESCRIPTOR = re.compile(r"(\w*)<([^<>]*)(?:<[^<>]*>)?>(\(deleted\))?")
_KINDS = {"REG": stat.S_IFREG, "DIR": stat.S_IFDIR}


@dataclass
class _Position:
    """An open file description."""

    offset: int = 0
    appends: bool = False
    syncs: bool = False


def is_relevant(call: Syscall) -> bool:
    matters = call.name in _SHAPES or call.name in _FORKS or call.name in ("chdir", "fchdir")
    return matters and call.returned and not call.failed


def _string(argument: str) -> str:
    return unescape(argument[1:-1]) if argument.startswith('"') else ""


class _Translator:
    """A handler takes paths in the tree, or None for those outside it, and then other arguments."""

    def __init__(self, tree: Tree, roots: Sequence[str]) -> None:
        self.tree = tree
        self.left_out: Counter[str] = Counter()
        self._roots = roots
        self._folders: dict[int, list[str]] = {}
        self._last_folder = roots[0]
        self._positions: dict[Node, dict[tuple[int, str], _Position]] = {}

    def _folder(self) -> list[str]:
        """The calling process's current folder, in a list that its threads share.

        A child can run before its fork returns. It then gets the folder of the log's last call.
        """
        return self._folders.setdefault(self._call.pid, [self._last_folder])

    def _described(self, argument: str) -> str:
        match = _DESCRIPTOR.fullmatch(argument)
        path = unescape(match[2]) if match else ""
        if match and match[1] == "AT_FDCWD":
            self._folder()[0] = path
        if match and (match[3] or path.endswith(" (deleted)")):
            if _SHAPES.get(self._call.name, ("",))[0] not in _ONLY_LOOKS and self._inside(path):
                self.left_out["on a file with no name"] += 1
            return ""
        return self._folder()[0] if argument == "AT_FDCWD" else path

    def _inside(self, path: str, follow: bool = False) -> str | None:
        for candidate in (path, posixpath.normpath(path)) if path.startswith("/") else ():
            for root in self._roots:
                if f"{candidate}/".startswith(prefix := root.rstrip("/") + "/"):
                    within = candidate[len(prefix) :].rstrip("/")
                    if resolved := self.tree.resolve(within, follow=follow):
                        return resolved
        return None

    def _seems_inside(self, path: str) -> bool:
        return any(posixpath.normpath(path).startswith(f"{r.rstrip('/')}/") for r in self._roots)

    def take(self, call: Syscall) -> None:
        self._call, arguments = call, split_arguments(call.arguments)
        here = self._last_folder = self._folder()[0]
        if call.name in _FORKS:
            shared = "CLONE_FS" in call.arguments
            self._folders.setdefault(int(call.value), self._folder() if shared else [here])
        elif call.name == "chdir":
            self._folder()[0] = posixpath.normpath(posixpath.join(here, _string(arguments[0])))
        elif call.name == "fchdir":
            self._folder()[0] = self._described(arguments[0])
        else:
            self._dispatch(arguments, here)

    def _dispatch(self, arguments: list[str], start: str) -> None:
        call = self._call
        handler, shape = _SHAPES[call.name]
        follow = handler in _FOLLOWS and call.name[0] != "l" and "_NOFOLLOW" not in arguments[-1]
        paths, values = [], []
        for letter, argument in zip(shape, arguments[: len(shape)], strict=True):
            if letter == "d":
                start = self._described(argument)
            elif letter == "p":
                path = posixpath.join(start, _string(argument))
                paths.append(self._inside(path, follow))
                if not paths[-1] and handler not in _ONLY_LOOKS and self._seems_inside(path):
                    self.left_out["through a symbolic link that is absolute or leads out"] += 1
            elif letter == "f":
                self._descriptor = argument.partition("<")[0]
                paths.append(self._inside(self._described(argument)))
            elif letter == "v":
                values.append(argument)
        if handler == "open" and call.remark.startswith("<"):
            paths = [self._inside(self._described(call.value + call.remark))]
        self._flags = arguments[-1]
        if any(paths):
            getattr(self, f"_{handler}")(*paths, *values)

    def _position(self, node: Node) -> _Position:
        """The log does not show which open file an inherited descriptor is. It is taken to be the
        file's latest one with that number, or else its latest one."""
        known = self._positions.setdefault(node, {})
        key = (self._call.pid, self._descriptor)
        if key not in known:
            alike = [known[other] for other in known if other[1] == self._descriptor]
            known[key] = (alike or list(known.values()) or [_Position(appends=True)])[-1]
        return known[key]

    def _bind(self, node: Node, position: _Position) -> None:
        known = self._positions.setdefault(node, {})
        known.pop((self._call.pid, self._call.value), None)
        known[self._call.pid, self._call.value] = position

    def _open(self, path: str, flags: str = "O_CREAT|O_TRUNC") -> None:
        node = self.tree.find(path)
        if "O_CREAT" in flags and ("O_EXCL" in flags or not node):
            node = self.tree.create(path, Node())
        elif "O_TRUNC" in flags:
            self._truncate(path, "0")
        node = node or self.tree.known(
            path, stat.S_IFDIR if "O_DIRECTORY" in flags else stat.S_IFREG
        )
        self._bind(
            node, _Position(appends="O_APPEND" in flags, syncs=bool(re.search("O_D?SYNC", flags)))
        )

    def _dup(self, path: str) -> None:
        if self._call.remark.startswith("<"):
            node = self.tree.known(path)
            self._bind(node, self._position(node))

    def _move(self, path: str) -> None:
        position = self._position(self.tree.known(path))
        if self._call.name == "lseek":
            position.offset = int(self._call.value)
        else:
            position.offset += int(self._call.value)

    def _stat(self, path: str, status: str) -> None:
        match = re.search(r"_mode=S_IF(REG|DIR)\b.*?\bstx?_size=(\d+)", status)
        if match and not (node := self.tree.known(path)).in_workload:
            node.kind, node.size = _KINDS[match[1]], int(match[2])

    def _write(self, path: str, at: str = "NULL") -> None:
        if not (length := int(self._call.value)) or self.tree.known(path).kind != stat.S_IFREG:
            return
        node = self.tree.prepared(path)
        position, given = self._position(node), re.match(r"\[?(\d+)", at)
        offset = int(given[1]) if given else node.size if position.appends else position.offset
        if not given:
            position.offset = offset + length
        if offset == node.size:
            self.tree.add_call("append", path, numbers=(length,))
        else:
            self.tree.add_call("write", path, numbers=(offset, length))
        self.tree.resize(node, max(node.size, offset + length))
        if position.syncs:
            self._fsync(path)

    def _truncate(self, path: str, size: str) -> None:
        self.tree.resize(self.tree.prepared(path), int(size))
        self.tree.add_call("truncate", path, numbers=(int(size),))

    def _fallocate(self, path: str, mode: str, offset: str, length: str) -> None:
        if mode != "0" and "PUNCH_HOLE" not in mode:
            self.left_out["to fallocate with flags"] += 1
            return
        node, numbers = self.tree.prepared(path), (int(offset), int(length))
        self.tree.add_call("fallocate" if mode == "0" else "punch", path, numbers=numbers)
        if mode == "0":
            self.tree.resize(node, max(node.size, sum(numbers)))

    def _mkdir(self, path: str) -> None:
        self.tree.create(path, Node(stat.S_IFDIR))

    def _symlink(self, path: str, target: str) -> None:
        self.tree.create(path, Node(stat.S_IFLNK, target=_string(target)))

    def _unlink(self, path: str) -> None:
        is_folder = self._call.name == "rmdir" or self._flags == "AT_REMOVEDIR"
        if path != ".":
            self.tree.remove(path, stat.S_IFDIR if is_folder else stat.S_IFREG)

    def _rename(self, old: str | None, new: str | None) -> None:
        if "." in (old, new):
            self.left_out["to rename the root"] += 1
        elif old and new and self._flags == "RENAME_EXCHANGE":
            for pair in ((old, f"{old}~swap"), (new, old), (f"{old}~swap", new)):
                self.tree.rename(*pair)
        elif old and new:
            self.tree.rename(old, new)
        elif old:
            self.tree.remove(old)
        else:
            self._link(old, new)

    def _link(self, old: str | None, new: str | None) -> None:
        if old and new:
            self.tree.link(old, new)
        elif new:
            self.tree.create(new, Node())
            self.left_out[
                "to bring in a file or a folder from elsewhere (it becomes an empty file)"
            ] += 1

    def _on_node(self, verb: str, path: str, *numbers: int) -> None:
        if self.tree.known(path).kind == stat.S_IFLNK:
            self.left_out["on a symbolic link itself"] += 1
        else:
            self.tree.prepared(path)
            self.tree.add_call(verb, path, numbers=numbers)

    def _chmod(self, path: str, mode: str) -> None:
        self._on_node("chmod", path, int(mode.rpartition("|")[2], 8) & 0o7777)

    def _chown(self, path: str, user: str, group: str) -> None:
        self._on_node("chown", path, *(max(0, int(each)) % 2**31 for each in (user, group)))

    def _utimens(self, path: str, times: str) -> None:
        seconds = re.findall(r"(?:tv_sec|modtime)=(\d+)", times) or [0]
        self._on_node("utimens", path, int(seconds[-1]) % 2**32)

    def _fsync(self, path: str) -> None:
        self._on_node("fsync", path)

    def _mmap(self, _path: str) -> None:
        if re.search(r"PROT_WRITE[^,]*, MAP_SHARED", self._call.arguments):
            self.left_out["to map a file for writing"] += 1

    def _ioctl(self, _path: str) -> None:
        if "FICLONE" in self._call.arguments:
            self.left_out["to clone a file's contents"] += 1

    def _other(self, _path: str) -> None:
        self.left_out[f"to {self._call.name}"] += 1


def follow(calls: Sequence[Syscall], tree: Tree, roots: Sequence[str]) -> list[str]:
    """Adds to `tree` what the calls do beneath a folder, of which `roots` are absolute names.

    Returns warnings about what a workload cannot express.
    """
    if not any(call.remark.startswith("<") for call in calls):
        raise CrashlineError(
            "the log does not name its descriptors. Record it with `strace -f -y`."
        )
    translator = _Translator(tree, roots)
    for call in calls:
        try:
            translator.take(call)
        except (ValueError, RecursionError):
            raise CrashlineError(
                f"the arguments of {call.name}({call.arguments[:80]}) are not in strace's usual "
                "form. Record the log with just `strace -f -y`."
            ) from None
    if all(call.setup for call in tree.calls):
        raise CrashlineError(
            f"the program changes nothing beneath {roots[0]}. Name its folder with --root."
        )
    left_out = sorted(translator.left_out.items())
    return [f"The workload leaves out {counted(n, 'call')} {what}." for what, n in left_out]
