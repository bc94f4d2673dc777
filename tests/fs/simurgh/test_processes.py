"""Processes that share a volume, die, stop and fork."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from crashline.fs import library
from crashline.fs.simurgh import preloading
from crashline.util.errors import CrashlineError
from fs.simurgh.volumes import AT, AT_FDCWD, BLOCK, Volume, clean, output, python, recovered, run


def counts(pool, *command):
    return [int(word) for word in output(run(pool, *command, layer=False)).split()]


@pytest.mark.parametrize("rounds", [100, pytest.param(3000, marks=pytest.mark.soak)])
@pytest.mark.parametrize(
    ("build", "relaxed"), [("release", 0), ("release", 1), ("sanitized", 0), ("sanitized", 1)]
)
def test_a_directory_is_hammered_while_some_are_killed_or_stopped(
    program, new_volume, build, relaxed, rounds
):
    pool = new_volume("32M")
    operations, helped = counts(pool, program("hammer", build), pool, rounds, relaxed)
    assert operations > 6 * rounds
    assert helped > 0 or build == "release"  # which does not show its steps


@pytest.mark.parametrize("kills", [300, pytest.param(3000, marks=pytest.mark.soak)])
@pytest.mark.parametrize("namespaces", ["one", "several"])
def test_killed_writers_lose_no_record_whatever_their_pid_namespaces(
    program, new_volume, namespaces, kills
):
    pool = new_volume("64M")
    # In a user namespace, so that making PID namespaces needs no privilege.
    container = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child"]
    writers = program("killed_writers", "release")
    [acknowledged] = counts(pool, *container, writers, pool, kills, namespaces)
    assert acknowledged > kills


def test_hundreds_of_threads_that_wait_for_a_dead_process_go_on(program, pool):
    output(run(pool, program("crowd", "release"), pool, layer=False))


def test_a_user_in_another_ipc_namespace_is_refused(pool, holder):
    before = pool.read_bytes()
    done = run(pool, "unshare", "--map-root-user", "--ipc", "mkdir", f"{AT}/d")
    assert done.returncode and "another IPC namespace" in done.stderr
    assert pool.read_bytes() == before


def test_a_death_at_any_step_is_recovered_even_if_the_helper_dies(program, pool):
    steps, _, helps, helpers_killed = counts(
        pool, program("interrupted", "sanitized"), pool, "kill"
    )
    assert steps > 500 and helps > 300 and helpers_killed > 100


def test_a_stop_at_any_step_makes_others_wait_and_takes_no_lock(program, pool):
    steps, waits, _, _ = counts(pool, program("interrupted", "sanitized"), pool, "stop")
    assert steps > 500 and waits > 300


@pytest.fixture
def holder(pool):
    """A process that has a file of ten blocks open, and reads it when its input ends."""
    script = f"""if True:
        import os, sys
        fd = os.open("{AT}/f", os.O_CREAT | os.O_RDWR); os.write(fd, b"x" * 40960)
        print(flush=True); sys.stdin.read(); print(os.pread(fd, 2, 40958), os.fstat(fd).st_nlink)
    """
    env = os.environ | preloading.environment(pool, AT)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-S", "-c", script], env=env, **pipes) as process:
        assert process.stdout.readline() == b"\n"
        yield process
        process.kill()


@pytest.mark.parametrize("end", ["exits", "is killed"])
def test_an_unlinked_file_lives_until_its_last_user_ends(pool, holder, end):
    with Volume(pool) as volume:
        before = volume.free_blocks()
        volume.unlink(AT_FDCWD, b"f", 0)
        assert volume.free_blocks() == before
        if end == "exits":
            assert holder.communicate()[0] == b"b'xx' 0\n"
        else:
            holder.send_signal(signal.SIGKILL)
            holder.wait()
        assert volume.free_blocks() == before + 11
    assert clean(pool).files == 0


def test_a_child_keeps_a_file_that_its_parent_closes(pool):
    script = """
    fd = os.open("f", os.O_CREAT | os.O_RDWR); os.write(fd, b"kept")
    closed, closing = os.pipe()
    if os.fork() == 0:
        os.read(closed, 1); print(os.pread(fd, 9, 0), flush=True); os._exit(0)
    os.unlink("f"); os.close(fd); open("g", "w").write("other"); os.write(closing, b"x"); os.wait()
    """
    assert python(pool, script) == "b'kept'\n"
    assert recovered(pool).files == 1


def test_a_copy_of_a_pool_in_use_has_shared_memory_of_its_own(pool, holder):
    with Volume(pool) as volume:
        volume.unlink(AT_FDCWD, b"f", 0)
        copy = Path(shutil.copy(pool, pool.with_name("copy")))
        assert library.fsck(copy).leftovers
        assert recovered(copy).free_blocks > volume.free_blocks() + 10
        assert holder.communicate()[0] == b"b'xx' 0\n"


def test_nothing_is_left_behind_by_a_killed_process(pool, holder):
    def segments():
        lines = Path("/proc/sysvipc/shm").read_text().splitlines()
        return [line for line in lines if line.split()[4] == str(holder.pid)]

    assert len(segments()) == 1
    holder.kill()
    holder.wait()
    assert segments() == [] and list(pool.parent.iterdir()) == [pool]


def test_a_volume_in_use_is_neither_checked_nor_erased(pool, holder):
    for use in (library.fsck, lambda pool: library.mkfs(pool, overwrite=True)):
        with pytest.raises(CrashlineError, match="it is in use"):
            use(pool)
    assert holder.communicate()[0] == b"b'xx' 1\n"


def test_a_dead_process_gives_its_space_to_a_full_volume(pool, holder):
    with Volume(pool) as volume:
        volume.unlink(AT_FDCWD, b"f", 0)
        volume.put(b"filler", bytes((volume.free_blocks() - 3) * BLOCK))
        with pytest.raises(OSError, match="No space"):
            volume.put(b"late", b"x")
        holder.kill()
        holder.wait()
        volume.put(b"late", b"x")
    clean(pool)


def test_appends_of_several_processes_do_not_mix(pool):
    script = """
    for me in range(3):
        if os.fork() == 0:
            fd = os.open("log", os.O_CREAT | os.O_WRONLY | os.O_APPEND)
            for i in range(2000): os.write(fd, b"%d %4d " % (me, i) * 30 + b"\\n")
            os._exit(0)
    assert [os.wait()[1] for _ in range(3)] == [0, 0, 0]
    lines = sorted(open("log").read().splitlines())
    assert lines == [f"{me} {i:4} " * 30 for me in range(3) for i in range(2000)]
    """
    python(pool, script)
    assert recovered(pool).files == 1
