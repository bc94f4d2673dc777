"""What the file system's tests share."""

import ctypes
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from crashline.fs import library
from crashline.fs.simurgh import preloading
from support.harness import ROOT

HERE = Path(__file__).parent
SOURCES = ROOT / "fs-under-test"
AT = "/pmfs-of-a-test"
AT_FDCWD = -100
BLOCK = 4096


def run(pool, *command, at=AT, env=None, layer=True, **options):
    """Runs a program under the preload layer, as `crashline fs exec` does, or else by itself."""
    # ASan's default quarantine makes each fork slow.
    added = preloading.environment(pool, at) if layer else {"ASAN_OPTIONS": "quarantine_size_mb=1"}
    added |= env or {}
    return subprocess.run(
        [str(word) for word in command],
        env=os.environ | added,
        capture_output=True,
        text=True,
        timeout=600,
        **options,
    )


def output(done):
    assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr
    return done.stdout


def python(pool, script, **options):
    """The output of a script that starts in the volume's root, with `os` and `errno` imported."""
    start = f"import errno, os; os.chdir({AT!r})\nif True:\n"
    return output(run(pool, sys.executable, "-S", "-c", start + script, **options))


def recovered(pool):
    """The census after a recovery, which must be clean."""
    with library.mounted(pool):
        pass
    return clean(pool)


def clean(pool):
    census = library.fsck(pool)
    assert census.clean, census.problems
    return census


@dataclass
class Volume:
    """The C interface, with errors as OSError: `volume.mkdir(AT_FDCWD, b"a", 0o755)`."""

    pool: Path

    def __enter__(self):
        self._library = ctypes.CDLL(str(library.installed("lib/libsimurghfs.so")))
        self._volume = ctypes.c_void_p()
        name = os.fsencode(self.pool)
        assert self._library.simurgh_mount(name, None, ctypes.byref(self._volume), None) == 0
        return self

    def __exit__(self, *_):
        self._library.simurgh_unmount(self._volume)

    def __getattr__(self, name):
        def call(*arguments):
            wide = [ctypes.c_int64(a) if isinstance(a, int) else a for a in arguments]
            result = getattr(self._library, f"simurgh_{name}")(self._volume, *wide)
            if result < 0:
                raise OSError(-result, os.strerror(-result))
            return result

        return call

    def put(self, path, data):
        file = self.open(AT_FDCWD, path, os.O_CREAT | os.O_WRONLY, 0o644)
        try:
            assert self.write(file, data, len(data)) == len(data)
        finally:
            self.close(file)

    def free_blocks(self):
        fields = (ctypes.c_uint64 * 14)()
        self.statvfs(fields)
        return fields[3]
