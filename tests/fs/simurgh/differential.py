"""Makes the same calls on the kernel's file system and, through the preload layer, on a volume.

    differential.py FOLDER EXAMPLES [--plant]

FOLDER/host is a real folder and FOLDER/ours the volume's prefix. Prints how often each call had
each outcome. --plant makes the two sides differ, to show that a difference is seen.
"""

# ruff: noqa: PTH102, PTH115, PTH116, PTH118, PTH208
# pathlib would tidy the paths that are to be tried, and takes no descriptors.

import ctypes
import errno
import fcntl
import itertools
import json
import os
import stat
import sys
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    rule,
    run_state_machine_as_test,
)

FOLDER = sys.argv[1]
IS_ROOT = os.geteuid() == 0
libc = ctypes.CDLL(None, use_errno=True)
outcomes = Counter()
numbers = itertools.count()


def is_hardened(setting):
    return Path(f"/proc/sys/fs/protected_{setting}").read_text().strip() != "0"


def one_of(*values):
    return st.sampled_from(values)


# Most paths are short and name something, or nearly every call would end in ENOENT.
names = one_of(*"abfdfgab", "s", "m" * 46, "n" * 47, "l" * 255)
parts = st.one_of(names, names, one_of(".", "..", "", "x" * 256, "d", "s"))
paths = st.one_of(
    names,
    names.map("d/".__add__),
    one_of("f", "d/g", "d", "d/d", "d/d/a", "s/g", "s/a"),
    st.lists(parts, min_size=1, max_size=4).map("/".join).filter(lambda p: not p.startswith("/")),
)
slots = one_of(0, 0, 1, 1, 2, 3)
places = st.tuples(one_of(None, None, None, None, "absolute", 2, 3), paths)
# The kernel's optional hardening of sticky folders is no part of POSIX.
STICKY = 0o1755 if is_hardened("symlinks") or is_hardened("regular") else 0o1777
modes = one_of(0o777, 0o755, 0o644, 0o700, 0o070, 0o500, 0o333, 0o666, 0, 0o2777, 0o4777, STICKY)
offsets = one_of(0, 1, 63, 100, 4095, 4096, 4097, 8192, 12345, (2 << 20) - 5, 2 << 20, 1 << 30, -1)
sizes = one_of(1, 7, 64, 100, 4095, 4096, 4097, 10000, 0)
ids = one_of(0, 1001, 1002)
EXTRAS = [os.O_CREAT, os.O_EXCL, os.O_TRUNC, os.O_APPEND, os.O_NOFOLLOW, os.O_DIRECTORY, os.O_PATH]
open_flags = st.builds(
    lambda access, extras: access | sum(extras),
    one_of(os.O_RDWR, os.O_RDONLY, os.O_WRONLY),
    st.sets(one_of(os.O_CREAT, *EXTRAS), max_size=3),
).filter(lambda flags: not (flags & os.O_CREAT and flags & os.O_DIRECTORY))  # changed in Linux 6.4


def c_call(name, *arguments):
    if getattr(libc, name)(*arguments) < 0:
        raise OSError(ctypes.get_errno(), name)


@dataclass
class Side:
    root: str
    files: dict = field(default_factory=dict)

    def at(self, place):
        """The directory's descriptor and the path."""
        start, path = place
        if start == "absolute":
            return self.files["root"], f"{self.root}/{path}"
        return self.files.get(start, self.files["root"]), path

    def file(self, slot):
        if slot not in self.files:
            raise OSError(errno.EBADF, "closed")
        return self.files[slot]

    def keep(self, slot, fd):
        if slot in self.files:
            os.close(self.files[slot])
        self.files[slot] = fd

    def tree(self, folder, inodes):
        found = {}
        for name in sorted(os.listdir(folder)):
            status = os.stat(name, dir_fd=folder, follow_symlinks=False)
            if stat.S_ISLNK(status.st_mode):
                content = os.readlink(name, dir_fd=folder).replace(self.root, "")
            else:
                if not IS_ROOT:
                    os.chmod(name, 0o700, dir_fd=folder)
                fd = os.open(name, os.O_RDONLY, dir_fd=folder)
                content = self.tree(fd, inodes) if stat.S_ISDIR(status.st_mode) else data(fd)
                os.close(fd)
            found[name] = described(status), inodes.setdefault(status.st_ino, len(inodes)), content
        return found


def data(fd):
    """All that the offsets above can reach, but for long runs of appends."""
    starts = (0, (2 << 20) - 8192, (1 << 30) - 8192, max(os.fstat(fd).st_size - 65536, 0))
    return [os.pread(fd, 65536, start) for start in starts]


def described(status):
    sized = () if stat.S_ISDIR(status.st_mode) else (status.st_size, status.st_nlink)
    return oct(status.st_mode), status.st_uid, status.st_gid, *sized


def become(user, group):
    if IS_ROOT:
        os.seteuid(0)
        os.setegid(group)
        os.seteuid(user)


class BothSides(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        number = next(numbers)
        self.sides = [Side(f"{FOLDER}/{name}/{number}") for name in ("host", "ours")]
        self.writes = itertools.count(1)
        os.umask(0)
        for side in self.sides:
            os.mkdir(side.root)
            root = side.files["root"] = os.open(side.root, os.O_RDONLY)
            os.mkdir("d", dir_fd=root)
            os.mkdir("d/d", dir_fd=root)
            os.symlink("d", "s", dir_fd=root)
            side.keep(0, os.open("f", os.O_CREAT | os.O_RDWR, 0o666, dir_fd=root))
            side.keep(1, os.open("d/g", os.O_CREAT | os.O_RDWR, 0o666, dir_fd=root))
            side.keep(2, os.open("d", os.O_RDONLY, dir_fd=root))
            os.write(side.files[0], b"start" * 1000)
        os.umask(0o022)

    def teardown(self):
        become(0, 0)
        try:
            host, ours = ([side.tree(side.files["root"], {})] for side in self.sides)
            assert host == ours
        finally:
            for side in self.sides:
                for fd in side.files.values():
                    os.close(fd)

    def is_fair(self, place):
        """Whether a path stays below this example's folder, and leaves no removed one by `..`."""
        host = self.sides[0]
        folder, path = host.at(place)
        if os.fstat(folder).st_nlink == 0 and ".." in path:
            return False
        full = os.path.join(os.readlink(f"/proc/self/fd/{folder}"), path)
        user = os.geteuid(), os.getegid()
        become(0, 0)
        ends = [
            os.path.realpath(full[:end]) for end in range(len(full) + 1) if full[end:][:1] in "/"
        ]
        become(*user)
        skipped = host.root.count("/")
        return all(f"{end}/".startswith(f"{host.root}/") for end in ends[skipped:])

    def compare(self, name, call, *places):
        if not all(map(self.is_fair, places)):
            return
        results = []
        for side in self.sides:
            try:
                results.append(("ok", call(side, *(x for p in places for x in side.at(p)))))
            except OSError as error:
                results.append((errno.errorcode[error.errno],))
        assert results[0] == results[1], f"{name}: the kernel's result, then ours: {results}"
        outcomes[f"{name} {results[0][0]}"] += 1

    @initialize(user=ids)
    def start_as(self, user):
        for side in self.sides if IS_ROOT else ():
            for path in ("d", "d/d", "d/g", "f"):
                os.chown(path, user, user, dir_fd=side.files["root"])
        become(user, user)

    @rule(user=ids, group=ids, mask=one_of(0o022, 0, 0o077))
    def change_identity(self, user, group, mask):
        become(user, group)
        os.umask(mask)

    @rule(place=places, flags=open_flags, mode=modes, slot=slots)
    def open(self, place, flags, mode, slot):
        self.compare("open", lambda s, d, p: s.keep(slot, os.open(p, flags, mode, dir_fd=d)), place)

    @rule(place=places, mode=modes)
    def create(self, place, mode):
        flags = os.O_CREAT | os.O_WRONLY
        self.compare("create", lambda _, d, p: os.close(os.open(p, flags, mode, dir_fd=d)), place)

    @rule(slot=slots, other=slots)
    def dup(self, slot, other):
        self.compare("dup", lambda s: s.keep(other, os.dup(s.file(slot))))

    @rule(place=places, mode=modes)
    def mkdir(self, place, mode):
        self.compare("mkdir", lambda _, d, p: os.mkdir(p, mode, dir_fd=d), place)

    @rule(place=places)
    def rmdir(self, place):
        self.compare("rmdir", lambda _, d, p: os.rmdir(p, dir_fd=d), place)

    @rule(place=places)
    def unlink(self, place):
        self.compare("unlink", lambda _, d, p: os.unlink(p, dir_fd=d), place)

    @rule(old=places, new=places, flags=one_of(0, 0, 1))
    def rename(self, old, new, flags):
        def call(side, folder, path, new_folder, new_path):
            planted = "--plant" in sys.argv and side is self.sides[1]
            words = folder, path.encode(), new_folder, new_path.encode(), flags | planted
            try:
                c_call("renameat2", *words)
            except OSError as error:
                # Releases of Linux differ in which of these two errors comes first.
                if error.errno == errno.ENOTEMPTY and "/" in (path[-1:], new_path[-1:]):
                    source = os.stat(path.rstrip("/"), dir_fd=folder, follow_symlinks=False)
                    error.errno = error.errno if stat.S_ISDIR(source.st_mode) else errno.ENOTDIR
                raise

        self.compare("rename", call, old, new)

    @rule(old=places, new=places, follow=st.booleans())
    def link(self, old, new, follow):
        def call(_, folder, path, new_folder, new_path):
            os.link(
                path, new_path, src_dir_fd=folder, dst_dir_fd=new_folder, follow_symlinks=follow
            )

        identity = os.geteuid(), os.getegid()
        if is_hardened("hardlinks"):
            become(0, 0)
        self.compare("link", call, old, new)
        become(*identity)

    @rule(text=paths, absolute=st.booleans(), place=places)
    def symlink(self, text, absolute, place):
        def call(side, folder, path):
            os.symlink(f"{side.root}/{text}" if absolute else text, path, dir_fd=folder)

        self.compare("symlink", call, place)

    @rule(place=places)
    def readlink(self, place):
        self.compare("readlink", lambda s, d, p: os.readlink(p, dir_fd=d).split(s.root), place)

    @rule(place=places, follow=st.booleans())
    def stat(self, place, follow):
        def call(_, folder, path):
            return described(os.stat(path, dir_fd=folder, follow_symlinks=follow))

        self.compare("stat", call, place)

    @rule(place=places, mode=st.integers(0, 7))
    def access(self, place, mode):
        self.compare(
            "access", lambda _, d, p: c_call("faccessat", d, p.encode(), mode, 0x200), place
        )

    @rule(place=places)
    def list(self, place):
        def call(_, folder, path):
            fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY, dir_fd=folder)
            with os.scandir(fd) as entries:
                found = [(e.name, e.is_symlink(), e.is_dir(follow_symlinks=False)) for e in entries]
            os.close(fd)
            return sorted(found)

        self.compare("list", call, place)

    @rule(place=places, mode=modes)
    def chmod(self, place, mode):
        def call(side, folder, path):
            if not os.path.samestat(os.stat(path, dir_fd=folder), os.fstat(side.files["root"])):
                os.chmod(path, mode, dir_fd=folder)

        self.compare("chmod", call, place)

    @rule(place=places, user=ids | st.just(-1), group=ids | st.just(-1), follow=st.booleans())
    def chown(self, place, user, group, follow):
        def call(_, folder, path):
            os.chown(path, user, group, dir_fd=folder, follow_symlinks=follow)

        self.compare("chown", call, place)

    @rule(place=places, times=one_of((1, 2), (-1, 1 << 60), None))
    def utime(self, place, times):
        def call(_, folder, path):
            os.utime(path, dir_fd=folder, **({"ns": times} if times else {}))
            status = os.stat(path, dir_fd=folder)
            return times and (status.st_atime_ns, status.st_mtime_ns)

        self.compare("utime", call, place)

    @rule(path=paths, size=offsets)
    def truncate(self, path, size):
        self.compare("truncate", lambda _, __, p: os.truncate(p, size), ("absolute", path))

    @rule(slot=slots, size=offsets)
    def ftruncate(self, slot, size):
        self.compare("ftruncate", lambda s: os.ftruncate(s.file(slot), size))

    @rule(slot=slots, size=sizes, offset=st.none() | offsets)
    def write(self, slot, size, offset):
        text = (b"%d," % next(self.writes) * size)[:size]
        if offset is None:
            self.compare("write", lambda s: os.writev(s.file(slot), [text[:3], text[3:]]))
        else:
            self.compare("pwrite", lambda s: os.pwrite(s.file(slot), text, offset))

    @rule(slot=slots, size=sizes, offset=st.none() | offsets)
    def read(self, slot, size, offset):
        if offset is None:
            self.compare("read", lambda s: os.read(s.file(slot), size))
        else:
            self.compare("pread", lambda s: os.pread(s.file(slot), size, offset))

    @rule(slot=slots, offset=offsets, whence=one_of(os.SEEK_SET, os.SEEK_CUR, os.SEEK_END))
    def seek(self, slot, offset, whence):
        if slot in self.sides[0].files and stat.S_ISREG(
            os.fstat(self.sides[0].files[slot]).st_mode
        ):
            self.compare("seek", lambda s: os.lseek(s.file(slot), offset, whence))

    @rule(slot=slots, mode=one_of(0, 3), offset=offsets, size=sizes)
    def fallocate(self, slot, mode, offset, size):
        span = ctypes.c_int64(offset), ctypes.c_int64(size)
        name = "punch" if mode else "fallocate"
        self.compare(name, lambda s: c_call("fallocate", s.file(slot), mode, *span))

    @rule(slot=slots, flags=one_of(0, os.O_APPEND))
    def set_flags(self, slot, flags):
        def call(side):
            before = fcntl.fcntl(side.file(slot), fcntl.F_GETFL)
            fcntl.fcntl(side.file(slot), fcntl.F_SETFL, flags)
            return before & (os.O_ACCMODE | os.O_APPEND)

        self.compare("fcntl", call)

    @rule(slot=slots, mode=st.none() | modes)
    def through_descriptor(self, slot, mode):
        if mode is not None:
            self.compare("fchmod", lambda s: os.fchmod(s.file(slot), mode))
        self.compare("fsync", lambda s: os.fsync(s.file(slot)))
        self.compare("fstat", lambda s: described(os.fstat(s.file(slot))))


def main():
    assert os.fstat(os.open(f"{FOLDER}/ours", os.O_RDONLY)).st_dev != os.stat(FOLDER).st_dev
    options = settings(
        max_examples=int(sys.argv[2]),
        stateful_step_count=60,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
        phases=["generate"] if "--plant" in sys.argv else ["generate", "shrink"],
        report_multiple_bugs=False,
    )
    run_state_machine_as_test(BothSides, settings=options)
    print(json.dumps(outcomes, sort_keys=True))


main()
