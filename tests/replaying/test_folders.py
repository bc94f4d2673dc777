"""Names and sizes crash: D1 to D7, against their litmus table and a second model of them."""

import os
import re
import shlex
import shutil
import struct
import subprocess
from pathlib import Path

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from crashline.recording.recorder import record
from crashline.replaying.reproducing import reproduce
from crashline.settings import FsModel, Oracle, Target
from crashline.util.errors import CrashlineError
from support import tracefile
from support.brute_folders import Disk, all_folders
from support.harness import (
    CRASHLINE,
    ROOT,
    crashline,
    events_of,
    line_of,
    logged,
    merged_shards,
    replayed,
)
from support.strategies import seeded

COMMIT = ["write tmp new", "fsync tmp", "rename tmp old", "fsync ."]


@pytest.fixture(scope="session")
def calls(build):
    return str(build("file_calls"))


def new_folder():
    shutil.rmtree("f", ignore_errors=True)
    Path("f/d").mkdir(parents=True)
    Path("f/old").write_text("o")


def trace_of(calls, steps, pool="f", **target):
    new_folder()
    target = {"on_disk": True} | target
    record(Target(pool, (calls, "f", "do", *steps), **target), Path("t"))
    return Path("t")


def on_disk(trace, oracle, search="lazy", model="posix", **options):
    return replayed(trace, oracle, search, "disk", fs_model=FsModel(model), **options)


def folders_seen(calls, trace, model, domain="disk"):
    options = {"fs_model": FsModel(model), "max_states": 10**5}
    assert replayed(trace, f"{calls} {{pool}} log", "eager", domain, **options).exhaustive
    return {frozenset(line.split()) for line in logged()}


def litmus_rows():
    table = (ROOT / "spec/persistency.md").read_text().partition("| Calls |")[2]
    return re.findall(r"^\| (.+?) \| (.+?) \| (allowed|forbidden) \| (\w+) \|$", table, re.M)


def shows(folder, outcome):
    """`outcome` is like "a=x, no b"."""

    def holds(claim):
        paths = {word.partition("=")[0] for word in folder}
        if claim.startswith("no "):
            return claim[3:] not in paths
        return claim in folder | paths

    return all(map(holds, outcome.split(", ")))


@pytest.mark.parametrize(("steps", "outcome", "posix", "ordered"), litmus_rows())
def test_litmus(here, calls, steps, outcome, posix, ordered):
    trace = trace_of(calls, steps.split("; "))
    for model, verdict in (("posix", posix), ("ordered", ordered)):
        seen = folders_seen(calls, trace, model)
        assert any(shows(folder, outcome) for folder in seen) == (verdict == "allowed"), model
        assert seen == all_folders(steps.split("; "), model)


@pytest.mark.parametrize("model", ["posix", "ordered"])
def test_a_sync_does_not_cover_a_name_made_while_it_ran(here, calls, model):
    """D6. A change to a name is two events, and the sync is made to have begun before the last."""
    trace = trace_of(calls, ["create a", "create b", "fsync .", "write old x"])
    assert not any(shows(each, "old=x, no b") for each in folders_seen(calls, trace, model))
    (sync,) = events_of(trace, tracefile.SYNC)
    overlapping = sync.payload[:8] + struct.pack("<Q", 2) + sync.payload[16:]
    chunks = tracefile.unpack(trace.read_bytes())
    edited = [
        (tag, raw.replace(sync.payload, overlapping) if tag == b"EVNT" else raw)
        for tag, raw in chunks
    ]
    trace.write_bytes(tracefile.pack(edited, version=2))
    seen = folders_seen(calls, trace, model)
    assert any(shows(each, "old=x, no b") for each in seen)
    assert not any(shows(each, "old=x, no a") for each in seen)


def test_a_trace_is_not_kept_in_the_pool(here, calls, tmp_path_factory):
    (here / "f").mkdir()
    elsewhere = tmp_path_factory.mktemp("temporary")
    command = [CRASHLINE, "run", "--pool", ".", "--domain", "disk", "--search", "eager"]
    command += [
        "--check",
        "test -e {pool}/a -o ! -e {pool}/b",
        "--",
        calls,
        ".",
        "do",
        "create a",
        "create b",
    ]
    done = subprocess.run(command, cwd="f", env=os.environ | {"TMPDIR": str(elsewhere)})
    assert done.returncode == 1
    assert sorted(path.name for path in Path("f").iterdir()) == ["a", "b"] and list(
        elsewhere.glob("crashline-*.trace")
    )


@st.composite
def programs(draw):
    disk, steps = Disk("posix"), []
    for _ in range(draw(st.integers(3, 5))):
        paths = ["old", "a", "d/a"]
        files = [path for path in paths if disk.find(path) is not None]
        choices = [f"{verb} {path} xy" for verb in ("append", "write") for path in paths]
        choices += [f"fsync {path}" for path in (*files, ".", "d")] + ["syncfs", "create old"]
        for file in files:
            choices += [f"remove {file}", f"truncate {file} 0", f"truncate {file} 1"]
            choices += [f"rename {file} {path}" for path in paths if path != file]
            choices += [f"link {file} {path}" for path in paths if path not in files]
            choices += [f"exchange {file} {path}" for path in files if path < file]
        steps.append(draw(st.sampled_from(choices)))
        disk.call(steps[-1])
    return [*steps, "mkdir end"]


def check_against_second_model(calls, steps):
    trace = trace_of(calls, steps)
    for model in ("posix", "ordered"):
        expected = all_folders(steps, model)
        assert folders_seen(calls, trace, model) == expected, model
    assert on_disk(trace, f"{calls} {{pool}} log", max_states=10**5).exhaustive
    assert {frozenset(line.split()) for line in logged()} == all_folders(steps, "posix")
    # What follows reads must come to every content of the one file that it reads.
    report = on_disk(trace, f"{calls} {{pool}} log old")
    contents = {
        next((word[4:] for word in folder if word.startswith("old=")), "-")
        for folder in all_folders(steps, "posix")
    }
    assert report.exhaustive and set(logged()) == contents


@pytest.mark.soak
@pytest.mark.parametrize(
    "steps",
    [
        "write d/a x; rename d e; mkdir d; rename old d/a; fsync d; remove e/a; remove e",
        "mkdir e; write e/a x; exchange d e; fsync d/a; rename d e/d; fsync e",
        "link old d/a; append d/a x; create old; fsync d; write old yy; remove old",
        "rename old a; create old; rename a d/a; fsync d; rename old a",
    ],
)
def test_folders_that_move_and_files_with_two_names(here, calls, steps):
    check_against_second_model(calls, ["append old z", *steps.split("; ")])


@settings(seeded(4), phases=[Phase.generate])  # shrinking would record hundreds of programs
@given(programs())
def test_the_folders_are_those_of_the_rules(here, calls, steps):
    check_against_second_model(calls, ["append old z", *steps[:-1]])


@pytest.mark.soak
@settings(seeded(300), phases=[Phase.generate])
@given(programs())
def test_the_folders_are_those_of_the_rules_at_length(here, calls, steps):
    check_against_second_model(calls, ["append old z", *steps])


def commit_trace(calls, left_out, pool):
    return trace_of(calls, ["begin", *(s for s in COMMIT if s != left_out), "end"], pool)


def observer(calls, pool):
    return Oracle(observe="cat {pool}/old" if pool == "f" else "cat {pool}")


@pytest.mark.parametrize("pool", ["f", "f/old"])
def test_a_commit_by_rename_needs_each_of_its_syncs(here, calls, pool):
    report = on_disk(commit_trace(calls, None, pool), observer(calls, pool))
    assert (report.verdict, report.exhaustive, report.fs_model) == ("pass", True, "posix")

    trace = commit_trace(calls, "fsync tmp", pool)
    finding = on_disk(trace, observer(calls, pool)).findings[0]
    assert line_of("file_calls", "the write") in finding.sources
    assert re.search(r"lost while the later rename .*to f/old .*Sync .* between", finding.summary)
    (written,) = reproduce(trace, finding.id, here / "crash")
    assert (written / "old" if pool == "f" else written).read_bytes() in (b"", bytes(3))

    (finding,) = on_disk(commit_trace(calls, "fsync .", pool), observer(calls, pool)).findings
    assert finding.kind == "not-durable" and "Sync the folder f after it" in finding.summary
    assert finding.sources == [line_of("file_calls", "the rename")]


def test_a_finding_says_whether_a_journalling_file_system_has_it(here, calls):
    for left_out, is_also_ordered in (("fsync tmp", False), ("fsync .", True)):
        findings = on_disk(commit_trace(calls, left_out, "f"), observer(calls, "f")).findings
        assert {finding.also_ordered for finding in findings} == {is_also_ordered}


def test_a_size_is_not_durable_before_a_sync(here, calls):
    check = f"{calls} f holds old o o__ x__"
    bug = on_disk(
        trace_of(calls, ["truncate old 3", "write old x", "fsync old"], "f/old"), check + " #{pool}"
    )
    assert "the new size of f/old" in bug.findings[0].summary.lower()
    fixed = trace_of(calls, ["truncate old 3", "fsync old", "write old x", "fsync old"], "f/old")
    assert on_disk(fixed, check + " #{pool}").exhaustive


def test_only_the_names_that_a_run_looks_up_are_varied(here, calls):
    trace = trace_of(calls, [*(f"write n{number} x" for number in range(40)), *COMMIT])
    check = f"{calls} {{pool}} holds old o new"
    report = on_disk(trace, check)
    assert (report.verdict, report.exhaustive) == ("pass", True)
    assert int(report.states_total) > 2**100 and report.states_checked < 100


def test_shards_add_up(here, calls):
    trace = commit_trace(calls, "fsync tmp", "f")
    whole = replayed(trace, f"{calls} {{pool}} holds old o new", domain="disk")
    merged = merged_shards(trace, f"{calls} {{pool}} holds old o new", 3, domain="disk")
    assert merged.verdict == "fail" and merged.states_total == whole.states_total


def test_on_persistent_memory_names_and_sizes_are_durable_at_once(here, calls):
    trace = trace_of(
        calls, ["truncate old 0", "truncate old 2", "store old x", "rename old a"], on_disk=False
    )
    expected = ["old=o", "old=", "old=__", "old=x_", "a=__", "a=x_"]
    assert folders_seen(calls, trace, "posix", "adr") == {frozenset({"d/", e}) for e in expected}


def test_other_ways_to_make_a_file_are_followed(here, calls):
    steps = ["tmpfile a x", "symlink a l", "fsync .", "append_dsync a y", "chmod a 400", "mkdir e"]
    trace = trace_of(calls, steps)
    seen = folders_seen(calls, trace, "posix")
    assert {"a=xy", "l->a", "e/"} < max(seen, key=len) and not any(
        shows(f, "a=x, e/") for f in seen
    )
    (finding,) = on_disk(trace, "test ! -d {pool}/e").findings
    reproduce(trace, finding.id, here / "crash")
    assert (here / "crash/a").stat().st_mode & 0o777 == 0o400


VANDALS = [
    "rm -r d; ln -s {outside} d",
    "mv d {outside}/../moved-$$; ln -s {outside} d",
    "rm -f old d/a; ln -s {outside}/a old; ln -s {outside}/a d/a",
    "ln kept x; echo more >>x; rm x",
    "echo more >>kept; chmod 0 kept d .; mkdir -p new/er",
    "cd ..; rm -rf f; ln -s {outside} f",
]


@pytest.mark.parametrize("damage", VANDALS)
def test_what_a_run_does_to_its_folder_reaches_no_other_run_and_nothing_outside(
    here, calls, damage
):
    (outside := here / "outside").mkdir()
    (outside / "a").write_text("mine")
    new_folder()
    Path("f/kept").write_text("k")
    Path("f/out").symlink_to(outside)
    steps = ["write d/a x", "write old y", "remove out"]
    record(Target("f", (calls, "f", "do", *steps), on_disk=True), Path("t"))
    expected = folders_seen(calls, Path("t"), "posix")

    script = damage.format(outside=shlex.quote(str(outside)))
    check = f"{calls} {{pool}} log; cd {{pool}}; ({script}) 2>/dev/null; true"
    assert on_disk(Path("t"), check, "eager").exhaustive
    assert {frozenset(line.split()) for line in logged()} == expected
    assert [(path.name, path.read_text()) for path in outside.iterdir()] == [("a", "mine")]


def run(*arguments, setup="rm -rf f; mkdir f; echo o >f/old", check="cat f/old #{pool}"):
    options = ["--domain", "disk", "-j", "1", "--pool", "f", "--setup", setup, "--check", check]
    return crashline("run", *options, *arguments)


def test_the_folder_is_at_its_own_path_for_any_process(here):
    script = "cd f && echo new >tmp && mv tmp old"
    result = run("-o", "t", "--", "sh", "-c", script, check="grep -q . f/old #{pool}")
    assert result.status == 1 and "rename of f/tmp to f/old" in result.out
    assert Path("f/old").read_text() == "new\n"
    shutil.rmtree("f")
    assert crashline("replay", "t", "--check", "grep -q . f/old #{pool}").status == 1
    assert not os.path.lexists("f")

    assert crashline("repro", "t", result.findings[0]["id"], "-o", "crash").status == 0
    crashline("repro", "t", result.findings[0]["id"], "-o", "crash").refused("crash: it exists")
    assert "rename of f/tmp to f/old" in crashline("show", "t").out


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["--", "mv", "beside", "f/old"], "moved or linked `old` into a pool from outside"),
        (["--", "mv", "f", "g"], "moves or removes the folder"),
        (["-o", "f/t", "--", "true"], "the trace f/t is in the pool"),
        (["--pool", "f/old", "--", "true"], "f/old is in the pool"),
        (["--volatile", "f/lock", "--", "true"], "f/lock is in the pool"),
        (["--crash", "process", "--", "true"], "cannot follow the folder"),
    ],
)
def test_what_cannot_be_followed_is_refused(here, arguments, phrase):
    new_folder()
    Path("beside").write_text("unrecorded")
    run(*arguments).refused(phrase)


def test_each_schedule_starts_from_the_folder_that_the_set_up_left(here, calls):
    result = run("--schedules", "2", "--", calls, "f", "do", "mkdir e", "append old x", "fsync old")
    assert (result.status, result.report["schedules"]) == (0, 2)
    assert Path("f/old").read_text() == "o\nx"


@pytest.mark.parametrize(
    ("left_out", "kinds"),
    [
        (None, set()),
        ("fsync .", {"unsynced-name"}),
        ("fsync tmp", {"renamed-before-sync", "missing-flush"}),
    ],
)
def test_lint_names_each_missing_sync(here, calls, left_out, kinds):
    steps = [*(s for s in COMMIT if s != left_out), "write scratch x", "remove scratch"]
    new_folder()
    options = ["--domain", "disk", "--pool", "f", "--report", "report.json"]
    result = crashline("lint", *options, "--", calls, "f", "do", *steps)
    assert (result.status, {finding["kind"] for finding in result.findings}) == (bool(kinds), kinds)


@pytest.mark.soak
def test_a_recovery_that_writes_is_crashed_and_one_that_renames_is_refused(here, calls):
    trace = trace_of(calls, ["write a xx", "fsync a", "fsync ."])
    ours = f"{calls} {{pool}}"
    check = f"{ours} holds a - '' __ xx && {ours} holds old o y && {ours} do"
    (finding,) = on_disk(trace, f"{check} 'write old z' 'write old y'", depth=2).findings
    assert "during recovery" in finding.summary
    reproduce(trace, finding.id, here / "crash")
    assert (here / "crash/old").read_text() == "z"
    with pytest.raises(CrashlineError, match="--depth cannot crash"):
        on_disk(trace, f"{check} 'create b'", depth=2)


@pytest.mark.soak
def test_then_gets_the_folder_as_recovery_left_it(here, calls):
    trace = trace_of(calls, COMMIT)
    ours = f"{calls} {{pool}}"
    mark = f"{ours} holds old o new && {ours} do 'create mark'"
    oracle = Oracle(check=mark, then=f"{ours} holds mark ''")
    assert on_disk(trace, oracle).verdict == "pass"
    oracle = Oracle(check=mark, then=f"{ours} holds tmp - new")
    assert "f/tmp" in on_disk(trace, oracle).findings[0].summary


def test_the_gate_checks_a_folder(here, calls):
    trace_of(calls, ["write tmp new", "rename tmp old", "fsync ."])
    check = f'kind = "replay"\ntrace = "t"\ncheck = "{calls} {{pool}} holds old o new"'
    posix = f'[checks.posix]\n{check}\nexpect = "fail"\n'
    Path("crashline.toml").write_text(f'{posix}[checks.ordered]\n{check}\nfs-model = "ordered"\n')
    result = crashline("gate")
    assert result.status == 0, result


def run_shell(setup, script, check, *options, **more):
    target = ["--domain", "disk", "--pool", "f", "--setup", f"rm -rf f; mkdir f; {setup}"]
    command = [*target, "--search", "eager", "--check", check, *options, "--", "sh", "-ec", script]
    return crashline("run", *command, **more)


def test_each_schedule_starts_with_the_set_ups_links_and_follows_no_new_one(here):
    setup = "mkdir f/d outside; echo x | tee f/d/x outside/x >f/a; ln f/a f/b"
    script = "echo y >>f/a; stat -c '%h %s' f/b; rm -r f/d; ln -s ../outside f/d; /bin/true & wait"
    result = run_shell(setup, script, "ls {pool}", "--schedules", 2)
    assert result.status == 0 and result.out.count("2 4") == 2, result
    assert Path("outside/x").read_text() == "x\n"


def test_an_absolute_link_into_the_folder_never_leads_to_the_real_one(here):
    setup = f"mkdir f/v; echo old >f/v/toc; ln -s {here}/f/v f/current"
    case = (setup, "echo new >f/v/tmp; mv f/v/tmp f/v/toc", "grep -q . {pool}/current/toc")
    (finding,) = run_shell(*case, "-o", "t").findings
    reproduce(Path("t"), finding["id"], Path("image"))
    assert Path("image/current/toc").read_text().strip("\0") == ""
    run_shell(*case, prefix=["unshare", "--user"]).refused("symbolic link", "user namespaces")


def test_a_mode_that_an_access_control_list_sets_is_in_the_image(here):
    setup = "echo >source; chmod 755 source; cp -p source f/s"
    script = "cp -p source f/tmp; sync f/tmp; mv f/tmp f/s; sync f"
    assert run_shell(setup, script, "cat {pool}/s; stat -c %a {pool}/s | grep -q 755").status == 0
