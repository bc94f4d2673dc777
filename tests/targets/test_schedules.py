"""Seeded interleavings of threads."""

import os
from pathlib import Path

import pytest

from crashline.errors import CrashlineError
from crashline.restarting import each_schedule
from crashline.settings import Target
from support import tracefile as tf
from support.harness import crashline, events_of, line_of, new_pool, recorded


def run(program, case, *options):
    oracle = ["--check", f"{program} check", "--search", "eager", "-j", "1"]
    return crashline("run", "--pool", new_pool(), *oracle, *options, "--", program, "{pool}", case)


def order(trace):
    events = events_of(Path(trace), tf.STORE, tf.FLUSH, tf.FENCE)
    return [(event.thread, event.kind, event.offset, event.payload) for event in events]


def test_publishing_anothers_unflushed_store_is_caught_and_comes_again(here, build):
    program = build("threads")
    first = run(program, "early", "--schedules", "20", "-o", "first")
    lines = [line_of("threads", f"/* {tag} */") for tag in ("not yet flushed", "publishes")]
    assert first.status == 1 and [f["sources"] for f in first.findings] == [lines]
    seed = first.report["schedule_seed"]
    assert f"--schedules 1 --seed {seed} " in first.out
    again = run(program, "early", "--schedules", "1", "--seed", seed, "-o", "again")
    assert again.status == 1 and order("again") == order("first")


def test_the_corrected_program_passes_and_the_report_says_what_that_covers(here, build):
    result = run(build("threads"), "late", "--schedules", "8")
    report = result.report
    assert (result.status, report["schedules"], report["threads"]) == (0, 8, 2)
    assert report["exhaustive"] and report["switches"] >= 8
    assert "Exhaustive means within each schedule" in result.out


def test_a_seed_fixes_the_interleaving_through_locks_waits_and_a_fork(here, build):
    def schedule(seed):
        """Each thread stores its name. The spinner's fence races with the other process."""
        trace = recorded(build("threads"), "crowd", schedules=1, seed=seed)
        return [(e.kind, e.offset, e.payload) for e in events_of(trace, tf.STORE, tf.FLUSH)]

    orders = [schedule(seed) for seed in range(3)]
    assert orders == [schedule(seed) for seed in range(3)]
    assert len({tuple(each) for each in orders}) == 3
    assert all(sum(event[0] == tf.STORE for event in each) == 160 for each in orders)


def test_record_writes_a_folder_that_replay_takes(here, build):
    program = build("threads")
    target = ["--pool", new_pool(), "--volatile", "lock", "--schedules", "6", "--seed", "5"]
    script = f"mkdir lock && read word && {program} {{pool}} $word"
    Path("input").write_text("early\n")
    with Path("input").open() as stdin:
        assert (
            crashline("record", *target, "-o", "t", "--", "sh", "-c", script, stdin=stdin).status
            == 0
        )
    assert len(list(Path("t").iterdir())) == 6
    result = crashline("replay", "t", "--check", f"{program} check", "--search", "eager")
    assert result.status == 1
    assert result.report["trace"] == f"{here}/t/schedule-{result.report['schedule_seed']}.trace"


def test_a_pattern_that_takes_in_our_own_files_is_refused_before_any_is_touched(here):
    Path("scratch").mkdir()
    target = ["--pool", new_pool(), "--volatile", "scratch/*", "--schedules", "2"]
    result = crashline(
        "record", *target, "-o", "t", "--", "true", env={"TMPDIR": f"{here}/scratch"}
    )
    result.refused("crashline's own files")


def test_no_schedules_is_refused():
    with pytest.raises(CrashlineError, match="--schedules 0"):
        Target("pool", ("true",), schedules=0)


def test_only_the_volatile_files_that_changed_are_put_back(here):
    Path("run/inner").mkdir(parents=True)
    for name in ("sem.ours", "sem.theirs", "run/inner/ours", "run/theirs"):
        Path(name).write_text("0")
    os.mkfifo("run/pipe")
    # A second link keeps the number of an inode from being used again.
    untouched = {"sem.theirs": "a", "run/theirs": "b", "run/pipe": "c"}
    for name, link in untouched.items():
        os.link(name, link)
    target = Target(new_pool(), ("true",), volatile=("sem.*", "run"), schedules=3)
    for _ in each_schedule(target):
        assert Path("sem.ours").read_text() == Path("run/inner/ours").read_text() == "0"
        assert not Path("sem.new").exists() and not Path("run/inner/new").exists()
        assert all(Path(name).samefile(link) for name, link in untouched.items())
        for name in ("sem.ours", "sem.new", "run/inner/new"):
            Path(name).write_text("1")
        Path("run/inner/ours").unlink()
