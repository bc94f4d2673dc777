"""No output of any command replaces one of its inputs, by any name."""

import os
import shlex
import shutil
from pathlib import Path

import pytest
import typer

from crashline.cli.all_commands import COMMANDS
from crashline.cli.parser import parser_for
from crashline.util.errors import CrashlineError
from support.harness import ROOT, crashline

PROGRAM = typer.main.get_command(parser_for(COMMANDS))
TARGET = "--pool set --setup ./setup"
RECORDED = "set part setup app"

# For each command that writes a file: its arguments, and the inputs that they name.
CASES = {
    "run": (f"{TARGET} --check 'sh check' --oracle-stdin input ./app", f"{RECORDED} check input"),
    "record": (f"{TARGET} ./app", RECORDED),
    "replay": ("trace --check-lib ./check:f", "trace check helper part set app input"),
    "repro": ("single-trace id", "single-trace pool"),
    "lint": (f"{TARGET} --suppressions input ./app", f"{RECORDED} input"),
    "model": ("M.tla", "M.tla M.cfg"),
    "conform": ("trace M.tla", "trace part set app M.tla M.cfg"),
    "gate": ("", "crashline.toml crashline-baseline.toml trace part check pool app M.cfg"),
    "merge": ("input", "input"),
    "import": ("log --pool pool", "log pool"),
    "pmemcheck": ("-- ./app pool", "app pool"),
    "pmreorder": ("-l log -p './check -v' -r ReorderFull", "log check helper pool"),
    "profile": ("--setup ./setup --pool pool ./app", "setup pool app"),
    "report": ("input", "input"),
    "fs fsck": ("pool", "pool"),
    "fs test": (
        "input --preload app --at /x --pool pool --contract atomic --mkfs ./setup",
        "input app pool setup",
    ),
    "fs conform": ("", ""),
    "vm pull-plug": ("--kernel input", "input"),
}
# Every other option that takes a file is an output, so a new one is tested until it is listed here.
INPUT_FLAGS = {
    *("--pool", "--as", "--volatile", "--oracle-stdin", "--kernel", "--upload", "--suppressions"),
    *("--config", "--file", "--valgrind", "--logfile", "--from", "--beside", "--root", "--library"),
    *("conform --library", "fs test --weights", "fs test --module", "gate --traces"),
}
FILE_WORDS = {"FILE", "PATH", "TRACE", "IMAGE", "LOG", "FOLDER", "DIR"}


def output_options(command=PROGRAM, words=""):
    for parameter in command.params:
        flag = parameter.opts[0]
        is_input = {flag, f"{words} {flag}"} & INPUT_FLAGS
        if flag.startswith("--") and parameter.metavar in FILE_WORDS and not is_input:
            yield words, flag
    for name, inner in getattr(command, "commands", {}).items():
        yield from output_options(inner, f"{words} {name}".strip())


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    for name in ("pool", "part", "input"):
        (folder / name).write_bytes(bytes(4096))
    for name, text in {"setup": "", "check": "./helper", "helper": ""}.items():
        (folder / name).write_text(f"#!/bin/sh\n{text}\n")
        (folder / name).chmod(0o700)
    shutil.copy("/bin/sh", folder / "app")
    (folder / "set").write_text(f"PMEMPOOLSET\n4K {folder}/part\n")
    (folder / "log").write_text(
        f"==1== START|REGISTER_FILE;{folder}/pool;0x1000;0x1000;0x0|STORE;0x1000;0x1;0x8|STOP\n"
    )
    (folder / "M.tla").write_text("---- MODULE M ----\nVARIABLE x\nI == x = 0\nN == x' = x\n====\n")
    (folder / "M.cfg").write_text("INIT I\nNEXT N\nINVARIANT I\n")
    (folder / "crashline-baseline.toml").write_text("version = 1\n")
    (folder / "crashline.toml").write_text(
        '[checks.a]\nkind = "replay"\ntrace = "trace"\ncheck = "./check"\n'
        '[checks.b]\nkind = "lint"\npool = "pool"\nworkload = "./app"\n'
        '[checks.c]\nkind = "model"\nmodels = "M.tla"\n'
    )
    for trace, pool, part in (("trace", "set", "part"), ("single-trace", "pool", "pool")):
        workload = ["./app", "-c", f"printf x 1<>{part}", "input"]
        assert (
            crashline("record", "--pool", pool, "-o", trace, "--", *workload, cwd=folder).status
            == 0
        )
    return folder


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(("words", "flag"), list(output_options()))
def test_an_output_option_replaces_no_input(files, tmp_path, monkeypatch, words, flag):
    monkeypatch.chdir(files)
    before = contents(files)
    arguments, inputs = CASES[words]
    for name in inputs.split():
        (tmp_path / f"soft-{name}").symlink_to(files / name)
        os.link(name, tmp_path / f"hard-{name}")
        for output in (name, tmp_path / f"soft-{name}", tmp_path / f"hard-{name}"):
            with pytest.raises(CrashlineError, match="would replace"):
                PROGRAM(
                    [*words.split(), flag, str(output), *shlex.split(arguments)],
                    standalone_mode=False,
                )
    assert contents(files) == before


def test_nor_does_a_poolset_that_the_set_up_makes_get_replaced(here):
    setup = f"truncate -s 4K part; printf 'PMEMPOOLSET\\n4K {here}/part\\n' >set"
    workload = ["--", "sh", "-c", "printf x 1<>part"]
    for option in ("--html", "-o"):
        Path("set").unlink(missing_ok=True)
        result = crashline("lint", "--pool", "set", "--setup", setup, option, "part", *workload)
        assert result.status == 2 and "would replace" in result.err
        assert Path("part").stat().st_size == 4096


def test_the_gate_removes_no_trace_that_a_check_replays(here):
    kept = Path("crashline-traces/a/crashline-1.trace")
    kept.parent.mkdir(parents=True)
    shutil.copy(ROOT / "traces/undo-v1.trace", kept)
    Path("crashline.toml").write_text(f'[checks.a]\nkind = "lint"\ntrace = "{kept}"\n')
    crashline("gate").refused("would replace")
    assert kept.exists()


def test_a_report_on_standard_output_erases_no_redirected_file(here):
    Path("log").write_text("earlier\n")
    prefix = ["sh", "-c", '"$@" >>log', "sh"]
    crashline("lint", ROOT / "traces/undo-v1.trace", "--junit", "/dev/stdout", prefix=prefix)
    lines = Path("log").read_text().splitlines()
    assert lines[0] == "earlier" and lines[-1].endswith("</testsuites>")


def test_a_log_file_of_the_stand_in_is_an_output(here):
    shutil.copy("/bin/true", "app")
    crashline("pmemcheck", "--log-file=app", "./app").refused("would replace")
