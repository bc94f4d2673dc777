"""The seeded faults: each is caught, and none is in the release build."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from crashline.execute.executor import Context
from crashline.fs import library
from crashline.fs.campaign.driver import Driver
from crashline.fs.campaign.explaining import minimise
from crashline.fs.campaign.power import PowerCampaign
from crashline.fs.conform.counterexamples import SEEDED_FLAWS
from crashline.fs.faults import FAULTS, drops, seedable
from crashline.fs.posix.workload import Call, Workload, parse
from crashline.fs.process.campaign import ProcessCampaign
from crashline.fs.simurgh import preloading
from crashline.settings import Search
from crashline.tlc.catalogue import load_catalogue, tla_folder
from support.harness import ROOT, crashline

EXPLAINED_QUICKLY = ("rename-sets-first", "without-inode-lock")


def is_caught(name, workloads):
    fault = FAULTS[name]
    kind = ProcessCampaign if fault.script else PowerCampaign
    campaign = kind(Search(depth=fault.depth), Driver(name))
    batches, _ = campaign.plan(workloads)
    return any(campaign.check(batch, Context(cores=1)).failing for batch in batches)


@pytest.mark.parametrize("name", FAULTS)
def test_its_campaign_catches_it(name, here):
    assert is_caught(name, FAULTS[name].workloads())


def run_fs_test(*arguments):
    result = crashline("fs", "test", "--report", "campaign.json", *arguments)
    return result, json.loads(Path("campaign.json").read_text())


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=[pytest.mark.soak] * (n not in EXPLAINED_QUICKLY)) for n in FAULTS],
)
def test_it_is_explained_by_a_workload_that_the_real_library_passes(name, here):
    fault = FAULTS[name]
    result, report = run_fs_test("--fault", name)
    assert result.status == 1, result
    finding = report["findings"][0]
    files = {path.name for path in (ROOT / "fs-under-test" / "src").iterdir()}
    assert any(source.partition(":")[0] in files for source in finding["sources"])
    (here / "least").write_text(finding["workload"])
    least = parse(finding["workload"], "least")
    assert len(least.calls) <= len(fault.workloads()[0].calls)
    options = ["--crash", "process"] if fault.script else ["--depth", fault.depth]
    assert run_fs_test("least", *options)[0].status == 0


def test_the_oracle_is_not_told_of_the_fault(here):
    (here / "w").write_text("mkdir A\n")
    assert run_fs_test("w", "--fault", "rename-sets-first")[0].status == 0


@pytest.mark.parametrize("needed", [(), (0,), (5, 6), (1, 17, 38), tuple(range(0, 40, 2))])
def test_shrinking_keeps_just_the_calls_that_are_needed(needed):
    calls = tuple(Call("create", (f"f{number}",)) for number in range(41))
    wanted = (*(calls[number] for number in needed), calls[-1])

    def failing(batch):
        return [place for place, it in enumerate(batch) if set(wanted) <= set(it.calls)]

    assert minimise(Workload(calls), failing) == Workload(wanted)


def test_the_library_and_the_list_agree(here):
    named = [name for name, place in seedable().items() if not place]
    listed = [line.split()[0] for line in crashline("fs", "faults").out.splitlines()]
    assert sorted(named) == sorted(listed) and len(listed) >= 25
    assert len(crashline("fs", "faults", "--drops").out.splitlines()) == len(drops())


def test_each_flaw_of_the_published_protocol_has_a_fault():
    flawed = [
        model.name
        for model in load_catalogue(tla_folder())
        if model.violates and model.name.startswith("published-")
    ]
    seeded = {fault for name in flawed for fault in SEEDED_FLAWS[name].fault.split(",")}
    assert flawed and seeded <= FAULTS.keys()


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("rename-set-first", "Did you mean rename-sets-first?"),
        ("", "fs faults"),
        ("\x1b[2J", "\\x1b"),
    ],
)
def test_an_unknown_fault_is_refused(name, advice, here):
    crashline("fs", "test", "--fault", name).refused("no fault", advice)


@pytest.mark.parametrize("build", ["libsimurghfs", "libsimurghfs-preload"])
def test_the_release_build_has_no_trace_of_them(build, here):
    def traces(file):
        path = library.installed(f"lib/{file}.so")
        symbols = subprocess.check_output(["nm", path], text=True)
        subprocess.run(["objcopy", "--strip-debug", path, here / "stripped"], check=True)
        code = (here / "stripped").read_bytes()
        return {
            "symbols": bool(re.search(r"(?m) \w*(?<!de)fault\w*$|step_hook", symbols)),
            "invariants": "invariant" in symbols,
            "names": any(name.encode() in code for name in FAULTS),
            "variable": b"SIMURGH_FAULT" in code,
        }

    assert not any(traces(build).values())
    assert all(traces(f"{build}-steps").values())


@pytest.mark.parametrize(
    ("layer", "fault", "status", "seen"),
    [
        ("preload", "truncate-shows-tail", 0, b"ab\0\0"),
        ("preload-steps", "", 0, b"ab\0\0"),
        ("preload-steps", "without-claim,truncate-shows-tail", 0, b"abcd"),
        ("preload-steps", "truncate-shows", 2, b""),
    ],
)
def test_the_environment_seeds_only_the_test_build(here, layer, fault, status, seen):
    library.mkfs(here / "pool", 1 << 20)
    added = preloading.environment(here / "pool", "/pmfs") | {
        "LD_PRELOAD": str(library.installed(f"lib/libsimurghfs-{layer}.so")),
        "SIMURGH_FAULT": fault,
    }
    script = "f=/pmfs/f; printf abcd >$f && truncate -s 2 $f && truncate -s 4 $f && cat $f"
    done = subprocess.run(["sh", "-c", script], env=os.environ | added, capture_output=True)
    assert (done.returncode, done.stdout) == (status, seen)


@pytest.mark.parametrize(
    ("fault", "rule"),
    [("without-slot-first", "C1"), ("blocks-freed-twice", "C2"), ("without-lock-order", "C10")],
)
def test_an_invariant_stops_the_test_build_and_names_its_rule(here, fault, rule):
    def run(**settings):
        library.mkfs(here / "pool", 1 << 20, overwrite=True)
        layer = {"LD_PRELOAD": str(library.installed("lib/libsimurghfs-preload-steps.so"))}
        env = os.environ | preloading.environment(here / "pool", "/pmfs") | layer | settings
        script = """if True:
            import os
            os.chdir("/pmfs"); os.mkdir("d"); open("f", "w").write("x" * 20000)
            os.rename("f", "d/f"); os.rename("d/f", "f"); os.unlink("f")
        """
        command = [sys.executable, "-Sc", script]
        return subprocess.run(command, env=env, capture_output=True, text=True)

    stopped = run(SIMURGH_FAULT=fault, SIMURGH_KEEP_INVARIANTS="1")
    assert stopped.returncode == -signal.SIGABRT and f"of rule {rule} is false" in stopped.stderr
    assert run().returncode == run(SIMURGH_FAULT=fault).returncode == 0


def test_invariants_cite_rules_of_the_contract():
    code = "".join(path.read_text() for path in (ROOT / "fs-under-test" / "src").glob("*.c"))
    rules = re.findall(r"(?m)^\| (C\d+) ", (ROOT / "spec" / "fs-contract.md").read_text())
    assert set() < set(re.findall(r"INVARIANT\((\w+)", code)) <= set(rules)


def test_a_patch_that_no_longer_fits_fails_the_build(here):
    copy = Path(shutil.copytree(ROOT / "fs-under-test", here / "copy"))
    source = copy / "src" / "recovery.c"
    source.write_text(source.read_text().replace("inode->parent,", "inode->above,"))
    command = [sys.executable, copy / "faults" / "seed.py", here / "seeded"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode and "recovery-keeps-parent matches 0 places" in done.stderr
