"""The Python API, the pytest fixture and the strategies, as a user meets them."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import find

import crashline as library
from crashline import api, strategies
from crashline.commands.requests import keys_of
from crashline.pytest_plugin import BoundedPass, CrashFailure
from support.harness import ROOT, compile_program

ZEROS = "head -c 4096 /dev/zero > {pool}"


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("with space")
    source = ROOT / "tests/gate/record.c"
    return [compile_program(source, folder / f, f"-D{f}") for f in ("BUGGY", "FIXED")]


def test_record_replay_and_run_return_the_reports_objects(here, programs, capfd):
    buggy, fixed = programs
    trace = library.record([buggy, "write", "{pool}"], pool="p", output="t", setup=ZEROS)
    report = library.replay(trace, check=[buggy, "check"], jobs=1)
    assert isinstance(report, library.Report) and report.verdict == "fail"
    (finding,) = report.findings
    assert [step.role for step in finding.steps] == ["lost", "survived", "crash"]
    assert all(source.startswith("record.c:") for source in finding.sources)

    report = library.run(
        [fixed, "write", "{pool}"], pool=here / "p", setup=ZEROS, check=[fixed, "check"]
    )
    assert (report.verdict, report.exhaustive, report.trace) == ("pass", True, None)
    assert capfd.readouterr() == ("", "")


def test_no_verdict_is_an_exception(here):
    with pytest.raises(library.CrashlineError, match="stored nothing"):
        library.run("""grep -q 'hello$'""", stdin="hello", pool="p", setup=ZEROS, check="true")
    with pytest.raises(library.CrashlineError, match="no shell runs it"):
        library.run("""a '&' "b;" \\| > log""", pool="p", check="true")
    with pytest.raises(library.CrashlineError, match="The nearest is max_states"):
        library.replay("t", check="true", maxstates=1)


@pytest.mark.parametrize(
    ("command", "typed"),
    [
        (api.Record, api.RecordOptions),
        (api.Replay, api.ReplayOptions),
        (api.Run, api.RunOptions),
        (api.Conform, api.ConformOptions),
    ],
)
def test_every_option_of_a_command_has_its_type(command, typed):
    keys = {key.replace("_", "-").rstrip("-") for key in typed.__annotations__}
    apart = {"pool", "output", "require-exhaustive", "stdin", "cwd", "env", "workload", "trace"}
    apart |= {"module"}
    assert keys - apart == keys_of(command).keys() - apart


def test_the_fixture_says_when_a_pass_is_bounded(crashline):
    fill = ["sh", "-c", "yes | head -c 256 1<>{pool}"]
    options = {"setup": ZEROS, "check": "cksum", "search": "eager", "max_states": 1}
    with pytest.warns(BoundedPass, match="not fully searched"):
        crashline.run(fill, **options)
    with pytest.raises(CrashFailure, match="require_exhaustive"):
        crashline.run(fill, require_exhaustive=True, **options)


def example(variant, *options):
    command = [sys.executable, "-m", "pytest", "-c", os.devnull, "-p", "no:cacheprovider"]
    return subprocess.run(
        [*command, "--hypothesis-seed=1", *options, ROOT / "docs/examples/test_map.py"],
        env=os.environ | {"MAP": variant},
        capture_output=True,
        text=True,
    )


def test_the_example_shrinks_its_bug_and_keeps_the_trace(here):
    done = example("buggy", "--crashline-traces", "kept")
    assert done.returncode == 1, done.stdout
    assert "Script([('put', 0, 0)])" in done.stdout
    assert "Finding 1: not-" in done.stdout and "map.c:" in done.stdout
    command = next(line for line in done.stdout.splitlines() if "crashline repro" in line)
    words = shlex.split(command[command.index("crashline repro") :])
    assert Path(words[2]).parent == here / "kept"
    subprocess.run([sys.executable, "-m", *words], check=True)


@pytest.mark.soak
def test_the_example_passes_when_corrected(here):
    done = example("fixed")
    assert done.returncode == 0 and "1 passed" in done.stdout, done.stdout


def test_scripts_shrink_to_the_operations_that_matter():
    put = strategies.operation("put", strategies.keys(), strategies.sizes(100))
    scripts = strategies.scripts(put, strategies.operation("clear"), start=[("open",)])
    script = find(scripts, lambda s: any(op[0] == "put" and op[2] > 63 for op in s))
    assert script.words == ["open", "put", "0", "64"]
    assert script.text == "open\nput 0 64\n"
