"""`crashline conform`, and the manual's pages on the queue and on PMem."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

import crashline as api
from crashline.gate.config import load_config
from crashline.tlc.notation import definition, text
from support import tracefile as tf
from support.harness import CRASHLINE, ROOT, crashline, line_of, recorded

QUEUE = ROOT / "docs/examples/queue"
MAPPING = [QUEUE / "QueueTrace.tla", "--config", QUEUE / "Queue.cfg"]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
COUNTS = r'Match(e) == e.kind = "store" /\ e.value = n + 1 /\ n' + "' = e.value"


def conform(*arguments):
    return crashline("conform", "--report", "report.json", *arguments)


def mapping(*definitions, config=None):
    lines = ["EXTENDS Integers, Sequences, TLC", "VARIABLE n", "Init == n = 0", *definitions]
    Path("M.tla").write_text("\n".join(["---- MODULE M ----", *lines, "===="]))
    if config:
        Path("M.cfg").write_text(config)
    return "M.tla"


def stores(*values):
    return tf.write(Path("t.trace"), bytes(64), [tf.store(0, value) for value in values])


@pytest.fixture
def on_queue(here, build):
    queue = build("queue", "-mclwb")

    def run(*work, options=()):
        target = ["--pool", "pool", "--setup", f"{queue} create {{pool}}", "--layout", "queue"]
        bound = ["--constant", "MaxCalls=9"]
        return conform(*MAPPING, *bound, *target, *options, "--", queue, "work", "{pool}", *work)

    return run


def test_the_queue_conforms_and_its_tampered_traces_do_not(on_queue):
    result = on_queue(2, 2)
    counts = result.report["coverage"]
    assert (result.status, counts["runs that conform"]) == (0, 1) and counts["events matched"] > 25
    assert result.report["rejected_tamperings"] > 30 and "warnings" not in result.report


def test_a_rejection_names_the_event_its_line_and_the_state_on_one_screen(on_queue):
    result = on_queue(1, 1, "unordered", options=["--html", "page", "--sarif", "sarif"])
    (finding,) = result.findings
    assert (result.status, finding["kind"]) == (1, "not-a-behaviour")
    assert "store tail = 1" in finding["summary"] and 'todo = <<<<<<"fence"' in finding["output"]
    assert finding["sources"] == [f"queue.c:{int(line_of('queue', '_mm_clwb(slot)')[8:]) + 3}"]
    assert len(result.out.splitlines()) < 36
    assert "store tail = 1" in Path("page").read_text()
    assert Path(shlex.split(finding["repro"])[-2]).exists()


@pytest.mark.soak
def test_a_bug_in_the_takeover_shows_only_with_deaths_and_comes_again(on_queue):
    assert on_queue(2, 1, "unflushed").status == 0
    first = on_queue(2, 1, "unflushed", options=["--deaths"])
    (finding,) = first.findings
    assert "death" in [step["role"] for step in finding["steps"]]
    assert finding["steps"][-1]["stack"][0]["function"] == "take_over"
    assert conform(*shlex.split(finding["repro"])[2:]).findings == first.findings


def test_a_broken_invariant_is_named_and_no_baseline_accepts_it(here):
    module = mapping(COUNTS, "Small == n < 3", config="INVARIANT Small")
    check = f'kind = "conform"\nmodule = "{module}"\ntrace = "{stores(1, 2, 3, 4)}"\n'
    Path("crashline.toml").write_text(
        f'[checks.new]\n{check}[checks.known]\n{check}expect = "fail"\nfinding = "Small"'
    )
    result = crashline("gate", "--update-baseline", "--reason", "no", "--report", "report.json")
    new, known = result.report["checks"]
    assert (result.status, new["passed"], known["passed"]) == (1, False, True)
    (finding,) = new["report"]["findings"]
    assert (
        finding["summary"].startswith("Small fails after event 2") and "n = 3" in finding["output"]
    )


def test_a_gates_conform_check_without_a_module_is_still_the_file_systems(here):
    Path("crashline.toml").write_text('[checks.a]\nkind = "conform"\nseed = 3\njobs = 1')
    assert load_config(Path("crashline.toml")).checks[0].command().words == "fs conform"
    Path("crashline.toml").write_text('[checks.a]\nkind = "conform"\ntrace = "t"')
    crashline("gate").refused("module is missing")


def test_a_wrong_guess_that_breaks_an_invariant_is_no_finding(here):
    guess = r"Hidden == n >= 0 /\ n' = -1"
    module = mapping(COUNTS, guess, "Natural == n >= 0", config="INVARIANT Natural")
    assert api.conform(stores(1, 2), module=module).verdict == "pass"


def test_a_mapping_that_accepts_anything_gives_no_verdict(here):
    conform(stores(1, 2, 3), mapping("Match(e) == n' = e.value")).refused("checks nothing")


@pytest.mark.soak
def test_an_error_names_its_event_unless_that_was_tampered_with(here):
    module = mapping("Match(e) == CASE e.value = n + 1 -> n' = e.value")
    assert conform(stores(1, 2), module).status == 0
    conform(stores(1, 2, 7, 8), module).refused("at event 2 (store 0x0 = 7", "CASE")


@pytest.mark.soak
def test_large_negative_and_quoted_values_reach_the_mapping_whole(here, build):
    trace = recorded(build("layouts", "-gdwarf-5"), layouts=("store::Root",))
    match = r"""
CONSTANT Ones
Holds(e) ==
    CASE e.kind = "begin" -> /\ e.name = "p\\xfct \"x\", y" /\ e.args[1] = -5
                             /\ e.args[2] # 0 /\ ToString(e.args[2]) = "x10000000000"
      [] e.field = "balance" -> e.value = -2
      [] e.field = "either.whole" -> e.value = Ones /\ e.value # -1
      [] e.field = "pairs[1]" -> e.parts[2].path = <<"pairs", 1, "value">> /\ e.parts[2].value = 9
      [] OTHER -> TRUE
Match(e) == Holds(e) /\ n' = e.kind"""
    result = conform(trace, mapping(match), "--constant", "Ones=xffffffffffffffff")
    assert result.status == 0 and result.report["coverage"]["events matched"] == 14, result
    assert f"the store at {line_of('layouts', 'inherited = 1')}" in result.report["warnings"][0]


@pytest.mark.soak
def test_a_module_may_use_any_name_of_the_standard_modules_that_it_does_not_extend(here):
    Path("M.tla").write_text("""---- MODULE M ----
VARIABLE t
This == 1
Len(a, b) == a = b
PrintT == 2
Init == t = 0
Match(e) == Len(e.value, IF t = 0 THEN This ELSE PrintT) /\\ t' = e.value
====""")
    assert conform(stores(1, 2), "M.tla").status == 0
    assert conform(stores(1, 1), "M.tla").status == 1


def test_long_data_is_broken_into_lines_only_between_values():
    words = [text(f'a, "b\\", {number}') for number in range(100)]
    lines = definition("X", f"<<{', '.join(words)}>>").splitlines()
    assert len(lines) > 3 and all(any(it in line for line in lines) for it in words)


@pytest.mark.parametrize(
    ("definitions", "config", "options", "phrase"),
    [
        ([], None, [], "has no Match(e)"),
        (["Match(e) == ("], None, [], "does not parse"),
        ([COUNTS], "PROPERTY Init", [], "held only to invariants"),
        ([COUNTS], None, ["--constant", "Size=1 INVARIANT Init"], "not one assignment"),
        ([COUNTS], None, ["--deaths"], "Add --pool"),
        ([COUNTS], None, ["more"], "give either"),
        *(
            pytest.param(*case, marks=pytest.mark.soak)
            for case in [
                ([COUNTS], "INVARIANT Absent", [], "has no Absent"),
                ([COUNTS], None, ["--constant", "Size=1"], "no module has Size"),
                ([COUNTS, "Never == n > 0"], "INVARIANT Never", [], "every initial state"),
                ([COUNTS, "None == n = 0 /\\ FALSE"], "INIT None", [], "no state"),
                ([COUNTS, "Hidden == n' = n - 1"], None, ["--timeout", "10"], "timed out"),
            ]
        ),
    ],
)
def test_what_cannot_be_judged_is_refused(here, definitions, config, options, phrase):
    conform(stores(1, 2), mapping(*definitions, config=config), *options).refused(phrase)


@pytest.mark.soak
def test_the_queues_page_runs_and_prints_what_it_says(here):
    shutil.copytree(QUEUE, here, dirs_exist_ok=True)
    environment = os.environ | {"PATH": f"{Path(CRASHLINE).parent}:{os.environ['PATH']}"}
    runs = []
    for language, block in BLOCK.findall((ROOT / "docs/queue.md").read_text()):
        if language == "sh":
            command = ["sh", "-ec", block]
            runs.append(subprocess.run(command, env=environment, capture_output=True, text=True))
        else:
            source = Path("QueueTrace.tla").read_text() if language else runs[-1].stdout
            assert " ".join(block.split()) in " ".join(source.split()), runs[-1]
    assert [run.returncode for run in runs] == [0, *[1] * 7, 0], runs


@pytest.mark.soak
def test_the_log_on_pmems_page_needs_its_fence(here):
    ((_, log),) = BLOCK.findall((ROOT / "docs/pmem.md").read_text())
    Path("Log.cfg").write_text("INIT Init NEXT Next INVARIANT Safe CHECK_DEADLOCK FALSE")
    for source, status in ((log, 0), (log.replace('FenceBy("writer")', "UNCHANGED pm"), 1)):
        Path("Log.tla").write_text(source)
        assert crashline("model", "Log.tla").status == status


def test_pmems_page_names_all_that_it_defines():
    defined = re.findall(r"(?m)^(\w+)(?:\(.*\))? ==", (ROOT / "tla/memory/PMem.tla").read_text())
    page = (ROOT / "docs/pmem.md").read_text()
    assert len(defined) > 15 and [name for name in defined if f"`{name}" not in page] == []
