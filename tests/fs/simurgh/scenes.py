"""Playing one scene on the kernel's file system and on a volume, and comparing the two."""

import os
import sys
from difflib import unified_diff

from crashline.fs import library
from fs.simurgh.volumes import clean, output, run

PRELUDE = """
import errno, fcntl, mmap, os, signal, struct, subprocess, sys, time
def outcome(call, *arguments):
    try:
        return call(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]
def in_child(call):
    sys.stdout.flush()
    if (child := os.fork()) == 0:
        print(call(), flush=True); os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
if True:
"""

# A line for each name, with its kind, mode, links and content.
LIST = """
import os, sys, zlib
root, *unstable = sys.argv[1:]
for folder, folders, files in sorted(os.walk(root)):
    for name in sorted(folders + files):
        status = os.lstat(path := f"{folder}/{name}")
        print(path.removeprefix(root), oct(status.st_mode))
        if os.path.islink(path):
            print(os.readlink(path).replace(root, ""))
        elif name in files and name not in unstable:
            print(status.st_nlink, status.st_size, zlib.crc32(open(path, "rb").read()))
"""


def alike(pool, *command, env=None, unstable=()):
    """Runs the command in a folder of each side, and returns its output.

    The folder is also its last argument. Both must print the same and leave the same, but for the
    content of files named `unstable`. The kernel's side runs without the layer.
    """
    host, ours = pool.with_name("host"), pool.with_name("ours")
    host.mkdir(mode=0o755)
    seen = []
    with library.mounted(pool):
        for root in (host, ours):
            where = {"at": str(ours), "layer": root is ours}
            enter = ["sh", "-c", 'cd "$0" && exec "$@"', root]
            printed = output(run(pool, *enter, *command, root, env=env, **where))
            left = output(run(pool, sys.executable, "-S", "-c", LIST, root, *unstable, **where))
            seen.append((printed.replace(str(root), "ROOT").splitlines(), left.splitlines()))
    for kernels, volumes in zip(*seen, strict=True):
        assert kernels == volumes, "\n".join(unified_diff(kernels, volumes, "kernel", "volume"))
    assert not os.path.lexists(ours)
    assert clean(pool).files > 0
    return "\n".join(seen[1][0])


def python_alike(pool, script, **options):
    return alike(pool, sys.executable, "-S", "-c", PRELUDE + script, **options)
