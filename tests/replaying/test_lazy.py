"""The lazy search: few runs, and no read missed however the checker makes it."""

import re
import subprocess
import sys

import pytest

from crashline.trace.reading import Trace
from crashline.util.errors import CrashlineError
from support import tracefile as tf
from support.harness import crashline, line_of, logged, recorded, replayed

FLAG, PAYLOAD = 0, 64
# Ten lines that no checker reads make 1,024 times as many states.
NOISE = [tf.store(1024 + 64 * line, 1) for line in range(10)]
BUGGY = [tf.store(PAYLOAD, 1), tf.store(FLAG, 1)]
CORRECT = [tf.store(PAYLOAD, 1), *tf.persist(PAYLOAD), tf.store(FLAG, 1)]
FOLLOWED = [
    "mapped",
    "by_pread",
    "by_write",
    "by_swapping",
    "by_thread",
    "by_child",
    "by_stale_copy",
    "after_private_writes",
]

# Two probes, and for each of three classes a tracked run and a native one.
FEW_RUNS = 2 + 3 * 2


def trace_of(here, events):
    return tf.write(here / "t.trace", bytes(4096), events)


@pytest.fixture
def protocols(build):
    return build("protocols", "-lpmem")


def assert_lazy_is_right(here, checker, noise):
    """Returns how many runs the correct twin needed."""
    buggy = replayed(trace_of(here, noise + BUGGY), checker, "lazy")
    assert [finding.kind for finding in buggy.findings] == ["check-failed"]
    correct = replayed(trace_of(here, noise + CORRECT), checker, "lazy")
    assert (correct.verdict, correct.exhaustive, correct.search) == ("pass", True, "lazy")
    assert int(correct.states_covered) == 4 * 2 ** len(noise)
    return correct.states_checked


@pytest.mark.parametrize("how", FOLLOWED)
def test_reads_are_followed(here, build, how):
    assert assert_lazy_is_right(here, f"{build('checker')} {how}", NOISE) <= FEW_RUNS


@pytest.mark.parametrize("how", ["by_splice", "by_proc_mem", "by_stdio"])
def test_what_cannot_be_followed_counts_as_reading_everything(here, build, how):
    assert assert_lazy_is_right(here, f"{build('checker')} {how}", NOISE[:3]) >= 24


def test_a_static_checker_is_followed(here, build):
    assert assert_lazy_is_right(here, f"{build('checker', '-static')} mapped", NOISE) <= FEW_RUNS


def test_a_pipeline_is_followed(here):
    word = "dd if={pool} bs=1 count=1 status=none skip="
    checker = f"{{ {word}0; {word}64; }} | od -An -tx1 | grep -qv '01 00'"
    assert assert_lazy_is_right(here, checker, NOISE) <= FEW_RUNS


def test_a_process_outside_the_checker_counts_as_reading_everything(here, build):
    serve = f"while read path <ask; do {build('checker')} mapped $path; echo $? >answer; done"
    subprocess.run(["mkfifo", "ask", "answer"], check=True)
    server = subprocess.Popen(["sh", "-c", f"exec 3<>ask; {serve}"])
    try:
        assert_lazy_is_right(here, "echo {pool} >ask; read status <answer; exit $status", [])
    finally:
        server.kill()
        server.wait()


def test_an_interpreted_checker(here):
    script = here / "check.py"
    script.write_text("import sys\nd = open(sys.argv[1], 'rb').read()\nsys.exit(d[0] > d[64])\n")
    assert_lazy_is_right(here, f"{sys.executable} -IS {script}", [])


def test_overwritten_bytes_and_unread_bytes_of_a_word_do_not_branch(here, build):
    events = [tf.store(FLAG, value << 8) for value in range(1, 50)]
    events += [tf.store(PAYLOAD, value) for value in range(1, 50)]
    checker = f"{build('checker')} resetting"
    with pytest.raises(CrashlineError, match="never read what the workload changes"):
        replayed(trace_of(here, events), checker, "lazy")
    report = replayed(trace_of(here, [*events, tf.store(128, 1)]), checker, "lazy")
    assert (report.exhaustive, report.states_covered, report.states_checked) == (True, "5000", 6)


def test_a_4_kib_payload_is_proved_in_a_few_runs(here, protocols, monkeypatch):
    monkeypatch.setenv("FIXED", "1")
    trace = recorded(protocols, "payload", size=8192)
    result = crashline("replay", trace, "--check", f"{protocols} check_payload")
    assert result.status == 0 and result.report["exhaustive"]
    assert result.report["states_checked"] <= 20
    assert int(result.report["states_covered"]) > 2**64
    assert re.search(rf"{result.report['states_checked']} runs cover \d.\de\d+ states", result.out)


def test_past_the_bound_the_telling_states_are_still_tried(here, protocols, monkeypatch):
    checker = f"{protocols} check_payload_sum"
    assert replayed(
        recorded(protocols, "payload", size=8192), checker, "lazy", max_states=40
    ).findings
    monkeypatch.setenv("FIXED", "1")
    report = replayed(recorded(protocols, "payload", size=8192), checker, "lazy", max_states=40)
    assert (report.verdict, report.exhaustive) == ("pass", False)
    assert report.states_checked <= 2 * 40 * report.bounded_crash_points + 4


@pytest.mark.parametrize(("name", "size"), [("applog", "200"), ("txlist", "5")])
def test_the_benchmarks_programs_pass_exhaustively(here, build, name, size):
    program = build(name, "-O2", "-lpmem", "-lpmemobj")
    options = ["--setup", f"{program} init {{pool}}", "--check", f"{program} check"]
    workload = [program, "run", "{pool}", size]
    result = crashline("run", "--pool", "p", *options, "--require-exhaustive", "--", *workload)
    assert result.status == 0, result
    assert result.report["states_checked"] < 1000


def test_a_length_left_out_of_a_transaction_is_one_finding(here, build):
    program = build("txlist", "-O2", "-lpmem", "-lpmemobj")
    options = ["--setup", f"{program} init {{pool}}", "--check", f"{program} check"]
    result = crashline("run", "--pool", "p", *options, "--", program, "forget", "{pool}", "3")
    (finding,) = result.findings
    assert finding["sources"][0] == line_of("txlist", "list->length++")


def test_a_checker_that_valgrind_cannot_run_is_searched_eagerly(here, build):
    checker = f"{build('checker', '-fsanitize=address')} mapped"
    report = replayed(trace_of(here, CORRECT), checker, "lazy")
    assert (report.verdict, report.search, report.exhaustive) == ("pass", "eager", True)
    assert "cannot be tracked" in report.warnings[0]
    assert replayed(trace_of(here, BUGGY), checker, "lazy").verdict == "fail"


@pytest.mark.parametrize("search", ["lazy", "eager"])
def test_a_checker_with_two_answers_is_reported_as_such(here, search):
    checker = "head -c 65 {pool}; echo >>log; [ $(( $(wc -l <log) % 2 )) = 1 ]"
    report = replayed(trace_of(here, CORRECT), checker, search)
    assert [finding.kind for finding in report.findings] == ["flaky-checker"]
    assert len(logged()) >= report.states_checked


@pytest.mark.parametrize("search", ["lazy", "eager"])
class TestCrashesDuringRecovery:
    def test_a_recovery_that_is_not_idempotent(self, here, protocols, monkeypatch, search):
        trace = recorded(protocols, "deposit")
        checker = f"{protocols} recover_deposit"
        assert replayed(trace, checker, search).verdict == "pass"

        (finding,) = replayed(trace, checker, search, depth=2).findings
        assert finding.sources == [line_of("protocols", "pay in")]
        assert [s.in_recovery for s in finding.steps if s.role == "crash"] == [False, True]
        Trace(trace).native.write_image(finding.id.encode(), b"crash.img", b"")
        image = (here / "crash.img").read_bytes()
        assert (image[0], image[64]) == (1, 5)
        assert subprocess.run([protocols, "recover_deposit", "crash.img"]).returncode == 1

        monkeypatch.setenv("FIXED", "1")
        for depth in (2, 3):
            twin = replayed(trace, checker, search, depth=depth)
            assert twin.verdict == "pass" and twin.exhaustive and twin.recovery_crash_points > 0

    def test_a_word_that_only_the_second_recovery_reads(self, here, protocols, monkeypatch, search):
        trace = recorded(protocols, "leave_scratch")
        checker = f"{protocols} recover_scratch"
        assert replayed(trace, checker, search).verdict == "pass"
        assert replayed(trace, checker, search, depth=2).verdict == "fail"
        monkeypatch.setenv("FIXED", "1")
        assert replayed(trace, checker, search, depth=2).verdict == "pass"

    def test_a_recovery_that_stores_nothing(self, here, build, search):
        report = replayed(trace_of(here, CORRECT), f"{build('checker')} mapped", search, depth=2)
        assert (report.verdict, report.exhaustive, report.recovery_crash_points) == (
            "pass",
            True,
            0,
        )
