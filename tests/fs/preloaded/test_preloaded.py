"""`fs test --preload`, with libsimurghfs as the user's file system."""

import subprocess
from pathlib import Path

import pytest

from crashline.fs.campaign.driver import seeded
from crashline.fs.external import synced
from crashline.fs.library import installed
from crashline.fs.posix.reference import State, step
from crashline.fs.posix.trees import tree_of
from crashline.fs.posix.workload import parse
from support.harness import CRASHLINE, crashline

MKFS = f"{CRASHLINE} fs mkfs {{pool}} --size 1M"
RENAME = "setup create a\nsetup fsync .\nrename a b\nfsync .\n"
APPEND = "setup create a\nsetup fsync .\nappend a 1021\nfsync a\n"


def campaign(contract, *workloads, fault=None, library=None, options=("--mkfs", MKFS)):
    files = [Path(f"{number}.txt") for number in range(len(workloads))]
    for path, text in zip(files, workloads, strict=True):
        path.write_text(text)
    library = library or installed(f"lib/libsimurghfs-preload{'-steps' if fault else ''}.so")
    pool = Path("my pool").absolute()
    settings = {"SIMURGH_POOL": str(pool), "SIMURGH_AT": "/pmfs", "SIMURGH_FAULT": fault or ""}
    preloading = ["--preload", library, "--at", "/pmfs", "--pool", pool, "--contract", contract]
    return crashline(
        "fs", "test", *files, *preloading, *options, "--report", "report.json", env=settings
    )


def test_the_real_library_passes_and_the_pool_is_as_it_was(here):
    subprocess.run([CRASHLINE, "fs", "mkfs", "my pool", "--size", "1M"], check=True)
    before = Path("my pool").read_bytes()
    mixed = "mkdir d\ncreate d/a\nappend d/a 100\nlink d/a b\nchmod b 600\nsymlink b s\nunlink c\n"
    Path("victim").write_text("mine")
    escape = f"symlink ..{here}/victim s\ntruncate s 0\n"
    result = campaign("atomic", RENAME, mixed, "create a\nchown a 1 1\n", escape, options=())
    assert Path("victim").read_text() == "mine"
    assert result.report["left_out_workloads"] == ["2.txt", "3.txt"]
    assert result.status == 0, result
    assert (result.report["workloads"], result.report["exhaustive"]) == (2, True)
    assert "Left out: 1 workload with chown" in result.out
    assert Path("my pool").read_bytes() == before


def test_a_rename_that_is_not_atomic_breaks_only_the_contract_atomic(here):
    caught = campaign("atomic", RENAME, fault="rename-clears-first")
    assert caught.status == 1, caught
    assert [(f["kind"], f["workload"]) for f in caught.findings] == [
        ("not-atomic", "setup create a\nrename a b\n")
    ]
    assert caught.findings[0]["sources"][0].split(":")[0].endswith(".c")
    assert campaign("fsync", RENAME, fault="rename-clears-first").status == 0
    assert not Path("my pool").exists()


def test_synced_data_that_is_lost_breaks_the_contract_fsync(here):
    assert campaign("fsync", APPEND).status == 0
    caught = campaign("fsync", APPEND, fault="copy-leaves-ends")
    assert caught.status == 1 and "was synced as" in caught.findings[0]["diff"], caught


def test_calls_that_are_not_offered_are_listed(here, monkeypatch):
    Path("lacking.c").write_text("#include <errno.h>\nint link() { errno = EPERM; return -1; }\n")
    subprocess.run(["cc", "-shared", "-fPIC", "lacking.c", "-o", "lacking.so"], check=True)
    monkeypatch.setenv("LD_PRELOAD", str(here / "lacking.so"))
    result = campaign("atomic", "create a\n", "create a\nlink a b\n")
    assert (result.status, result.report["workloads"]) == (0, 1)
    assert result.report["warnings"] == [
        "Left out: 1 workload with link, as `link f g` gives EPERM."
    ]
    campaign("atomic", "create a\n", library="lacking.so").refused("listed at /pmfs")


def layered(name, source):
    """A library of that source, which stands before libsimurghfs's own."""
    compiler = ["cc", "-w", "-shared", "-fPIC", "-xc", "-", "-o"]
    subprocess.run([*compiler, "first.so"], input=source, text=True, check=True)
    parts = (Path("first.so").absolute(), installed("lib/libsimurghfs-preload.so"))
    filters = [f"-Wl,--auxiliary={part}" for part in parts]
    subprocess.run([*compiler, name, *filters], input=b"", check=True)
    return Path(name).absolute()


NOISY = """
#include <stdio.h>
#include <unistd.h>
__attribute__((constructor)) static void hello(void) { dprintf(1, "pid %d\\n", getpid()); }
__attribute__((destructor)) static void goodbye(void) { puts("unmounted"); }
"""
NEEDS_SHARED_FILE = """
#include <unistd.h>
__attribute__((constructor)) void attach(void) { if (access("state/shared", R_OK)) _exit(9); }
"""


def without(*functions):
    return "#include <errno.h>\n" + "".join(
        f"int {function}() {{ errno = ENOENT; return -1; }}\n" for function in functions
    )


def test_a_library_may_print_lack_stat_and_need_its_shared_file_made(here):
    library = layered("habits", NOISY + NEEDS_SHARED_FILE + without("stat", "lstat"))
    shared = ["--volatile", here / "state" / "shared", "--recover", "touch state/shared"]
    Path("state").mkdir()
    options = ["--mkfs", MKFS, *shared, "--search", "eager"]
    result = campaign("atomic", "setup create a\nrename a b\n", library=library, options=options)
    assert result.status == 0 and result.report["workloads"] == 1, result


def test_a_library_whose_files_cannot_be_listed_is_refused(here):
    library = layered("blind", without("stat", "lstat", "__xstat", "__lxstat"))
    campaign("atomic", RENAME, library=library).refused("stat of '/pmfs/f' fails")


def test_the_users_commands_run_on_each_image(here):
    is_no_image = f"[ {{pool}} = '{here}/my pool' ]"
    commands = ["--recover", "echo {pool} >> recovered", "--fsck", is_no_image]
    options = ["--mkfs", MKFS, *commands, "--search", "eager", "--max-states", "4", "-j1"]
    result = campaign("atomic", "create a\n", options=options)
    assert result.status == 1 and result.findings[0]["kind"] == "check-failed", result
    assert len(set(Path("recovered").read_text().splitlines())) > 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((), "there is no pool"),
        (("--mkfs", "false"), "--mkfs failed"),
        (("--mkfs", MKFS, "--fsck", "false"), "with no crash"),
        (("--at", "/usr"), "exists on the host"),
    ],
)
def test_bad_input_is_refused(here, options, message):
    campaign("atomic", "create a\n", options=options).refused(message)


def states(text):
    state, steps = State(), []
    for call, seed in seeded(parse(text.replace(";", "\n"), "w").calls):
        state = step(state, call, seed)[1]
        steps.append((call, state))
    return steps


@pytest.mark.parametrize(
    ("done", "recovered", "is_allowed"),
    [
        ("create a; append a 9", "", True),
        ("create a; append a 9; fsync a", "", True),
        ("create a; append a 9; fsync .", "", False),
        ("create a; append a 9; fsync .", "create a; truncate a 5", True),
        ("create a; append a 9; fsync .", "create a; truncate a 10", False),
        ("create a; append a 9; fsync .; fsync a", "create a; append a 9", True),
        ("create a; append a 9; fsync .; fsync a", "create a; append a 8", False),
        ("create a; append a 9; fsync .; fsync a", "create a; truncate a 9", False),
        (
            "create a; append a 9; fsync .; fsync a; write a 0 4",
            "create a; append a 9; punch a 0 4",
            True,
        ),
        (
            "create a; append a 9; fsync .; fsync a; write a 0 4",
            "create a; append a 9; punch a 0 5",
            False,
        ),
        ("create a; fsync .; unlink a", "create a", True),
        ("create a; fsync .; unlink a; fsync .", "create a", False),
        ("create a; fsync .", "mkdir a", False),
        ("mkdir d; create d/a; fsync d; fsync .", "mkdir d", False),
        ("create a; append a 9; fsync a; create b; fsync .; rename a b", "create b", True),
        ("create a; append a 9; fsync a; create b; rename a b; fsync .", "create b", False),
    ],
)
def test_what_the_contract_fsync_allows(done, recovered, is_allowed):
    *_, versions = synced.histories(states(done))
    tree = tree_of(states(recovered)[-1][1] if recovered else State())
    assert (synced.objection(tree, versions) is None) == is_allowed


@pytest.mark.soak
@pytest.mark.parametrize("contract", ["atomic", "fsync"])
def test_every_single_operation(here, contract):
    result = campaign(contract)
    assert result.status == 0 and result.report["workloads"] > 80, result
