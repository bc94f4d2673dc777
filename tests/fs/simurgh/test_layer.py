"""The preload layer's calls, descriptors, locks and mappings, beside the kernel's."""

import subprocess
import sys

import pytest

from crashline.fs.simurgh import preloading
from fs.simurgh.scenes import PRELUDE, alike, python_alike
from fs.simurgh.volumes import AT, HERE, output, recovered, run
from support.harness import crashline


@pytest.fixture(params=["release", "sanitized"])
def env(request):
    return request.getfixturevalue("sanitized_layer") if request.param == "sanitized" else None


@pytest.fixture(scope="session")
def calls(tmp_path_factory):
    program = tmp_path_factory.mktemp("calls") / "calls"
    flags = ["-O1", "-D_GNU_SOURCE", "-D_FORTIFY_SOURCE=2", "-Wall", "-Werror"]
    subprocess.run(["cc", *flags, HERE / "calls.c", "-o", program], check=True)
    names = program.read_bytes()
    assert all(name in names for name in (b"__open_2", b"__read_chk", b"__realpath_chk"))
    return program


def on_volume(pool, script, **options):
    """For what the kernel does otherwise."""
    start = f"import os; os.chdir({AT!r})"
    return output(run(pool, sys.executable, "-S", "-c", start + PRELUDE + script, **options))


def test_the_c_librarys_calls(pool, calls, env):
    printed = alike(pool, calls, env=env)
    assert "shared holds 6: abcdef" in printed and printed.endswith("five~\ndone")


def test_cpp_streams(pool, tmp_path):
    subprocess.run(["c++", "-std=c++17", HERE / "streams.cpp", "-o", tmp_path / "p"], check=True)
    assert alike(pool, tmp_path / "p") == 'oNe 100010 3 "c/b"'


def test_a_library_can_use_the_volume_from_its_constructor(pool, tmp_path):
    source = """#include <stdio.h>
    __attribute__((constructor)) static void early(void) { fputs("early", fopen("f", "w")); }"""
    build = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "early.so"]
    subprocess.run(build, input=source, text=True, check=True)
    # Many of cmake's libraries open files as they start.
    script = f'LD_PRELOAD="$LD_PRELOAD {tmp_path}/early.so" /bin/true; cmake -E cat f'
    assert alike(pool, "sh", "-c", script) == "early"


def test_a_difference_between_the_sides_is_seen(new_volume, memory):
    with pytest.raises(AssertionError, match="0o100600"):
        alike(new_volume(), "sh", "-c", ": >f; case $0 in *ours) chmod 600 f; esac")


def test_a_removed_file_outlasts_exec_in_its_only_holder(pool):
    script = """
    open("other", "w").close()
    fd = os.open("f", os.O_CREAT | os.O_RDWR); os.write(fd, b"lost kept"); os.unlink("f")
    os.lseek(fd, 5, 0); os.dup2(fd, 0)
    then = "echo filler >other; cat; ls -l /proc/$$/fd | grep -c pool || :"
    os.execlp("env", "env", "sh", "-c", then)
    """
    assert python_alike(pool, script) == "kept0"


def test_threads_keep_their_places_while_another_forks(pool):
    script = """
    import threading, warnings
    warnings.simplefilter("ignore", DeprecationWarning)  # of a fork beside threads
    def fill(name):
        for turn in range(40):
            fd = os.open(f"{name}{turn % 4}", os.O_CREAT | os.O_WRONLY | os.O_TRUNC)
            for i in range(50): os.write(fd, b"%d\\n" % i)
            assert os.lseek(fd, 0, os.SEEK_CUR) == os.fstat(fd).st_size == 140
            os.close(fd)
    threads = [threading.Thread(target=fill, args=name) for name in "abc"]
    for thread in threads: thread.start()
    for _ in range(20):
        if os.fork() == 0: os._exit(0)
        os.wait()
    for thread in threads: thread.join()
    print(len(os.listdir()))
    """
    assert python_alike(pool, script) == "12"


@pytest.mark.parametrize("fork", ["_Fork()", "syscall(57)"])
def test_a_child_made_without_handlers_shares_positions(pool, fork):
    script = f"""
    import ctypes
    fd = os.open("f", os.O_CREAT | os.O_RDWR)
    if ctypes.CDLL(None).{fork} == 0:
        os.write(fd, b"child "); os._exit(0)
    os.wait(); os.write(fd, b"parent"); print(open("f").read())
    """
    assert python_alike(pool, script) == "child parent"


def test_links_to_descriptors_lead_to_their_files(pool, memory):
    (memory / "input").symlink_to("/dev/stdin")
    script = f"""
    echo text >f; exec 3<f; cat /proc/$$/fd/3 /proc/$$/cwd/f; cat {memory}/input <f
    cat //dev/stdin <f
    """
    assert alike(pool, "sh", "-ec", script).split() == ["text"] * 4


def test_another_processs_descriptor_is_never_read_as_empty(pool):
    script = """
    fd = os.open("f", os.O_CREAT | os.O_RDWR); os.write(fd, b"text")
    done = subprocess.run(["cat", f"/proc/{os.getpid()}/fd/{fd}"], cwd="/", capture_output=True)
    print(done.returncode)
    """
    assert on_volume(pool, script) == "1\n"


def test_a_script_on_the_host_may_have_its_interpreter_in_the_volume(pool, memory):
    script = f"""
    cp /bin/sh own; printf '#!%s/own -e\\necho ran $1' "$PWD" >{memory}/s; chmod +x {memory}/s
    {memory}/s well
    """
    assert alike(pool, "sh", "-ec", script) == "ran well"


def test_a_call_that_bypasses_the_layer_cannot_climb_out_of_the_working_directory(pool):
    script = """
    import ctypes
    if os.getuid() == 0: os.setuid(65534)
    os.chdir(".")
    print(ctypes.CDLL(None).ftok(b"..", 1), os.access(".", os.F_OK))
    """
    assert on_volume(pool, script) == "-1 True\n"


LOCKING = """
    R, W, U = fcntl.F_RDLCK, fcntl.F_WRLCK, fcntl.F_UNLCK
    def lock(fd, command, kind, start=0, length=0, whence=0):
        wish = struct.pack("hhqqi", kind, whence, start, length, 0)
        got = outcome(fcntl.fcntl, fd, command, wish)
        return got if isinstance(got, str) else struct.unpack("hhqqi", got)[:4]
    def opened(flags=os.O_RDWR): return os.open("f", flags | os.O_CREAT)
"""


def test_ranges_are_locked_split_and_joined_as_by_the_kernel(pool, env):
    script = """
    import random
    choose = random.Random(1).choice
    files = [opened(), opened(), opened(os.O_RDONLY)]; probe = opened()
    os.write(files[0], b"12345678")
    for step in range(600):
        command = choose([fcntl.F_OFD_SETLK, fcntl.F_OFD_SETLK, fcntl.F_SETLK])
        wish = map(choose, ([R, W, U, U], range(-1, 12), range(-2, 5), [0, 0, 1, 2]))
        print(lock(choose(files), command, *wish))
        # Of several readers, either may be named.
        print([lock(probe, fcntl.F_OFD_GETLK, R, byte, 1) for byte in range(0, 24, 2)])
        print([lock(probe, fcntl.F_OFD_GETLK, W, byte, 1)[0] for byte in range(24)])
        if step % 20 == 0:
            os.close(files[1]); files[1] = opened()
    print(lock(probe, fcntl.F_SETLK, W, 2**63 - 1, 2), lock(probe, fcntl.F_SETLK, 9))
    """
    printed = python_alike(pool, LOCKING + script, env=env)
    assert all(code in printed for code in ("EAGAIN", "EBADF", "EINVAL", "EOVERFLOW"))


def test_locks_follow_their_owners_through_close_fork_exec_and_death(pool, env):
    script = """
    fd = opened(); fcntl.lockf(fd, fcntl.LOCK_EX)
    in_child(lambda: lock(fd, fcntl.F_SETLK, W))
    os.close(opened()); in_child(lambda: lock(fd, fcntl.F_SETLK, W))
    print(lock(fd, fcntl.F_GETLK, W))
    in_child(lambda: fcntl.flock(fd, fcntl.LOCK_EX))
    print(outcome(fcntl.flock, other := opened(), fcntl.LOCK_SH | fcntl.LOCK_NB))
    os.close(fd); print(outcome(fcntl.flock, other, fcntl.LOCK_SH | fcntl.LOCK_NB), flush=True)
    ready, telling = os.pipe()
    if (child := os.fork()) == 0:
        os.set_inheritable(other, True); fcntl.lockf(other, fcntl.LOCK_EX); os.dup2(telling, 1)
        fcntl.lockf(os.open("closed", os.O_CREAT | os.O_RDWR), fcntl.LOCK_EX)
        os.execlp("sh", "sh", "-c", "echo; exec sleep 600")
    os.read(ready, 1)
    print(lock(other, fcntl.F_SETLK, R), lock(os.open("closed", os.O_RDWR), fcntl.F_SETLK, W))
    holder = fcntl.fcntl(other, fcntl.F_GETLK, struct.pack("hhqqi", W, 0, 0, 0, 0))
    print(struct.unpack("hhqqi", holder)[4] == child)
    import ctypes
    signal.signal(signal.SIGALRM, lambda *_: None); signal.setitimer(0, 0.02, 0.02)
    libc = ctypes.CDLL(None, use_errno=True)
    print(libc.lockf(other, os.F_LOCK, ctypes.c_long(0)), errno.errorcode[ctypes.get_errno()])
    signal.setitimer(0, 0); os.kill(child, signal.SIGKILL)
    print(lock(other, fcntl.F_SETLKW, W)); os.wait()
    """
    printed = python_alike(pool, LOCKING + script, env=env).splitlines()
    assert printed[0] == printed[4] == "EAGAIN" and printed[-3:-1] == ["True", "-1 EINTR"]


def test_a_lock_ends_if_exec_closes_any_descriptor_of_its_file(pool):
    script = """
    names = ["one_closes", "none_closes", "failed_exec"]
    kept = [os.open(name, os.O_CREAT | os.O_RDWR) for name in names]
    ready, telling = os.pipe()
    if (child := os.fork()) == 0:
        for fd in kept: os.set_inheritable(fd, True); fcntl.lockf(fd, fcntl.LOCK_EX)
        os.dup(kept[0]); spared = os.dup(kept[2]); os.dup2(telling, 1)
        outcome(os.execv, "/dev/null", ["null"]); os.set_inheritable(spared, True)
        os.execlp("sh", "sh", "-c", "echo; exec sleep 600")
    os.read(ready, 1)
    print(*(outcome(fcntl.lockf, fd, fcntl.LOCK_EX | fcntl.LOCK_NB) for fd in kept))
    os.kill(child, signal.SIGKILL); os.wait()
    """
    assert python_alike(pool, script) == "None EAGAIN EAGAIN"


def test_a_lock_keeps_a_counter_right(pool):
    script = """
    open("n", "w").write("0")
    for _ in range(3):
        if os.fork() == 0:
            for _ in range(100):
                with open("n", "r+") as f:
                    fcntl.flock(f, fcntl.LOCK_EX); n = int(f.read()); os.sched_yield()
                    f.seek(0); f.write(str(n + 1))
            os._exit(0)
    print([os.wait()[1] for _ in range(3)], open("n").read())
    """
    assert python_alike(pool, script) == "[0, 0, 0] 300"


def test_a_full_table_of_locks_says_so_until_their_owner_is_gone(pool):
    script = """
    fd = opened()
    in_child(lambda: [lock(fd, fcntl.F_SETLK, W, 2 * i, 1) for i in range(4097)][-2:])
    print(lock(fd, fcntl.F_SETLK, W, 1, 1))
    """
    assert on_volume(pool, LOCKING + script) == "[(1, 0, 8190, 1), 'ENOLCK']\n(1, 0, 1, 1)\n"


def test_mappings(pool, env):
    script = """
    open("old", "w").write("s" * 50000); os.unlink("old")
    a, b = (os.open(name, os.O_CREAT | os.O_RDWR) for name in "ab")
    for i in range(5): os.write(a, b"a" * 4096); os.write(b, b"b" * 4096)
    os.ftruncate(a, 40000); shared = mmap.mmap(a, 0)
    private = mmap.mmap(a, 8192, mmap.MAP_PRIVATE, offset=16384)
    print(shared[:].count(b"a"), shared[:].count(0), private[4095:4097])
    shared[4090:4100] = b"0123456789"; os.pwrite(a, b"written", 30000); private[:3] = b"own"
    print(os.pread(a, 12, 4089), shared[30000:30008], shared[16384:16387], shared.flush())
    def child(): mmap.mmap(os.open("a", os.O_RDWR), 0)[:5] = b"child"; shared[5:9] = b"fork"
    in_child(child); print(shared[:10]); private.madvise(mmap.MADV_DONTNEED); print(private[:3])
    shared.resize(70000); shared[-3:] = b"end"; os.fsync(a); print(os.pread(a, 9, 69995))
    print(os.pread(b, 30000, 0) == b"b" * 20480); shared.close(); os.ftruncate(a, 5000)
    import ctypes
    libc = ctypes.CDLL(None); libc.mmap.restype = ctypes.c_long
    start = libc.mmap(None, ctypes.c_long(20480), 1, mmap.MAP_SHARED, b, ctypes.c_long(0))
    os.close(b); os.unlink("b"); libc.munmap(ctypes.c_long(start + 4096), ctypes.c_long(4096))
    libc.munmap(ctypes.c_long(start), ctypes.c_long(4096)); open("new", "w").write("n" * 200000)
    print(ctypes.string_at(start + 8192, 12288) == b"b" * 12288)
    """
    printed = python_alike(pool, script, env=env)
    assert "childforka" in printed and printed.endswith("True\nTrue")


def test_a_mapped_file_keeps_its_blocks_and_gives_them_back(new_volume):
    pool = new_volume("1M")
    script = """
    import ctypes
    libc, long = ctypes.CDLL(None, use_errno=True), ctypes.c_long
    def c(name, *arguments):
        return getattr(libc, name)(*arguments) == -1 and errno.errorcode[ctypes.get_errno()]
    fd = os.open("f", os.O_CREAT | os.O_RDWR); free = os.statvfs(".").f_bfree
    os.write(fd, b"x" * 9000); mapped = mmap.mmap(fd, 0)
    in_child(lambda: mapped.close() or [
        outcome(os.ftruncate, fd, 0), outcome(os.truncate, "f", 1),
        outcome(os.open, "f", os.O_WRONLY | os.O_TRUNC),
        c("fallocate", fd, 3, long(0), long(4096))])
    print(outcome(mapped.madvise, mmap.MADV_REMOVE), mapped[:] == b"x" * 9000)
    print(c("mmap", None, long(20000), 1, mmap.MAP_SHARED, fd, long(0)))
    mapped.close(); os.ftruncate(fd, 0); os.ftruncate(fd, 1 << 30); print(outcome(mmap.mmap, fd, 0))
    mapped = mmap.mmap(fd, 8192); os.close(fd); os.unlink("f"); mapped.close()
    print(os.statvfs(".").f_bfree - free)
    """
    assert on_volume(pool, script).splitlines() == [
        str(["EBUSY"] * 4),
        "ENOTSUP True",
        "ENODEV",
        "ENOMEM",
        "0",
    ]
    assert recovered(pool).files == 0


@pytest.mark.parametrize(
    ("sync", "status"),
    [("msync", 0), pytest.param("fsync", 0, marks=pytest.mark.soak), ("none", 1)],
)
def test_a_mapped_store_survives_a_power_failure_once_synced(new_volume, here, sync, status):
    pool = new_volume("128K")
    subprocess.run(["cc", HERE / "mapped.c", "-o", "mapped"], check=True)
    on_volume(pool, "    open('data', 'w').write('.' * 8192)")
    settings = preloading.environment(pool, AT) | {"SIMURGH_POOL": "{pool}"}
    program = ["env", *map("=".join, settings.items()), here / "mapped", AT]
    check = " ".join(map(str, [*program, "check"]))
    done = crashline("run", "--pool", pool, "--check", check, "--", *program, sync)
    assert done.status == status, done.out + done.err


def test_what_is_unsupported_has_the_errno_for_falling_back(pool):
    script = """
    import socket
    fd = os.open("f", os.O_CREAT | os.O_RDWR); os.write(fd, b"x"); host = os.memfd_create("host")
    print(outcome(os.mkfifo, "p"), outcome(os.mkfifo, "f"), outcome(os.getxattr, "f", "user.a"))
    print(outcome(socket.socket(socket.AF_UNIX).bind, os.getcwd() + "/s"), outcome(os.chroot, "."))
    print(outcome(os.copy_file_range, fd, host, 1, 0), outcome(os.splice, fd, os.pipe()[1], 1))
    print(outcome(os.open, ".", os.O_TMPFILE | os.O_RDWR), outcome(os.rename, "f", "../f"))
    """
    expected = "EPERM EEXIST ENOTSUP EPERM EPERM EXDEV EINVAL ENOTSUP EXDEV"
    assert on_volume(pool, script).split() == expected.split()
