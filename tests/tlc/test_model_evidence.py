"""Ways in which TLC finds no error without having checked what the user asked for."""

import pytest

from crashline.tlc.catalogue import user_model
from crashline.tlc.checking import check_models
from crashline.tlc.workspace import Limits
from crashline.util.errors import CrashlineError


@pytest.fixture
def check(tmp_path):
    def run(body, config, accepted=()):
        module = tmp_path / "M.tla"
        module.write_text(f"---- MODULE M ----\nEXTENDS Integers, TLC\n{body}\n====\n")
        module.with_suffix(".cfg").write_text(config)
        limits = Limits(timeout_seconds=120)
        return check_models([user_model(module)], limits, accepted=accepted, detailed=True).findings

    return run


PASSED_ON = r"""VARIABLES slot, copy
Pick(s, c) == s \in 1..3 /\ c = s * 2
Forward(s, c) == Pick(s, c)
Start == slot = 0 /\ copy = 0
Stay == UNCHANGED <<slot, copy>>
Step == Forward(slot', copy')
Spec == Forward(slot, copy) /\ [][Stay]_<<slot, copy>>
Small == copy < 6
Doubled == copy = slot * 2
"""


@pytest.mark.parametrize("behaviour", ["INIT Start NEXT Step", "SPECIFICATION Spec"])
def test_an_argument_that_is_passed_on_takes_all_its_values(check, behaviour):
    [finding] = check(PASSED_ON, f"{behaviour} INVARIANTS Doubled Small")
    assert finding.sources == ["M.tla", "Small"]


def test_recursion_keeps_the_cache_that_makes_it_feasible(check):
    body = r"""VARIABLE total
RECURSIVE Sum(_)
Sum(S) == IF S = {} THEN 0 ELSE LET x == CHOOSE x \in S : TRUE IN x + Sum(S \ {x})
Init == total = 0
Next == total' = Sum(1..50)
Right == total \in {0, 1275}
"""
    assert check(body, "INIT Init NEXT Next INVARIANT Right") == []


POLLING = r"""VARIABLES polls, ready
vars == <<polls, ready>>
Init == polls = 0 /\ ready = FALSE
Poll == polls' = polls + 1 /\ UNCHANGED ready
Answer == polls < 2 /\ polls' = polls + 1 /\ ready' = (polls = 1)
Spins == Init /\ [][Poll]_vars /\ WF_vars(Poll)
Answers == Init /\ [][Answer]_vars /\ WF_vars(Answer)
Impossible == Init /\ [][Answer]_vars /\ WF_vars(Poll)
Loose == Init /\ [][Answer]_polls
Few == polls < 5
Limit == 1
Early == polls <= Limit
Gets == <>ready
"""


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ("Spins CONSTRAINT Few PROPERTY Gets", "no fair behaviour stays within Few"),
        ("Answers PROPERTY Early", "List it under INVARIANT"),
        ("Loose INVARIANT Few", "Make v a tuple of all the variables"),
        ("Answers INVARIANT Few CONSTANT Limt = 9", "no module has Limt"),
        pytest.param("Impossible PROPERTY Gets", "Correct the fairness", marks=pytest.mark.soak),
    ],
)
def test_a_pass_without_evidence_is_refused(check, config, said):
    with pytest.raises(CrashlineError, match=said):
        check(POLLING, f"CHECK_DEADLOCK FALSE SPECIFICATION {config}")


def test_the_same_checks_pass_where_tlc_makes_them(check, capsys):
    config = "SPECIFICATION Answers CONSTRAINT Few PROPERTY Gets INVARIANT Early CONSTANT Limit = 9"
    assert check(POLLING, f"{config} CHECK_DEADLOCK FALSE") == []
    assert "Checked in 3 states within Few: Early, Gets." in capsys.readouterr().out


@pytest.mark.soak
def test_a_pass_on_random_choices_says_so(check, capsys):
    body = "VARIABLE x\nInit == x = RandomElement(1..9)\nNext == x' = x\nSmall == x < 10"
    assert check(body, "INIT Init NEXT Next INVARIANT Small") == []
    assert "1 state, a sample drawn by RandomElement" in capsys.readouterr().out


# The translation is written by hand, as another version of the translator might word it.
LOG = r"""(* --algorithm log { variables entries = 0, length = 0; { A: %s := 1; B: %s := 1 } } *)
\* BEGIN TRANSLATION
VARIABLES pc, entries, length
Init == pc = "A" /\ entries = 0 /\ length = 0
Next == \/ pc = "A" /\ pc' = "B" /\ entries' = 1 /\ UNCHANGED length
        \/ pc = "B" /\ pc' = "Done" /\ length' = 1 /\ UNCHANGED entries
        \/ pc = "Done" /\ UNCHANGED <<pc, entries, length>>
\* END TRANSLATION
Covered == length <= entries
"""
COVERED = "INIT Init NEXT Next INVARIANT Covered"


def test_a_translation_must_agree_with_its_algorithm(check):
    assert check(LOG % ("entries", "length"), COVERED) == []
    with pytest.raises(CrashlineError, match=r"(?s)M.tla is out of date.*it violates Covered"):
        check(LOG % ("length", "entries"), COVERED)


@pytest.mark.soak
def test_the_algorithm_of_an_extended_module_must_translate(check, tmp_path):
    broken = LOG % ("entries", "while")
    (tmp_path / "Log.tla").write_text(f"---- MODULE Log ----\nEXTENDS Naturals\n{broken}====\n")
    with pytest.raises(CrashlineError, match=r"algorithm in Log\.tla does not translate"):
        check("VARIABLES pc, entries, length\nINSTANCE Log", COVERED)


STEPS = r"""CONSTANT Limit
VARIABLE n
Up == n < 4 /\ n' = n + 1 /\ Assert(n < Limit, "late")
Spec == n = 0 /\ [][Up]_n /\ WF_n(Up)
NotOne == n # 1
Natural == n >= 0
Reaches4 == <>(n = 4)
Reaches5 == <>(n = 5)
Reaches6 == <>(n = 6)
"""


def accept_all(check, config):
    accepted = set()
    while (findings := check(STEPS, config, accepted))[-1].fingerprint not in accepted:
        accepted.add(findings[-1].fingerprint)
    return findings


def test_an_accepted_violation_hides_no_other(check):
    config = "SPECIFICATION Spec CONSTANT Limit = 9 INVARIANTS Natural NotOne"
    # Baselines hold these fingerprints.
    findings = check(STEPS, config, accepted={"2f5330a1c28017c1"})
    assert [(each.fingerprint, each.sources) for each in findings] == [
        ("2f5330a1c28017c1", ["M.tla", "NotOne"]),
        ("41a2f32d4bd4ccc1", ["Deadlock"]),
    ]


@pytest.mark.soak
def test_each_violated_temporal_property_is_named(check):
    config = "SPECIFICATION Spec CONSTANT Limit = 9 PROPERTIES Reaches4 Reaches5 Reaches6"
    findings = accept_all(check, config)
    assert [each.sources[-1] for each in findings] == ["Deadlock", "Reaches5", "Reaches6"]
    assert findings[1].summary == "M violated: Reaches5"
    # So an entry for one property accepts no other, whichever others there are.
    alone = "SPECIFICATION Spec CONSTANT Limit = 9 CHECK_DEADLOCK FALSE PROPERTY Reaches5"
    assert check(STEPS, alone)[0].fingerprint == findings[1].fingerprint


@pytest.mark.soak
def test_a_failed_assertion_cannot_be_accepted(check):
    with pytest.raises(CrashlineError, match="cannot go on past a failed Assert"):
        accept_all(check, "SPECIFICATION Spec CONSTANT Limit = 2 INVARIANT Natural")
