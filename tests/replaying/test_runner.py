"""How the oracle is run: isolated from other runs, and never passed by mistake."""

import pytest

from crashline.settings import Oracle
from support import tracefile as tf
from support.harness import crashline, logged, processes_mentioning, recorded, replayed

SEARCHES = pytest.mark.parametrize("search", ["lazy", "eager"])


@pytest.fixture
def buggy(here):
    """Four states, of which the flag without its payload is wrong."""
    return tf.write(here / "buggy.trace", bytes(3 * 4096), [tf.store(64, 1), tf.store(0, 1)])


@pytest.fixture
def correct(here):
    events = [tf.store(64, 1), *tf.persist(64), tf.store(0, 1)]
    return tf.write(here / "correct.trace", bytes(3 * 4096), events)


@pytest.fixture
def checker(build):
    return build("checker")


def test_start_up_runs_once_under_the_fork_server(correct, checker, monkeypatch):
    monkeypatch.setenv("STARTUP", "nothing")
    report = replayed(correct, f"{checker} mapped")
    assert (report.runner, report.states_checked, logged()) == ("fork server", 3, ["start-up"])


def test_start_up_runs_once_more_for_the_fork_server_in_valgrind(correct, checker, monkeypatch):
    monkeypatch.setenv("STARTUP", "nothing")
    report = replayed(correct, f"{checker} mapped", "lazy")
    assert report.states_checked > 2 and logged() == ["start-up"] * 2


@SEARCHES
@pytest.mark.parametrize("job", ["copy", "thread", "descriptor"])
def test_a_start_up_that_forks_would_share_is_run_afresh(
    buggy, correct, checker, monkeypatch, job, search
):
    monkeypatch.setenv("STARTUP", job)
    report = replayed(correct, f"{checker} mapped", search)
    assert (report.verdict, report.runner, report.search) == ("pass", "spawn", search)
    assert replayed(buggy, f"{checker} mapped", search).verdict == "fail"


def test_scripts_and_static_programs_are_spawned(here, buggy, correct, checker, build):
    script = here / "check it"
    script.write_text(f'#!/usr/bin/env bash\nexec {checker} mapped "$1"\n')
    script.chmod(0o755)
    for command in ("'./check it'", f"{build('checker', '-static')} mapped"):
        assert replayed(correct, command).runner == "spawn"
        for search in ("eager", "lazy"):
            assert replayed(correct, command, search).verdict == "pass"
            assert replayed(buggy, command, search).verdict == "fail"


@SEARCHES
@pytest.mark.parametrize("flags", [(), ("-static",)])
def test_nothing_that_recovery_does_reaches_another_state(buggy, build, flags, search):
    report = replayed(buggy, f"{build('checker', *flags)} vandal", search)
    assert (report.verdict, report.states_covered) == ("pass", "4")


@SEARCHES
def test_the_processes_of_one_run_see_each_others_writes(correct, search):
    command = "! grep -q healed {pool} && printf healed 1<>{pool} && grep -q healed {pool}"
    assert replayed(correct, command, search).verdict == "pass"


@SEARCHES
@pytest.mark.parametrize("flags", [(), ("-static",)])
def test_the_pools_own_path_leads_to_the_crash_image(here, build, flags, search):
    trace = recorded(build("litmus", "-DPROGRAM=Y = 1; X = 1", '-DWB=""'))
    final = (here / "test.pool").read_bytes()
    (finding,) = replayed(trace, f"{build('checker', *flags)} hard_coded", search).findings
    assert finding.output == "flag without payload"
    assert (here / "test.pool").read_bytes() == final


def test_that_path_works_where_the_pool_is_absent(here, buggy, correct, checker):
    for command in (f"{checker} mapped test.pool #", f"{checker} mapped /nowhere/test.pool #"):
        assert replayed(buggy, command).verdict == "fail"
        assert replayed(correct, command).verdict == "pass"


@SEARCHES
def test_map_sync_is_granted_on_the_image(correct, checker, search):
    assert replayed(correct, f"{checker} with_sync", search).verdict == "pass"


@SEARCHES
def test_a_checker_that_dies_is_a_finding(buggy, checker, search):
    (finding,) = replayed(buggy, f"{checker} aborts", search).findings
    assert (finding.kind, finding.outcome) == ("check-failed", "was killed by SIGABRT")


@SEARCHES
def test_a_checker_that_hangs_is_a_finding_and_is_ended(here, buggy, checker, search):
    (finding,) = replayed(buggy, f"{checker} hangs {{pool}} {here}", search, timeout=2).findings
    assert (finding.kind, finding.output) == ("check-hung", "flag without payload")
    assert not processes_mentioning(str(here))


def test_many_hangs_stop_the_search(here):
    trace = tf.write(here / "t.trace", bytes(4096), [tf.store(64 * n, 1) for n in range(8)])
    report = replayed(trace, "cat {pool}; sleep 100", timeout=0.3, jobs=2)
    assert [finding.kind for finding in report.findings] == ["check-hung"]
    assert not report.exhaustive and report.states_checked < 20


def test_what_a_checker_leaves_running_is_ended_before_the_next_run(here, correct):
    straggler = f"setsid sh -c 'while :; do printf x 1<>{{pool}}; done' {here} &"
    assert replayed(correct, f"! grep -q x {{pool}} || exit 1; {straggler}").verdict == "pass"
    assert not processes_mentioning(str(here))


def test_a_checker_that_floods_its_output_is_cut_short(buggy, checker):
    flood = f"head -c 30000000 /dev/zero | tr '\\0' x; {checker} mapped"
    (finding,) = replayed(buggy, flood).findings
    assert len(finding.output) < 5000


@SEARCHES
def test_each_run_gets_the_oracles_input_afresh(here, correct, search):
    (here / "input").write_bytes(b"\xef\xbb\xbfone\r\n")
    command = "cmp - input <&0 && cat {pool}"
    assert replayed(correct, Oracle(check=command, stdin=here / "input"), search).verdict == "pass"


def test_without_that_a_checker_gets_no_input(correct):
    result = crashline("replay", correct, "--check", "cat {pool} && ! read line", input="one\n")
    assert result.status == 0


@pytest.mark.parametrize(
    ("function", "runner"),
    [
        ("published", "in process"),
        ("published_as_256", "in process"),
        ("remembers_in_a_global", "in process"),
        ("remembers_on_the_heap", "in process"),
        ("remembers_in_a_descriptor", "in process"),
        ("remembers_in_a_mapping", "fork server"),
        ("remembers_in_the_kernel", "fork server"),
        ("crashes", "in process"),
        ("hangs", "in process"),
    ],
)
def test_a_function_skips_the_fork_only_where_that_is_safe(
    buggy, correct, checks, function, runner
):
    oracle = Oracle(check_lib=f"{checks}:{function}")
    report = replayed(correct, oracle)
    assert (report.verdict, report.runner) == ("pass", runner)
    for search in ("eager", "lazy"):
        (finding,) = replayed(buggy, oracle, search, timeout=2).findings
        assert finding.kind == ("check-hung" if function == "hangs" else "check-failed")
