"""However a campaign is divided or interrupted, its findings and coverage are a local run's."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from support.harness import CRASHLINE, crashline, wait_until

# Volumes of different sizes cannot share a batch.
CALLS = [
    "create a",
    "setup create a\nrename a b",
    "mkdir d",
    "setup create a\nappend a 13",
    "symlink a s",
]
FAULT = ["--fault", "rename-clears-first"]
VARYING = ("seconds", "search_seconds", "oracle_seconds")


@pytest.fixture(scope="module")
def campaign(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workloads")
    files = [folder / f"{number}.txt" for number in range(len(CALLS))]
    for number, (path, calls) in enumerate(zip(files, CALLS, strict=True)):
        path.write_text(f"volume {512 + 64 * number}K\n{calls}\n")
    return ["test", *map(str, files), *FAULT]


def essence(path="report.json"):
    """A trace's name and checksum depend on the scratch folder that it was recorded in."""
    report = json.loads(Path(path).read_text())
    told = ("fingerprint", "kind", "summary", "sources", "workload", "diff")
    report["findings"] = [{key: each.get(key) for key in told} for each in report["findings"]]
    return {key: value for key, value in report.items() if key not in VARYING}


@pytest.fixture(scope="module")
def local(campaign, tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    assert crashline("fs", *campaign, "--report", "whole.json", cwd=folder).status == 1
    report = essence(folder / "whole.json")
    assert (report["workloads"], report["failing_workloads"]) == (len(CALLS), 1)
    return report


def start(campaign, *options):
    command = [CRASHLINE, "fs", *campaign, "--report", "report.json", *options]
    scratch = Path("scratch").absolute()
    scratch.mkdir()
    environment = os.environ | {"TMPDIR": str(scratch)}
    return subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)


def saved_batches():
    return sum(path.read_text().count("\n") for path in Path("cache").glob("*/progress/*"))


def children_of(process):
    return "".join(p.read_text() for p in Path(f"/proc/{process.pid}/task").glob("*/children"))


@pytest.fixture(autouse=True)
def own_cache(here, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(here / "cache"))


def test_a_cluster_that_loses_a_worker(campaign, local, cluster):
    with start(campaign, "--scheduler", cluster.address) as run:
        wait_until(saved_batches)
        busy = wait_until(lambda: next(filter(children_of, cluster.workers.values()), None))
        busy.kill()
        assert saved_batches() < len(CALLS)
        assert run.wait() == 1
    assert essence() == local


def test_merged_shards(campaign, local):
    shards = [f"{number}.json" for number in (1, 2, 3)]
    statuses = [
        crashline("fs", *campaign, "--shard", f"{number}/3", "--report", name).status
        for number, name in enumerate(shards, 1)
    ]
    assert statuses == [0, 1, 0]
    assert not essence(shards[0])["exhaustive"]
    assert crashline("merge", *reversed(shards), "--report", "report.json").status == 1
    assert essence() == local

    crashline("merge", shards[0], shards[2]).refused("only 2 of 3", "2/3")
    crashline("merge", *shards, shards[0]).refused("both shard 1")
    crashline("fs", *campaign[:-2], "--shard", "2/3", "--report", shards[1])
    crashline("merge", *shards).refused("different runs")
    Path(shards[1]).write_text(Path(shards[1]).read_text()[:-20])
    crashline("merge", *shards).refused("2.json is not a report")
    assert crashline("fs", *campaign, "--shard", "1/6", "--report", "empty").status == 0


def test_a_run_that_is_killed_and_resumed(campaign, local):
    with start(campaign, "--jobs", "1") as run:
        wait_until(lambda: saved_batches() >= 2)
        run.kill()
        assert run.wait() == -signal.SIGKILL
    (journal,) = Path("cache").glob("*/progress/*")
    saved = saved_batches()
    journal.write_bytes(journal.read_bytes()[:-5])

    other = crashline("fs", *campaign[:2], "--resume")
    assert "No progress was saved" in other.err
    resumed = crashline("fs", *campaign, "--resume", "--report", "report.json")
    assert f"Resuming after {saved - 1} of {len(CALLS)} parts" in resumed.err
    assert essence() == local
    assert not journal.exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--shard", "0/2", "--report", "r"], "Write it like 2/4"),
        (["--shard", "1/2"], "Add --report"),
        (["--shard", "1/2", "--report", "r", "--require-exhaustive"], "crashline merge"),
        (["--scheduler", "nonsense://127.0.0.1:1"], "cannot reach a Dask scheduler"),
    ],
)
def test_bad_options_are_refused(campaign, options, message):
    crashline("fs", *campaign, *options).refused(message)


def test_process_crashes_in_shards_on_a_cluster(cluster):
    for name, call in (("0", "unlink a"), ("1", "chmod a 600")):
        Path(name).write_text(f"setup create a\n1: {call}\n2: stat a\n")
    campaign = ["fs", "test", "0", "1", "--crash", "process", "--report"]
    assert crashline(*campaign, "whole.json").status == 0
    assert crashline(*campaign, "1.json", "--shard", "1/2", "--resume").status == 0
    remote = ["--shard", "2/2", "--scheduler", cluster.address]
    assert crashline(*campaign, "2.json", *remote).status == 0
    assert crashline("merge", "1.json", "2.json", "--report", "report.json").status == 0
    assert essence() == essence("whole.json") and essence()["coverage"]["schedules"] > 100
