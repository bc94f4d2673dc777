"""The two files that users write for the gate."""

import re
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from crashline.gate.baseline import Accepted, Baseline, load_baseline, update_baseline
from crashline.gate.config import load_config
from crashline.settings import Oracle, Search
from crashline.util.errors import CrashlineError
from support.harness import crashline

GOOD = """\
[checks.log]
kind = "replay"
trace = "-log.trace"
observe = "./log dump"
ignore-lines = ["a", "--b"]
unordered = true
require-exhaustive = false
max-states = 10
timeout = 2
"""


def loaded(text):
    Path("crashline.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_config(Path("crashline.toml"))


@pytest.mark.parametrize("text", [GOOD, "\ufeff" + GOOD.replace("\n", "\r\n")])
def test_keys_become_the_options_of_the_command(here, text):
    (check,) = loaded(text).checks
    command = check.command()
    assert command.trace == Path("-log.trace") and not command.require_exhaustive
    assert command.oracle == Oracle(observe="./log dump", ignore_lines=("a", "--b"), unordered=True)
    assert command.search == Search(max_states=10, timeout=2)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "max-states",
            "max_states",
            "checks.log.max_states is not a known key. The nearest is max-states",
        ),
        ("[checks.", "[check.", "check is not a known key. The nearest is checks"),
        ("kind", "kidn", "checks.log.kidn is not a known key. The nearest is kind"),
        ("kind", "#", "checks.log.kind is missing"),
        ("trace =", "#", "checks.log.trace is missing"),
        ('"replay"', '"reply"', "checks.log.kind cannot be 'reply'. The nearest is \"replay\""),
        ("= 10", '= "10"', "checks.log.max-states has the wrong type"),
        ("= 10", "= true", "checks.log.max-states has the wrong type"),
        ("= true", '= "no"', "checks.log.unordered has the wrong type"),
        ('"a",', "1,", "checks.log.ignore-lines has the wrong type"),
        ("timeout = 2", "budget = nan", "checks.log.budget is out of range"),
        ("timeout = 2", 'search = "lasy"', 'The nearest is "lazy"'),
        ("timeout = 2", 'shard = "1/2"', "checks.log.shard is not a known key"),
        ("timeout = 2", 'finding = "a.c"', 'Add expect = "fail"'),
        ('"replay"\ntrace', '"run"\npool = "p"\nworkload = "a && b"\noutput', "no shell runs it"),
        ("timeout = 2", 'env = "A=b"', "checks.log.env is not a table"),
        ("timeout = 2", "env = {A = 1}", "checks.log.env.A has the wrong type"),
        ("checks.log", 'checks."../up"', "needs another name"),
        ("[checks.log]", "[[checks]]", "has no checks"),
        ("timeout = 2", "timeout =", "line 9"),
        (GOOD, "", "has no checks"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_key(here, old, new, message):
    with pytest.raises(CrashlineError, match=f"^crashline.toml.*{re.escape(message)}"):
        loaded(GOOD.replace(old, new))


@pytest.mark.parametrize(
    ("keys", "words", "field", "value"),
    [
        ('kind = "conform"\nseed = 3', "fs conform", "search", Search(seed=3)),
        ('kind = "fs"\ncrash = "process"\nworkloads = "w"', "fs test", "workloads", (Path("w"),)),
        ('kind = "model"\ndeep = true\nmodels = ["a", "b"]', "model", "models", ("a", "b")),
        ('kind = "lint"\npool = "p"\nworkload = "a {pool}"', "lint", "workload", ("a", "{pool}")),
    ],
)
def test_each_kind_has_its_command(here, keys, words, field, value):
    (check,) = loaded(f"[checks.a]\n{keys}").checks
    assert (check.command().words, getattr(check.command(), field)) == (words, value)


def test_init_writes_a_file_that_loads_and_replaces_none(here):
    crashline("gate").refused("no crashline.toml", "--init")
    assert crashline("gate", "--init").status == 0
    crashline("gate", "--init").refused("already there")
    crashline("gate", "ap").refused("no check ap", "nearest is app")
    starter = Path("crashline.toml").read_text()
    assert len(loaded(re.sub(r"(?m)^# (\[|[a-z-]+ = )", r"\1", starter)).checks) == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("version = 2", "Upgrade crashline"),
        ('[[accepted]]\ncheck = "a"\nfingerprint = "b"', "entry 1: reason is missing"),
        ('[[accepted]]\nreson = "a"', "The nearest is reason"),
        ("[accepted]", "wrong heading"),
        ("[exhaustive]\na = 1", "exhaustive.a is neither"),
    ],
)
def test_a_bad_baseline_is_refused(here, text, message):
    Path("baseline.toml").write_text(text)
    with pytest.raises(CrashlineError, match=message):
        load_baseline(Path("baseline.toml"))


quick = settings(
    max_examples=50, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
texts = st.text(st.characters(min_codepoint=1, codec="utf-8"), max_size=8).map(
    lambda text: f"a{text}z"
)
names = st.sampled_from(["a", "b.c", "é"])
baselines = st.builds(
    Baseline,
    st.lists(st.builds(Accepted, names, texts, texts, texts), max_size=3),
    st.dictionaries(names, st.lists(texts, max_size=2)),
    st.dictionaries(names, st.integers(1, 9)),
)


@quick
@given(st.lists(baselines, min_size=1, max_size=3))
def test_updates_read_back(here, updates):
    path = Path("baseline.toml")
    path.unlink(missing_ok=True)
    for update in updates:
        old = load_baseline(path)
        update_baseline(path, old, dict.fromkeys(range(0, len(old.accepted), 2)), update)
        kept = old.accepted[1::2]
        assert load_baseline(path) == Baseline(
            kept + update.accepted, update.exhaustive, update.failing_workloads
        )


@quick
@given(
    st.integers(0, len(GOOD)),
    st.integers(0, 12),
    st.binary(max_size=3) | st.sampled_from([b"[]", b"{}", b"1", b".x"]),
)
def test_a_mutated_file_loads_or_is_refused(here, at, cut, put):
    with suppress(CrashlineError):
        assert loaded(GOOD.encode()[:at] + put + GOOD.encode()[at + cut :]).checks
