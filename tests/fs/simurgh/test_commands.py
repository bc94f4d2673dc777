"""`crashline fs mkfs`, `fsck` and `exec`, and everyday programs under the prefix."""

import re
import shutil
from pathlib import Path

import pytest

from crashline.fs import library
from crashline.util.errors import CrashlineError
from fs.simurgh.layout import Image
from fs.simurgh.volumes import AT, SOURCES, clean, output, python, recovered, run
from support.harness import ROOT, crashline


def test_a_volume_is_made_used_and_checked_on_an_ordinary_file(here):
    assert crashline("fs", "mkfs", "a pool", "--size", "1M").status == 0
    used = crashline(
        "fs", "exec", "a pool", "--at", AT, "--", "sh", "-c", f"echo hi >{AT}/f; exit 7"
    )
    assert used.status == 7
    assert crashline("fs", "exec", "a pool", "--at", f"{AT}/", "--", "cat", f"{AT}/f").out == "hi\n"
    checked = crashline("fs", "fsck", "a pool", "--report", "report.json")
    assert checked.status == 0 and "1 file" in checked.out and checked.report["verdict"] == "pass"


def test_fsck_fails_on_damage_and_exec_refuses_it(pool, here):
    python(pool, "    os.mkdir('d')")
    image = Image(pool.read_bytes())
    image.put(image.names["/d"].inode, 0)
    pool.write_bytes(image.data)
    checked = crashline("fs", "fsck", pool, "--report", "report.json")
    assert checked.status == 1 and "FAIL: the volume is corrupt" in checked.out
    assert [finding["kind"] for finding in checked.findings] == ["fsck-damage"]
    crashline("fs", "exec", pool, "--", "true").refused("it is corrupt", "Restore it")
    assert "cannot use SIMURGH_POOL: it is corrupt" in run(pool, "ls", AT).stderr


def test_mkfs_overwrites_only_when_told_to(pool, here):
    python(pool, "    os.mkdir('d')")
    before = pool.read_bytes()
    crashline("fs", "mkfs", pool, "--size", "1M").refused("holds a volume already", "--force")
    assert pool.read_bytes() == before
    assert crashline("fs", "mkfs", pool, "--force").status == 0
    assert clean(pool).directories == 1


def test_mkfs_spares_other_data_and_takes_a_file_of_zeros(here):
    Path("data").write_bytes(bytes(100000) + b"x")
    with pytest.raises(CrashlineError, match="holds other data"):
        library.mkfs(Path("data"), 1 << 20)
    assert Path("data").read_bytes() == bytes(100000) + b"x"
    Path("data").write_bytes(bytes(1 << 17))
    library.mkfs(Path("data"))
    assert clean(Path("data")).blocks == 32


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["mkfs", "new"], "Give --size"),
        (["mkfs", "new", "--size", "lots"], "is not a size"),
        (["mkfs", "new", "--size", "5000"], "multiple of 4 KiB"),
        (["mkfs", "new", "--size", "16T"], "no room"),
        (["fsck", "new"], "No such file"),
        (["exec", "new"], "no program to run"),
        (["exec", "new", "--at", "relative", "--", "true"], "not an absolute path"),
        (["exec", "/tmp/new", "--at", "/tmp", "--", "true"], "would hide the pool"),
    ],
)
def test_bad_usage_is_refused_and_leaves_nothing(here, arguments, phrase):
    crashline("fs", *arguments).refused(phrase)
    assert list(here.iterdir()) == []


SESSION = """
    set -e; mkdir -p "$1/x/y"; cd "$1/x"; touch empty
    { echo one; sh -c 'echo two'; seq 3; ls -d missing || echo three; } >log 2>&1
    echo more >>log; cat log; wc -l <log; sed -i s/one/1/ log; head -1 log
    exec 3<log 4<log; read a <&3; read b <&3; read c <&4; echo "$a $b $c"
    cp -a "$2" copy; diff -r copy "$2"; tar cf all.tar copy; tar xf all.tar -C y
    diff -r y/copy copy
    ln -s y/copy link; (cd link; env pwd -P | sed "s|$1||")
    mv copy "$3/moved"; mv "$3/moved" back; find . -type f | sort; chmod 600 log; stat -c %a log
    dd if=/dev/zero of=zeros bs=1k count=9 status=none; gzip zeros; zcat zeros.gz | wc -c
    rm -r y back; ls
"""


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_shell_session_goes_as_on_the_host(pool, memory, shell):
    shutil.copytree(SOURCES / "include", memory / "sample")

    def session(root):
        command = [shell, "-c", SESSION, shell, memory / root, memory / "sample", memory]
        return output(run(pool, *command, at=f"{memory}/ours"))

    assert session("ours") == session("host")
    assert not (memory / "ours").exists() and recovered(pool).files == 4


def test_python_can_start_programs_on_the_volume(pool):
    script = """
    import shutil, subprocess, tempfile
    os.mkdir("d")
    with open("log", "w") as log:
        subprocess.run("echo a; echo b >&2; pwd; :>f", shell=True, stdout=log, stderr=log, cwd="d")
    shutil.copytree("d", tempfile.mkdtemp(dir=".") + "/e")
    print(open("log").read().split(), os.getcwd(), os.listdir("d"))
    """
    assert python(pool, script) == f"['a', 'b', '{AT}/d'] {AT} ['f']\n"


def test_a_number_closed_behind_the_layers_back_is_the_hosts_again(pool, memory):
    script = f"""
    number = os.dup2(os.open("f", os.O_CREAT | os.O_RDWR), 3)
    os.write(number, b"ours"); os.closerange(3, 100)
    assert os.open("{memory}/f", os.O_CREAT | os.O_RDWR) == number
    os.write(number, b"host"); print(open("f").read())
    """
    assert python(pool, script) == "ours\n" and (memory / "f").read_text() == "host"


def test_paths_that_only_resemble_the_prefix_pass_through(pool, memory):
    names = [memory / "ours2", memory / "our", f"{memory}//./ours/inside", "ours/too"]
    output(run(pool, "touch", *names, at=f"{memory}/ours", cwd=memory))
    assert sorted(path.name for path in memory.iterdir()) == ["our", "ours2", pool.name]
    assert output(run(pool, "ls", AT)) == "inside\ntoo\n"


def test_only_the_test_build_has_steps_and_they_are_the_models_actions():
    def mentions_hook(name):
        return b"simurgh_step_hook" in library.installed(f"lib/{name}").read_bytes()

    assert mentions_hook("libsimurghfs-steps.so") and not mentions_hook("libsimurghfs.so")
    sources = (SOURCES / "src").iterdir()
    code = "".join(path.read_text() for path in sources)
    model = "".join(
        (ROOT / f"tla/protocols/{name}.tla").read_text()
        for name in ("Hardened", "Steps", "Machine")
    )
    steps = set(re.findall(r"\bSTEP\(([A-Z]\w+),", code))
    steps.update(*re.findall(r"\bSTEP_EITHER\([^,]*, ([A-Z]\w+), (\w+),", code))
    unmodelled = {s for s in steps if re.match(r"(Data|Blocks|Slab|Inode|Pin|Lock)_", s)}
    actions = set(re.findall(r"(?m)^(\w+)\(p\) ==", model))
    assert steps - unmodelled <= actions
    assert {action for action in actions if "_" in action} <= steps
