"""What turns the gate red, and what leaves it green."""

import os
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from crashline.gate.baseline import Accepted, Baseline, load_baseline
from crashline.gate.config import COMMANDS, Check, Expect, Kind
from crashline.gate.judging import judge
from crashline.result.fingerprints import fingerprint
from crashline.result.report import Finding, Report
from crashline.settings import Level
from support.harness import CRASHLINE, ROOT, crashline, processes_mentioning

BASELINE = Path("crashline-baseline.toml")


def configure(flags="", more=""):
    Path("crashline.toml").write_text(f"""
        build = "cc -O1 -g {flags} record.c -o record"
        [checks.record]
        kind = "run"
        pool = "record.pool"
        setup = "head -c 4096 /dev/zero > {{pool}}"
        workload = "./record write {{pool}}"
        check = "./record check"
        jobs = 1
        {more}
    """)


def gate(*arguments):
    return crashline("gate", "--report", "report.json", *arguments)


@pytest.fixture
def project(here):
    shutil.copy(Path(__file__).with_name("record.c"), here)


def test_a_new_finding_is_red_until_accepted_and_stays_accepted_when_lines_move(project):
    configure()
    red = gate("--junit", "gate.xml")
    assert red.status == 1 and "FAIL  record" in red.out
    (finding,) = red.findings
    assert f"new finding {finding['fingerprint']}" in red.out
    assert len(ElementTree.parse("gate.xml").findall(".//failure")) == 1
    trace = red.report["checks"][0]["report"]["trace"]
    assert Path(trace).parent == Path("crashline-traces/record").absolute()
    assert crashline("repro", trace, finding["id"], "-o", "crash.img").status == 0

    assert gate("--update-baseline", "--reason", 'Known "for years"').status == 0
    BASELINE.write_text(BASELINE.read_text() + "# A colleague's remark.\n")
    Path("record.c").write_text("\n" * 7 + Path("record.c").read_text())
    configure("-O2")
    green = gate()
    assert (green.status, green.findings) == (0, [])
    (moved,) = green.report["suppressed"]
    assert moved["reason"] == 'Known "for years"'
    assert moved["sources"] != finding["sources"]

    configure("-DSECOND")
    second = gate()
    assert second.status == 1
    assert [each["fingerprint"] for each in second.findings] == [finding["fingerprint"]]

    configure("-DFIXED")
    stale = gate()
    assert stale.status == 0
    assert "stale" in stale.out and finding["fingerprint"] in stale.out
    assert not Path("crashline-traces").exists()
    assert "stale in" not in gate("--update-baseline").out
    assert load_baseline(BASELINE) == Baseline(exhaustive={"record": []})


def test_a_known_bad_case_that_is_no_longer_caught_is_red(project):
    configure(more='expect = "fail"\nfinding = "record.c"')
    caught = gate()
    assert caught.status == 0 and "caught, with 1 finding" in caught.out
    assert not [*Path().glob("**/*.trace")]

    configure("-DFIXED", 'expect = "fail"')
    for escaped in (gate(), gate("--update-baseline")):
        assert escaped.status == 1 and escaped.report["verdict"] == "fail"
        assert "no longer caught" in escaped.out


def test_a_check_that_is_no_longer_exhaustive_is_red(project):
    configure("-DFIXED")
    BASELINE.write_text("# A colleague's remark.\n")
    assert gate("--update-baseline").status == 0
    assert "# A colleague's remark." in BASELINE.read_text()

    configure("-DFIXED -DSCRATCH", 'search = "eager"\nmax-states = 1')
    bounded = gate()
    assert bounded.status == 1 and "was exhaustive and no longer is" in bounded.out
    assert gate("--update-baseline").status == 0
    assert load_baseline(BASELINE) == Baseline(levels={"record": Level.POINTS})


def test_no_verdict_is_an_error_and_leaves_the_baseline_alone(project, here):
    configure("-DFIXED", "budget = 2")
    config = Path("crashline.toml").read_text()
    Path("crashline.toml").write_text(config.replace("head -c", f"sleep 600; : {here}; head -c"))
    gate("--update-baseline").refused("the check record", "budget of 2 s")
    assert not BASELINE.exists() and not processes_mentioning(f": {here};")

    Path("crashline.toml").write_text(
        config.replace("write {pool}", "check {pool}").replace("budget", "#")
    )
    gate().refused("the check record has no verdict", "stored nothing")
    configure("-include missing.h")
    gate().refused("build exited with status 1", "missing.h")


def finding(mark="f1", **fields):
    return Finding(
        **{"id": "1", "kind": "not-atomic", "summary": "", "sources": ["a.c:1"]} | fields,
        fingerprint=mark,
    )


def problems(baseline, expect=Expect.PASS, named=None, options=None, **fields):
    check = Check("c", Kind.FS, COMMANDS[Kind.FS], expect, 1, named, options or {}, {})
    verdict = "fail" if fields.get("findings") else "pass"
    return judge(check, Report(verdict=verdict, seconds=0, **fields), baseline).problems


def test_a_campaign_is_held_to_each_workload_that_was_exhaustive():
    baseline = Baseline(exhaustive={"c": ["large"]})
    assert not problems(baseline, exhaustive=False, bounded_workloads=["large"])
    (problem,) = problems(baseline, exhaustive=False, bounded_workloads=["large", "small"])
    assert problem.endswith("1 workload: small")
    assert problems(Baseline(), options={"require-exhaustive": True}, exhaustive=False)


def test_accepted_findings_hide_no_others():
    baseline = Baseline([Accepted("c", "f1", "", "why")], failing_workloads={"c": 4})
    assert not problems(baseline, findings=[finding()], failing_workloads=4)
    assert problems(baseline, findings=[finding()], failing_workloads=5)
    assert problems(baseline, findings=[finding()], unexplained_states=1)
    assert problems(Baseline([Accepted("other", "f1", "", "why")]), findings=[finding()])


@pytest.mark.parametrize(
    ("named", "is_caught"),
    [
        ("a.c", True),
        ("a.c:1", True),
        ("not-atomic", True),
        ("f1", True),
        ("a.c:12", False),
        ("b.c", False),
    ],
)
def test_a_known_bad_case_must_be_caught_for_its_own_reason(named, is_caught):
    assert (not problems(Baseline(), Expect.FAIL, named, findings=[finding()])) == is_caught


def test_a_baseline_of_version_1_opens_whole():
    assert load_baseline(ROOT / "tests/gate/baseline-v1.toml") == Baseline(
        [Accepted("log", "bcf570244e063eb3", "The store at log.c:7 can be lost.", "Being fixed.")],
        {"log": [], "campaign": ["write foo 0 4096"]},
        {"campaign": 2},
    )


def test_the_github_action_runs_the_gate_and_names_its_reports(project, here):
    configure()
    Path("crashline.toml").rename("my checks.toml")
    settings = {"CONFIG": "my checks.toml", "RUNNER_TEMP": str(here), "GITHUB_OUTPUT": "outputs"}
    settings["PATH"] = f"{Path(CRASHLINE).parent}:{os.environ['PATH']}"
    script = ROOT / ".github/actions/gate/run.sh"
    assert subprocess.run(["bash", script], env=os.environ | settings).returncode == 1
    reports = Path(Path("outputs").read_text().strip().removeprefix("reports="))
    assert "record.c" in (reports / "gate.sarif").read_text()
    assert (reports / "gate.html").exists() and list(reports.glob("traces/record/*.trace"))


@pytest.mark.parametrize("kind", ["check-failed", "flaky-checker"])
def test_a_checker_that_judges_nothing_is_neither_accepted_nor_a_catch(kind):
    broken = finding(fingerprint(kind, []), kind=kind)
    assert problems(Baseline([Accepted("c", broken.fingerprint, "", "why")]), findings=[broken])
    assert problems(Baseline(), Expect.FAIL, findings=[broken])
    assert problems(Baseline(), Expect.FAIL, "a.c", findings=[broken])
    assert not problems(Baseline(), Expect.FAIL, broken.fingerprint, findings=[broken])


def test_workloads_that_are_newly_left_out_are_lost_coverage():
    baseline = Baseline(exhaustive={"c": ["link"]})
    fields = {"exhaustive": True, "bounded_workloads": []}
    assert not problems(baseline, left_out_workloads=["link"], **fields)
    assert problems(baseline, left_out_workloads=["link", "rename"], **fields)


def test_a_broken_checker_stays_red_and_a_blind_one_has_no_verdict(project):
    configure()
    config = Path("crashline.toml").read_text()
    Path("crashline.toml").write_text(config.replace("./record check", "exec 3<{pool}; false"))
    assert "can judge nothing" in (broken := gate("--update-baseline")).out and broken.status == 1
    Path("crashline.toml").write_text(config.replace("./record check", "exec 3<{pool}; true"))
    gate().refused("the check record has no verdict", "never read")
