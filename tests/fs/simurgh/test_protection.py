"""Memory protection keys. The guest's processor has them, whatever the host's has."""

import os
import re
import shlex
import signal
import subprocess
from pathlib import Path

import pytest

from crashline.fs import library
from crashline.fs.simurgh import preloading
from fs.simurgh.volumes import AT, HERE, SOURCES, clean
from support.harness import CRASHLINE, compile_program, crashline

PLACES = (
    *("after a call", "an earlier thread", "a later thread"),
    *("a handler that interrupts a call", "after that call", "a child"),
)
FAULTED = 128 + signal.SIGSEGV

SCRIPT = """
scene() {{
    echo "== $1 $2"
    env {layer} SIMURGH_POOL="$POOL" SIMURGH_PROTECT=$1 {stray} "$POOL" {at} $2
    echo "status $?"
}}
ulimit -c 0
scene 0 look; scene 1 look; scene 1 die-in-handler
before=$(cksum < "$POOL")
scene 1 overwrite
[ "$before" = "$(cksum < "$POOL")" ] && echo unchanged
{fsck} "$POOL"
scene 0 overwrite
{fsck} "$POOL"
exit 0
"""

FSCK = """
#include <simurghfs.h>
#include <stdio.h>
int main(int argc, char **argv) {
    struct simurgh_census census = {0};
    int error = simurgh_fsck(argv[1], NULL, NULL, &census, NULL);
    return puts(error || census.damage ? "damaged" : "sound") < 0;
}
"""


@pytest.fixture
def stray(here):
    return compile_program(HERE / "stray.c", here / "stray")


def seen(rights, as_buffer):
    lines = [f"{place}: {rights} {rights}" for place in PLACES]
    return [*lines, f"as a buffer: {as_buffer}", "its own mapping: m", "status 0"]


def test_in_the_guest_a_stray_write_corrupts_only_an_unprotected_volume(here, stray):
    library.mkfs(here / "volume", 1 << 20)
    (here / "fsck.c").write_text(FSCK)
    lib = library.installed("lib")
    flags = [f"-I{SOURCES}/include", f"-L{lib}", f"-Wl,-rpath,{lib}", "-lsimurghfs"]
    fsck = compile_program(here / "fsck.c", here / "fsck", *flags)
    layer = f"LD_PRELOAD={shlex.quote(str(lib / 'libsimurghfs-preload.so'))} SIMURGH_AT={AT}"
    script = SCRIPT.format(layer=layer, stray=stray, at=AT, fsck=fsck)
    result = crashline(
        *("vm", "shell", "--pool", "volume", "--", "sh", "-c", script), stdin=subprocess.DEVNULL
    )
    assert result.status == 0, result
    assert [line for line in result.out.splitlines() if "Segmentation" not in line] == [
        *("== 0 look", *seen("open", "open")),
        *("== 1 look", *seen("denied", "Bad address")),
        *("== 1 die-in-handler", "goes on", "status 0"),
        *("== 1 overwrite", f"status {FAULTED}", "unchanged", "sound"),
        *("== 0 overwrite", "status 0", "damaged"),
    ], result


def test_exec_protects_or_refuses(pool, stray):
    command = ("env", "-i", stray, pool, AT, "overwrite")
    result = crashline("fs", "exec", pool, "--at", AT, "--protect", "--", *command)
    if "ospke" in Path("/proc/cpuinfo").read_text():
        assert result.status == FAULTED
    else:
        result.refused("no memory protection keys")
    assert not library.fsck(pool).damage


@pytest.mark.soak
def test_exec_protects_in_the_guest(here, stray):
    library.mkfs(here / "volume", 1 << 20)
    inside = (CRASHLINE, "fs", "exec", "{pool}", "--protect", "--", stray, "{pool}", "/pmfs")
    command = ("vm", "shell", "--pool", "volume", "--", *inside, "overwrite")
    assert crashline(*command, stdin=subprocess.DEVNULL).status == FAULTED


def test_with_no_key_left_nothing_is_run(pool, here):
    (here / "greedy.c").write_text(
        "#include <sys/mman.h>\n"
        "__attribute__((constructor)) void take_all(void) { while (pkey_alloc(0, 0) >= 0); }\n"
    )
    greedy = compile_program(here / "greedy.c", here / "greedy.so", "-shared", "-fPIC")
    command = ("fs", "exec", pool, "--protect", "--", "touch", "ran")
    crashline(*command, env={"LD_PRELOAD": str(greedy)}).refused(
        "no memory protection key", "Leave out --protect"
    )
    assert not (here / "ran").exists()


def test_on_a_processor_without_keys_the_layer_does_not_mount(pool):
    env = os.environ | preloading.environment(pool, AT, protect=True)
    command = ["valgrind", "-q", "--tool=none", "mkdir", f"{AT}/d"]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode and "processor or kernel has no memory protection keys" in done.stderr
    assert clean(pool).directories == 1


def test_every_entry_point_is_guarded():
    header = (SOURCES / "include" / "simurghfs.h").read_text()
    public = set(re.findall(r"simurgh_(\w+)\(struct simurgh(?:_stream)? \*", header))
    code = "".join(path.read_text() for path in (SOURCES / "src").glob("*.c"))
    guarded = set(re.findall(r"simurgh_(\w+)\([^{;]*\)\n\{\n    ENTRY\(", code))
    only_private_memory = {"refresh_identity", "rewinddir", "closedir"}
    assert len(guarded) > 30 and public - guarded == only_private_memory
