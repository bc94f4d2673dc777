"""Expected outcomes and coverage, on a small catalogue of its own, with real TLC."""

import json

import pytest

from crashline.tlc import judge
from crashline.tlc.catalogue import load_catalogue
from crashline.tlc.running import run_models
from crashline.tlc.tools import find_tools
from crashline.tlc.workspace import Limits
from crashline.util.errors import CrashlineError


@pytest.fixture
def catalogue(tmp_path, counter_text):
    def write(config, text=counter_text, **fields):
        (tmp_path / "counting/models").mkdir(parents=True)
        (tmp_path / "counting/Counter.tla").write_text(text)
        (tmp_path / "counting/models/m.cfg").write_text(config)
        entry = {"name": "m", "module": "Counter", "about": "a test", **fields}
        (tmp_path / "models.json").write_text(json.dumps({"models": [entry]}))
        return load_catalogue(tmp_path)

    return write


def check(models):
    return list(run_models(models, find_tools(), Limits()))


@pytest.mark.parametrize(
    ("invariant", "via", "kind", "words"),
    [
        ("Small", ["Up", "Up"], None, "as expected"),
        ("Small", ["Up", "Up", "Up"], "model-violated", "not by way of"),
        ("Positive", [], "model-violated", "but Small should be violated"),
        ("Bounded", [], "model-not-violated", "holds, but Small should be violated"),
    ],
)
def test_only_the_expected_violation_passes(catalogue, invariant, via, kind, words):
    config = f"SPECIFICATION Spec INVARIANT {invariant}"
    [run] = check(catalogue(config, expected="violated", property="Small", via=via))
    finding = judge.run_finding(run)
    assert (finding and finding.kind) == kind
    assert words in judge.describe(run)


def test_a_parse_error_is_never_the_expected_violation(catalogue, counter_text):
    broken = counter_text.replace("n < 2\n", "n <\n")
    models = catalogue(
        "SPECIFICATION Spec INVARIANT Small", broken, expected="violated", property="Small"
    )
    with pytest.raises(CrashlineError, match="does not parse"):
        check(models)


def test_an_expected_violation_must_name_its_property(catalogue):
    with pytest.raises(CrashlineError, match="names a property"):
        catalogue("SPECIFICATION Spec", expected="violated")


@pytest.mark.parametrize(("guard", "unfired"), [("n = 7", {"Jump"}), ("n = 1", set())])
def test_coverage_finds_an_action_that_never_fires(catalogue, counter_text, guard, unfired):
    text = counter_text.replace(
        "Next == Up \\/ Wrap",
        f"Jump(k) == {guard} /\\ n' = k /\\ UNCHANGED rest\nTargets == {{0, 2}}\n"
        "Other ==\n  \\/ Wrap\n  \\/ \\E k \\in Targets : Jump(k)\nNext == Up \\/ Other",
    )
    models = catalogue("SPECIFICATION Spec", text, expected="holds", coverage=True)
    [result] = judge.coverage(models, check(models))
    assert (result.declared, result.unfired) == ({"Up", "Wrap", "Jump"}, unfired)
    assert (judge.coverage_finding(result) is not None) == bool(unfired)
    assert judge.coverage(models, []) == []
