"""`run --crash process` and `--crash both`, and seeded interleavings of processes."""

import shlex
import subprocess
from pathlib import Path

import pytest

import crashline as api
from support import tracefile as tf
from support.harness import crashline, events_of, line_of, new_pool, recorded

OWNER_DIED = 0x40000000


@pytest.fixture
def run(here, build):
    program = build("survivors")

    def run(lock, *options, work=("work",), check=f"{program} {{pool}} check"):
        target = ["--pool", "pool", "--setup", f"{program} {{pool}} create {lock}"]
        options = ["--crash", "process", "--check", check, *options]
        return crashline("run", *target, *options, "--", program, "{pool}", *work)

    return run


@pytest.fixture
def run_queue(here, build):
    queue = build("queue", "-mclwb")

    def run(crash, *bug, options=()):
        target = ["--pool", "pool", "--setup", f"{queue} create {{pool}}", "--crash", crash]
        oracle = ["--check", f"{queue} check", "--search", "eager", "-j", "1", *options]
        return crashline("run", *target, *oracle, "--", queue, "work", "{pool}", 2, 1, *bug)

    return run


def line(tag):
    return line_of("survivors", f"/* {tag} */")


def story(result):
    assert result.status == 1, result
    (finding,) = result.findings
    places = {step["role"]: step["stack"][0] for step in finding["steps"]}
    return finding["kind"], {
        role: f"{Path(at['file']).name}:{at['line']}" for role, at in places.items()
    }


def test_a_survivor_that_sleeps_on_a_dead_owners_mutex_is_found_and_comes_again(run):
    first = run("plain", "--timeout", "1")
    kind, lines = story(first)
    assert (kind, lines["waits"]) == ("survivor-hung", line("locks"))
    again = crashline(*shlex.split(first.findings[0]["repro"])[1:])
    assert again.findings == first.findings and again.report["deaths"] == 1


def test_a_survivor_that_spins_is_found(run):
    result = run("spin", "--timeout", "0.7")
    assert story(result) == ("survivor-hung", {"death": line("takes"), "waits": line("spins")})


def test_a_checker_that_hangs_is_shown_where_it_waits(run):
    kind, lines = story(run("plain", "--timeout", "0.5", work=("work", "alone")))
    assert (kind, lines["waits"]) == ("check-hung", line("locks"))


def test_a_survivor_that_faults_is_found(run):
    kind, lines = story(run("trusting"))
    assert (kind, lines["here"]) == ("survivor-crashed", line("follows"))


def test_the_kernels_mark_on_a_robust_mutex_reaches_the_checker(run):
    result = run("robust", work=("work", "alone"))
    report = result.report
    assert (result.status, report["level"], report["exhaustive"]) == (0, "points", False)
    assert report["deaths"] == report["death_points"] > 4


def test_the_kernels_mark_is_recorded_when_a_holder_exits(here, build):
    program = build("survivors")
    trace = recorded(program, "abandon", size=None, setup=f"{program} {{pool}} create robust")
    mark = events_of(trace, tf.STORE)[-1]
    assert (mark.offset, mark.payload) == (0, OWNER_DIED.to_bytes(4, "little"))


def test_a_death_before_the_first_store_leaves_no_power_failure_to_try(here, build):
    note = build("note")
    options = ["--crash", "both", "--pool", new_pool(), "--search", "eager", "--death", 1]
    result = crashline("run", *options, "--check", f"{note} check", "--", note, "fixed", "{pool}")
    assert (result.status, result.report["deaths"]) == (3, 1), result


def test_a_side_file_outlives_each_death_and_is_put_back_for_the_next(run):
    run("beside").refused("lock", "--volatile")
    result = run("beside", "--volatile", "lock")
    assert (result.status, result.report["deaths"], result.report["processes"]) == (0, 8, 2)


def test_a_checker_that_only_opens_the_pool_gives_no_pass(run):
    run("beside", "--volatile", "lock", "--level", "sites", check=": <{pool}").refused("never read")


def test_nor_does_one_that_reads_only_what_the_workload_leaves_alone(run):
    check = "perl -e 'open F, $ARGV[0]; syscall 17, fileno F, $_ = q(1234), 4, 40' {pool}"
    result = run(
        "beside", "--volatile", "lock", "--level", "sites", work=("work", "alone"), check=check
    )
    result.refused("uses only other bytes")


def test_a_death_after_the_last_store_is_tried_while_a_lock_elsewhere_is_held(run):
    result = run("undoing", "--volatile", "lock", work=("work", "alone"))
    assert story(result) == ("check-failed", {"death": line("gives")})
    assert "after this store" in result.findings[0]["steps"][0]["text"]


def test_a_child_that_has_asked_to_end_with_its_parent_is_no_finding(run):
    assert run("beside", "--volatile", "lock", work=("work", "tied")).status == 0


def test_a_fault_in_the_handler_of_a_request_to_end_is_found(run):
    kind, lines = story(run("beside", "--volatile", "lock", work=("work", "dismissed")))
    assert (kind, lines["here"]) == ("survivor-crashed", line("faults"))


def test_a_checker_that_fails_with_no_death_says_so(run):
    result = run("robust", check="false")
    assert result.status == 1 and result.findings[0]["needs_no_crash"]
    assert result.report["deaths"] == 0


def test_one_death_is_too_little_for_a_pass(run):
    assert run("robust", "--death", "1").status == 3
    run("robust", "--death", "999").refused("--death 999", "last death point")


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        (["--crash", "both", "--observe", "cat"], "Use --check"),
        (["--crash", "process", "--check", "cat", "--level", "exhaustive"], "--level points"),
        (["--crash", "process", "--check", "cat"], "--setup"),
        (["--death", "1", "--check", "cat"], "needs --crash"),
    ],
)
def test_what_cannot_be_judged_is_refused(here, options, phrase):
    crashline("run", "--pool", "pool", *options, "--", "true").refused(phrase)


def test_a_seed_fixes_the_interleaving_of_processes_and_their_threads(here, build):
    program = build("survivors")

    def schedule(seed):
        subprocess.run([program, "test.pool", "create", "plain"], check=True)
        trace = recorded(program, "crowd", size=None, schedules=1, seed=seed)
        return [(e.thread, e.kind, e.offset) for e in events_of(trace, tf.STORE, tf.FENCE)]

    orders = [schedule(seed) for seed in range(3)]
    assert orders == [schedule(seed) for seed in range(3)]
    assert len({tuple(order) for order in orders}) == 3
    assert all(len({thread for thread, _, _ in order}) == 5 for order in orders)


def test_a_process_that_the_kernel_wakes_for_a_file_lock_always_gets_it_first(here, build):
    queue = build("queue", "-mclwb")
    target = ["--pool", "pool", "--setup", f"{queue} create {{pool}}", "--schedules", 1]

    def order():
        crashline("record", *target, "-o", "trace", "--", queue, "work", "{pool}", 3, 30)
        return [event.thread for event in events_of(Path("trace"), tf.STORE)]

    assert order() == order()


def test_the_queues_bug_that_needs_a_death_is_found_through_the_api(here, build):
    queue = build("queue", "-mclwb")
    report = api.run(
        [queue, "work", "{pool}", 2, 1, "unchecked"],
        pool="pool",
        setup=[queue, "create", "{pool}"],
        check=[queue, "check"],
        crash="process",
    )
    (finding,) = report.findings
    # Several deaths in `push` show the bug. Which is tried first depends on the compiler.
    (death,) = finding.steps
    assert death.role == "death" and "push" in [frame.function for frame in death.stack]
    assert "not in its slot" in finding.output


def test_the_queues_bug_that_needs_both_names_the_death_and_the_lost_store(run_queue):
    kind, lines = story(run_queue("both", "unflushed"))
    assert (kind, lines["death"]) == ("check-failed", line_of("queue", "_mm_clwb(slot)"))
    assert lines["lost"] in [line_of("queue", it) for it in ("->value = value", "->seq = tail")]


def test_a_gate_accepts_one_death_and_still_tries_the_others(here, build):
    program = build("survivors")
    Path("crashline.toml").write_text(f"""
        [checks.deaths]
        kind = "run"
        crash = "process"
        pool = "pool"
        volatile = "lock"
        setup = "{program} {{pool}} create beside"
        workload = "{program} {{pool}} work alone"
        check = "od -An -td8 -j64 -N16 {{pool}} | awk '{{exit $1 + $2 != 10}}'"
    """)
    assert crashline("gate").status == 1
    crashline("gate", "--update-baseline", "--reason", "known")
    result = crashline("gate", "--report", "report.json", "--html", "page", "--sarif", "sarif")
    report = result.report["checks"][0]["report"]
    assert (result.status, report["deaths"], report["death_points"]) == (0, 4, 4)


@pytest.mark.soak
def test_each_bug_of_the_queue_needs_what_it_says(run_queue):
    assert run_queue("power", "unordered").status == 1
    assert run_queue("process", "unordered").status == 0
    assert run_queue("power", "unchecked").status == 0
    assert run_queue("power", "unflushed").status == 0
    assert run_queue("process", "unflushed").status == 0
    assert run_queue("both").status == 0


@pytest.mark.soak
def test_lmdb_survives_the_death_of_any_writer(here, build):
    writers = build("lmdb_writers", "-llmdb")
    result = crashline(
        *("run", "--crash", "process", "--domain", "disk", "--pool", "db", "--volatile", "db-lock"),
        *("--setup", f"{writers} {{pool}} 0 0", "--op-function", "mdb_txn_commit"),
        *("--check", writers, "--", writers, "{pool}", 3, 2),
    )
    assert (result.status, result.report["level"], result.report["processes"]) == (0, "points", 3)


def killed_shell(script, check, *options):
    target = ["--pool", "pool", "--setup", "printf 00 >pool", "--crash", "process", *options]
    return crashline("run", *target, "--check", check, "--", "sh", "-c", script)


def test_output_that_a_victim_would_take_with_it_is_refused(here):
    check = 'read -r line <{pool}; read -r line <"$CRASHLINE_OUTPUT"; true'
    script = "printf 1 1<>pool; printf 22 1<>pool; "
    killed_shell(script + r"printf 'a\nb\n'", check).refused("CRASHLINE_OUTPUT", "buffer")
    assert killed_shell(f"echo a; {script} echo b", check).status == 0


def test_what_a_checker_leaves_in_a_volatile_file_reaches_no_later_run(here):
    check = "read -r line <{pool}; test ! -e seen && : >seen"
    result = killed_shell("printf 1 1<>pool; printf 22 1<>pool", check, "--volatile", "seen")
    assert result.status == 0 and result.report["deaths"] > 1
    assert Path("pool").read_text() == "00" and not Path("seen").exists()
