"""The distribution's SQLite and Git, as docs/folders.md checks them."""

import subprocess

import pytest

from support.harness import crashline

DISK = ["--domain", "disk", "--pool", "data", "-j", "1", "-o", "trace"]
QUERY = "sqlite3 {pool}/db 'pragma integrity_check' 'select n from t'"
OPERATIONS = [f"--op-function=sqlite3_{name}" for name in ("prepare_v2", "step", "close")]


def sqlite(mode, synchronous, *options):
    setup = f"mkdir data; sqlite3 data/db 'pragma journal_mode={mode}' 'create table t(n)'"
    statements = [
        f"pragma synchronous={synchronous}",
        *(f"insert into t values({n})" for n in "12"),
    ]
    oracle = [*OPERATIONS, "--observe", QUERY, *options]
    return crashline(
        "run", *DISK, "--setup", setup, *oracle, "--", "sqlite3", "data/db", *statements
    )


def soak(*values):
    return pytest.param(*values, marks=pytest.mark.soak)


@pytest.mark.parametrize(
    ("mode", "synchronous", "kinds"),
    [
        ("delete", "extra", set()),
        soak("wal", "full", set()),
        soak("delete", "normal", {"not-durable"}),
        soak("delete", "full", {"not-durable"}),
        ("wal", "normal", {"not-durable"}),
    ],
)
def test_sqlite_loses_only_what_its_manual_says(here, mode, synchronous, kinds):
    result = sqlite(mode, synchronous, "--search", "eager", "--level", "points")
    assert (result.status, {finding["kind"] for finding in result.findings}) == (bool(kinds), kinds)


@pytest.mark.soak
@pytest.mark.parametrize("mode", ["delete", "wal"])
def test_sqlite_fails_without_syncs(here, mode):
    assert sqlite(mode, "off", "--search", "eager", "--level", "points").status == 1


FSCK = "git -C {pool} fsck --full && git -C {pool} log --stat"


@pytest.mark.soak
@pytest.mark.parametrize(
    ("fsync", "model", "fails"), [("none", "posix", 1), ("all", "posix", 1), ("all", "ordered", 0)]
)
def test_git_can_be_left_with_a_reference_to_nothing(here, fsync, model, fails):
    git = f"git -C data -c user.name=a -c user.email=a@example.org -c core.fsync={fsync}"
    setup = f"git init -q data; {git} commit -q --allow-empty -m first; echo text >data/file"
    options = ["--setup", setup, "--check", FSCK, "--fs-model", model, "--search", "eager"]
    script = f"{git} add file && {git} commit -qm second"
    result = crashline("run", *DISK, *options, "--level", "points", "--", "sh", "-c", script)
    assert result.status == fails
    for number, finding in enumerate(result.findings):
        assert crashline("repro", "trace", finding["id"], "-o", f"crash-{number}").status == 0
        assert subprocess.run(["sh", "-c", FSCK.format(pool=f"crash-{number}")]).returncode != 0
