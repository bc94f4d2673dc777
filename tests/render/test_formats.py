"""JUnit and SARIF, as other people's libraries read them, and the options that ask for them."""

import json
import shutil
import subprocess
from pathlib import Path
from urllib.parse import unquote

import pytest
import typer
from junitparser import JUnitXml
from sarif_pydantic import Sarif

from crashline.cli.all_commands import COMMANDS
from crashline.cli.parser import parser_for
from crashline.render.formats import write_formats
from crashline.result.loading import read_report
from crashline.result.report import Check, Finding, Frame, ModelResult, Report, Step
from crashline.util.errors import CrashlineError
from support import tracefile as tf
from support.harness import compile_program, crashline, line_of, new_pool, source_of

ALL = ("--html", "r.html", "--junit", "r.xml", "--sarif", "r.sarif")
PASSED = Report(verdict="pass", seconds=1)


def cases():
    """Each test case's name, and its failure if it has one."""
    suites = JUnitXml.fromfile("r.xml")
    found = {case.name: next(iter(case.result), None) for suite in suites for case in suite}
    assert (suites.tests, suites.failures) == (
        len(found),
        sum(f is not None for f in found.values()),
    )
    return found


def results():
    (run,) = Sarif.model_validate_json(Path("r.sarif").read_bytes()).runs
    assert {rule.id for rule in run.tool.driver.rules} == {r.rule_id for r in run.results}
    assert all(rule.full_description.text and rule.help.text for rule in run.tool.driver.rules)
    return run.results


def where(location):
    physical = location.physical_location
    return f"{unquote(physical.artifact_location.uri)}:{physical.region.start_line}"


def write(*named):
    write_formats(named, {"junit": Path("r.xml"), "sarif": Path("r.sarif")})


def finding(text="bad", *files):
    stack = [Frame(function=text, object="", file=file, line=3) for file in files]
    steps = [Step(role="lost", text=text, stack=stack)]
    return Finding(id=text, fingerprint=text, kind=text, summary=text, sources=[], steps=steps)


def failed(*findings, **fields):
    return Report(verdict="fail", seconds=1, findings=list(findings), **fields)


def test_a_bug_and_its_twin_in_a_repository(here, monkeypatch):
    for folder in (".git", "my src", "build"):
        (here / folder).mkdir()
    source = Path(shutil.copy(source_of("protocols"), here / "my src"))
    monkeypatch.chdir("build")
    compile_program(source, "protocols", "-lpmem")
    run = ("--check", "./protocols check_undo", *ALL, "--", "./protocols", "{pool}", "undo")
    result = crashline("run", "--pool", new_pool(), *run)
    assert result.status == 1
    (failure,) = cases().values()
    assert (failure.type, failure.message) == ("check-failed", result.findings[0]["summary"])
    assert result.findings[0]["repro"] in failure.text
    (found,) = results()
    assert where(found.locations[0]) == f"my src/{line_of('protocols', 'no longer busy')}"
    assert where(found.related_locations[0]) == f"my src/{line_of('protocols', 'wipe the log')}"
    assert found.partial_fingerprints["crashline/v1"] == result.findings[0]["fingerprint"]

    Path("report.json").rename("saved.json")
    assert crashline("report", "saved.json", "--sarif", "r.sarif").status == 0
    assert [(r.locations, r.message) for r in results()] == [(found.locations, found.message)]

    assert crashline("run", "--pool", new_pool(), *run, env={"FIXED": "1"}).status == 0
    assert (cases(), results()) == ({"crashline run": None}, [])


def test_githubs_fingerprint_follows_the_text_of_the_line(here):
    def line_hash(text):
        Path("a.c").write_text(text)
        write(("run", failed(finding("bad", "a.c"))))
        (found,) = results()
        region = found.locations[0].physical_location.region
        assert (region.end_line, region.start_column) == (3, 1) and region.end_column > 1
        return found.partial_fingerprints["primaryLocationLineHash"]

    first = line_hash("a\nb\nc\nd")
    assert first == "180aee12dab6264:1"  # as github/codeql-action has it
    assert line_hash("other\r\nlines\r\n\t c\r\nd") == first != line_hash("a\nb\nC\nd")
    assert line_hash("flag = 1;\n" * 40).endswith(":3")


def test_the_stand_in_for_pmemcheck_among_valgrinds_flags(here, build):
    subprocess.run([bank := build("bank", "-lpmemobj"), "create", "pool"], check=True)
    flags = ("-q", "--junit", "r.xml", "--isa-rec=yes", "--sarif=r.sarif")
    result = crashline("pmemcheck", *flags, bank, "buggy", "pool")
    assert result.status == 0, result
    kinds = [failure.type for failure in cases().values()]
    assert kinds == [each.rule_id for each in results()] == ["outside-transaction"]


def test_an_unmet_requirement_is_a_failing_case(here, checks):
    trace = tf.write(here / "t.trace", bytes(512), [tf.store(n * 64, 1) for n in range(1, 8)])
    search = ("--search", "eager", "--max-states", "2", "--require-exhaustive", "-j1")
    result = crashline("replay", trace, "--check-lib", f"{checks}:published", *search, *ALL)
    assert result.status == 3
    assert "--require-exhaustive" in cases()["crashline replay"].message


def test_a_gate_has_a_case_for_each_check_and_only_new_results(here):
    (here / "crashline.toml").touch()
    old, new = finding("old"), finding("new")
    checks = [
        Check(name="known", kind="run", expected="fail", passed=True, report=failed(old)),
        Check(name="fresh", kind="run", expected="pass", passed=False, report=failed(new)),
        Check(name="missed", kind="run", expected="fail", passed=False, report=PASSED),
    ]
    checks[2].problems = ["It is no longer caught."]
    write(("gate", failed(new, checks=checks)))
    assert [name for name, failure in cases().items() if failure is None] == ["known"]
    assert cases()["missed"].message == "It is no longer caught."
    assert [(r.rule_id, where(r.locations[0])) for r in results()] == [("new", "crashline.toml:1")]


def test_several_results_with_models_and_advice(here):
    models = [
        ModelResult(name=n, expected="holds", outcome="holds", distinct_states=1) for n in "ab"
    ]
    lint = Report(verdict="pass", seconds=0, advice=[finding("slow")], suppressed=[finding("ok")])
    twice = failed(finding("x"), finding("x"))
    write(("models", failed(finding("b"), models=models)), ("lint", lint), ("twice", twice))
    failing = {name: failure is not None for name, failure in cases().items()}
    assert failing == {"a": False, "b": True, "lint": False, "x x": True, "x x (2)": True}
    assert [(r.rule_id, r.level.value) for r in results()][:2] == [("b", "error"), ("slow", "note")]


def test_sources_built_elsewhere_are_found_and_foreign_ones_passed_over(here):
    (here / "src").mkdir()
    (here / "src/a.c").touch()
    write(("r", failed(finding("bad", "/usr/include/stdio.h", "/gone/builder/src/a.c"))))
    assert where(results()[0].locations[0]) == "src/a.c:3"


def test_text_stays_text(here):
    text = "]]></failure>&amp;\"'\x00\x1b[2J\udcff\uffff {0} [a](b)"
    write((text, failed(finding(text, text), warnings=[text])))
    (failure,) = cases().values()
    assert failure.message == "]]></failure>&amp;\"'\\x00\\x1b[2J\\udcff\\uffff {0} [a](b)"
    assert "{{0}} \\[a\\](b)" in results()[0].message.text


def test_every_command_with_a_report_has_the_formats():
    def flags(command):
        yield {flag for parameter in command.params for flag in parameter.opts}
        for inner in getattr(command, "commands", {}).values():
            yield from flags(inner)

    reporting = [
        each for each in flags(typer.main.get_command(parser_for(COMMANDS))) if "--report" in each
    ]
    assert len(reporting) >= 7 and all(each >= set(ALL[::2]) for each in reporting)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--html", "test.pool"), "would replace test.pool"),
        (("--junit", "report.json"), "would replace report.json"),
        (("--sarif", "no/r.sarif"), "there is no folder"),
        ((*ALL, "--max-states", "0"), "--max-states"),
    ],
)
def test_a_refusal_writes_and_harms_nothing(here, options, cause):
    crashline("run", "--pool", new_pool(), "--check", "true", *options, "--", "true").refused(cause)
    assert {path.name: path.read_bytes() for path in here.iterdir()} == {"test.pool": bytes(4096)}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not JSON"),
        ("[" * 100_000, "not JSON"),
        ("[]", "no `schema`"),
        ('{"schema": 2}', "newer crashline"),
        ('{"schema": 1, "verdict": "maybe", "seconds": 1}', "verdict: "),
        ('{"schema": 1, "verdict": "pass", "seconds": 1, "states_total": "x"}', "not a number"),
    ],
    ids=range(6),
)
def test_what_is_not_a_report(here, text, cause):
    Path("r.json").write_text(text)
    with pytest.raises(CrashlineError, match=cause):
        read_report(Path("r.json"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_report_that_an_editor_saved(here, encoding):
    text = json.dumps({"schema": 1, "verdict": "pass", "seconds": 1, "later": 1}, indent=1)
    Path("r.json").write_text(text, encoding=encoding, newline="\r\n")
    assert read_report(Path("r.json")) == PASSED
