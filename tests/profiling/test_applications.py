"""A workload made from a program leaves, in the reference model, the tree that the program left."""

import stat
from pathlib import Path

import pytest

from crashline.fs.posix.reference import State, step
from crashline.fs.posix.workload import load
from crashline.fs.workloads.weights import load_weights
from crashline.util.errors import CrashlineError
from crashline.util.paths import bundled
from support.harness import crashline

GIT = "git -c user.name=a -c user.email=a@example.com"
PROGRAMS = {
    "git": (
        "git init -q --template= . && echo one >a && git add a",
        f"{GIT} commit -qm first",
    ),
    "tar": (
        "mkdir -p ../in/d/e && cd ../in && seq 9000 >d/n && ln d/n h && ln -s d/n s && "
        "chmod 700 d/e && tar cf ../in.tar *",
        "tar xf ../in.tar",
    ),
    "sqlite": (
        "sqlite3 db 'create table t(x)'",
        "sqlite3 db 'begin; insert into t values (zeroblob(9000)); commit'",
    ),
    "shell": (
        "mkdir -p old/sub; seq 99 >old/f; seq 9 >old/g; echo >gone; ln -s old via",
        r"""echo a >>via/f; mv old new; cd new/sub; (echo a; echo b; cat ../g) >'x, "é>'
        rm ../../gone
        exec 3>y; echo 1 >&3; mv y z; echo 22 >&3; cp z ../g; : >"$(printf 'a\nb')"; rm a?b
        dd if=/dev/zero of=z bs=1 seek=50 count=2 conv=notrunc status=none; chmod 600 z
        fallocate -l 5000 big; mkdir -p p/q; rm -r p; exec 4>t; rm t; echo lost >&4""",
    ),
}


def tree_of(folder):
    found = {str(path.relative_to(folder)): path.lstat() for path in folder.rglob("*")}
    return {
        name: (stat.S_IFMT(status.st_mode), 0 if stat.S_ISDIR(status.st_mode) else status.st_size)
        for name, status in found.items()
    }


def tree_after(path):
    state = State()
    for call in load(Path(path)).calls:
        result, state = step(state, call)
        assert result >= 0, call
    nodes = {name[2:]: state.nodes[number] for name, number in state.walk() if number}
    return {name: (stat.S_IFMT(node.mode), len(node.data)) for name, node in nodes.items()}


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_workload_does_what_the_program_did(here, name):
    setup, script = PROGRAMS[name]
    (root := here / "root").mkdir()
    setup = f"cd root && ({setup}) && cp -a . ../before"
    options = ("--setup", setup, "--root", "root", "--workload", "w", "-o", "log")
    result = crashline("profile", *options, "--", "sh", "-c", f"cd root; {script}")
    assert result.status == 0 and "The program" not in result.out, result
    assert ("1 call on a file with no name" in result.out) == (name == "shell")
    before, after, modelled = tree_of(here / "before"), tree_of(root), tree_after("w")
    assert modelled.items() <= after.items()
    assert len(after.items() - before.items()) >= 1
    assert after.items() - before.items() <= modelled.items()

    if name != "shell":  # which appends to a file whose size the log does not show
        assert (
            crashline("profile", "--from", "log", "--root", "root", "--workload", "v").status == 0
        )
        assert tree_after("v") == modelled


@pytest.mark.parametrize("states", [8, pytest.param(128, marks=pytest.mark.soak)])
def test_the_campaign_of_applications_has_no_finding(here, states):
    result = crashline(
        "fs", "test", "--applications", "--max-states", states, "--report", "report.json"
    )
    assert result.status == 0 and result.report["workloads"] == 3, result
    assert states < 128 or result.report["bounded_workloads"] == ["sqlite-transaction"]


@pytest.mark.soak
def test_a_fault_shows_in_what_git_does(here):
    workload = bundled("fs/workloads/applications/git-commit.workload")
    result = crashline(
        "fs", "test", workload, "--fault", "rename-unlinks-target", "--html", "r.html"
    )
    assert result.status == 1, result
    assert "rename .git/refs/heads/main.lock .git/refs/heads/main" in Path("r.html").read_text()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"creat": 1}', "the nearest is create"),
        ('{"create": 1.5}', "whole number"),
        ('{"create": 0}', "no call has any weight"),
        ("[1]", "not an object"),
        ("create 3", "not JSON"),
    ],
)
def test_bad_weights(here, text, cause):
    Path("w").write_text(text)
    with pytest.raises(CrashlineError, match=cause):
        load_weights(Path("w"))
