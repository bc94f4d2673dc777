"""`{pool}` reaches a command as exactly the path, whatever quotes it stands in."""

import subprocess

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from crashline.util.shell import closing_filter, fill_arguments, fill_script, plain_words
from support.strategies import seeded

SCRIPTS = [
    "printf %s {pool}",
    'printf %s "{pool}"',
    "printf %s '{pool}'",
    'printf %s "$(printf %s {pool})"',
    'printf %s "$(printf %s "{pool}")"',
    ": \\' \"it's\" '\"' '\\'; (printf %s {pool})",
]


@seeded(25)
@given(st.text("a '\"\\$`;*(){}\n&", max_size=8))
@example("{pool}")
@pytest.mark.parametrize("script", SCRIPTS)
def test_the_shell_sees_the_path(here, script, name):
    path = f"/{name}."
    for command in (
        ["sh", "-c", fill_script(script, path)],
        fill_arguments(["sh", "-ec", script], path),
    ):
        assert subprocess.check_output(command).decode() == path


def test_other_arguments_are_not_quoted():
    assert fill_arguments(["db", "-c", "{pool}", "--at={pool}"], "a b") == [
        "db",
        "-c",
        "a b",
        "--at=a b",
    ]


def test_only_plain_commands_skip_the_shell():
    assert plain_words("'my check' --at=\"a b\"") == ["my check", "--at=a b"]
    assert not any(map(plain_words, ["a | b", "a && b", "X=1 a", "a $X", "a >f", "a *", "a 'b"]))


def test_a_filter_that_would_hide_a_checkers_status_is_noticed():
    hiding = ["a | tee log", "a && b 2>&1 | /usr/bin/tail -5 >'l;g' 2>&1", "a |\n cat"]
    assert list(map(closing_filter, hiding)) == ["tee", "tail", "cat"]
    hiding = ["a | sed s/^/a:/", "(a |& sort);", "env X=1 sh -c 'a | awk {print}'", "{ a | wc; }"]
    assert list(map(closing_filter, hiding)) == ["sed", "sort", "awk", "wc"]
    harmless = [
        *("cat f | a", "a || cat log", "a | tee log | grep -q ok", "a '| tee'", "a | head; b"),
        *("[ $(a | head -1) = 3 ]", "[ `a | head -1` = 3 ]", "set -o pipefail; a | tee log"),
        *("a | awk '{ exit $1 }'", "a | sort -c", "a | sed /bad/q1", "b $(a | wc)"),
        *("sh -c 'a | wc' | grep 3", "bash -o pipefail -c 'a | tee log'", "a -c 'b | wc'"),
    ]
    assert not any(map(closing_filter, harmless))
