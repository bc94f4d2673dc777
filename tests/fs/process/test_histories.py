"""The checker of concurrent calls, on histories that are written out."""

import errno
from dataclasses import replace

import pytest

from crashline.fs.posix.reference import State, pattern, step
from crashline.fs.posix.trees import tree_of
from crashline.fs.posix.workload import parse
from crashline.fs.process.histories import HistoryChecker
from crashline.fs.process.process_plan import ProcessPlan
from crashline.fs.process.step_scheduler import LogEntry
from crashline.fs.process.violations import history_of, rival_helpers


def follow(workload, history, *, power_fails=False):
    """In a history `1` is that process's next call, and `1=RESULT` its return."""
    plan = ProcessPlan(parse(workload.replace(";", "\n"), "test"))
    log, state = [], State()
    for number, (call, seed) in enumerate(plan.calls_of[0]):
        result, state = step(state, call, seed)
        log += [LogEntry("call", (0, number)), LogEntry("return", (0, number, result))]
    made = dict.fromkeys(plan.processes, -1)
    for word in history.split():
        process, result = int(word[0]), word[2:]
        made[process] += not result
        value = (-getattr(errno, result) if result.isalpha() else int(result),) if result else ()
        log.append(LogEntry("return" if result else "call", (process, made[process], *value)))
    checker = HistoryChecker(plan, power_fails=power_fails)
    return checker, checker.follow(history_of(log))[-1]


def tree(calls):
    state = State()
    plan = ProcessPlan(parse(f"setup {calls};1: stat a".replace(";", "\n"), ""))
    for call, seed in plan.calls_of[0]:
        state = step(state, call, seed)[1]
    return tree_of(state)


RIVALS = "1: create a;2: create a"
RENAME = "setup create a;1: rename a b;2: stat a;2: stat b"
BACKWARDS = "setup create a;1: rename a b;2: stat b;2: stat a"
MOVED_PATH = "setup mkdir D;1: create D/a;2: rename D E;2: stat E/a"


@pytest.mark.parametrize(
    ("workload", "allowed", "forbidden"),
    [
        (RIVALS, "1 2 1=EEXIST 2=0", "1 2 1=0 2=0"),
        (RIVALS, "1 1=0 2 2=EEXIST", "1 1=EEXIST 2 2=0"),
        (RENAME, "1 2 2=1 2 2=1 1=0", "1 2 2=ENOENT 2 2=ENOENT 1=0"),
        (RENAME, "1 2 2=1 2 2=ENOENT", "1 1=0 2 2=1"),
        (BACKWARDS, "1 2 2=ENOENT 2 2=ENOENT", "1 2 2=1 2 2=1"),
        (MOVED_PATH, "1 2 2=0 2 2=ENOENT 1=0", "2 2=0 1 2 2=ENOENT 1=0"),
        ("setup mkdir D;1: create D/a;2: rmdir D", "1 2 2=0 1=ENOENT", "1 2 2=0 1=0"),
    ],
)
def test_results_need_an_order_that_agrees_with_real_time(workload, allowed, forbidden):
    assert follow(workload, allowed)[1].candidates
    assert not follow(workload, forbidden)[1].candidates


def test_a_dead_process_s_call_happens_wholly_or_not_at_all():
    checker, now = follow("setup create a;1: rename a b", "1")
    assert checker.may_recover(now, tree("create a")) and checker.may_recover(now, tree("create b"))
    assert not checker.may_recover(now, tree("create a;setup link a b"))


def test_what_a_lookup_has_seen_must_survive_the_power():
    checker, now = follow("1: create a;2: stat a", "1 2 2=1")
    assert checker.may_recover(now, tree("create a")) and not checker.may_recover(
        now, tree("stat a")
    )


def test_a_death_may_tear_an_overwrite_but_not_an_append():
    start = "create a;setup append a 8K"
    checker, now = follow(f"setup {start};1: write a 0 8K", "1")
    assert checker.consistent_with(now, tree(f"{start};setup write a 0 4K")).candidates
    checker, now = follow(f"setup {start};1: append a 8K", "1")
    assert checker.consistent_with(now, tree(f"{start};setup append a 8K")).candidates
    assert not checker.may_recover(now, tree(f"{start};setup append a 4K"))


def test_the_power_may_mix_two_overwrites_but_only_where_they_wrote():
    workload = "setup create a;setup append a 6;1: write a 0 3;2: write a 0 3"
    checker, now = follow(workload, "1 2", power_fails=True)
    old, first, second = (pattern(seed, 6) for seed in range(3))

    def recovers(data):
        files = tree("create a")
        return checker.may_recover(now, files | {"./a": replace(files["./a"], data=data)})

    assert recovers(old[:1] + first[1:2] + second[2:3] + old[3:])
    assert not recovers(old[:1] + first[1:2] + b"\0" + old[3:])
    assert not recovers(old[:1] + first[1:2] + second[2:4] + old[4:])


def test_one_helper_at_a_time_and_only_for_the_dead():
    first, second = (LogEntry("step", (process, 1, 0), "Timeout_Claim") for process in (2, 3))
    death, helper_s_death = LogEntry("killed", (1,)), LogEntry("killed", (2,))
    assert rival_helpers([death, first, helper_s_death, second]) is None
    assert "both take over" in rival_helpers([death, first, second]).summary
    assert "alive" in rival_helpers([first]).summary
