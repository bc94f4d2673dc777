"""The readers of TLC's values, output and configuration files."""

import contextlib
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crashline.tlc.catalogue import Display
from crashline.tlc.config import parse_config
from crashline.tlc.counterexample import changes, render
from crashline.tlc.output import Counterexample, TraceStep, read_verdict
from crashline.tlc.source import without_comments
from crashline.tlc.tools import find_tools
from crashline.tlc.values import Function, Sequence, SetOf, parse_state, parse_value, show
from crashline.util.errors import CrashlineError

quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)

atoms = st.one_of(
    st.integers(-99, 99).map(str),
    st.sampled_from(["TRUE", "Nil", "1..3", '"a"', '"b"', r'"say \"<<\", ]"', r'"\\"', '""']),
)
values = st.recursive(
    atoms,
    lambda inner: st.one_of(
        st.lists(inner, max_size=3, unique=True).map(lambda xs: SetOf(tuple(sorted(xs, key=show)))),
        st.lists(inner, max_size=3).map(lambda xs: Sequence(tuple(xs))),
        st.dictionaries(inner, inner, min_size=1, max_size=3).map(
            lambda pairs: Function(tuple(pairs.items()))
        ),
    ),
    max_leaves=10,
)


def soup(*pieces):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=2), max_size=25).map("".join)


@quick
@given(values)
def test_a_printed_value_reads_back(value):
    assert parse_value(show(value)) == value


@quick
@given(soup("<<", ">>", "[", "]", "{", "}", "(", ")", "|->", ":>", "@@", ",", '"', "a", "1", " "))
def test_any_text_is_a_value_that_prints_stably(text):
    shown = show(parse_value(text))
    assert show(parse_value(shown)).split() == shown.split()


def test_deep_nesting_stays_text():
    assert parse_value("{" * 5000 + "}" * 5000) == "{" * 5000 + "}" * 5000


def test_a_state_may_span_lines_or_have_one_variable():
    assert parse_state("/\\ x = [ a |->\n    1 ]\n/\\ y = SUBSET {1}") == {
        "x": Function((('"a"', "1"),)),
        "y": "SUBSET {1}",
    }
    assert parse_state("x = <<>>") == {"x": Sequence(())}


@pytest.mark.parametrize(
    ("old", "new", "lines"),
    [
        ("[a |-> 1, b |-> 2]", "[b |-> 2, a |-> 1]", []),
        ("[a |-> <<1, 2>>, b |-> 2]", "[a |-> <<1, 3>>, b |-> 2]", ["x.a[2]: 2 -> 3"]),
        ("{1, 2}", "{2, 3}", ["x: - 1", "x: + 3"]),
        ("<<1, 2>>", "<<2>>", ["x: <<1, 2>> -> <<2>>"]),
        ("<<>>", '(<<"a", 1>> :> 7)', ['x["a", 1]: (none) -> 7']),
        ("(5 :> 1 @@ 6 :> 1)", "(6 :> 1)", ["x[5]: 1 -> (none)"]),
        ("Nil", "{1}", ["x: Nil -> {1}"]),
    ],
)
def test_changes(old, new, lines):
    assert list(changes("x", parse_value(old), parse_value(new))) == lines


def test_hidden_variables_name_the_actor_and_can_be_shown():
    states = [f"/\\ pc = [p |-> 0, q |-> {n}]\n/\\ x = {n}" for n in (0, 1)]
    trace = Counterexample([TraceStep("Go", parse_state(state)) for state in states])
    display = Display(actor="pc", hidden=("pc",))
    assert [line.strip() for line in render(trace, display)][2:4] == ["2. Go (q)", "x: 0 -> 1"]
    assert "pc.q: 0 -> 1" in [line.strip() for line in render(trace, display, everything=True)]


def test_a_configuration_says_what_it_checks():
    config = parse_config(
        "(* INVARIANT No (* nested *) PROPERTY No *) SPECIFICATION Spec \\* INVARIANT No\n"
        'CONSTANT Text = "(* INVARIANT"\nINVARIANTS A\n B PROPERTIES C\nCHECK_DEADLOCK FALSE'
    )
    assert config.checked == ("A", "B", "C")
    assert '"(* INVARIANT"' in config.text
    assert "CHECK_DEADLOCK" not in config.text


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("INVARIANT A;\nINVARIANT B", "line 2: TLC would stop reading at ';'"),
        ("INVARIANT A\nINVARIANT\u00a0B", "line 3: .*no-break space"),
        ('CONSTANT Text = "a\\qb"\nINVARIANT B', "line 2: .*quotation mark"),
        ("INVARIANT A, B", "line 2: expected a name, but found ,"),
        ("INVARIANT A TYPE B", "TYPE would not be checked"),
        ("CONSTANT N = {1, 2\nINVARIANT B", "line 3: expected }"),
        ("CONSTANT N = 5 M = 1 N = 1", "both N = 5 and N = 1"),
        ("CHECK_DEADLOCK no", "expected TRUE or FALSE"),
        ("SPECIFICATION Other", "given twice"),
    ],
)
def test_a_configuration_that_tlc_would_read_in_part_is_refused(text, said):
    with pytest.raises(CrashlineError, match=said):
        parse_config(f"SPECIFICATION Spec\n{text}\n")


def test_every_form_of_assignment_reaches_tlc():
    forms = ["N = {{}, {a, 1}}", "F(1, a) = 2", "F(2, a) = 3", "I!Op <- [M] Other", "Op = [M] 1"]
    text = parse_config(f"INIT I NEXT N CONSTANTS {' '.join(forms)}").text
    assert text.splitlines() == [*(f"CONSTANT {form}" for form in forms), "NEXT N", "INIT I"]


@quick
@given(
    soup("(*", "*)", "\\*", '"', "\n", "{", "}", " INVARIANT A ", " CONSTANT N = ", " VIEW ", "1")
)
def test_any_configuration_is_refused_or_reads_back(text):
    with contextlib.suppress(CrashlineError):
        assert [len(line) for line in without_comments(text).split("\n")] == [
            len(line) for line in text.split("\n")
        ]
    try:
        config = parse_config(f"INIT I {text}")
    except CrashlineError:
        return
    assert parse_config(config.text) == config


@pytest.fixture(scope="module")
def real(tmp_path_factory, counter_text):
    """TLC's output for a model that holds, one that does not, and that one with -continue."""
    folder = tmp_path_factory.mktemp("tlc")
    (folder / "Counter.tla").write_text(counter_text)
    tools = find_tools()

    def run(invariant, *options):
        (folder / "Counter.cfg").write_text(f"SPECIFICATION Spec INVARIANT {invariant}")
        java = [tools.java, f"-Djava.io.tmpdir={folder}", "-cp", tools.jar, "tlc2.TLC", "-tool"]
        command = [*java, "-metadir", f"{invariant}{len(options)}", *options, "Counter"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
        return done.stdout, done.returncode

    return {"holds": run("Bounded"), "fails": run("Small"), "goes on": run("Small", "-continue")}


def test_the_verdict_comes_from_the_violations_not_the_status(real):
    assert read_verdict(*real["holds"]).outcome == "holds"
    assert read_verdict(*real["fails"]).violated == "Small"
    assert read_verdict(*real["goes on"]).violated == "Small"
    with pytest.raises(CrashlineError):
        read_verdict(real["holds"][0], 1)


@pytest.mark.parametrize("which", ["holds", "fails"])
def test_output_that_is_cut_off_is_no_verdict(real, which):
    output, status = real[which]
    for end in range(0, output.index("@!@!@ENDMSG 2186"), 7):
        with pytest.raises(CrashlineError):
            read_verdict(output[:end], status)


def test_states_left_in_the_queue_are_no_pass(real):
    with pytest.raises(CrashlineError):
        read_verdict(real["holds"][0].replace("0 states left", "3 states left"), 0)


@quick
@given(st.data())
def test_damage_never_turns_a_violation_into_a_pass(real, data):
    lines = real["fails"][0].splitlines(keepends=True)
    index = st.integers(0, len(lines) - 1)
    for at, replacement in data.draw(
        st.dictionaries(index, st.sampled_from(lines) | st.text())
    ).items():
        lines[at] = replacement
    with contextlib.suppress(CrashlineError):
        verdict = read_verdict("".join(lines), data.draw(st.sampled_from([0, 12])))
        assert verdict.outcome == "violated"
        render(verdict.counterexample, Display())
