"""Findings name the user's own line in Go, Rust and Java, and operations follow goroutines."""

import subprocess

import pytest

from crashline.recording.recorder import record
from crashline.settings import Oracle, Target
from support.harness import ROOT, new_pool, recorded, replayed

pytestmark = pytest.mark.usefixtures("here")
PROGRAMS = ROOT / "tests/programs"


def at(name, tag):
    lines = (PROGRAMS / name).read_text().split("\n")
    return f"{name}:{next(n for n, line in enumerate(lines, 1) if line.endswith(tag))}"


def findings(program, mode, *functions):
    trace = recorded(program, mode, on_disk=True, op_functions=functions)
    report = replayed(trace, Oracle(observe=f"{program} {{pool}} dump"), domain="disk")
    assert report.operations == len(functions)
    return report.findings


@pytest.mark.parametrize("flags", [[], pytest.param(["-trimpath"], marks=pytest.mark.soak)])
def test_go(here, flags):
    program = here / "counter"
    subprocess.run(["go", "build", *flags, "-o", program, PROGRAMS / "counter.go"], check=True)
    found = findings(program, "buggy", "main.add", "main.write")
    assert [(finding.kind, finding.sources) for finding in found] == [
        ("not-durable", [at("counter.go", "// inlined")]),
        ("not-durable", [at("counter.go", "// through the library")]),
    ]
    assert found[1].culprit.callers[0] == "main.write@counter.go"
    assert findings(program, "fixed", "main.add") == []


def test_rust(here):
    program = here / "counter"
    subprocess.run(["rustc", "-g", "-o", program, PROGRAMS / "counter.rs"], check=True)
    found = findings(program, "buggy", "counter::first", "counter::second")
    assert [finding.sources for finding in found] == [
        [at("counter.rs", "// the first")],
        [at("counter.rs", "// the second")],
    ]
    assert found[0].fingerprint != found[1].fingerprint
    assert findings(program, "fixed", "counter::first", "counter::second") == []


@pytest.mark.soak
def test_java(here):
    subprocess.run(["javac", "-d", here, PROGRAMS / "Counter.java"], check=True)
    check = "od -An -tu1 -v -w513 -N513 {pool} | awk '{exit $513 > $1}'"
    lines = [at("Counter.java", "// the value"), at("Counter.java", "// the flag")]
    for mode, sources in (("buggy", [lines]), ("fixed", [])):
        workload = ("java", "Counter", "{pool}", mode)
        record(Target(new_pool(), workload, on_disk=True), here / "t.trace")
        found = replayed(here / "t.trace", check, domain="disk").findings
        assert [finding.sources for finding in found] == sources
