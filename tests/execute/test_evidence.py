"""A pass needs the same evidence alone, in shards, on a cluster, in the gate and in the API."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import crashline as api
from support.harness import ROOT, compile_program, crashline

BOTH_POOLS = "read a <{pool}; read b <{pool2}; :"
FIRST_POOL = "read a <{pool}; : {pool2}"
OLD_SHARDS = Path(__file__).with_name("shards-v1")


def record(name, script):
    setup = "printf -- - >p; printf -- - >q"
    pools = ["--pool", "p", "--pool", "q"]
    done = crashline("record", *pools, "--setup", setup, "-o", name, "--", "sh", "-c", script)
    assert done.status == 0, done


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    folder = tmp_path_factory.mktemp("traces")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        record("changes", "printf x 1<>p; sync p; printf y 1<>q")
        record("rewrites", "printf -- - 1<>p")
    return folder


def shard(number, *arguments, **options):
    result = crashline("replay", *arguments, "--shard", f"{number}/2", **options)
    if result.report:
        shutil.move("report.json", f"{number}.json")
    return result


def merged(*arguments):
    assert [shard(number, *arguments).status for number in (1, 2)] == [0, 0]
    return crashline("merge", "1.json", "2.json")


def gated(trace, _flag, check):
    table = f'[checks.a]\nkind = "replay"\ntrace = "{trace}"\ncheck = "{check}"\n'
    Path("crashline.toml").write_text(table)
    return crashline("gate")


@pytest.mark.parametrize("route", [lambda *words: crashline("replay", *words), merged, gated])
def test_each_route_refuses_what_lacks_evidence(here, traces, route):
    assert route(traces / "changes", "--check", BOTH_POOLS).status == 0
    route(traces / "changes", "--check", FIRST_POOL).refused("never read", "changes in q")
    route(traces / "rewrites", "--check", BOTH_POOLS).refused("no store changed a byte")


def test_the_api_does_too(here, traces):
    with pytest.raises(api.CrashlineError, match="never read what the workload changes in q"):
        api.replay(traces / "changes", check=FIRST_POOL)


def test_a_cluster_does_too_and_uses_the_callers_environment(here, traces, cluster):
    replay = ["replay", traces / "changes", "--scheduler", cluster.address, "--search", "eager"]
    crashline(*replay, "--check", FIRST_POOL).refused("never read", "changes in q")
    strict = BOTH_POOLS + '; [ -z "$STRICT" ] || [ "$b" = y ]'
    assert crashline(*replay, "--check", strict).status == 0
    assert crashline(*replay, "--check", strict, env={"STRICT": "1"}).status == 1


def test_an_observer_must_show_what_changes(here, traces):
    replay = ["replay", traces / "changes", "--search", "eager", "--observe"]
    crashline(*replay, f"{BOTH_POOLS}; echo fine").refused("printed the same", "--check")
    assert crashline(*replay, f'{BOTH_POOLS}; echo "$a"').status == 0


def test_a_checker_whose_status_a_pipe_hides_is_refused(here, traces):
    crashline("replay", traces / "changes", "--check", "false {pool} | tee log").refused("| tee")


def test_a_campaign_whose_calls_all_fail_is_no_pass(here):
    Path("fails").write_text("setup create a\nunlink b\n")
    crashline("fs", "test", "fails").refused("no call of any workload changed the volume")
    Path("works").write_text("setup create a\nunlink a\n")
    assert crashline("fs", "test", "fails", "works").status == 0


def test_a_trace_for_a_disk_is_replayed_as_one(here):
    Path("p").write_text("-")
    target = ["--pool", "p", "--domain", "disk", "-o", "t"]
    assert crashline("record", *target, "--", "sh", "-c", "printf x 1<>p").status == 0
    assert (
        crashline("replay", "t", "--check", "cat", "--search", "eager").report["domain"] == "disk"
    )


def test_a_shard_with_no_verdict_leaves_no_old_report(here, traces):
    arguments = [traces / "changes", "--search", "eager", "--check"]
    assert merged(*arguments, BOTH_POOLS).status == 0
    for number, bad in ((1, ["./gone"]), (2, [BOTH_POOLS, "--jobs", "0"])):
        again = ["--shard", f"{number}/2", "--report", f"{number}.json"]
        assert crashline("replay", *arguments, *bad, *again).status == 2
    assert not list(here.glob("*.json"))


def test_shards_of_a_checker_that_a_script_finds_on_path_must_agree(here, traces):
    Path("bin").mkdir()
    Path("check").write_text('#!/bin/sh\nverify check "$1" && verify check "$2"\n')
    Path("check").chmod(0o700)
    arguments = [traces / "changes", "--search", "eager", "--check", "./check"]

    def shard_with_build(number, flag):
        compile_program(ROOT / "tests/gate/record.c", "bin/verify", flag)
        return shard(number, *arguments, prefix=["sh", "-c", 'PATH=bin:$PATH exec "$@"', "sh"])

    shard_with_build(1, "-DFIXED"), shard_with_build(2, "-DFIXED")
    assert crashline("merge", "1.json", "2.json").status != 2
    shard_with_build(2, "-DSECOND")
    crashline("merge", "1.json", "2.json").refused("different runs")


def test_so_must_the_modules_that_a_python_checker_imports(here, traces):
    Path("check.py").write_text("import sys, rules\nfor path in sys.argv[1:]: open(path).read()\n")
    arguments = [traces / "changes", "--search=eager", "--check", f"{sys.executable} -S check.py"]
    Path("rules.py").write_text("STRICT = False\n")
    assert merged(*arguments).status == 0
    Path("rules.py").write_text("STRICT = True\n")
    shard(2, *arguments)
    crashline("merge", "1.json", "2.json").refused("different runs")


@pytest.mark.parametrize(("run", "status"), [("passes", 0), ("fails", 1), ("unread", 2)])
def test_shards_of_the_first_release_merge(here, run, status):
    shards = [OLD_SHARDS / f"{run}-{number}.json" for number in (1, 2)]
    result = crashline("merge", *shards, "--report", "report.json")
    assert result.status == status, result
    if result.report:
        points = sum(json.loads(path.read_text())["crash_points"] for path in shards)
        assert (result.report["exhaustive"], result.report["crash_points"]) == (True, points)
