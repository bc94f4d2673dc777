"""`crashline fs test --crash process`."""

import json
import signal
import subprocess
import time

import pytest

from crashline.fs.process.scenarios import scenarios
from crashline.fs.process.schedules import Disturbance
from support.harness import CRASHLINE, crashline, processes_mentioning


def campaign(here, *arguments, workload=None, status=0):
    if workload:
        (here / "w").write_text(workload.replace(";", "\n"))
    files = ["w"] if workload else []
    result = crashline("fs", "test", "--crash", "process", "--report", "r.json", *files, *arguments)
    assert result.status == status, result
    return json.loads((here / "r.json").read_text())


def test_the_library_has_no_finding(here):
    report = campaign(here)
    assert report["verdict"] == "pass" and report["workloads"] == len(scenarios())
    assert not report["exhaustive"] and report["bounded_workloads"] == []
    assert report["crash_points"] > 1000
    coverage = report["coverage"]
    assert {kind.value for kind in Disturbance} < coverage.keys() and all(coverage.values())
    assert coverage["a helper finished"] > 1000


@pytest.mark.soak
def test_two_processes_race_through_every_generated_workload(here):
    assert campaign(here, "--seq", 1)["workloads"] >= 56


def test_a_workload_without_processes_is_raced_and_no_pass_is_exhaustive(here):
    """The power can leave bytes of both writes beside old ones, and that is no finding."""
    workload = "setup create a;setup append a 100;write a 59 11"
    report = campaign(here, "--require-exhaustive", workload=workload, status=3)
    assert report["verdict"] == "pass"
    assert report["coverage"]["a waiter timed out on a live holder"] > 0


def test_a_helper_flushes_the_times_that_the_dead_have_stamped(here):
    """Process 1 stamps A and dies before its fence. Its helper finds the same tick there. If it
    left the line alone, the new name would be durable and the time would go back to 5."""
    workload = "setup mkdir A;setup utimens A 5;1: create A/a;2: create A/b"
    assert campaign(here, workload=workload)["crash_points"] > 0


def test_a_call_that_never_succeeds_gets_a_warning(here):
    report = campaign(here, workload="1: rename x y;2: create z")
    (warning,) = report["warnings"]
    assert "`1: rename x y` returns ENOENT" in warning


@pytest.mark.parametrize(
    ("fault", "workload", "kind", "needed"),
    [
        ("without-death-test", "1: mkdir D;1: create a;2: create a", "lock-stolen", 2),
        ("without-lock-order", "setup mkdir D;1: rename a D/a;2: rename D/a a", "deadlock", 3),
        ("without-owner", "setup create b;1: create a;2: stat b", "check-failed", 1),
        # Any locked instruction in the scheduler would be a fence, and hide this one.
        ("without-redo", "setup create a;1: rename a b", "not-durable", 2),
    ],
)
def test_a_fault_is_reported_with_the_calls_that_it_needs(here, fault, workload, kind, needed):
    (finding,) = campaign(here, "--fault", fault, workload=workload, status=1)["findings"]
    assert finding["kind"] == kind and len(finding["workload"].splitlines()) == needed
    assert any(".c:" in source for source in finding["sources"])
    assert "process 1 is" in finding["steps"][0]["text"]


@pytest.mark.parametrize(
    ("workload", "options", "phrase"),
    [
        ("1: create a;create b", "", "names no process for `create b`"),
        ("1: create a;setup create b", "", "`setup` call after"),
        ("1: stat a;" * 13, "", "more than 12 calls"),
        ("volume 8M;1: create a;1: append a 4M;1: write a 0 4M", "", "the limit is 1,000"),
        ("4: create a", "", "line 1"),
        ("1: rename x y;2: stat z", "", "no call of any workload changed the volume"),
    ],
)
def test_refusals(here, workload, options, phrase):
    (here / "w").write_text(workload.replace(";", "\n"))
    files = ["w"] if workload else []
    crashline("fs", "test", "--crash", "process", *files, *options.split()).refused(phrase)


def test_ctrl_c_leaves_nothing_behind(here, monkeypatch):
    scratch = here / "scratch"
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    with subprocess.Popen([CRASHLINE, "fs", "test", "--crash", "process"]) as process:
        while not any(scratch.glob("*/volume.copy")) and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130 and not any(scratch.iterdir())
    deadline = time.monotonic() + 30
    while processes_mentioning(str(scratch)):
        assert time.monotonic() < deadline
        time.sleep(0.05)
