"""Paths that cross the prefix, and that nothing lands on the host beneath it unannounced."""

import os
import subprocess
import sys

import pytest

from fs.simurgh.scenes import PRELUDE, alike
from fs.simurgh.volumes import output, recovered, run
from support.harness import crashline

# Each way to spell a path into the volume, with each call that makes or changes something.
EVERY_WAY = """
    import ctypes, itertools, socket, tempfile
    libc = ctypes.CDLL(None); libc.fopen.restype = ctypes.c_void_p
    top = sys.argv[1]; above = os.path.dirname(top); os.chdir(f"{above}/beside")
    os.mkdir(f"{top}/d"); os.symlink(f"{above}/beside/in", f"{top}/round"); open(f"{top}/f", "w")
    ways = [top, f"{above}//./ours/", f"{above}/beside/../ours", "../ours", "in", "deep/..",
            "up/ours", f"{top}/../ours", f"{top}/round", f"/proc/self/root{top}",
            f"/proc/self/fd/{os.open(top, os.O_RDONLY)}", f"/dev/fd/{os.open(above, 0)}/ours"]
    def spawn(path):
        action = os.POSIX_SPAWN_OPEN, 1, path, os.O_CREAT | os.O_WRONLY, 0o600
        os.waitpid(os.posix_spawn("/bin/true", ["true"], {}, file_actions=[action]), 0)
    makers = [
        os.mkdir, os.mknod, spawn, lambda p: open(p, "w"), lambda p: os.symlink("f", p),
        lambda p: os.link(f"{top}/f", p), lambda p: libc.fopen(p.encode(), b"w"),
        lambda p: open(f"{top}/t", "w") and os.rename(f"{top}/t", p),
        lambda p: libc.freopen(p.encode(), b"w", ctypes.c_void_p(libc.fopen(b"/dev/null", b"r"))),
        lambda p: libc.mkstemp(ctypes.create_string_buffer(p.encode() + b"XXXXXX")),
        lambda p: libc.syscall(257, -100, p.encode(), os.O_CREAT, 0o600),
        lambda p: os.mkdir(p, dir_fd=os.open(".", os.O_PATH)),
        lambda p: os.symlink(p, link := os.path.basename(p)) or open(link, "w"),
    ]
    for number, (way, make) in enumerate(itertools.product(ways, makers)):
        make(f"{way}/made{number}")
    for way in ways:
        assert outcome(os.mkfifo, f"{way}/p") == "EPERM", way
        assert outcome(socket.socket(socket.AF_UNIX).bind, f"{way}/s") == "EPERM", way
        assert outcome(os.mkdir, way) == "EEXIST" and outcome(open, way, "w") == "EISDIR", way
        assert outcome(os.rename, "file", f"{way}/moved") == "EXDEV", way
        assert outcome(os.unlink, f"{way}/hosts") == "ENOENT", way
        assert os.path.samefile(way, top), way
    subprocess.run(["/bin/sh", "-c", f"env -i LD_PRELOAD= /bin/mkdir -p {top}/made/x"], env={})
    print(sum(name.startswith("made") for name in os.listdir(top)), len(ways) * len(makers) + 1)
"""


@pytest.mark.parametrize("host_has_it", [False, True])
def test_no_spelling_of_a_path_writes_to_the_host(pool, memory, host_has_it):
    top, beside = memory / "ours", memory / "beside"
    beside.mkdir()
    (beside / "file").touch()
    for name, target in {"in": top, "deep": "in/d", "up": ".."}.items():
        (beside / name).symlink_to(target)
    if host_has_it:
        (top / "d").mkdir(parents=True)
        (top / "hosts").touch()
    script = [sys.executable, "-S", "-c", PRELUDE + EVERY_WAY, top]
    assert output(run(pool, *script, at=str(top))) == "157 157\n"
    assert os.path.lexists(top) == host_has_it
    assert sorted(path.name for path in top.rglob("*")) == ["d", "hosts"] * host_has_it
    recovered(pool)


def test_a_program_started_in_the_hosts_folder_is_in_the_volume(pool, memory):
    (top := memory / "ours").mkdir()
    assert output(run(pool, "sh", "-c", f": >f; ls {top}", at=str(top), cwd=top)) == "f\n"
    assert list(top.iterdir()) == []


@pytest.mark.parametrize("above", ["missing/too", "link"])
def test_the_folders_above_the_prefix_may_be_missing_or_links(pool, memory, above):
    (memory / "real").mkdir()
    (memory / "link").symlink_to("real")
    top = f"{memory}/{above}/ours"
    script = f'cd {top}; mkdir d; cd -P d; : >"$PWD/f"; : >{memory}/./{above}//ours/g; ls -R ..'
    assert output(run(pool, "sh", "-ec", script, at=top)).split() == ["..:", "d", "g", "../d:", "f"]
    assert not (memory / "missing").exists() and list((memory / "real").iterdir()) == []


def test_links_and_dots_lead_out_of_the_volume(pool, memory):
    (memory / "outside").write_text("host\n")
    script = """
    ln -s ../outside near; ln -s "${PWD%/*}" far; ln -s /bin/echo program; ln -s /dev/stdout out
    cat near far/outside ../outside >copy; realpath near; ./program ran; echo piped | cat >out
    echo made >far/new; rm ../new; ls -a; (cd -P ..; cat outside); stat -c %i .. far/
    ln -s "../${PWD##*/}/loop" loop; cat loop 2>&1 || rm loop
    """
    assert f"{memory}/outside\nran\npiped" in alike(pool, "sh", "-ec", script)


@pytest.fixture(scope="module")
def static_mkdir(tmp_path_factory):
    program = tmp_path_factory.mktemp("static") / "static-mkdir"
    source = "#include <sys/stat.h>\nint main(int n, char **a) { return mkdir(a[n - 1], 0777); }"
    subprocess.run(
        ["cc", "-static", "-xc", "-", "-o", program], input=source, text=True, check=True
    )
    return program


def test_a_static_program_gets_a_warning_however_it_is_started(pool, memory, static_mkdir):
    script = memory / "script"
    script.write_text(f"#!{static_mkdir}\n")
    script.chmod(0o755)
    spawn = f"import os; os.waitpid(os.posix_spawn('{static_mkdir}', ['x', '.'], {{}}), 0)"
    for command in (["env", static_mkdir, "."], ["env", script], [sys.executable, "-Sc", spawn]):
        assert run(pool, *command).stderr.count(f"{static_mkdir} is statically linked") == 1
    done = run(pool, "sh", "-c", f"cd {memory}/ours; {static_mkdir} d", at=f"{memory}/ours")
    assert done.returncode != 0 and recovered(pool).directories == 1


def test_exec_says_what_was_written_on_the_host(pool, memory, here, static_mkdir):
    top = memory / "ours"
    quiet = crashline("fs", "exec", pool, "--at", top, "--", "cp", "/bin/echo", top)
    ran = crashline("fs", "exec", pool, "--at", top, "--", top / "echo", "hi")
    assert (quiet.err, ran.err, ran.out) == ("", "", "hi\n")
    said = " ".join(crashline("fs", "exec", pool, "--at", top, "--", static_mkdir, top).err.split())
    assert "is statically linked" in said and "was written on the host" in said
    crashline("fs", "exec", pool, "--", "no-such-program").refused("cannot run no-such-program")
