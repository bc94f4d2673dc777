"""--on qemu and `vm shell` as users type them, and how they end."""

import os
import pty
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from support.harness import CRASHLINE, crashline, new_pool, processes_mentioning, recorded

FSDAX_AND_SOAK = ["fsdax", pytest.param("devdax", marks=pytest.mark.soak)]


@pytest.fixture
def scratch(here, monkeypatch):
    """Where QEMU's files go. Whatever a test does, it and QEMU must be gone afterwards."""
    folder = here / "scratch"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    yield folder
    assert not processes_mentioning(str(folder))
    assert not list(folder.iterdir())


def run_note(note, *options, command="fixed", check="check_on_dax", **more):
    target = ("--pool", "test.pool", "--check", f"{note} {check}", "--", note, command, "{pool}")
    return crashline("run", "--on", "qemu", *options, *target, **more)


@pytest.mark.parametrize("mode", FSDAX_AND_SOAK)
def test_a_program_runs_as_it_is_on_real_dax(scratch, note, mode):
    Path("test.pool").write_bytes((bytes(128) + b"prepared").ljust(4096, b"\0"))
    Path("beside").write_text("a file\n")
    Path("json.py").write_text("raise SystemExit('not the module that crashline wants')")
    jobs = 1 if mode == "fsdax" else 3
    options = ("--nvdimm", mode, "-j", jobs, "--seed", 5)
    result = run_note(note, *options, command="curious", input="typed\n")
    assert result.status == 0, result
    assert result.out.startswith(
        "input: typed\nbeside: a file\nat first: prepared\nsynchronous: 1\nforced: 0\n"
    )
    assert {"fsdax": "pool: /run/crashline/pmem/", "devdax": "pool: /dev/dax"}[mode] in result.err
    assert f"Recorded in a guest (qemu {mode}); checked in a guest (qemu {mode})." in result.out
    assert result.report["search"] == "lazy" and result.report["exhaustive"]
    assert Path("beside").read_text() == "a file\n"
    stored = b"\1".ljust(64, b"\0") + bytes([42]).ljust(64, b"\0") + b"prepared"
    assert Path("test.pool").read_bytes() == stored.ljust(4096, b"\0")


def read_until(terminal, wanted):
    seen = b""
    while wanted not in seen:
        seen += os.read(terminal, 4096)
    return seen


def test_a_shell_on_a_terminal_and_a_panic_in_it(scratch):
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [CRASHLINE, "vm", "shell", "--nvdimm", "devdax"],
        stdin=theirs,
        stdout=theirs,
        stderr=subprocess.PIPE,
        env=os.environ | {"SHELL": "/bin/sh", "PS1": "ready>"},
    ) as shell:
        os.close(theirs)
        try:
            read_until(ours, b"ready>")
            os.write(ours, b'test -t 0 -a -c "$POOL" && echo "$PWD" "$POOL" /sys/class/net/*\n')
            seen = read_until(ours, b"ready>")
            assert f"{Path.cwd()} /dev/dax0.0 /sys/class/net/lo\r\n".encode() in seen
            os.write(ours, b"echo c > /proc/sysrq-trigger\n")
            said = shell.communicate(timeout=600)[1].decode()
        finally:
            shell.terminate()
            os.close(ours)
    assert shell.returncode == 2
    assert "kernel panicked: sysrq triggered crash" in said and "console log ends" in said


def test_a_boot_that_hangs(scratch, note):
    result = crashline(
        *("replay", recorded(note, "fixed"), "--on", "qemu", "--check", f"{note} check"),
        env={"CRASHLINE_QEMU_TIMEOUT": "0.05"},
    )
    result.refused("did not boot within 0.05 s", "console log ends")


def qemus(scratch):
    return processes_mentioning(f"path={scratch}/")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_qemu_and_its_backing_file_end_with_the_command(scratch, number):
    command = [CRASHLINE, "vm", "shell", "--", "sleep", "600"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True) as process:
        while len(qemus(scratch)) < 2:  # its supervisor is the first
            assert process.poll() is None
            time.sleep(0.05)
        os.killpg(process.pid, number)
    if number != signal.SIGKILL:
        assert process.returncode == 128 + number
        return
    deadline = time.monotonic() + 60
    while qemus(scratch) and time.monotonic() < deadline:
        time.sleep(0.05)
    (folder,) = scratch.iterdir()
    assert {path.name for path in folder.iterdir()} == {"console", "exchange", "initramfs", "qemu"}
    shutil.rmtree(folder)


@pytest.mark.parametrize(
    ("options", "environment", "phrases"),
    [
        ([], {"PATH": "/nowhere"}, ["QEMU", "apt-get install qemu-system-x86"]),
        (["--kernel", "missing"], {}, ["no readable file missing"]),
        (["--kernel", "test.pool"], {}, ["is not a Linux kernel"]),
        (["--nvdimm-size", "4K"], {}, ["8,192 bytes", "too large", "Raise --nvdimm-size"]),
        (["--nvdimm-size", "9G"], {}, ["up to 8G"]),
        (["--on", "host", "--nvdimm", "devdax"], {}, ["Add --on qemu"]),
        (["--nvdimm", "devdax", "--pool", "scratch"], {}, ["a folder", "Use --nvdimm fsdax"]),
        (["--nvdimm", "devdax", "--as", "other"], {}, ["--as needs a file system"]),
        (["--domain", "disk"], {}, ["--domain disk does not work on an NVDIMM"]),
        ([], {"CRASHLINE_QEMU_MEMORY": "1K"}, ["256M to 512G"]),
    ],
)
def test_refusals_before_a_boot(scratch, note, options, environment, phrases):
    new_pool(8192)
    run_note(note, *options, env=environment).refused(*phrases)
    assert Path("test.pool").read_bytes() == bytes(8192)


def test_a_replay_for_a_disk_is_refused(scratch, note):
    options = ("--on", "qemu", "--domain", "disk", "--check", f"{note} check")
    crashline("replay", recorded(note, "fixed"), *options).refused("--domain disk does not work")


def test_a_device_of_the_host_is_refused(scratch):
    arguments = ["--on", "qemu", "--pool", "/dev/zero", "-o", "t", "--", "true"]
    crashline("record", *arguments).refused("a device of the host")


def test_a_device_needs_a_size(scratch, note):
    run_note(note, "--nvdimm", "devdax").refused("missing or empty", "--setup")


def test_nothing_to_assemble_a_guest_from(scratch, here):
    (here / "qemu-system-x86_64").symlink_to(shutil.which("qemu-system-x86_64"))
    environment = {"PATH": str(here), "XDG_CACHE_HOME": str(here / "cache")}
    result = crashline("vm", "shell", "--", "/bin/true", env=environment)
    result.refused("for the guest, and it cannot be downloaded")


@pytest.mark.soak
def test_one_command_in_the_guest(scratch):
    Path("test.pool").write_text("contents\n")
    script = 'cat "$1" - && echo changed > test.pool; exit 7'
    result = crashline(
        *("vm", "shell", "--pool", "test.pool", "--", "sh", "-c", script, "sh", "{pool}"),
        input="x" * 1_000_000,
    )
    assert (result.status, result.out) == (7, "contents\n" + "x" * 1_000_000)
    assert Path("test.pool").read_text() == "contents\n"


@pytest.mark.soak
@pytest.mark.parametrize("has_9p", [True, False])
def test_a_kernel_of_ones_own(scratch, cached_guest, has_9p):
    shutil.copy(cached_guest / "kernel", "vmlinux")
    release = (cached_guest / "release").read_text()
    (modules := Path("lib/modules", release)).mkdir(parents=True)
    for module in cached_guest.glob("*.ko*"):
        if has_9p or not module.name.startswith("9p."):
            shutil.copy(module, modules)
    cache = Path("cache", *cached_guest.parts[-3:-1])
    shutil.copytree(cached_guest.with_name("busybox"), cache / "busybox")
    result = crashline(
        *("vm", "shell", "--kernel", "vmlinux", "--", "uname", "-r"),
        env={"XDG_CACHE_HOME": str(Path("cache").absolute())},
    )
    if has_9p:
        assert (result.status, result.out) == (0, f"{release}\n")
    else:
        result.refused("The kernel needs 9P_FS", "console log ends")


@pytest.mark.soak
def test_a_workload_that_fails_in_the_guest(scratch, note):
    new_pool()
    run_note(note, command="unknown").refused("the workload exited with status 98")


@pytest.mark.soak
@pytest.mark.parametrize("mode", ["fsdax", "devdax"])
def test_record_and_replay_apart_with_crashes_in_recovery(scratch, note, mode):
    guest = ("--on", "qemu", "--nvdimm", mode)
    workload = ("--", note, "buggy", "{pool}")
    assert crashline("record", *guest, "--pool", new_pool(), "-o", "trace", *workload).status == 0
    result = crashline("replay", "trace", *guest, "--depth", 2, "--check", f"{note} check_on_dax")
    assert result.status == 1 and len(result.findings) == 1 and result.report["exhaustive"]


@pytest.mark.soak
@pytest.mark.parametrize("mode", ["fsdax", "devdax"])
def test_every_operation_of_the_file_system(scratch, mode):
    command = ("fs", "test", "--seq", 1, "--report", "report.json")
    there = crashline(*command, "--on", "qemu", "--nvdimm", mode)
    assert there.status == 0, there
    assert there.report["bounded_workloads"] == crashline(*command).report["bounded_workloads"]


@pytest.mark.soak
def test_lint_in_a_guest(scratch, build):
    program = build("causes", "-lpmem2")
    options = ("--on", "qemu", "--pool", "test.pool", "--setup", "truncate -s 4096 {pool}")
    result = crashline("lint", *options, "--", program, "{pool}", "wrong_address")
    assert result.status == 1 and "missing-flush" in result.out and "stray-flush" in result.out
    assert crashline("lint", *options, "--", program, "{pool}", "choose_path").status == 0


@pytest.mark.soak
def test_schedules_are_recorded_and_replayed_in_one_boot_each(scratch, build):
    pair = build("pair", "-static")
    guest = ("--on", "qemu", "--nvdimm", "devdax")
    pools = ("--pool", new_pool(name="flag"), "--pool", new_pool(name="data"))
    workload = ("--", pair, "racing", "{pool}", "{pool2}")
    assert crashline("record", *guest, *pools, "--schedules", 2, "-o", "all", *workload).status == 0
    result = crashline("replay", "all", *guest, "--search", "eager", "--check", f"{pair} check")
    assert (result.status, result.report["schedules"], result.err.count("Booting")) == (1, 2, 1)


@pytest.mark.soak
@pytest.mark.parametrize(("fault", "status"), [([], 0), (["--fault", "without-redo"], 1)])
def test_the_file_system_loses_a_process_and_then_the_power(scratch, fault, status):
    Path("race").write_text("setup create a\n1: rename a b\n2: stat b\n")
    options = ("--crash", "process", "--on", "qemu", "--nvdimm", "devdax", *fault)
    result = crashline("fs", "test", *options, "--report", "report.json", "race")
    assert result.status == status and result.report["checked_on"] == "qemu devdax", result
    assert [Path(finding["trace"]).exists() for finding in result.findings] == [True] * status
