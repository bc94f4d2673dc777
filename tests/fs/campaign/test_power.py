"""Power-failure campaigns on the real library."""

import errno
import json
import shlex
import signal
import subprocess
import time

import pytest

from crashline.fs.campaign.batch import shortfall
from crashline.fs.campaign.driver import RESET, Driver
from crashline.fs.posix.workload import DEFAULT_VOLUME_BYTES
from crashline.fs.workloads.sequences import sequences
from support.harness import CRASHLINE, crashline, processes_mentioning


def campaign(here, *arguments):
    result = crashline("fs", "test", "--report", "campaign.json", *arguments)
    assert result.status == 0, result
    report = json.loads((here / "campaign.json").read_text())
    assert report["verdict"] == "pass" and report["states_checked"] > 0
    return report


@pytest.mark.parametrize(
    ("options", "at_least"),
    [
        ("--seq 1", 56),
        pytest.param("--seq 1 --depth 2", 56, marks=pytest.mark.soak),
        pytest.param("--seq 2", 3136, marks=pytest.mark.soak),
    ],
)
def test_the_library_has_no_finding(here, options, at_least):
    report = campaign(here, *options.split())
    assert report["workloads"] >= at_least and not report["exhaustive"]
    assert {name.partition(":")[0] for name in report["bounded_workloads"]} == {"large overwrites"}


@pytest.mark.parametrize("count", [8, pytest.param(500, marks=pytest.mark.soak)])
def test_random_workloads(here, count):
    assert campaign(here, "--random", count)["workloads"] >= count // 2


def test_a_written_workload_with_crashes_in_recovery(here):
    (here / "w").write_text("setup mkdir A\nsetup create foo\nrename foo A/bar\nrmdir A\n")
    once = campaign(here, "w", "--require-exhaustive")
    twice = campaign(here, "w", "--depth", 2, "--require-exhaustive")
    assert once["workloads"] == 1 and twice["crash_points"] > once["crash_points"]


def test_a_file_whose_calls_fail_passes_with_a_warning(here):
    scripts = {
        "typo": "setup create config;rename cofig new",
        "forbidden": "su 1;create a;append a 9",
        "sound": "create a;append a 9;stat b",
    }
    for name, script in scripts.items():
        (here / name).write_text(script.replace(";", "\n"))
    typo, forbidden = campaign(here, *scripts)["warnings"]
    assert "In typo, `rename cofig new` returns ENOENT." in typo
    assert "`create a` returns EACCES, and 1 later call" in forbidden


@pytest.mark.parametrize("full", [False, True])
def test_only_the_full_volume_refuses_generated_calls(here, full):
    """The oracle takes the library's word for these results, so a library that always gave them
    would pass every campaign."""
    chosen = [it for it in sequences(1) if (it.volume_bytes != DEFAULT_VOLUME_BYTES) == full]
    calls = [call for workload in chosen for call in (RESET, *workload.calls)]
    target = Driver().target(calls, chosen[0].volume_bytes, here)
    for command in (shlex.split(target.setup), target.workload):
        subprocess.run([word.replace("{pool}", target.pool) for word in command], check=True)
    results = map(int, (here / "results").read_text().split())
    on_trust = [
        how
        for call, result in zip(calls, results, strict=True)
        if (how := shortfall(call, result))
        and (result >= 0 or -result in (errno.ENOSPC, errno.EACCES, errno.EPERM))
    ]
    assert bool(on_trust) == full, on_trust[:5]


def test_ctrl_c_leaves_nothing_behind(here, monkeypatch):
    scratch = here / "scratch"
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    with subprocess.Popen([CRASHLINE, "fs", "test", "--seq", "1"]) as process:
        while not any(scratch.glob("*/worker-*")) and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    assert not any(scratch.iterdir()) and not processes_mentioning(str(scratch))
