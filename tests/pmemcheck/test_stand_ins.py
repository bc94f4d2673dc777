"""`crashline pmemcheck` and `crashline pmreorder`, as existing scripts call them."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from crashline.pmemcheck.engines import parse_marker_engines, scopes_between
from crashline.pmemcheck.flags import parse_command_line
from crashline.pmemcheck.lint import result_of
from crashline.pmemcheck.text_report import parse_report
from crashline.settings import Scope
from crashline.util.errors import CrashlineError
from pmemcheck.common import LOGGED_POOL, LOGS, PMEMCHECK, at, fixture, found, with_report
from support.harness import crashline, logged, new_pool

FORCED = {"PMEM_IS_PMEM_FORCE": "1"}
EVERY_CHECK = ["--flush-check=yes", "--mult-stores=yes"]


def counts(text):
    return re.findall(r"(?m)^==\d+== (Number of .*|Total memory .*|ERROR SUMMARY: .*)$", text)


def pmemcheck(*arguments):
    return crashline("pmemcheck", *arguments, env=FORCED)


@pytest.mark.parametrize(
    ("name", "source", "mode"),
    [
        ("record-good", "record", "good"),
        ("record-noflush", "record", "noflush"),
        ("txlist-good", "txlist", "run"),
        ("txlist-noadd", "txlist", "forget"),
    ],
)
def test_count_lines_are_those_of_real_reports(here, program, name, source, mode):
    Path("pool").write_bytes(fixture(f"{name}.pool"))
    result = pmemcheck("--tool=pmemcheck", "--error-exitcode=7", program(source), mode, "pool")
    real = fixture("record-good.report" if name == "txlist-good" else f"{name}.report").decode()
    assert counts(result.err) == counts(real)
    assert result.status == (0 if name.endswith("good") else 7)


def test_all_seven_diagnostics_in_pmemchecks_form(here, program):
    command = [*EVERY_CHECK, program("faults"), new_pool(), "all"]
    result = pmemcheck("-q", "--log-file=%q{PMEM_IS_PMEM_FORCE}.log", *command)
    text = Path("1.log").read_text()
    assert result.status == 0 and result.err == "" and "below main" not in text
    real = fixture("diagnostics.report").decode()
    assert [c.split(":")[0] for c in counts(text)] == [c.split(":")[0] for c in counts(real)]
    assert [int(c.split(": ")[1].split()[0]) for c in counts(text)] == [2, 16, 1, 1, 1, 3, 3, 3, 14]
    findings = found(result_of(parse_report(text.splitlines())).findings)
    assert len(findings) == 5 and all(line == at("faults", kind) for kind, line in findings)
    if PMEMCHECK:
        driven = with_report("pmemcheck", "--valgrind", PMEMCHECK, "--log-file=r", *command)
        assert counts(Path("r").read_text()) == counts(text)
        assert driven.status == 1 and len(driven.findings) == 8


def test_registered_memory_needs_no_file_and_claims_are_believed(here, program):
    result = pmemcheck("-q", program("faults"), "!", "claims")
    assert result.status == 3 and re.search(r"\[0\] Mapping base: 0x\w+\tsize: 24", result.err)
    assert re.findall(r"ERROR SUMMARY: (\d)", result.err) == ["2", "1"]
    assert at("faults", "beside the claim") in result.err.partition("ERROR SUMMARY")[2]


@pytest.mark.parametrize(
    ("flag", "case", "errors"),
    [
        ("-q", "forks", 0),
        ("-q", "raw_msync", 0),
        ("-q", "opt_then_clflush", 1),
        ("--expect-fence-after-clflush=yes", "opt_then_clflush", 2),
        ("--isa-rec=no", "movnt", 1),
        ("--tx-only=yes", "sameline", 2),
    ],
)
def test_flags_change_the_count(here, program, flag, case, errors):
    assert f"SUMMARY: {errors} errors" in pmemcheck(flag, program("gaps"), new_pool(), case).err


def test_files_are_told_apart_and_a_signal_is_passed_on(here, program):
    new_pool(name="second.pool")
    result = with_report("pmemcheck", program("faults"), new_pool(), "two_files")
    assert [f["sources"] for f in result.findings] == [[at("faults", "in the second file")]]
    result = pmemcheck(program("faults"), new_pool(), "aborts")
    assert result.status == 134 and "ERROR SUMMARY: 1 errors" in result.err


def test_a_verdict_on_nothing_is_refused(here):
    pmemcheck("--error-exitcode=1", "true").refused("nothing was checked")
    pmemcheck("--valgrind", "false", "true").refused("no whole report")


@pytest.mark.parametrize("words", ["--tx-only p", "--indiff=-1 p", "--tool=drd p", "--x=1 p", "-q"])
def test_bad_flags_are_refused(words):
    with pytest.raises(CrashlineError, match=r"Give|lists them|no program"):
        parse_command_line(words.split())


def test_a_real_report_becomes_findings(here):
    Path("valgrind").write_text(
        "#!/bin/sh\nfor word; do case $word in --log-file=*) log=${word#*=};; esac; done\n"
        f'cp "{LOGS}/diagnostics.report" "${{log%\\%p}}1"\n'
    )
    Path("valgrind").chmod(0o755)
    result = with_report("pmemcheck", "--valgrind=./valgrind", "true")
    lines = {f["kind"]: f["sources"][0].removeprefix("gaps.c:") for f in result.findings}
    assert result.status == 1 and len(lines) == 8
    assert (lines["missing-fence"], lines["overlapping-transactions"]) == ("75", "80")
    assert "whether it saw any store" in result.out
    assert parse_report(fixture("diagnostics.report").decode().splitlines()[:-1]) is None


def restored(name):
    Path("pool").write_bytes(fixture(f"{name.split('.')[0]}.pool"))
    Path("stores.log").write_bytes(
        fixture(name).replace(LOGGED_POOL, bytes(Path("pool").absolute()))
    )


@pytest.mark.parametrize(
    ("log", "checker", "status"),
    [
        ("record-good.log", "record", 0),
        ("record-noflush.log", "record", 1),
        ("applog.log", "applog", 0),
        ("txlist-good.log", "txlist", 0),
        ("txlist-noadd.stacks.log", "txlist", 1),
    ],
)
def test_pmreorders_verdicts(here, program, log, checker, status):
    restored(log)
    before = Path("pool").read_bytes()
    flags = ["-l", "stores.log", "-r", "ReorderAccumulative", "-o", "out", "-j", "1"]
    result = crashline("pmreorder", *flags, "-p", f"{program(checker)} check")
    assert result.status == status, result
    logged_failure = r"WARNING:pmreorder:File /.*/pool \(base: 0x\w+, size: 0x\w+\) inconsistent\n"
    assert bool(re.match(logged_failure, Path("out").read_text())) == bool(status)
    assert ("FAIL" in Path("out").read_text()) == bool(status)
    assert Path("pool").read_bytes() == before


@pytest.mark.parametrize(("between", "status"), [("FENCE|", 0), ("", 1)])
def test_the_files_of_one_log_crash_together(here, build, between, status):
    flag, data = (here / new_pool(name=name) for name in ("flag", "flag.data"))
    Path("stores.log").write_text(
        f"==1== START|REGISTER_FILE;{flag};0x1000;0x1000;0x0|"
        f"REGISTER_FILE;{data};0x3000;0x1000;0x0|"
        f"STORE;0x3000;0x1;0x8|FLUSH;0x3000;0x40|{between}"
        "STORE;0x1000;0x1;0x8|FLUSH;0x1000;0x40|FENCE|STOP\n"
    )
    check = f"{build('foreign')} check_two {flag}"
    eagerly = ["--search", "eager", "-j", "1"]
    assert (
        crashline(
            "pmreorder", "-l", "stores.log", "-r", "ReorderFull", *eagerly, "-p", check
        ).status
        == status
    )
    pools = [word for path in (flag, data) for word in ("--pool", path, "--file", path)]
    assert crashline("import", "stores.log", *pools, "-o", "t").status == 0
    assert crashline("replay", "t", *eagerly, "--check", check).status == status


def test_our_store_log_with_markers_engines_and_both_checkers(here, program):
    logging = ["--log-stores=yes", "--log-stores-stacktraces=yes", "--log-file=stores.log"]
    assert pmemcheck(*logging, program("faults"), new_pool(), "regions").status == 0
    new_pool()
    prog = ["-l", "stores.log", "-p", program("faults"), "check_pool"]
    lib = ["-l", "stores.log", "-c", "lib", "-n", "check_pool"]
    lib += ["-p", program("faults", "-shared", "-fPIC")]
    crashline("pmreorder", *prog).refused("nothing would be checked")

    result = with_report("pmreorder", *prog, "-x", "SETUP=ReorderFull")
    assert result.status == 1 and result.findings[0]["sources"][0].startswith("faults.c:")
    assert "SETUP.BEGIN|INNER.BEGIN" in logged()

    Path("markers.json").write_text('{"SETUP": "NoReorderDoCheck", "WORK": "ReorderPartial"}')
    result = with_report("pmreorder", *lib, "-x", "markers.json")
    assert result.status == 0 and not result.report["exhaustive"]
    working = "SETUP.BEGIN|INNER.BEGIN|INNER.END|SETUP.END|WORK.BEGIN"
    assert set(logged()) == {"SETUP.BEGIN|INNER.BEGIN", working, f"{working}|WORK.END"}
    if os.environ.get("PMREORDER"):
        real = ["python3", os.environ["PMREORDER"], *prog[:3], " ".join(prog[3:]), "-o", "out"]
        for engine, status in (("ReorderFull", 1), ("NoReorderDoCheck", 0)):
            new_pool()
            assert subprocess.run([*real, "-x", f"INNER={engine}"]).returncode == status


def checked_log(records, *flags, opening=""):
    """The checker wants the word at 0x58 set if the one at 0x400 is."""
    pool = Path(new_pool()).absolute()
    Path("stores.log").write_text(
        f"==1== START|{opening}REGISTER_FILE;{pool};0x10000;0x1000;0x0|{records}|STOP\n"
    )
    Path("check").write_text(
        '#!/bin/sh\ncmp -sn1 "$1" /dev/zero 1024 || ! cmp -sn1 "$1" /dev/zero 88\n'
    )
    Path("check").chmod(0o755)
    eagerly = ["--search", "eager", "-j1"]
    return crashline("pmreorder", "-l", "stores.log", "-p", "./check", *eagerly, *flags)


BODY = "STORE;0x10058;0x7;0x8"
FLAG = "STORE;0x10400;0x1;0x8;0x40AB: commit (log.c:9)|FLUSH;0x10400;0x40|FENCE"


def test_an_unaligned_flush_is_a_claim_only_if_no_instructions_are_logged(here):
    records = f"{BODY}|FLUSH;0x10030;0x40|FENCE|{FLAG}"
    assert checked_log(records, "-r", "ReorderFull").status == 0
    result = checked_log(records, "-r", "ReorderFull", opening="FENCE|FENCE|")
    assert result.status == 1 and "taken for an instruction" in result.out


def test_a_marker_is_configured_by_its_first_word_and_the_output_is_pmreorders(here):
    records = f"LOG.add.BEGIN|{BODY}|FLUSH;0x10040;0x40|{FLAG}|LOG.add.END"
    result = checked_log(records, "-x", "LOG=ReorderFull", "-o", "out")
    assert result.status == 1 and "has no marker" not in result.out
    trace = "WARNING:pmreorder:Call trace:\nStore [0]:\n    by\t0x40AB: commit (log.c:9)\n\n"
    assert trace in Path("out").read_text()
    result = checked_log(records, "-x", "LOG=ReorderFull,LOG.add=NoReorderDoCheck")
    assert result.status == 0 and "Bounded" in result.out and "--max-states" not in result.out


@pytest.mark.parametrize("text", ["A=Reorder", "A=ReorderFull,B", "no.json", "[]", '{"A": 1}', "{"])
def test_bad_marker_configuration_is_refused(here, text):
    Path("markers.json").write_text(text)
    with pytest.raises(CrashlineError, match=r"no engine|cannot read|no object|not valid JSON"):
        parse_marker_engines("markers.json" if text[0] in "[{" else text)


def test_markers_must_nest():
    with pytest.raises(CrashlineError, match="marker 2"):
        scopes_between([("A.BEGIN", False), ("B.END", False)], Scope.ALL, {})
