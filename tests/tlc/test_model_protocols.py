"""The bundled models."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from crashline.tlc.catalogue import load_catalogue, select, subject_folders, tla_folder
from crashline.tlc.coverage import declared_actions
from crashline.tlc.running import run_models
from crashline.tlc.syntax import read_syntax
from crashline.tlc.tools import find_tools
from crashline.tlc.workspace import Limits

TLA = tla_folder()
PROTOCOLS = TLA / "protocols"
CATALOGUE = load_catalogue(TLA)
DEFAULT = [model for model in CATALOGUE if not model.deep]
DOCS = Path(__file__).parents[2] / "docs"
PAGES = "".join(
    (DOCS / f"{name}.md").read_text() for name in ("protocols", "waiting", "protection")
)


def check_set(model_command, tmp_path, deep):
    """Runs a set, and holds the state counts on the page against what TLC reports."""
    result = model_command("--report", tmp_path / "report.json", *(["--deep"] if deep else []))
    assert result.returncode == 0, result.stdout + result.stderr
    reported = json.loads((tmp_path / "report.json").read_text())["models"]
    assert [(model["name"], model["outcome"]) for model in reported] == [
        (model.name, model.expected) for model in CATALOGUE if model.deep == deep
    ]
    rows = dict(re.findall(r"^\| `([\w-]+)` \|.* ([\d,]+) \|$", PAGES, re.MULTILINE))
    held = {m["name"]: f"{m['distinct_states']:,}" for m in reported if m["outcome"] == "holds"}
    assert {name: rows.get(name) for name in held} == held
    return result.stdout


def test_the_default_set(model_command, tmp_path):
    output = check_set(model_command, tmp_path, deep=False)
    assert "TLC warns" not in output
    assert re.search(r"MCHardened: all \d+ actions fire", output)
    assert re.search(r"MCPublished: all \d+ actions fire", output)


@pytest.mark.soak
def test_the_deep_set(model_command, tmp_path):
    assert "PASS" in check_set(model_command, tmp_path, deep=True)


def test_a_named_model_prints_its_counterexample(model_command):
    result = model_command("published-rename")
    assert result.returncode == 0
    assert "Rename5_RedirectSlot (p1)" in result.stdout
    assert result.stdout.count('result.p2: Nil -> "ENOENT"') == 2


@pytest.mark.parametrize(
    "word", ["create", "delete", "rename", "cross-rename", "lock-timeout", "mixed"]
)
def test_each_operation_is_modelled_in_both_protocols(word):
    modules = {model.module.stem for model in select(CATALOGUE, [word], False, None)}
    assert modules == {"MCHardened", "MCPublished"}
    assert all(model.deep for model in select(CATALOGUE, [word], True, None))


def test_the_list_the_files_and_the_page_agree(model_command):
    names = {model.name for model in CATALOGUE}
    assert names == {path.stem for path in TLA.glob("*/models/*.cfg")}
    listed = model_command("--list").stdout + model_command("--list", "--deep").stdout
    assert {line.split()[0] for line in listed.splitlines()} == names
    assert [name for name in names if f"`{name}`" not in PAGES] == []


def test_each_property_has_a_model_that_violates_it():
    checked = {name for m in CATALOGUE for name in m.config.invariants + m.config.properties}
    assert checked - {"TypeOK"} == {model.violates for model in DEFAULT} - {None}


def test_types_are_checked_for_every_module_and_action():
    typed = [model for model in DEFAULT if "TypeOK" in model.config.invariants]
    assert {model.module for model in typed} == {model.module for model in CATALOGUE}
    assert [model.name for model in DEFAULT if model.coverage and model not in typed] == []


def test_the_hardened_models_leave_nothing_out():
    defined = set(
        re.findall(r"^(\w+) ==", (PROTOCOLS / "Properties.tla").read_text(), re.MULTILINE)
    )
    for model in CATALOGUE:
        if model.name.startswith("hardened-"):
            assert "Omit = {}" in model.config.text
            assert model.expected == "holds" and model.config.deadlock
            assert set(model.config.invariants) >= defined - {"Settled", "Termination"}


def test_each_fix_has_a_model_that_fails_without_it():
    fixes = re.findall(
        r'^    "([\w-]+)"[,}] ', (PROTOCOLS / "Hardened.tla").read_text(), re.MULTILINE
    )
    broken = {model.name for model in DEFAULT if model.expected == "violated"}
    assert len(fixes) > 10
    assert [fix for fix in fixes if f"without-{fix}" not in broken] == []


@pytest.mark.parametrize("protocol", ["Hardened", "Published"])
def test_coverage_knows_every_action_that_a_protocol_defines(protocol):
    text = "".join(
        (PROTOCOLS / f"{name}.tla").read_text() for name in ("Machine", "Steps", protocol)
    )
    defined = set(re.findall(r"^(\w+)\(p\) ==\s+(?:/\\ )?At\(p, ", text, re.MULTILINE))
    assert len(defined) > 30
    assert defined - {"TimedOut"} <= declared_actions(PROTOCOLS / f"MC{protocol}.tla")


@pytest.mark.soak
@pytest.mark.parametrize("name", [m.name for m in DEFAULT if m.name.startswith("without-")])
def test_a_model_that_lacks_a_fix_holds_with_it(model_command, tmp_path, name):
    lacking = (PROTOCOLS / "models" / f"{name}.cfg").read_text()
    whole = re.sub(r"Omit = \{.*\}", "Omit = {}", lacking).replace("Rows = FALSE", "Rows = TRUE")
    (tmp_path / "whole.cfg").write_text(whole)
    result = model_command(PROTOCOLS / "MCHardened.tla", "--config", tmp_path / "whole.cfg")
    assert result.returncode == 0, result.stdout + result.stderr


def check_altered(tmp_path, name, old, new):
    """The verdict on a bundled model after one change to the hardened protocol."""
    folder = shutil.copytree(TLA, tmp_path / "tla")
    text = (folder / "protocols/Hardened.tla").read_text()
    assert text.count(old) == 1
    (folder / "protocols/Hardened.tla").write_text(text.replace(old, new))
    [run] = run_models(select(load_catalogue(folder), [name], False, None), find_tools(), Limits())
    return run.verdict


def test_a_store_of_the_wrong_type_is_caught(tmp_path):
    old = "WriteHead(p, Job(p).inode, [links |-> Job(p).links])"
    new = "WriteHead(p, Job(p).inode, [links |-> Job(p).links, count |-> 1])"
    assert check_altered(tmp_path, "hardened-one-process", old, new).violated == "TypeOK"


def test_fairness_does_not_assume_away_a_step_that_blocks(tmp_path):
    step = 'At(p, "Help_Done")'
    verdict = check_altered(tmp_path, "hardened-lock-timeout-helper", step, f"{step} /\\ FALSE")
    assert verdict.violated == "Deadlock"


def test_a_power_failure_is_no_way_out_of_a_lock_left_behind(tmp_path):
    verdict = check_altered(
        tmp_path, "hardened-create", "    UnlockAll(q)\n", "    If(p = q, UnlockAll(q))\n"
    )
    assert verdict.violated == "NoDeadlock"


@pytest.mark.soak
@pytest.mark.parametrize("dropped", ["Flush", "Fence"])
@pytest.mark.parametrize(
    ("site", "name"),
    [
        ("If(op.to # Nil, Persist", "hardened-rename"),
        ('Do("Create5_SetSlot") \\o Persist', "hardened-create"),
        ('THEN Do("Delete5_ClearSlot") \\o Persist', "hardened-delete"),
        ('Do("Create4_LinkBlock") \\o Persist', "hardened-cross-rename-log"),
        ("Mark(j)) \\o Persist", "hardened-rename"),
        ('Do("Rename7_SetSlot") \\o Persist', "hardened-rename"),
        ('Do("Rename8_ClearSlot") \\o Persist', "hardened-rename-reuse"),
    ],
)
def test_each_flush_and_fence_of_an_operation_is_needed(tmp_path, site, name, dropped):
    kept = 'Do("Fence")' if dropped == "Flush" else 'Do("Flush")'
    assert check_altered(tmp_path, name, site, site.replace("Persist", kept)).outcome == "violated"


def test_tlc_may_cache_arguments_in_every_bundled_model():
    """They are run with the cache, since without it a model of seconds takes hours."""
    tools = find_tools()
    folders = [word for folder in subject_folders(TLA) for word in ("-I", folder)]
    for module in {model.module for model in CATALOGUE}:
        exporter = [
            tools.java,
            "-XX:TieredStopAtLevel=1",
            "-cp",
            tools.jar,
            "tla2sany.xml.XMLExporter",
            "-o",
            *folders,
        ]
        output = subprocess.run(
            [*exporter, module.name], cwd=module.parent, capture_output=True, check=True
        ).stdout
        for model in CATALOGUE:
            if model.module == module:
                assert read_syntax(output, model.config).may_cache_arguments(), model.name
