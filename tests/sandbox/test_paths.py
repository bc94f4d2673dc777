"""Side files, hard-coded paths and fixed addresses."""

import os
import re
import secrets
from pathlib import Path

import pytest

from crashline.recording.recorder import record
from crashline.settings import Oracle, Target
from crashline.util.errors import CrashlineError
from support.harness import compile_program, crashline, line_of, new_pool, recorded, replayed


@pytest.mark.parametrize("case", ["side_mapped", "side_made_writable"])
def test_a_shared_file_is_refused_only_if_the_checker_uses_it(here, build, case):
    trace = recorded(build("foreign"), case)
    with pytest.raises(CrashlineError, match=f"{here}/side, .*--pool.*--volatile"):
        replayed(trace, f"{build('foreign')} check_with_side")
    assert replayed(trace, "cat {pool}").verdict == "pass"


def test_a_checker_that_leans_on_a_side_file_fails_once_it_is_volatile(here, build):
    trace = recorded(build("foreign"), "side_read_only")
    check = ["--check", f"{build('foreign')} check_with_side"]
    crashline("replay", trace, *check).refused(f"{here}/side", "--volatile")
    result = crashline("replay", trace, *check, "--volatile", "side")
    assert result.status == 1
    assert line_of("foreign", "/* only beside */") in result.findings[0]["sources"]
    assert Path("side").read_text() == "1"


@pytest.fixture
def shared_memory(monkeypatch):
    path = Path("/dev/shm", f"crashline-test-{secrets.token_hex(6)}")
    monkeypatch.setenv("SHM_NAME", f"/{path.name}")
    yield path
    path.unlink(missing_ok=True)


def test_a_volatile_file_is_absent_from_every_run_of_every_worker(here, build, shared_memory):
    program = build("foreign")
    trace = recorded(program, "side_mapped", volatile=(str(shared_memory),))
    assert replayed(trace, f"{program} check_with_side", search="lazy").verdict == "fail"
    for oracle, search in (
        (f"{program} check_side_is_new", "lazy"),
        (f"{build('foreign', '-static')} check_side_is_new", "eager"),
        (Oracle(check_lib=f"{build('foreign', '-shared', '-fPIC')}:check_side_is_new"), "eager"),
    ):
        report = replayed(trace, oracle, search=search, jobs=2)
        assert report.verdict == "pass" and report.states_checked > 3
    assert shared_memory.read_text() == "1"


def test_other_files_beside_a_volatile_one_are_the_real_ones(here, build):
    trace = recorded(build("foreign"), "side_mapped", volatile=("side",))
    Path("old").write_text("")
    replayed(trace, "cat {pool} >/dev/null && test ! -e side && echo >>old && echo >new")
    assert Path("old").read_text() and Path("new").exists()


def test_a_pool_cannot_be_volatile(here, build):
    with pytest.raises(CrashlineError, match="takes in the pool"):
        recorded(build("foreign"), "side_mapped", volatile=(str(here),))


@pytest.mark.parametrize(
    ("alias", "case", "verdict"),
    [
        ("/dev/dax0.0", "raw_unfenced", "fail"),
        ("/no-such-folder/pmem/pool", "raw_fenced", "pass"),
        ("precious", "raw_unfenced", "fail"),
    ],
)
def test_a_hard_coded_path_is_served_to_all_three(here, build, alias, case, verdict):
    program = build("foreign", "-static")
    Path("precious").write_text("mine")
    existed = os.path.lexists(alias)
    workload = (str(program), case, alias)
    setup = f"{program} raw_create {alias} && echo >made"
    record(Target("pool", workload, setup, aliases=(alias,)), here / "t")
    assert Path("pool").read_bytes()[0] == 1
    report = replayed(here / "t", f"{program} check_raw {alias} #{{pool}}", search="lazy")
    assert (report.verdict, report.search) == (verdict, "lazy")
    assert Path("precious").read_text() == "mine" and os.path.lexists(alias) == existed
    assert sorted(path.name for path in here.iterdir()) == ["made", "pool", "precious", "t"]


def test_a_machine_that_allows_no_mounts_is_refused(here):
    # A user namespace that maps no user can make no further one.
    command = ["--pool", new_pool(), "--as", "/dev/dax0.0", "-o", "t", "--", "true"]
    here.chmod(0o777)
    crashline("record", *command, prefix=["unshare", "--user"]).refused("--as", "user namespaces")


def test_the_users_own_preloaded_library_stays(here, build, monkeypatch):
    Path("own.c").write_text("int isatty(int fd) { return fd == 77; }\n")
    monkeypatch.setenv(
        "LD_PRELOAD", str(compile_program(here / "own.c", here / "own.so", "-shared"))
    )
    program, alias = build("foreign"), "/dev/dax0.0"
    workload = ("sh", "-c", f"test -t 77 && {program} raw_fenced {alias}")
    record(Target(new_pool(), workload, "test -t 77", aliases=(alias,)), here / "t")
    check = f"test -t 77 && {program} check_raw {alias} #{{pool}}"
    assert replayed(here / "t", check).verdict == "pass"


def test_a_sparse_pool_of_200_gib(here, build):
    program = build("foreign")
    trace = recorded(program, "far_apart", size=200 << 30, aliases=("/dev/dax0.0",))
    report = replayed(trace, f"{program} check_far_apart /dev/dax0.0 #{{pool}}", search="lazy")
    assert (report.verdict, report.search, report.exhaustive) == ("fail", "lazy", True)


@pytest.mark.parametrize(
    ("how", "address"),
    [
        ("hint", "0x2000000"),
        ("hint", "0x3000000000"),
        ("fixed", "0x10000000000"),
        ("noreplace", "0x7e0000000000"),
        ("reserved", "0x600000000000"),
    ],
)
def test_raw_pointers_hold_in_recording_and_replay(here, build, monkeypatch, how, address):
    monkeypatch.setenv("HOW", how)
    monkeypatch.setenv("ADDRESS", address)
    trace = recorded(build("foreign"), "store_pointer")
    assert int.from_bytes(Path("test.pool").read_bytes()[:8], "little") == int(address, 16) + 64
    report = replayed(trace, f"{build('foreign')} check_pointer", search="lazy")
    assert (report.verdict, report.search) == ("pass", "lazy")


@pytest.mark.parametrize(
    ("how", "address", "cause"),
    [
        ("hint", "0x58000000", "its own memory"),
        ("fixed", "0x58000000", "its own memory"),
        ("noreplace", "0x4000000", "the program's code"),
        ("fixed", "0x4000000", "the program's code"),
        ("reserved", "0x58000000", "when the program reserved it"),
    ],
)
def test_an_address_that_valgrind_cannot_give(here, build, monkeypatch, how, address, cause):
    monkeypatch.setenv("HOW", how)
    monkeypatch.setenv("ADDRESS", address)
    with pytest.raises(CrashlineError, match=f"{address}, which Valgrind cannot give: .*{cause}"):
        recorded(build("foreign"), "store_pointer")


def test_what_is_made_beside_a_path_whose_folder_is_missing_is_kept(here, build):
    program, alias = build("foreign"), "data/pmem/pool"
    setup = f"{program} raw_create {alias} && echo raw_fenced >data/pmem/case"
    workload = ("sh", "-c", f"{program} $(cat data/pmem/case) {alias} && echo done >data/log")
    record(Target("pool", workload, setup, aliases=(alias,)), here / "t")
    assert sorted(map(str, Path("data").rglob("*"))) == ["data/log", "data/pmem", "data/pmem/case"]


def test_a_link_that_is_replaced_beside_the_path_is_replaced_for_real(here, build):
    Path("link").symlink_to("elsewhere")
    workload = (str(build("foreign")), "raw_fenced", "{pool}")
    record(Target(new_pool(), workload, "rm link && echo new >link", aliases=("a",)), here / "t")
    assert Path("link").read_text() == "new\n" and not Path("link").is_symlink()


def test_a_file_that_cannot_reach_the_real_folder_is_kept(here, build):
    # The set-up's parent is outside the mounts, so this takes the name in the real folder.
    setup = "echo ours >made && echo theirs >/proc/$PPID/cwd/made"
    with pytest.raises(CrashlineError, match=f"{here}/made .* kept as") as refusal:
        record(Target(new_pool(), ("true",), setup, aliases=("alias",)), here / "t")
    assert Path(re.search(r"kept as (\S+)\.", str(refusal.value))[1]).read_text() == "ours\n"
    assert Path("made").read_text() == "theirs\n"


def test_a_placeholder_in_a_volatile_path_is_refused():
    with pytest.raises(CrashlineError, match="Write the path out"):
        assert Oracle(check="true", volatile=("{pool}.cache",)).volatile_paths
