"""Unmodified programs on a volume print and leave what they do on the kernel's file system."""

import os
import shutil

import pytest

from fs.simurgh.scenes import alike, python_alike
from fs.simurgh.volumes import SOURCES


@pytest.fixture
def pool(new_volume):
    return new_volume("24M")


@pytest.fixture
def bash(pool, memory):
    """Runs a script in which $SAMPLE is a tree on the host with most kinds of file."""
    sample = memory / "sample"
    shutil.copytree(SOURCES / "preload", sample / "layer")
    (sample / "empty folder").mkdir()
    (sample / "link").symlink_to("layer/routes.h")
    (sample / "broken").symlink_to("nowhere")
    (sample / "large").write_bytes(bytes(range(251)) * 5000)
    (sample / "hard").hardlink_to(sample / "large")
    with (sample / "sparse").open("wb") as sparse:
        os.pwrite(sparse.fileno(), b"end", 300_000)
    (sample / "layer/streams.c").chmod(0o751)

    def ran(script, **options):
        env = {"SAMPLE": str(sample), "LC_ALL": "C"}
        return alike(pool, "bash", "-euo", "pipefail", "-c", script, env=env, **options)

    return ran


def test_bash_with_redirections_and_pipes(bash):
    printed = bash("""
    export TMPDIR=$PWD
    { echo one; (echo two); sh -c 'echo three'; seq 2 | tac; echo four >&2; } >log 2>&1
    sort <log | uniq -c | tee -a log >counts; cat counts
    while read -r word; do echo "<$word>"; head -c0; done <log
    exec 3<>both; echo abc >&3; rm both; cat /dev/fd/3; (exec 4<&3 3<&-; echo def >&4)
    exec {named}>named; echo x >&$named; exec {named}>&-
    { echo first; echo second >>/dev/stdout; } >again; cat again
    diff <(cat log) log; cat <<<"$(seq 30000)" | wc -l
    printf '#!/bin/bash -e\\necho "$0" "$@"; pwd -P\\n' >script; chmod +x script
    mkdir d; (cd d; ../script a 'b c'; PATH=..:$PATH env script); bash script; . ./script
    echo 'echo plain' >plain; chmod +x plain; ./plain; env ./plain; ./log 2>/dev/null || echo $?
    (flock 9; flock -n lock true || echo held) 9>lock; flock -n lock echo free
    set -C; (echo clobber >log) 2>/dev/null || echo spared; echo d/* *o*
    """)
    assert "<three>" in printed and "held\nfree\nspared" in printed and "script a b c" in printed


def test_coreutils(bash):
    printed = bash("""
    cp -a "$SAMPLE" a; cp -a a b; diff -r --no-dereference b "$SAMPLE"
    mv b/layer b/moved; mv b "$SAMPLE.out"; mv "$SAMPLE.out" c
    touch -d '2001-02-03 04:05:06' c/large c/new; touch -h -r c/new c/broken
    ls -lR --full-time c | grep -v '^total\\|^d'; ls -R c; ls -ld c/*/ | cut -c1-10
    install -D -m 750 /bin/echo bin/echo; bin/echo from the volume
    ln -sr c/new near; realpath near; readlink -f c/link || true; stat -c '%s %h %a %F' c/hard
    split -b 500000 c/large part; cat part* | cmp - c/large; sort -o sorted a/layer/*.h
    truncate -s 5 partaa; shred -u partab; tail -n 2 sorted; sha1sum c/sparse; du -sb c/large
    df . >/dev/null; rm -r a; rm -rf c/moved; ls
    """)
    assert "2001-02-03 04:05:06.000000000" in printed and "from the volume" in printed


def test_find(bash):
    printed = bash("""
    cp -a "$SAMPLE" a; touch -d 2001-01-01 a/large
    find . ! -type d -printf '%p %y %s %m %n %l %T@\\n' | sort
    find -L a -type l; find "$PWD" -empty; find . -samefile a/hard -mtime +100 | sort
    find . -name 's*.c' -execdir wc -c {} \\; | sort
    find . -name '*.h' -print0 | xargs -0 grep -c . | sort
    find a/layer -name '[a-r]*' -type f -delete; find . | sort
    """)
    assert "./a/hard\n./a/large" in printed


def test_tar_both_ways(bash):
    printed = bash("""
    tar -C "$SAMPLE" --sort=name -cSf in.tar .; mkdir a b; tar -C a -xpf in.tar; tar -C a -df in.tar
    tar -C a --sort=name -czf out.tgz .; tar -xzf - -C b <out.tgz
    diff -r --no-dereference b "$SAMPLE"
    tar -tvf out.tgz; rm out.tgz
    """)
    assert "./large link to ./hard" in printed


def test_git(bash):
    script = """
    export HOME=$PWD GIT_CONFIG_NOSYSTEM=1 GIT_{AUTHOR,COMMITTER}_DATE='2001-02-03T04:05:06Z'
    export GIT_{AUTHOR,COMMITTER}_NAME=A GIT_{AUTHOR,COMMITTER}_EMAIL=a@example.org
    git rev-parse 2>/dev/null || echo no repository
    git init -q -b main work; cd work; cp -a "$SAMPLE"/. .; git add -A; git commit -qm first
    printf '#!/bin/sh\\necho hook ran\\n' >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit
    echo more >>layer/streams.c; git mv large moved; (cd layer; git commit -am second 2>&1)
    rm -r layer; git status --short; git reset --hard HEAD~; git fsck --strict --full 2>&1
    git -c pack.threads=1 gc -q --prune=now; git fsck --strict; git log --stat; git status --short
    git clone -q . ../clone; diff -r --no-dereference -x .git . ../clone || true; rm -rf ../clone
    """
    printed = bash(script, unstable=["index"])
    assert "hook ran" in printed and "HEAD is now at" in printed


def test_make_with_cc(bash):
    printed = bash("""
    export MAKE_TMPDIR=/tmp  # for the FIFO of make 4.4, which a volume cannot hold
    export TMPDIR=$PWD; unset MAKEFLAGS MAKELEVEL MFLAGS
    echo 'int twice(int);' >twice.h; echo 'int twice(int n) { return 2 * n; }' >twice.c
    printf '#include "twice.h"\\nint printf(const char *, ...);
        int main(void) { return printf("%%d\\\\n", twice(21)) < 0; }\\n' >main.c
    printf 'check: main; ./main >result\\nmain: main.o libtwice.a\\nmain.o: twice.h
libtwice.a: twice.o; ar rcsD $@ $^\\n' >Makefile
    make -s -j2; cat result; make; touch -d 2001-01-01 main.o; make
    """)
    assert "42\n./main >result\ncc    -c -o main.o main.c" in printed


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_sqlite(bash, journal):
    script = f"""
    sqlite3 db 'pragma journal_mode={journal}; create table t(who, n, text); create index i on t(n)'
    for who in a b c; do
        for n in $(seq 30); do echo "insert into t values('$who', $n, zeroblob(900));"; done |
            sqlite3 -bail -cmd '.timeout 60000' db &
    done; wait
    sqlite3 db 'begin exclusive' 'delete from t' \\
        '.system sqlite3 db "delete from t" 2>&1 | grep -o locked' rollback
    (sqlite3 db 'pragma cache_size=2' begin 'update t set n = 0, text = zeroblob(2000)' \\
        '.system kill -9 $PPID' || true) 2>/dev/null; ls
    sqlite3 db 'pragma mmap_size=1000000' 'select who, count(*), sum(n) from t group by who'
    sqlite3 db 'delete from t where n > 3' vacuum 'pragma integrity_check' 'select count(*) from t'
    """
    printed = bash(script, unstable=["db"])
    assert "locked" in printed and printed.endswith("a|30|465\nb|30|465\nc|30|465\nok\n9")
    assert ("db-wal" if journal == "wal" else "db-journal") in printed


def test_pythons_shutil_and_pathlib(pool, memory):
    script = f"""
    import importlib, shutil, tempfile
    from pathlib import Path
    shutil.copytree({str(SOURCES / "preload")!r}, "a"); Path("a/link").symlink_to("streams.c")
    shutil.copytree("a", "b", symlinks=True); shutil.copy2("a/link", "copy"); shutil.move("b", "a")
    print(Path("copy").stat().st_mtime_ns, Path("a/b/link").resolve(), end=" ")
    print(Path("a/link").samefile("copy"))
    for kind in ("zip", "gztar"):
        shutil.unpack_archive(archive := shutil.make_archive("all", kind, "a/b"), kind)
        os.remove(archive)
    print(sorted(map(str, Path().rglob("s*.c"))), shutil.disk_usage(".").free > 0)
    Path("x/y").mkdir(parents=True); Path("x/y/m.py").write_text("value = 7")
    Path("x/hard").hardlink_to("x/y/m.py"); Path("x/y").rename("pkg"); Path("x/t").touch(0o700)
    sys.dont_write_bytecode = True; print(importlib.import_module("pkg.m").value)
    print(shutil.which("t", path="x"), outcome(Path("x").rmdir), outcome(shutil.rmtree, "a/link/"))
    with tempfile.TemporaryDirectory(dir=".") as folder, tempfile.TemporaryFile(dir=folder) as f:
        subprocess.run(["pwd"], stdout=f, cwd="x"); f.seek(0); print(f.read())
    shutil.rmtree("a"); print(sorted(os.listdir()))
    """
    assert "ROOT/a/b/streams.c False" in python_alike(pool, script)
