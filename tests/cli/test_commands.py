"""The commands as a user meets them."""

import os
import pty
import shlex
import subprocess

import pytest

from support import tracefile as tf
from support.harness import CRASHLINE, crashline, line_of, new_pool, recorded

AWKWARD_NAMES = [
    "my pool",
    'it\'s a "pool"',
    "$(touch hacked); `x` \\ *",
    "-p",
    "p\udcff\n\x1b[31m",
]


@pytest.fixture
def protocols(build):
    return build("protocols", "-lpmem")


def run_undo(protocols, *options, pool="test.pool", **keywords):
    setup = ["--pool", pool, "--setup", "rm -f {pool}; truncate -s 4096 {pool}"]
    check = ["--check", f"{protocols} check_undo"]
    return crashline("run", *setup, *check, *options, "--", protocols, "{pool}", "undo", **keywords)


def test_a_finding_is_told_and_its_repro_command_works(here, protocols):
    result = run_undo(protocols)
    lost, survived = (line_of("protocols", tag) for tag in ("no longer busy", "wipe the log"))
    assert result.status == 1
    assert f"lost      {lost} in undo" in result.out and f"survived  {survived}" in result.out
    assert "exited with status 1" in result.out and "\x1b" not in result.out + result.err

    report = result.report
    assert (report["schema"], report["verdict"], report["exhaustive"]) == (1, "fail", True)
    assert (report["crash_points"], report["states_covered"]) == (5, "11")
    assert report["states_checked"] > 0 and report["seconds"] > 0 and "models" not in report
    (finding,) = result.findings
    assert (finding["kind"], finding["sources"]) == ("check-failed", [lost, survived])
    assert finding["repro"] in result.out

    subprocess.run([CRASHLINE, *shlex.split(finding["repro"])[1:]], check=True)
    assert subprocess.run([protocols, "check_undo", "crash.img"]).returncode == 1
    again = crashline("replay", report["trace"], "--check", f"{protocols} check_undo")
    assert again.findings[0]["id"] == finding["id"]


def test_a_pass_says_what_it_covered_and_keeps_no_trace(here, protocols):
    result = run_undo(protocols, env={"FIXED": "1"})
    assert (result.status, result.findings) == (0, [])
    assert "PASS: every crash state recovers" in result.out and "Exhaustive" in result.out
    assert {path.name for path in here.iterdir()} == {"test.pool", "report.json"}


def test_recording_changes_the_pool_as_the_workload_would(here, protocols):
    subprocess.run([protocols, new_pool(name="native.pool"), "undo"], check=True)
    run_undo(protocols)
    assert (here / "test.pool").read_bytes() == (here / "native.pool").read_bytes()


def test_a_bounded_pass_says_so_and_can_be_refused(here):
    trace = tf.write(here / "t.trace", bytes(4096), [tf.store(0, b"\1" * 128)])
    options = ["--check", "cat", "--search", "eager", "--max-states", "10"]
    result = crashline("replay", trace, *options)
    assert (result.status, result.report["exhaustive"]) == (0, False)
    assert "cover 10 of 65,536 states" in result.out
    assert crashline("replay", trace, *options, "--require-exhaustive").status == 3


def test_a_time_limit_bounds_the_search(here):
    trace = tf.write(here / "t.trace", bytes(4096), [tf.store(64 * n, 1) for n in range(64)])
    options = ["--check", "sleep 0.05; cat", "--search", "eager", "--time-limit"]
    result = crashline("replay", trace, *options, "3")
    assert (result.status, result.report["exhaustive"]) == (0, False)
    assert result.report["level"] == "points" and "--time-limit ran out" in result.out
    assert crashline("replay", trace, *options, "0.001").status == 3


@pytest.mark.parametrize("name", AWKWARD_NAMES)
def test_a_pools_name_stays_text(here, protocols, name):
    result = run_undo(protocols, "--search", "eager", "-o", f"./{name}.trace", pool=name)
    assert result.status == 1, result
    subprocess.run(f"{CRASHLINE}{result.findings[0]['repro'][9:]}", shell=True, check=True)
    listing = crashline("show", f"./{name}.trace")
    assert listing.status == 0 and "\x1b" not in listing.out + result.out
    files = {name, f"{name}.trace", "crash.img"}
    assert {path.name for path in here.iterdir()} == files


def test_scratch_space_may_have_an_awkward_name(here, protocols):
    (here / "my tmp").mkdir()
    assert run_undo(protocols, env={"TMPDIR": str(here / "my tmp")}).status == 1


def test_a_checkers_output_cannot_drive_the_terminal(here):
    trace = tf.write(here / "t.trace", bytes(64), [tf.store(0, 1)])
    checker = r"cat {pool} >/dev/null; printf '\033[2J[bold]\377'; false"
    result = crashline("replay", trace, "--search", "eager", "--check", checker)
    assert r"| \x1b[2J[bold]\xff" in result.out


def test_the_workload_inherits_standard_input(here):
    workload = ["sh", "-c", "head -c 5 1<>{pool}"]
    result = crashline("record", "--pool", new_pool(), "-o", "t", "--", *workload, input="hello")
    assert result.status == 0 and (here / "test.pool").read_bytes().startswith(b"hello\0")


def test_show_lists_events_with_their_lines(here, protocols):
    out = crashline("show", recorded(protocols, "undo")).out
    rows = [line.split() for line in out.splitlines()]
    assert [row[2] for row in rows[4:8]] == ["map", "store", "clwb", "sfence"]
    assert "0x40 +8 = 2a00000000000000" in out and line_of("protocols", "wipe the log") in out


def test_show_into_a_closed_pipe_is_quiet(here):
    trace = tf.write(here / "t.trace", bytes(64), [tf.store(0, n) for n in range(20000)])
    done = subprocess.run(f"{CRASHLINE} show {trace} | head -1", shell=True, capture_output=True)
    assert done.stdout.startswith(b"workload:") and not done.stderr


def test_a_terminal_gets_a_live_progress_bar(here):
    trace = tf.write(here / "t.trace", bytes(64), [tf.store(0, n) for n in range(1, 9)])
    ours, theirs = pty.openpty()
    command = [CRASHLINE, "replay", trace, "--search", "eager", "--check", "sleep 0.2; cat"]
    environment = {"PATH": os.environ["PATH"], "TERM": "xterm"}
    shown = b""
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment):
        while b"Exhaustive" not in shown:
            shown += os.read(ours, 65536)
    os.close(ours)
    os.close(theirs)
    assert shown.count(b"Checking crash states") > 1 and b" runs" in shown and b"\x1b[" in shown


def test_doctor_passes_here_and_names_what_is_missing(here):
    result = crashline("doctor")
    assert result.status == 0 and "ok       self-test" in result.out
    crashline("doctor", env={"PATH": str(here)}).refused("apt-get install valgrind")


def test_the_demo_finds_the_bug_and_passes_the_twin(here):
    result = crashline("demo")
    assert result.status == 0, result
    assert f"The store at {line_of('bank', 'the bug:')} can be lost" in result.out
    assert result.out.count("Finding") == 1 and result.out.count("runner: fork server") == 2
    assert result.out.index("FAIL") < result.out.index("PASS")
    assert not list(here.iterdir())
