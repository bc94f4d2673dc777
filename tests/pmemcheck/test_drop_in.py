"""The installed stand-ins, as a project's own scripts find, question and read them."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from pmemcheck.common import PMEMCHECK, at
from support.harness import crashline, new_pool

NOT_PERSISTENT = "stores not made persistent"


@pytest.fixture(scope="session")
def stand_ins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stand-ins") / "new folder"
    assert crashline("install-stand-ins", folder).status == 0
    return folder


@pytest.fixture
def valgrind(here, stand_ins, monkeypatch):
    """Runs the `valgrind` on PATH, and returns all that it printed."""
    monkeypatch.setenv("PATH", f"{stand_ins}:{os.environ['PATH']}")
    monkeypatch.setenv("HOME", str(here / "home"))
    monkeypatch.delenv("VALGRIND_OPTS", raising=False)

    def run(*arguments, command="valgrind"):
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.run([command, *arguments], text=True, timeout=300, **output).stdout

    return run


def counts(text):
    return {what: int(n) for what, n in re.findall(r"Number of (.*): (\d+)", text) if n != "0"}


def test_probes_are_answered_and_other_tools_are_the_real_ones(valgrind):
    Path("crashline.py").write_text("raise SystemExit('a module of the project')")
    usage = valgrind("--tool=pmemcheck", "--help")
    assert "pmemcheck is Copyright (c)" in usage and "expect-fence-after-clflush" in usage
    assert re.match(r"==\d+== pmemcheck-1\.0, ", valgrind("--tool=pmemcheck", "true"))
    assert valgrind("--tool=pmemcheck", "--version") == valgrind("--version")
    assert "Nulgrind" in valgrind("--tool=none", "true", "--tool=pmemcheck")


def test_pmreorder_can_be_given_to_python(stand_ins):
    for python in ([], [sys.executable]):
        said = subprocess.check_output([*python, stand_ins / "pmreorder", "-v"], text=True)
        assert "in place of pmreorder" in said


def test_only_our_own_files_are_replaced(here):
    Path("bin").mkdir()
    Path("bin/pmreorder").write_text("mine")
    crashline("install-stand-ins", "bin").refused("did not write it")
    assert not Path("bin/valgrind").exists() and Path("bin/pmreorder").read_text() == "mine"
    Path("bin/pmreorder").unlink()
    assert crashline("install-stand-ins", "bin").status == 0
    first = Path("bin/valgrind").read_text()
    again = crashline("install-stand-ins", "bin", env={"PATH": f"{here}/bin:{os.environ['PATH']}"})
    assert again.status == 0 and Path("bin/valgrind").read_text() == first


def test_somebody_elses_wrapper_is_passed_over(here):
    Path("valgrind").symlink_to(shutil.which("false"))
    result = crashline("pmemcheck", "true", env={"PATH": f"{here}:{os.environ['PATH']}"})
    assert result.status == 0 and "ERROR SUMMARY: 0 errors" in result.err


def test_default_flags_are_read_in_valgrinds_order(valgrind, monkeypatch):
    def logs(*flags):
        said = valgrind("--tool=pmemcheck", *flags, "true")
        made = [path.stem for path in Path().glob("*.log")]
        for name in made:
            Path(f"{name}.log").unlink()
        return made or said

    Path("home").mkdir()
    Path("home/.valgrindrc").write_text("--memcheck:leak-check=full\r\n--log-file=home.log\n")
    assert logs() == ["home"]
    monkeypatch.setenv("VALGRIND_OPTS", "-q --pmemcheck:log-file=variable.log")
    assert logs() == ["variable"]
    Path(".valgrindrc").write_text("--log-file=folder.log")
    assert logs() == ["folder"]
    assert logs("--log-file=given.log") == ["given"]
    Path(".valgrindrc").chmod(0o666)
    assert logs() == ["variable"]
    monkeypatch.setenv("VALGRIND_OPTS", "--mult-stores=perhaps")
    assert "in VALGRIND_OPTS: --mult-stores" in logs()
    assert "ERROR SUMMARY" in logs("--command-line-only=yes")


def test_only_other_commands_add_to_pmdks_configuration(here, valgrind, monkeypatch):
    monkeypatch.setenv("PMEMOBJ_CONF", "prefault.at_open=1")
    show = ["printenv", "PMEMOBJ_CONF"]
    assert valgrind("--tool=pmemcheck", "-q", *show).startswith("prefault.at_open=1\n")
    said = crashline("lint", "--pool", new_pool(), "--", *show).out
    assert said.startswith("sds.at_create=0;prefault.at_open=1\n")


def test_the_log_file_has_pmemchecks_lines(valgrind, program):
    valgrind("--tool=pmemcheck", "--log-file=log", program("counts"), new_pool(), "inlined")
    lines = [line.partition("== ")[2] for line in Path("log").read_text().splitlines()]
    starts = ["pmemcheck-1.0,", "Copyright", "Using", "Command:", "Parent", "", "", "Number"]
    assert [line.partition(" ")[0] for line in lines[:8]] == starts
    assert lines[9].endswith(f": main ({at('counts', 'inlined store')})")
    assert lines[10].startswith("\tAddress: ")


@pytest.mark.parametrize(
    ("case", "flags", "expected", "shown"),
    [
        ("memset", "", {NOT_PERSISTENT: 1}, at("counts", "last of the memset")),
        ("loop", "", {NOT_PERSISTENT: 1}, "size: 4"),
        ("loop", "--mult-stores=yes", {NOT_PERSISTENT: 4}, "size: 1"),
        ("inlined", "--read-inline-info=yes", {NOT_PERSISTENT: 1}, ": inlined (counts.c"),
        ("vector", "--mult-stores=yes", {NOT_PERSISTENT: 2}, "size: 8"),
        (
            "vector",
            "--tx-only=yes",
            {NOT_PERSISTENT: 1, "stores made without adding to transaction": 2},
            "size: 16",
        ),
        (
            "part",
            "--mult-stores=yes",
            {NOT_PERSISTENT: 3, "overwritten stores": 1},
            "5\tsize: 1\tstate: DIRTY\n==== ERROR",
        ),
        ("again", "--flush-check=yes", {"redundantly flushed stores": 1}, "size: 4"),
        (
            "elsewhere",
            "--flush-check=yes --flush-align=yes --log-stores=yes",
            {"unnecessary flushes": 2},
            "|FLUSH;0x1200;0x",
        ),
    ],
)
def test_counts_are_pmemchecks(valgrind, program, case, flags, expected, shown):
    for command in filter(None, ("valgrind", PMEMCHECK)):
        words = ["--tool=pmemcheck", *flags.split(), program("counts"), new_pool(), case]
        said = re.sub(r"==\d+==", "====", valgrind(*words, command=command))
        assert counts(said) == expected and shown in said, said


def test_a_thread_does_not_join_the_transaction_that_an_ended_one_left(valgrind, program):
    said = valgrind("--tool=pmemcheck", program("counts"), new_pool(), "threads")
    overlaps = "overlapping regions registered in different transactions"
    assert counts(said) == {overlaps: 1, "active transactions": 2}
