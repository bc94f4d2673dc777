"""A replay in parts covers the states, and finds the bugs, of a replay in one piece."""

import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crashline.recording.recorder import record
from crashline.replaying.searching import replay
from crashline.result.decide import decide
from crashline.result.merge import merge
from crashline.settings import Oracle, Search, SearchKind, Target
from support import tracefile
from support.harness import (
    CRASHLINE,
    ROOT,
    compile_program,
    crashline,
    new_pool,
    processes_mentioning,
    replayed,
    wait_until,
)
from support.strategies import initial_images, seeded, traces

COVERAGE = (
    "verdict",
    "exhaustive",
    "crash_points",
    "bounded_crash_points",
    "states_covered",
    "states_total",
)


def essence(report):
    findings = [(f["fingerprint"], f["summary"], sorted(f["sources"])) for f in report["findings"]]
    return findings, [report[key] for key in COVERAGE]


@pytest.fixture
def two_bugs(here):
    program = compile_program(ROOT / "tests/gate/record.c", here / "record", "-DSECOND")
    record(Target(new_pool(), (str(program), "write", "{pool}")), Path("test.trace"))
    return ["test.trace", "--check", "./record check", "--jobs", "1"]


def test_on_a_cluster_that_has_none_of_the_files(two_bugs, cluster):
    local = crashline("replay", *two_bugs)
    assert len(local.findings) == 2
    Path("sent").mkdir()
    shutil.move("record", "sent")
    Path("sent/check").write_text('#!/bin/sh\n[ ! -e test.trace ] && exec sent/record check "$1"\n')
    options = ["--scheduler", cluster.address, "--upload", "sent/record", "--upload", "sent/check"]
    remote = crashline("replay", "test.trace", "--check", "sent/check", *options)
    assert essence(remote.report) == essence(local.report)
    assert crashline("repro", "test.trace", remote.findings[1]["id"], "-o", "image").status == 0
    crashline("replay", *two_bugs, *options).refused("on a worker: the checker cannot start")

    slow = f"cat {{pool}} > {Path.cwd()}/started; sleep 1000"
    command = [CRASHLINE, "replay", "test.trace", "--check", slow, "--timeout", "1000", *options]
    with subprocess.Popen(command) as client:
        wait_until(Path("started").exists)
        client.terminate()
    wait_until(lambda: not processes_mentioning(f"{Path.cwd()}/started"))


def test_merged_shards(two_bugs):
    local = crashline("replay", *two_bugs)
    for number in (1, 2):
        shard = crashline("replay", *two_bugs, "--shard", f"{number}/2")
        assert not shard.report["exhaustive"] and f"shard {number}/2 alone" in shard.out
        shutil.move("report.json", f"{number}.json")
    merged = crashline("merge", "1.json", "2.json", "--report", "report.json")
    assert merged.status == 1
    assert essence(merged.report) == essence(local.report)
    assert merged.findings[0]["repro"].startswith("crashline repro test.trace")

    compile_program(ROOT / "tests/gate/record.c", "record", "-DFIXED")
    crashline("replay", *two_bugs, "--shard", "2/2")
    shutil.move("report.json", "2.json")
    crashline("merge", "1.json", "2.json").refused("different runs")


@seeded(25)
@given(initial_images, traces(), st.integers(2, 5), st.integers(0, 10**6))
def test_parts_add_up_on_random_traces(here, checks, monkeypatch, initial, events, count, seed):
    monkeypatch.setenv("WALK_SEED", str(seed))
    trace = tracefile.write(here / "t.trace", initial, events)
    oracle = Oracle(check_lib=f"{checks}:random_walk")
    whole = replayed(trace, oracle)
    searches = [Search(SearchKind.EAGER, jobs=1, part=(n + 1, count)) for n in range(count)]
    merged = decide(merge([replay(trace, oracle, each, quiet=True) for each in searches])).report
    assert [getattr(merged, key) for key in COVERAGE] == [getattr(whole, key) for key in COVERAGE]
