"""The preload layer at a program's start and end, among related processes, and on bad input."""

import subprocess

import pytest

from crashline.fs import library
from fs.simurgh.scenes import alike
from fs.simurgh.volumes import AT, output, recovered, run


@pytest.fixture(scope="module")
def corners(plain_program):
    return plain_program("corners")


@pytest.fixture
def pool_on_disk(tmp_path):
    library.mkfs(tmp_path / "disk.pool", library.parse_size("4M"))
    kind = subprocess.check_output(["stat", "-f", "-c", "%T", tmp_path], text=True)
    assert kind != "tmpfs\n", "pytest's temporary folder has to be on a disk"
    return tmp_path / "disk.pool"


@pytest.mark.parametrize(
    ("scene", "expected"),
    [
        ("racing", "size_of(fd) = 320000"),
        ("borrowing", "size_of(fd) = 18"),
        ("killed_clone", "ftruncate(fd, 0) = 9"),
        ("killed_vfork", "failures = 0"),
        ("threads", "SEEK_CUR) = 100"),
        ("addresses", 'rename("f", low) = -1 EFAULT'),
        ("size_limit", "signal 25\nwrite(appending, text, 1) = -1 EFBIG"),
        ("mappings", "strlen(map + 2 * PAGE) = 4"),
        ("waiting", "poll(entries, 3, -1) = 2"),
        ("deadlock", "== EDEADLK = 1"),
    ],
)
def test_a_scene_goes_as_on_the_kernels_file_system(pool, corners, scene, expected):
    assert expected in alike(pool, corners, scene)


def test_a_call_that_cannot_do_its_work_fails(pool, corners):
    errors = [line.split()[-1] for line in output(run(pool, corners, "refusals", AT)).splitlines()]
    assert errors == [*["EBADF"] * 12, "ENOMEM", "EINVAL", "EOPNOTSUPP"]


def test_every_way_to_sync_reaches_stores_through_a_mapping(pool_on_disk, corners):
    printed = output(run(pool_on_disk, corners, "syncing", AT))
    assert printed.split() == ["dirty", "clean", "clean", "clean"]


def test_links_on_the_host_lead_to_descriptors_and_links_in_proc_to_paths(pool, memory):
    (memory / "third").symlink_to("/dev/fd/3")
    script = f"echo text >f; cat {memory}/third 3<f; mkdir d; cd d; readlink /proc/self/cwd"
    assert alike(pool, "sh", "-ec", script).split() == ["text", "ROOT/d"]


REOPENS_INPUT = """
#include <fcntl.h>
#include <unistd.h>
int main(void) { return write(open("/dev/stdin", O_RDWR), "a short line", 12) < 0; }
"""


@pytest.fixture(scope="module")
def outsider(tmp_path_factory):
    """A program that bypasses the layer, opens its standard input again, and writes to it."""
    program = tmp_path_factory.mktemp("outsider") / "outsider"
    build = ["cc", "-static", "-xc", "-", "-o", program]
    subprocess.run(build, input=REOPENS_INPUT, text=True, check=True)
    return program


def test_a_program_outside_the_layer_cannot_reopen_a_descriptor(pool, memory, outsider):
    (memory / "third").symlink_to("/dev/fd/3")
    output(run(pool, "chmod", "777", AT))
    script = f"""
    {{ echo one; {outsider} <&1 2>/dev/null || echo refused; /bin/echo two; }} >{AT}/f
    cat {memory}/third 3<{AT}/f
    """
    printed = output(run(pool, "unshare", "--map-user=1000", "sh", "-ec", script))
    assert printed.split() == ["one", "refused", "two"]


def test_a_position_that_root_overwrites_from_outside_the_layer_is_never_used(pool, outsider):
    script = f"{{ echo one; {outsider} <&1; /bin/echo two; }} >{AT}/f || cat {AT}/f"
    done = run(pool, "unshare", "--map-root-user", "sh", "-c", script)
    assert done.stdout == "one\n" and "Input/output error" in done.stderr


EARLY_AND_LATE = """
#include <cstdio>
#include <fstream>
#include <iostream>
#include <unistd.h>
static struct Both {
    Both() { std::cout << "first," << std::flush; (void)!write(1, "second,", 7); }
    ~Both() { std::cout << "late,"; }
} both;
__attribute__((destructor)) static void last()
{
    std::printf("last,");
    std::fputs("unflushed", std::fopen(LAST_FILE, "w"));
}
"""


def test_streams_work_from_the_first_constructor_to_the_last_destructor(pool_on_disk, tmp_path):
    """A dependency of a dependency is constructed before the layer and destroyed after libpmem2."""
    build = [
        "c++",
        "-xc++",
        "-",
        "-xnone",
        f"-L{tmp_path}",
        f"-Wl,--no-as-needed,-rpath,{tmp_path}",
    ]
    for source, options in [
        (EARLY_AND_LATE, ["-shared", "-fPIC", f'-DLAST_FILE="{AT}/last"', "-o", "libdeep.so"]),
        ("", ["-shared", "-ldeep", "-o", "libmiddle.so"]),
        ("", ["-shared", "-lmiddle", "-o", "libtop.so"]),
        ("int main() {}", ["-ltop", "-o", "program"]),
    ]:
        subprocess.run([*build, *options], input=source, text=True, check=True, cwd=tmp_path)
    # The second run mounts the volume only in its last destructor.
    script = f"./program >{AT}/out; cat {AT}/out {AT}/last; rm {AT}/last; ./program; cat {AT}/last"
    printed = output(run(pool_on_disk, "sh", "-ec", script, cwd=tmp_path))
    assert printed == "first,second,last,late,unflushed" * 2
    recovered(pool_on_disk)


@pytest.mark.parametrize("runtime", [["-fsanitize=thread", "-static-libtsan"], ["-fsanitize=leak"]])
def test_the_layer_starts_before_a_sanitizer_is_set_up(pool, tmp_path, runtime):
    source = '#include <stdio.h>\nint main(void) { puts("ran"); }'
    build = ["cc", *runtime, "-xc", "-", "-o", tmp_path / "program"]
    subprocess.run(build, input=source, text=True, check=True)
    assert output(run(pool, "sh", "-ec", f"{tmp_path}/program >{AT}/o; cat {AT}/o")) == "ran\n"


# Each writes in its own way: stdio flushed by exit, C++ streams, a child, seeks, splice or mmap.
PROGRAMS = """
getconf PAGESIZE
getent passwd root
locale
iconv -f utf-8 -t utf-16 input
ldd --version
sqlite3 :memory: .version
git hash-object input
awk '{ print NR, $0 }' input
sed s/1/one/ input
grep -n 7 input
sort -r input
cat input input
tac input
od -c input
dd if=input bs=1000 seek=3 status=none
tee /dev/null <input
sha256sum input
diff input /dev/null
cmp input /dev/null 2>&1
find . -name input
xargs -n 999 echo <input
tar -cf - input
gzip -nc input
zstd -qc input
perl -e 'print 1..9; fork or print "child"; wait'
bash -c 'echo a; (echo b); printf c; exit 3'
make -f /dev/null nothing 2>&1
cmake -E cat input
c++filt _ZSt4cout
cc -E -P -xc input
readelf -h /bin/sh
objdump -p /bin/sh
"""


@pytest.mark.parametrize("medium", ["pool", "pool_on_disk"])
def test_the_distributions_programs_write_into_a_volume_as_into_tmpfs(request, memory, medium):
    commands = PROGRAMS.strip().splitlines()
    (memory / "input").write_text("".join(f"{number}\n" for number in range(3000)))
    (memory / "host").mkdir()
    script = "".join(
        f'{{ {command}; }} >"$0/o"; echo $? $(cksum <"$0/o")\n' for command in commands
    )
    pool = request.getfixturevalue(medium)
    on_tmpfs = output(run(pool, "sh", "-c", script, memory / "host", layer=False, cwd=memory))
    on_volume = output(run(pool, "sh", "-c", script, AT, cwd=memory))
    expected = dict(zip(commands, on_tmpfs.splitlines(), strict=True))
    assert dict(zip(commands, on_volume.splitlines(), strict=True)) == expected
    assert len(expected) >= 30 and not any(line.endswith(" 0") for line in expected.values())
    recovered(pool)
