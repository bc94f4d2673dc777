"""State outside the pools, which must hide nothing."""

import ctypes
import os
import secrets
import shutil
import sys
from pathlib import Path

import pytest

from crashline.recording.recorder import record
from crashline.settings import Oracle, Target
from crashline.util.errors import CrashlineError
from support.harness import crashline, new_pool, replayed

STORE = "printf x 1<>{pool}"
READ = "read -r line <{pool}"


def shell_trace(script, setup=None):
    record(Target(new_pool(), ("sh", "-ec", f"{STORE}; {script}"), setup), Path("t").absolute())
    return Path("t").absolute()


def refused(trace, oracle, cause, **options):
    with pytest.raises(CrashlineError, match=cause) as refusal:
        replayed(trace, oracle, **options)
    assert all(step in str(refusal.value) for step in ("--pool", "--volatile", "--setup"))


def program_trace(build, monkeypatch, place):
    monkeypatch.setenv("PLACE", place)
    record(Target(new_pool(), (str(build("outside")), "work", "{pool}")), Path("t"))
    return Path("t")


def test_every_runner_and_search_sees_a_read_on_one_image_only(here, build, monkeypatch):
    trace = program_trace(build, monkeypatch, "file")
    for oracle, search in (
        ({"check": f"{build('outside')} check"}, "lazy"),
        ({"check": f"{build('outside')} check"}, "eager"),
        ({"check": f"{build('outside', '-static')} check"}, "eager"),
        ({"check_lib": f"{build('outside', '-shared', '-fPIC')}:check"}, "eager"),
    ):
        refused(trace, Oracle(**oracle), f"reads {here}/copy", search=search, jobs=2)
        assert replayed(trace, Oracle(**oracle, volatile=("copy",))).verdict == "fail"


def test_a_named_semaphore(here, build, monkeypatch):
    name = f"crashline-test-{secrets.token_hex(6)}"
    monkeypatch.setenv("NAME", f"/{name}")
    try:
        trace = program_trace(build, monkeypatch, "semaphore")
        refused(trace, f"{build('outside')} check", f"/dev/shm/sem.{name}")
    finally:
        Path(f"/dev/shm/sem.{name}").unlink(missing_ok=True)


def test_a_system_v_segment_unless_it_is_the_runs_own(here, build, monkeypatch):
    libc, check = ctypes.CDLL(None), f"{build('outside')} check"
    trace = program_trace(build, monkeypatch, "segment")
    segment = libc.shmget(0, 4096, 0o600)
    monkeypatch.setenv("NAME", str(segment))
    try:
        refused(trace, check, "System V segment")
        assert replayed(trace, f"unshare -r --ipc {check}").verdict == "fail"
    finally:
        libc.shmctl(segment, 0, None)
    monkeypatch.setenv("PLACE", "private segment")
    assert replayed(trace, check).verdict == "pass"


def test_each_way_to_change_a_file_and_each_way_to_notice(here):
    setup = """
        mkdir tree spool one; ln -s one current
        for f in written truncated removed old tree/leaf input mode source first; do echo >$f; done
        ln first second; ln -s written pointer
    """
    tag = f"{sys.executable} -Sc 'import os; "
    trace = shell_trace(
        "echo >>written; : >truncated; : >created; : >lock; echo >>first; echo >log; : >spool/job;"
        "echo >{pool}.wal; mkdir made logs; rm removed current; mv old new; mv tree moved;"
        "ln source linked; ln -s logs current; chmod 600 mode; : >>input; cat input",
        setup,
    )
    for use, path in {
        "cat written": "written",
        "cat pointer": "written",
        "cat logs/../written": "written",
        "cat second": "second",
        "test -s truncated": "truncated",
        "test -e created": "created",
        "test -e removed": "removed",
        "test -e old": "old",
        "cat new": "new",
        "cat tree/leaf": "tree/leaf",
        "cat moved/leaf": "moved/leaf",
        "test -e current/file": "logs/file",
        "test -e linked": "linked",
        "test -w mode": "mode",
        "mkdir made": "made",
        "test -e made/absent; test -d made": "made",
        "echo spool/*": "spool",
        "test -e {pool}.wal": "test.pool.wal",
        f'{tag}os.listdir("spool")\'': "spool",
    }.items():
        refused(trace, f"{READ}; {use}; true", f"{here}/{path},")
    refused(trace, Oracle(check=f"{READ}; true", stdin=Path("written")), f"{here}/written")
    harmless = "cat input; echo >>log; : <>lock; mkdir -p logs; echo >>logs/ours; echo >written"
    assert replayed(trace, f"{READ}; {harmless}; cat written").verdict == "pass"


def test_what_one_run_leaves_for_the_next(here):
    trace = shell_trace("printf y >>{pool}; printf z >>{pool}", "echo >journal")
    for script, path in (
        ("test -e checked && exit 0; : >checked", "checked"),
        ("mkdir once || exit 0", "once"),
        ("read -r count <count; echo 1$count >count", "count"),
        ("cat journal && rm journal", "journal"),
    ):
        refused(trace, f"{READ}; {script}; true", f"runs share {here}/{path}:")
    assert replayed(trace, Oracle(f"{READ}; mkdir once", volatile=("once",))).verdict == "pass"
    own = "cp {pool} copy && cmp {pool} copy && : <>lock && rm $(mktemp -p .) && echo >>log"
    assert replayed(trace, own).verdict == "pass"


def test_a_scratch_file_that_workers_share(here):
    trace = shell_trace("for at in 1 2 3 4 5; do printf $at >>{pool}; printf $at 1<>{pool}; done")
    script = "cat {pool} >dump; cat dump >/dev/null </dev/null"
    refused(trace, script, f"runs share {here}/dump:", jobs=2)
    assert replayed(trace, Oracle(script, volatile=("dump",)), jobs=2).verdict == "pass"


def test_a_log_that_is_opened_to_read_and_append(here):
    trace = shell_trace("echo >log")
    opening = f'{READ}; {sys.executable} -ISc \'f = open("log", "a+"); '
    assert replayed(trace, f'{opening}f.write("1")\'').verdict == "pass"
    refused(trace, f"{opening}f.seek(0); f.read()'", f"{here}/log")


def test_extended_attributes_of_the_pool(here):
    Path("other").touch()
    trace = shell_trace(
        "cp --attributes-only --preserve=xattr other {pool}", set_attribute("other")
    )
    refused(trace, f"{READ}; cp -a {{pool}} {{pool}}.copy", "extended attributes")
    assert replayed(trace, f"{READ}; true").verdict == "pass"


def set_attribute(path):
    return f'{sys.executable} -ISc \'import os; os.setxattr("{path}", "user.done", b"1")\''


@pytest.mark.parametrize("redirection", [">out", "| cat >out"])
def test_the_workloads_redirected_output(here, redirection):
    # The workload waits until its line has come through the pipe.
    script = f"{STORE}; echo done; until [ -s out ]; do :; done"
    shell = ["sh", "-c", f'"$@" {redirection}', "sh"]
    crashline("record", "--pool", new_pool(), "-o", "t", "--", "sh", "-c", script, prefix=shell)
    refused(Path("t"), f"{READ}; cat out", f"{here}/out")


def test_an_input_that_another_program_links_meanwhile_has_not_changed(here):
    Path("input").write_text("1")
    os.utime("input", (0, 0))
    script = f"{STORE}; echo done; until [ -e backup ]; do :; done"
    shell = ["sh", "-c", '"$@" | (read line; ln input backup)', "sh"]
    crashline("record", "--pool", new_pool(), "-o", "t", "--", "sh", "-c", script, prefix=shell)
    assert replayed(Path("t"), f"{READ}; cat input").verdict == "pass"


def test_a_replay_in_a_copy_of_the_folder(here, monkeypatch):
    Path("first").mkdir()
    monkeypatch.chdir("first")
    trace = shell_trace("echo >state")
    monkeypatch.chdir(shutil.copytree(".", here / "second"))
    refused(trace, f"{READ}; cat state", f"{here}/second/state")


def test_a_python_program_with_a_local_import_passes_on_its_first_run(here, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    Path("local.py").write_text("FLAG = b'x'\n")
    Path("app.py").write_text(
        "import sys, local\n"
        "with open(sys.argv[2], 'r+b') as pool, open('log', 'a') as log:\n"
        "    print(pool.write(local.FLAG) if sys.argv[1] == 'work' else pool.read(1), file=log)\n"
    )
    record(Target(new_pool(), (sys.executable, "-S", "app.py", "work", "{pool}")), Path("t"))
    assert Path("__pycache__").is_dir()
    assert replayed(Path("t"), f"{sys.executable} -S app.py check").verdict == "pass"
    Path("lister.py").write_text("import os, app\nos.stat(os.getcwd()), os.listdir(os.getcwd())\n")
    refused(Path("t"), f"{sys.executable} -S lister.py check", f"lists {here}")


def test_a_static_checker_that_cannot_see_a_pool_come_and_go(here, build, monkeypatch):
    monkeypatch.setenv("PLACE", "file")
    target = Target(new_pool(), (str(build("outside")), "work", "{pool}"), more_pools=("copy",))
    record(target, Path("t"))
    with pytest.raises(CrashlineError, match="absent from some crash states"):
        replayed(Path("t"), f"{build('outside', '-static')} check {{pool}}")


def test_a_full_disk_is_named(here, build):
    Path("tiny").mkdir()
    fill = "mount -t tmpfs -o size=16k tmpfs tiny && head -c 16384 /dev/zero >tiny/filler"
    prefix = ["unshare", "-rm", "sh", "-c", f'{fill} && exec "$@"', "sh"]
    target = ["--pool", "tiny/pool", "--setup", "truncate -s 4K {pool}", "-o", "t"]
    workload = [build("outside"), "work", "{pool}"]
    crashline("record", *target, "--", *workload, prefix=prefix).refused("No space left")
