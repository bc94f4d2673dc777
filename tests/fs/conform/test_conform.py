"""`crashline fs conform`."""

import json
import re

import pytest

from crashline.fs.conform import code_to_spec, counterexamples, published, spec_to_code
from crashline.fs.conform.scenarios import SCENARIOS
from support.harness import ROOT, crashline


def quietly(*_status):
    pass


def scenarios(*names):
    return [scenario for scenario in SCENARIOS if scenario.name in names]


def conform(here, *arguments, status=0):
    result = crashline("fs", "conform", "--report", "r.json", *arguments)
    assert result.status == status, result
    return json.loads((here / "r.json").read_text())


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.soak) for n in (1, 2, 3))])
def test_the_library_and_the_model_agree(here, seed):
    report = conform(here, "--seed", seed)
    counts = report["coverage"]
    assert report["verdict"] == "pass" and not report["exhaustive"]
    assert counts["recorded runs that TLC consumed to the end"] == counts["recorded runs"] > 50
    assert counts["tampered traces rejected at their step"] > 150
    assert counts["behaviours that the library followed"] == counts["behaviours from TLC"] > 50
    assert counts["actions followed"] == counts["actions of the model"] > 50
    flaws = len(published.violated_models())
    assert counts["counterexamples that break their faulty build"] == flaws
    assert counts["counterexamples that leave the real one intact"] == flaws


@pytest.mark.parametrize(
    ("direction", "fault", "scenario", "phrase"),
    [
        (code_to_spec, "without-slot-mark", "replace", "Rename5_RedirectSlot has other stores"),
        (spec_to_code, "without-slot-mark", "replace", "Rename5_RedirectSlot. The line"),
        (spec_to_code, "without-inode-lock", "unlink", "takes Search instead"),
    ],
)
def test_a_faulty_build_leaves_the_model_at_its_fault(direction, fault, scenario, phrase):
    first, *_ = direction.check(0, fault, quietly, scenarios(scenario)).findings
    assert phrase in first.summary and first.sources[0].startswith("protocol.c:")


@pytest.mark.soak
def test_the_command_fails_on_a_missing_flush(here):
    report = conform(here, "--fault", "without-redo", status=1)
    assert {finding["kind"] for finding in report["findings"]} == {
        "not-a-behaviour",
        "not-followed",
    }


@pytest.mark.soak
def test_an_action_that_no_behaviour_takes_is_a_finding():
    (finding,) = spec_to_code.check(0, None, quietly, scenarios("unlink")).findings
    assert finding.kind == "action-not-covered" and "Rename7_SetSlot" in finding.summary


def test_a_counterexample_must_break_its_fault(monkeypatch):
    name = "published-rename"
    monkeypatch.setitem(
        counterexamples.SEEDED_FLAWS, name, counterexamples.SeededFlaw("without-log-lock")
    )
    outcome = counterexamples.check({name: published.stored()[name]}, quietly)
    assert f"The counterexample of {name} does not break without-log-lock." in [
        finding.summary for finding in outcome.findings
    ]


@pytest.mark.parametrize("ending", ["-stamp", pytest.param("", marks=pytest.mark.soak)])
def test_the_stored_counterexamples_are_tlc_s(ending):
    models = [model for model in published.violated_models() if model.name.endswith(ending)]
    stored = published.stored()
    assert models and published.fresh(models, 2, quietly) == {
        m.name: stored[m.name] for m in models
    }


def test_the_page_lists_each_counterexample_with_its_faults():
    rows = re.findall(r"(?m)^\| (`.*?) \| (`.*?) \|", (ROOT / "docs/conformance.md").read_text())
    listed = {
        f"published-{name}": ",".join(re.findall(r"`(.*?)`", faults))
        for names, faults in rows
        for name in re.findall(r"`(.*?)`", names)
    }
    assert listed == {name: flaw.fault for name, flaw in counterexamples.SEEDED_FLAWS.items()}


def test_refusals(here):
    crashline("fs", "conform", "--fault", "without-redoo").refused("Did you mean without-redo?")
    crashline("fs", "conform", "--seed", "-1").refused("--seed")
    crashline("fs", "conform", env={"TLA2TOOLS": "absent.jar"}).refused("TLA2TOOLS")
