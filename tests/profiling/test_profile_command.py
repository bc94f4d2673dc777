"""`crashline profile` on real programs, natively and on a volume."""

import json
from pathlib import Path

import pytest

from crashline.fs.workloads.choice import Choice
from support.harness import crashline


def profiled(*arguments):
    result = crashline("profile", "--report", "report.json", *arguments)
    assert result.status == 0, result
    return result


def counts(profile):
    return {use["name"]: use["calls"] for use in profile["calls"] if use["calls"]}


def test_a_warm_loop_on_the_volume_makes_no_system_call(here, build):
    short, long = (
        profiled("--compare", "--size", "8M", "--", build("file_loop"), "{dir}", rounds)
        for rounds in (100, 1100)
    )
    (native, volume), (native_long, volume_long) = (
        map(counts, result.report["profiles"]) for result in (short, long)
    )
    assert sum(native_long.values()) - sum(native.values()) == 6 * 1000
    assert volume_long == volume
    (row,) = [
        line.split() for line in long.out.splitlines() if "vanished" in line and "rena" in line
    ]
    assert row == ["rename", "metadata", "1,100", "0", "vanished"]


def test_a_kept_log_gives_the_same_profile(here):
    live = profiled("-o", "log", "--", "sh", "-c", "sleep 0.2; env >seen; exit 3")
    assert "exited with status 3" in live.out
    assert "PMEM_IS_PMEM_FORCE" not in Path("seen").read_text()
    (profile,) = live.report["profiles"]
    (wait,) = [use for use in profile["calls"] if use["name"] == "clock_nanosleep"]
    assert wait["seconds"] >= 0.2 and wait["awake_seconds"] == 60e-6
    saved = profiled("--from", "log", "--beside", "log")
    assert [each["calls"] for each in saved.report["profiles"]] == [profile["calls"]] * 2
    assert "Unchanged: " in saved.out


def test_a_volume_of_ones_own(here):
    assert crashline("fs", "mkfs", "pool", "--size", "1M").status == 0
    result = profiled("--pool", "pool", "--setup", "mkdir {dir}/a", "--", "rmdir", "/pmfs/a")
    assert "warnings" not in result.report
    assert "rmdir" not in counts(result.report["profiles"][0])


def test_weights_steer_the_generator(here):
    script = "cd {dir}; mkdir a b c; rmdir a"
    profiled("--weights", "w.json", "--", "sh", "-c", script)
    assert json.loads(Path("w.json").read_text()) == {"mkdir": 75, "rmdir": 25}
    result = crashline(
        "fs", "test", "--random", 2, "--weights", "w.json", "--report", "report.json"
    )
    assert result.status == 0 and result.report["workloads"] == 2
    chosen = Choice(random=20, weights={"mkdir": 75, "rmdir": 25}).workloads(seed=0)
    assert {c.verb for each in chosen for c in each.calls if not c.setup} == {"mkdir", "rmdir"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "either a program"),
        ("--compare -- true", "{dir}"),
        ("-- no-such-program", "not on PATH"),
        ("-- ./no-such-program", "could not start"),
        ("--from log --html log", "would replace log"),
        ("--workload w -- true", "changes nothing"),
        ("--workload w -- truncate -s 5M {dir}/big", "4 MiB"),
    ],
)
def test_refusals(here, arguments, cause):
    crashline("profile", "--report", "report.json", *arguments.split()).refused(cause)
    assert list(here.iterdir()) == []
