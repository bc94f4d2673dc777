"""`crashline model` on a user's own files, with real TLC."""

import contextlib
import json
import os
import signal
import time
import zipfile
from pathlib import Path

import pytest

from crashline.tlc.tools import find_tools

HOLDS = "SPECIFICATION Spec\nINVARIANT Bounded\n"
FAILS = "SPECIFICATION Spec\nINVARIANTS Bounded Small\n"


def test_a_pass_says_what_it_covered_and_writes_nothing_beside_the_module(
    model_command, counter, tmp_path
):
    module = counter("SPECIFICATION Fair\nINVARIANT Bounded\nPROPERTY Returns\n")
    result = model_command(module, "--report", tmp_path / "report.json")
    assert result.returncode == 0
    assert "Checked in 5 states: Bounded, Returns, no deadlock." in result.stdout
    assert "TLC warns" not in result.stdout
    assert "tlacli" in result.stderr
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["verdict"], report["findings"]) == ("pass", [])
    assert report["models"] == [
        {"name": "Counter", "expected": "holds", "outcome": "holds", "distinct_states": 5}
    ]
    assert sorted(path.name for path in module.parent.iterdir()) == ["Counter.cfg", "Counter.tla"]


def test_a_counterexample_shows_only_what_changed(model_command, counter, tmp_path):
    result = model_command(counter(FAILS), "--report", tmp_path / "report.json")
    assert result.returncode == 1
    lines = [line.strip() for line in result.stdout.splitlines()]
    assert lines[0].endswith("violated: Small")
    assert lines[lines.index("2. Up") : -1] == [
        *("2. Up", "n: 0 -> 1", "rest.seen: + 0"),
        *("3. Up", "n: 1 -> 2", "rest.seen: + 1"),
    ]
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["verdict"] == "fail"
    assert [finding["kind"] for finding in report["findings"]] == ["model-violated"]
    assert report["models"][0]["outcome"] == "violated"


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ("SPECIFICATION Stops", ["violated: Deadlock", "3. Up"]),
        ("SPECIFICATION Spec INVARIANT Positive", ["violated: Positive", "n = 0"]),
        ("SPECIFICATION Spec PROPERTY Grows", ["violated: Grows", "4. Wrap"]),
        ("SPECIFICATION Fair PROPERTY Reaches3", ["violated: Reaches3", "back to step"]),
        ("SPECIFICATION Spec PROPERTY Reaches2", ["violated: Reaches2", "nothing changes"]),
        ("SPECIFICATION Asserts", ['violated: Assert("too far")']),
    ],
)
def test_every_kind_of_violation_is_a_finding(model_command, counter, config, said):
    result = model_command(counter(config))
    assert result.returncode == 1
    assert [text for text in said if text not in result.stdout] == []


def test_the_deadlock_check_can_be_switched_off(model_command, counter):
    result = model_command(counter("SPECIFICATION Stops INVARIANT Bounded CHECK_DEADLOCK FALSE"))
    assert result.returncode == 0
    assert "Checked in 3 states: Bounded." in result.stdout


def test_a_pass_names_the_constraint_that_cut_it_short(model_command, counter):
    result = model_command(counter("SPECIFICATION Endless CONSTRAINT Bounded"))
    assert result.returncode == 0
    assert "within Bounded" in result.stdout


def test_symmetry_cannot_pass_a_temporal_property_that_is_false(model_command, counter):
    turns = r"""---- MODULE Counter ----
EXTENDS TLC
CONSTANT P
VARIABLE turn
Spec == turn \in P /\ [][turn' \in P \ {turn}]_turn /\ WF_turn(turn' \in P \ {turn})
Swaps == Permutations(P)
Settles == \E p \in P : <>[](turn = p)
Moves == [][turn' # turn]_turn
====
"""
    config = "SPECIFICATION Spec CONSTANT P = {p, q} PROPERTY "
    assert model_command(counter(config + "Settles", turns)).returncode == 1
    model_command.refuses("under SYMMETRY", counter(config + "Settles SYMMETRY Swaps", turns))
    result = model_command(counter(config + "Moves SYMMETRY Swaps", turns))
    assert result.returncode == 0
    assert "Checked in 1 state under SYMMETRY Swaps: Moves" in result.stdout


def test_a_warning_of_tlc_is_passed_on(model_command, counter, counter_text):
    result = model_command(counter(HOLDS, counter_text.replace("!.seen", "!.sean")))
    assert result.returncode == 0
    assert result.stdout.count("TLC warns:") == 1
    assert "non-existing fields" in result.stdout and "line 5" in result.stdout


@pytest.mark.parametrize("name", ["Counter.tla", "Counter.cfg", "Neighbour.tla"])
def test_the_report_does_not_replace_an_input(model_command, counter, name):
    module = counter(HOLDS)
    module.with_name("Neighbour.tla").write_text("---- MODULE Neighbour ----\n====\n")
    before = module.with_name(name).read_text()
    model_command.refuses("would replace", module, "--report", module.with_name(name))
    assert module.with_name(name).read_text() == before


@pytest.mark.parametrize(
    ("config", "options", "cause"),
    [
        ("SPECIFICATION Spec INVARIANT Unknown", [], "Unknown"),
        ("SPECIFICATION Spec INVARIANT IllTyped", [], "Evaluating invariant IllTyped failed"),
        ("SPECIFICATION Empty INVARIANT Small", [], "no state"),
        ("SPECIFICATION Spec (* never closed\nINVARIANT Small", [], "never closed"),
        ("INVARIANT Small", [], "names no behaviour"),
        ("SPECIFICATION Spec CHECK_DEADLOCK FALSE", [], "checks nothing"),
        ("SPECIFICATION Endless", ["--timeout", "1"], "timed out"),
        ("SPECIFICATION Greedy", ["--memory", "48M"], "out of memory"),
        (HOLDS + "POSTCONDITION Small", [], "too old for POSTCONDITION. Set TLA2TOOLS"),
        (HOLDS, ["--library", "absent"], "neither a folder nor a jar"),
        (HOLDS, ["--memory", "lots"], "is not a size"),
        (HOLDS, ["--timeout", "nan"], "positive number"),
        (HOLDS, ["--config", "absent.cfg"], "cannot read absent.cfg"),
        (HOLDS, ["--report", "absent/report.json"], "there is no folder"),
    ],
)
def test_no_verdict_is_an_error(model_command, counter, config, options, cause):
    model_command.refuses(cause, counter(config), *options)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("Small == n < 2", "Small == n < < 2", "line 16"),
        ("Small == n < 2", "Small == m < 2", "Unknown operator"),
        ("Naturals, TLC", "Naturals, TLC, Absent", "no module Absent"),
        ("Small ==", "ASSUME 1 = 2\nSmall ==", "Assumption"),
    ],
)
def test_a_broken_module_is_not_a_violation(model_command, counter, counter_text, old, new, cause):
    model_command.refuses(cause, counter(FAILS, counter_text.replace(old, new)))


def test_missing_files_and_names(model_command, counter):
    module = counter(HOLDS)
    model_command.refuses("there is no file", module.with_name("Other.tla"))
    module.with_suffix(".cfg").unlink()
    model_command.refuses("has no configuration", module)
    model_command.refuses("Did you mean hardened-create?", "hardend-create")


def test_missing_java(model_command, counter, tmp_path):
    model_command.refuses("needs Java", counter(HOLDS), PATH=str(tmp_path), JAVA_HOME="")


@pytest.mark.soak
def test_tla2tools_names_another_jar(model_command, counter, tmp_path):
    jar = tmp_path / "other.jar"
    model_command.refuses("No such file", counter(HOLDS), TLA2TOOLS=str(jar))
    zipfile.ZipFile(jar, "w").close()
    model_command.refuses("does not contain TLC", counter(HOLDS), TLA2TOOLS=str(jar))
    jar.write_bytes(find_tools().jar.read_bytes())
    result = model_command(counter(HOLDS), TLA2TOOLS=str(jar))
    assert result.returncode == 0
    assert "other.jar" in result.stderr


def test_an_altered_default_jar_is_refused(model_command, counter, tmp_path):
    package = tmp_path / "site" / "tlacli"
    package.mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "tla2tools.jar").write_bytes(find_tools().jar.read_bytes() + b"\0")
    model_command.refuses("SHA-256", counter(HOLDS), PYTHONPATH=str(package.parent), TLA2TOOLS="")


@pytest.mark.soak
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows(model_command, counter, encoding):
    module = counter(FAILS)
    for path in module.parent.iterdir():
        path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    result = model_command(module)
    assert result.returncode == 1
    assert "violated: Small" in result.stdout


def test_strings_in_a_state_cannot_drive_the_terminal(model_command, counter, counter_text):
    result = model_command(counter(FAILS, counter_text.replace("same", "\x1b[2J[red]")))
    assert result.returncode == 1
    assert "\\x1b[2J[red]" in result.stdout
    assert "\x1b" not in result.stdout


@pytest.mark.soak
def test_a_module_may_extend_its_neighbours_and_the_bundled_modules(model_command, counter):
    module = counter(HOLDS).with_name("Flag.tla")
    module.with_name("Start.tla").write_text(
        "---- MODULE Start ----\nEXTENDS PMem\nInit == PMemInit([data |-> 0, flag |-> 0])\n====\n"
    )
    module.write_text(
        "---- MODULE Flag ----\nEXTENDS Start\n"
        'Next == Store("data", 1) \\/ (mem.data = 1 /\\ Store("flag", 1)) \\/ LoseCache\n'
        "Safe == mem.flag = 1 => mem.data = 1\n====\n"
    )
    module.with_name("small.cfg").write_text("INIT Init NEXT Next INVARIANT Safe")
    result = model_command(module, "--config", module.with_name("small.cfg"))
    assert result.returncode == 1
    assert "mem.data: 1 -> 0" in result.stdout


def test_a_specification_with_a_proof_a_library_and_an_alias(
    model_command, counter, counter_text, tmp_path
):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/Limits.tla").write_text("---- MODULE Limits ----\nTop == 2\n====\n")
    text = counter_text.replace("Naturals, TLC", "Naturals, TLC, TLAPS, Limits").replace(
        "Bounded == n <= 2", "Bounded == n <= Top\nTHEOREM Init => Bounded BY SMTT(5), PTL DEF Init"
    )
    result = model_command(counter(HOLDS + "ALIAS Shown", text), "--library", tmp_path / "lib")
    assert result.returncode == 0
    assert "too old for ALIAS" in result.stderr


@pytest.mark.soak
def test_a_library_may_be_a_jar(model_command, counter, counter_text, tmp_path):
    with zipfile.ZipFile(tmp_path / "lib.jar", "w") as jar:
        jar.writestr("Limits.tla", "---- MODULE Limits ----\nTop == 2\n====\n")
    module = counter(HOLDS, counter_text.replace("TLC", "TLC, Limits").replace("<= 2", "<= Top"))
    assert model_command(module, "--library", tmp_path / "lib.jar").returncode == 0


def _descendants(pid):
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in children.read_text().split():
            yield int(child)
            yield from _descendants(child)


def _command_line(pid):
    return Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")


def _tlc_of(process):
    while process.poll() is None:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            for pid in _descendants(process.pid):
                words = _command_line(pid)
                if words[0].endswith(b"java") and b"tlc2.TLC" in words:
                    return pid
        time.sleep(0.02)
    raise AssertionError("the command ended before it started TLC")


@pytest.mark.parametrize(("checked", "workers"), [("", b"2"), ("PROPERTY Reaches2", b"1")])
def test_a_property_is_checked_by_one_worker(model_command, counter, checked, workers):
    module = counter(f"SPECIFICATION Endless {checked}")
    with model_command.start(module, "--workers", "2", "--timeout", "120") as process:
        words = _command_line(_tlc_of(process))
        process.terminate()
        _, err = process.communicate()
    assert words[words.index(b"-workers") + 1] == workers
    assert ("gets one worker" in err) == bool(checked)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_no_process_and_no_file(model_command, counter, stop):
    # A shell that runs the tests in the background hands SIGINT down as ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = model_command.start(counter("SPECIFICATION Endless"), "--timeout", "120")
    signal.signal(signal.SIGINT, before)
    with process:
        tlc = _tlc_of(process)
        process.send_signal(stop)
        out, err = process.communicate()
    assert process.returncode == 128 + stop
    assert "PASS" not in out and "Traceback" not in err
    assert not Path(f"/proc/{tlc}").exists()
    assert list(model_command.scratch.iterdir()) == []


def test_killing_the_command_ends_tlc_and_removes_its_files(model_command, counter):
    with model_command.start(counter("SPECIFICATION Endless"), "--timeout", "120") as process:
        tlc = _tlc_of(process)
        process.kill()
    deadline = time.monotonic() + 60
    while any(model_command.scratch.iterdir()) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert list(model_command.scratch.iterdir()) == []
    assert not Path(f"/proc/{tlc}").exists()


def test_a_huge_configuration_is_refused_unread(model_command, counter):
    module = counter(HOLDS)
    os.truncate(module.with_suffix(".cfg"), 3 << 30)
    model_command.refuses("larger than 64 MiB", module)


def test_a_killed_tlc_is_an_error(model_command, counter):
    with model_command.start(counter("SPECIFICATION Endless"), "--timeout", "120") as process:
        os.kill(_tlc_of(process), signal.SIGKILL)
        _, err = process.communicate()
    assert process.returncode == 2
    assert "killed by signal 9" in err
