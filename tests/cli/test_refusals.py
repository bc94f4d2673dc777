"""Never a pass on nothing; and bad input gets exit 2, one message, and no damage."""

import os
import signal
import subprocess

import pytest

from support import tracefile as tf
from support.harness import CRASHLINE, crashline, new_pool, processes_mentioning, wait_until

WRITER = ["sh", "-c", "printf x 1<>{pool}"]


@pytest.fixture
def trace(here):
    return tf.write(here / "t.trace", bytes(4096), [tf.store(0, 1)])


@pytest.mark.parametrize(
    ("options", "workload", "phrase"),
    [
        ([], ["sh", "-c", "printf x 1<>{pool}; exit 3"], "exited with status 3"),
        ([], ["sh", "-c", "printf x 1<>{pool}; kill -SEGV $$"], "killed by SIGSEGV"),
        ([], ["cat", "{pool}"], "stored nothing"),
        ([], ["sh", "-c", "printf x >another.pool"], "stored nothing"),
        ([], ["sh", "-c", "printf x 1<>{pool}; rm {pool}"], "no pool"),
        ([], ["./absent"], "not an executable file"),
        ([], [], "no workload"),
        (["--setup", "exit 4"], WRITER, "--setup exited with status 4"),
        (["--setup", "rm {pool}; mkfifo {pool}"], WRITER, "not a regular file"),
        (["--pool", "./test.pool"], WRITER, "are one file"),
        (["-o", "test.pool"], WRITER, "would replace"),
        (["-o", "absent/t.trace"], WRITER, "no folder"),
    ],
)
def test_a_workload_that_shows_nothing(here, options, workload, phrase):
    result = crashline("run", "--pool", new_pool(), "--check", "cat", *options, "--", *workload)
    result.refused(phrase)
    assert not list(here.glob("*.trace")) and not list(here.glob(".*"))


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        (["--check", "./absent {pool}"], "cannot start"),
        (["--check", "/dev/null"], "cannot start"),
        (["--check-lib", "./absent.so:check"], "cannot start"),
        (["--check-lib", "libm.so.6:absent"], "undefined symbol: absent"),
        (["--check", "true"], "never opened"),
        (["--check", "false"], "never opened"),
        (["--check", "test -s {pool}"], "never opened"),
        (["--check", "sleep 100 #", "--timeout", "0.5"], "never opened"),
        (["--observe", "echo"], "never opened"),
        (["--check", "cat {pool}; kill -9 $PPID"], "must not signal its parent"),
        (["--check", " "], "empty"),
        (["--check-lib", "check.so"], "LIB.so:FUNCTION"),
        ([], "exactly one of"),
        (["--check", "cat", "--observe", "cat"], "exactly one of"),
        (["--check", "cat", "--check", "cat"], "--check was given 2 times"),
        (["--check", "cat", "--unordered"], "with --observe"),
        (["--observe", "cat", "--ignore-lines", "("], "not a regular expression"),
        (["--check", "cat", "--oracle-stdin", "absent"], "no file absent"),
        (["--check", "cat", "--jobs", "0"], "--jobs 0 is out of range"),
        (["--check", "cat", "--max-states", "0"], "--max-states 0 is out of range"),
        (["--check", "cat", "--depth", "5"], "--depth 5 is out of range"),
        (["--check", "cat", "--timeout", "nan"], "--timeout nan is out of range"),
        (["--check", "cat", "--report", "t.trace"], "would replace"),
    ],
)
def test_an_oracle_that_judges_nothing(trace, options, phrase):
    before = trace.read_bytes()
    crashline("replay", trace, *options).refused(phrase)
    assert trace.read_bytes() == before


def test_a_trace_without_stores(here):
    trace = tf.write(here / "t.trace", bytes(64), tf.persist(0))
    crashline("replay", trace, "--check", "cat").refused("no store")


def test_an_id_that_is_mistyped_or_from_another_trace(here, trace):
    result = crashline("replay", trace, "--search", "eager", "--check", "cat {pool}; false")
    good = result.findings[0]["id"]
    other = tf.write(here / "other.trace", bytes(4096), [tf.store(0, 2)])
    for path, finding in ((other, good), (trace, good[:-2]), (trace, good + "00"), (trace, "?")):
        crashline("repro", path, finding, "-o", "image").refused("not the id of a finding")
    assert not (here / "image").exists()


def on_small_disk(folder):
    """A command prefix that mounts 256 KiB on the folder, and afterwards lists what is left."""
    folder.mkdir()
    script = f'mount -t tmpfs -o size=256k none {folder} && "$@"; s=$?; ls -A {folder}; exit $s'
    return ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]


@pytest.mark.parametrize("full", ["trace", "recording", "replay", "image"])
def test_a_full_disk(here, full):
    (here / "test.pool").write_bytes(os.urandom(1 << 20))
    small = here / "small"
    recording = [
        "--pool",
        "test.pool",
        "-o",
        small / "t" if full == "trace" else "t",
        "--",
        *WRITER,
    ]
    replaying = ["t", "--search", "eager", "--check", "head -c 1 {pool}; false"]
    options = {"prefix": on_small_disk(small)}
    if full in ("recording", "replay"):
        options["env"] = {"TMPDIR": str(small)}

    if full in ("trace", "recording"):
        result = crashline("record", *recording, **options)
    else:
        crashline("record", *recording)
        result = crashline("replay", *replaying, **(options if full == "replay" else {}))
        if full == "image":
            result = crashline("repro", "t", result.findings[0]["id"], "-o", small / "i", **options)
    result.refused("No space left on device", "Free some space")
    assert result.out == ""


STUBBORN = "trap '' INT TERM; setsid sleep 1000 & touch started; sleep 1000"
STAGES = {
    "setup": ["--setup", STUBBORN, "--check", "cat", "--", *WRITER],
    "recording": ["-o", "t", "--check", "cat", "--", "sh", "-c", f"{WRITER[2]}; {STUBBORN}"],
    "checking": ["--timeout", "1000", "--check", f"cat {{pool}}; {STUBBORN}", "--", *WRITER],
}


def start(here, stage, scratch):
    command = [CRASHLINE, "run", "--report", "report.json", "--pool", new_pool(), *STAGES[stage]]
    process = subprocess.Popen(
        command,
        env=os.environ | {"TMPDIR": str(scratch)},
        start_new_session=True,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_until((here / "started").exists)
    # A process that is in the middle of `exec` shows no environment.
    wait_until(lambda: len(processes_mentioning(str(scratch))) > 3)
    return process


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("stage", STAGES)
def test_an_interruption_leaves_nothing_behind(here, tmp_path_factory, stage, number):
    scratch = tmp_path_factory.mktemp("scratch")
    process = start(here, stage, scratch)
    os.killpg(process.pid, number)
    _, errors = process.communicate(timeout=120)
    assert process.returncode == 128 + number and b"Traceback" not in errors
    assert not processes_mentioning(str(scratch)) and not list(scratch.iterdir())
    assert {path.name for path in here.iterdir()} == {"test.pool", "started"}


@pytest.mark.parametrize("stage", ["recording", "checking"])
def test_even_sigkill_leaves_no_process(here, tmp_path_factory, stage):
    scratch = tmp_path_factory.mktemp("scratch")
    process = start(here, stage, scratch)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate(timeout=120)
    wait_until(lambda: not processes_mentioning(str(scratch)))
    assert not (here / "t").exists()


def test_what_a_set_up_leaves_running_serves_the_workload_and_ends_with_the_command(here):
    setup = f"mkfifo ask; sh -c 'echo x >ask; sleep 1000; :' {here}/server >/dev/null 2>&1 &"
    target = ["--pool", "pool", "--setup", setup, "-o", "t"]
    assert crashline("record", *target, "--", "sh", "-c", "head -n 1 ask >pool").status == 0
    assert not processes_mentioning(f"{here}/server")


@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, -9), (signal.SIGTERM, 7)])
def test_a_program_on_a_volume_ends_with_the_command(here, number, status):
    crashline("fs", "mkfs", "volume", "--size", "1M")
    script = "trap 'kill $!; exit 7' TERM; sh -c ': >started; exec sleep 1000' & wait"
    command = [CRASHLINE, "fs", "exec", "volume", "--", "sh", "-c", script, here / "program"]
    with subprocess.Popen(command) as process:
        wait_until((here / "started").exists)
        process.send_signal(number)
    assert process.returncode == status
    wait_until(lambda: not processes_mentioning(f"{here}/program"))


def test_a_stopped_process_beside_crashline_is_left_alone(here):
    script = f"""
        sleep 1000 & kill -STOP $!
        until grep -q '^State:.T' /proc/$!/status; do sleep 0.01; done
        {CRASHLINE} record --pool pool -o trace -- sh -c 'echo x > pool' || exit
        grep '^State:' /proc/$!/status; kill -KILL $!
    """
    done = subprocess.run(["sh", "-c", script], start_new_session=True, capture_output=True)
    assert b"stopped" in done.stdout, done
