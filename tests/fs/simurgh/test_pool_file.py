"""The file that holds a volume: how it is made and synced, and what follows if it is moved."""

import os
import re
import shlex
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from crashline.fs import library
from crashline.fs.simurgh import preloading
from fs.simurgh.volumes import AT, clean, output, run
from support import tracefile
from support.harness import CRASHLINE, crashline, events_of


def traced(calls, *command):
    subprocess.run(["strace", "-fyqq", "-e", calls, "-o", "calls", *map(str, command)], check=True)
    return Path("calls").read_text()


def shell(pool, script):
    return crashline("fs", "exec", pool, "--at", AT, "--", "bash", "-ec", script)


def test_a_new_volume_is_private_and_its_name_is_synced(here):
    calls = traced("fsync", "sh", "-c", f"umask 0; exec {CRASHLINE} fs mkfs pool --size 1M")
    assert stat.S_IMODE((here / "pool").stat().st_mode) == 0o600
    assert re.findall(r"fsync\(\d+<(.*)>\) += 0", calls) == [str(here / "pool"), str(here)]


def test_a_file_that_exists_keeps_its_mode(here):
    (here / "pool").touch()
    (here / "pool").chmod(0o660)
    library.mkfs(here / "pool", 1 << 20)
    assert stat.S_IMODE((here / "pool").stat().st_mode) == 0o660


def test_only_a_volume_in_memory_goes_without_msync(pool, here):
    library.mkfs(here / "on-disk", 1 << 20)
    outer = (CRASHLINE, "fs", "exec", pool, "--at", AT, "--")
    inner = (CRASHLINE, "fs", "exec", here / "on-disk", "--at", "/kept", "--")
    assert "msync(" not in traced("msync", *outer, "mkdir", f"{AT}/d")
    assert "msync(" in traced("msync", *outer, *inner, "mkdir", "/kept/d")


def test_a_volume_in_memory_is_synced_when_it_is_recorded_as_a_disk(pool, here):
    layer = [
        "env",
        *(f"{name}={value}" for name, value in preloading.environment(pool, AT).items()),
    ]
    options = ("--domain", "disk", "--pool", pool, "-o", "trace")
    result = crashline("record", *options, "--", *layer, "mkdir", f"{AT}/d")
    assert result.status == 0, result
    assert events_of(here / "trace", tracefile.SYNC)


SHOWS_DAX = """
#include <sys/stat.h>
int statx(int dir, const char *path, int flags, unsigned mask, struct statx *status)
{
    *status = (struct statx){.stx_mode = S_IFREG, .stx_attributes = STATX_ATTR_DAX};
    return 0;
}
"""


def test_the_first_mount_on_dax_syncs_what_earlier_mappings_left(pool, here):
    build = ["cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-xc", "-", "-o", "dax.so"]
    subprocess.run(build, input=SHOWS_DAX, text=True, check=True)
    settings = preloading.environment(pool, AT)

    def syncs(preloaded):
        layer = settings | {"LD_PRELOAD": f"{settings['LD_PRELOAD']} {preloaded}"}
        calls = traced("fdatasync", "env", *map("=".join, layer.items()), "test", "-d", AT)
        return re.findall(r"fdatasync\(\d+<(.*)>\) += 0", calls)

    assert (syncs(here / "dax.so"), syncs("")) == ([str(pool)], [])
    with library.mounted(pool):
        assert not syncs(here / "dax.so")


def test_descendants_get_no_setting_of_another_library(pool, here):
    names = {line.partition("=")[0] for line in shell(pool, "env").out.splitlines()}
    added = names - set(os.environ) - {"LD_PRELOAD", "PWD", "SHLVL", "_"}
    assert added and all(name.startswith("SIMURGH_") for name in added)
    cleared = run(pool, "env", "-i", "env", env={"PMEM2_FORCE_GRANULARITY": "CACHE_LINE"})
    assert "PMEM" not in output(cleared)


@pytest.mark.parametrize("successor", ["", "cp {moved} {pool};"])
def test_users_follow_a_moved_volume(pool, here, successor):
    moved = pool.with_name("moved")
    result = shell(
        pool,
        f"""exec 3>>{AT}/f; mv {pool} {moved}; {successor.format(pool=pool, moved=moved)}
        (echo fork >&3); /bin/echo exec >&3; echo new | env -i tee -a {AT}/f""",
    )
    assert (result.status, result.err) == (0, ""), result
    assert output(run(moved, "cat", f"{AT}/f")) == "fork\nexec\nnew\n"


def test_no_child_mounts_the_file_that_replaced_a_volume(pool, here):
    copy = pool.with_name("copy")
    second = shlex.join([str(CRASHLINE), "fs", "exec", str(pool), "--", "mkdir", "/pmfs/second"])
    result = shell(
        pool, f"cp {pool} {copy}; mv {copy} {pool}; ! env -i mkdir {AT}/child; ! {second}"
    )
    assert result.status == 2
    assert "the pool was replaced" in result.err and "another `fs exec`" in result.err
    assert "was replaced while the program used it" in result.err
    assert clean(pool).directories == 1
    assert shell(pool, f"mkdir {AT}/later").status == 0


def test_writes_after_a_move_to_another_file_system_are_reported_as_lost(pool, here):
    result = shell(pool, f"exec 3>{AT}/f; mv {pool} {here}/moved; echo lost >&3")
    assert result.status == 2 and "moved to another file system" in result.err


def test_without_fs_exec_the_first_user_passes_the_file_on(pool):
    copy = pool.with_name("copy")
    done = run(pool, "bash", "-c", f": >{AT}/f; cp {pool} {copy}; mv {copy} {pool}; ls {AT}")
    assert done.returncode and "the pool was replaced" in done.stderr


def test_a_child_can_be_given_another_pool(pool, here):
    library.mkfs(here / "other", 1 << 20)
    assert shell(pool, f"SIMURGH_POOL={here}/other mkdir {AT}/d").status == 0
    assert (clean(pool).directories, clean(here / "other").directories) == (1, 2)


def test_a_child_that_cannot_open_the_pool_still_takes_over_from_the_dead(pool):
    script = f"""if True:
        import ctypes, os
        fd = os.open("{AT}/f", os.O_CREAT | os.O_RDWR); os.write(fd, b"x")
        if os.fork() == 0:  # dies with the file's lock
            ctypes.CDLL(None).write(fd, ctypes.c_void_p(1 << 46), 4096)
            os._exit(0)
        assert os.WIFSIGNALED(os.wait()[1])
        os.unlink("{pool}")
        if os.fork() == 0:
            os.truncate("{AT}/f", 5)
            os._exit(0)
        print(os.wait()[1], os.fstat(fd).st_size)
    """
    env = os.environ | preloading.environment(pool, AT)
    assert subprocess.check_output([sys.executable, "-Sc", script], env=env, timeout=60) == b"0 5\n"
