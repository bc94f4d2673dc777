"""Seeded interleavings of threads."""

from pathlib import Path

import pytest

from crashline.recording.recorder import record
from crashline.recording.restarting import each_schedule
from crashline.settings import Target
from crashline.util.errors import CrashlineError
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


def test_input_that_only_the_first_schedule_would_get_is_refused(here):
    command = ["record", "--pool", new_pool(), "--schedules", "2", "-o", "t", "--", "sh", "-c"]
    store = "printf x 1<>{pool}"
    crashline(*command, f"read word; {store}", input="word\n").refused("Redirect it from a file")
    assert crashline(*command, f"echo | read word; {store}", input="word\n").status == 0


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


def test_only_what_the_workload_changed_is_put_back(here):
    Path("run/inner").mkdir(parents=True)
    for name in ("sem.ours", "sem.theirs", "run/inner/ours", "run/moved", "run/theirs"):
        Path(name).write_text("0")
    script = """
        test "$(cat sem.ours run/inner/ours run/moved)" = 000 || exit 1
        for new in sem.new run/new run/renamed; do test ! -e $new || exit 2; done
        printf 1 >sem.ours; printf 1 >sem.new; mkdir run/new; printf 1 >run/new/file
        mv run/inner run/renamed; mv run/moved gone; printf x 1<>{pool}
    """
    target = Target(new_pool(), ("sh", "-ec", script), volatile=("sem.*", "run"), schedules=2)
    for number, one in enumerate(each_schedule(target)):
        record(one, here / "t")
        for name in ("sem.theirs", "run/theirs", f"sem.theirs-{number}", f"run/theirs-{number}"):
            with Path(name).open("a") as file:
                file.write("1")
    assert Path("sem.theirs").read_text() == Path("run/theirs").read_text() == "011"
    assert Path("sem.theirs-0").exists() and Path("run/theirs-0").exists()
