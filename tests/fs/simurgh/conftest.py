import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import pytest

from crashline.fs import library

pytest.register_assert_rewrite("fs.simurgh.volumes", "fs.simurgh.layout")

from fs.simurgh.volumes import HERE, SOURCES  # noqa: E402

SANITIZE = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
FLAGS = ["-O1", "-g", "-pthread", "-D_GNU_SOURCE", "-fno-strict-aliasing", "-Wall", "-Werror"]


@pytest.fixture
def memory():
    """A folder on tmpfs that every user can enter."""
    with tempfile.TemporaryDirectory(dir="/dev/shm", prefix="crashline-test-") as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


@pytest.fixture
def new_volume(memory):
    def made(size="4M"):
        library.mkfs(memory / "test.pool", library.parse_size(size), overwrite=True)
        return memory / "test.pool"

    return made


@pytest.fixture
def pool(new_volume):
    return new_volume()


@pytest.fixture(scope="session")
def sanitized(tmp_path_factory):
    """Builds the library's folders under ASan and UBSan, with its steps visible."""

    @cache
    def built(*folders):
        shared = tmp_path_factory.mktemp("sanitized") / "libsanitized.so"
        places = {"src": shared.parent / "seeded", "preload": SOURCES / "preload"}
        subprocess.run([sys.executable, SOURCES / "faults/seed.py", places["src"]], check=True)
        files = sorted(path for folder in folders for path in places[folder].glob("*.c"))
        # On top of the library, the layer finds it among its own dependencies.
        needs = ["-lpmem2", "-lxxhash"] if "src" in folders else [built("src")]
        options = [*FLAGS, *SANITIZE, "-DSIMURGH_STEPS", "-Wno-missing-attributes"]
        options += ["-shared", "-fPIC", "-fvisibility=hidden", f"-I{SOURCES}/include"]
        subprocess.run(["cc", *options, *files, "-o", shared, *needs], check=True)
        return shared

    return built


@pytest.fixture(scope="session")
def program(tmp_path_factory, sanitized):
    """Compiles a program of this folder against the release library or the sanitized one."""

    @cache
    def compiled(name, build):
        output = tmp_path_factory.mktemp("programs") / name
        if build == "sanitized":
            flags = [*SANITIZE, f"-I{SOURCES}/include", sanitized("src")]
        else:
            found = os.environ | {"PKG_CONFIG_PATH": str(library.installed("lib/pkgconfig"))}
            query = ["pkg-config", "--cflags", "--libs", "simurghfs"]
            flags = subprocess.check_output(query, env=found, text=True).split()
        subprocess.run(["cc", *FLAGS, HERE / f"{name}.c", "-o", output, *flags], check=True)
        return output

    return compiled


@pytest.fixture(scope="session")
def plain_program(tmp_path_factory):
    """Compiles a program of this folder that uses only the C library."""

    @cache
    def compiled(name):
        output = tmp_path_factory.mktemp("programs") / name
        flags = ["-pthread", "-D_GNU_SOURCE", "-Wall", "-Werror"]
        subprocess.run(["cc", *flags, HERE / f"{name}.c", "-o", output], check=True)
        return output

    return compiled


@pytest.fixture(scope="session")
def sanitized_layer(sanitized):
    """The environment that preloads the sanitized layer into a program that is not."""
    runtime = subprocess.check_output(["cc", "-print-file-name=libasan.so"], text=True).strip()
    return {"LD_PRELOAD": f"{runtime} {sanitized('preload')}", "ASAN_OPTIONS": "detect_leaks=0"}
