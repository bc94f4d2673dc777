"""Every read counts: also one that a tracked run would not make, and one of the image's holes."""

import os
import shutil
import subprocess

import pytest

from support import tracefile as tf
from support.harness import crashline, new_pool, recorded, replayed

PAGE = 4096
FLAG, PAYLOAD = 0, 64
BUGGY = [tf.store(PAYLOAD, 1), tf.store(FLAG, 1)]
CORRECT = [tf.store(PAYLOAD, 1), *tf.persist(PAYLOAD), tf.store(FLAG, 1)]
THREE_RECORDS = [e for n in (2, 3, 4) for e in (tf.store(64 * n, 1), *tf.persist(64 * n))]
PAGES_BUGGY = [tf.store(2 * PAGE, 1), tf.store(PAGE, 1)]
PAGES_CORRECT = [tf.store(2 * PAGE, 1), *tf.persist(2 * PAGE), tf.store(PAGE, 1)]


@pytest.fixture
def checker(build):
    return build("indirect_reads")


@pytest.fixture
def search(here):
    def run(events, command, kind="lazy", **options):
        return replayed(
            tf.write(here / "t.trace", bytes(3 * PAGE), events), command, kind, **options
        )

    return run


def assert_told_apart(search, command, buggy=BUGGY, correct=CORRECT):
    """Returns the report on the correct twin."""
    assert [finding.kind for finding in search(buggy, command).findings] == ["check-failed"]
    report = search(correct, command)
    assert (report.verdict, report.exhaustive) == ("pass", True)
    return report


@pytest.mark.parametrize("image", ["{pool}", "- <{pool}"])
def test_a_helper_with_a_sanitizer_reads_everything(search, checker, build, image):
    helper = build("indirect_reads", "-fsanitize=address")
    command = f'{checker} opening {{pool}} && [ "$({helper} helper {image})" != broken ]'
    assert "sanitizer" in assert_told_apart(search, command).warnings[0]


def test_a_helper_that_valgrind_denies_reads_everything(here, search, checker):
    shutil.copy(checker, here / "privileged")
    (here / "privileged").chmod(0o4755)
    command = '[ "$(./privileged helper - <{pool})" != broken ]'
    assert "privileges" in assert_told_apart(search, command).warnings[0]


def test_a_helper_that_valgrind_cannot_start_reads_everything(here, search):
    (here / "32.s").write_text(".globl _start\n_start: mov $1, %eax; int $0x80\n")
    subprocess.run("as --32 32.s -o 32.o && ld -m elf_i386 32.o -o 32", shell=True, check=True)
    report = search(CORRECT, "./32 <{pool}; true")
    assert report.search == "eager" and "could not start" in report.warnings[0]


def test_asking_for_valgrind_changes_nothing(search, checker):
    assert assert_told_apart(search, f"{checker} asking_valgrind").search == "lazy"


def test_a_checker_that_reads_more_natively_is_searched_eagerly(search, checker):
    assert assert_told_apart(search, f"{checker} sensing_valgrind").search == "eager"


def test_so_is_one_that_does_that_only_in_recovery(search, checker):
    cleared = [*tf.persist(FLAG), *tf.persist(PAYLOAD), tf.store(FLAG, 0)]
    command = f"{checker} sensing_valgrind"
    assert assert_told_apart(search, command, BUGGY + cleared, CORRECT + cleared).search == "eager"


@pytest.mark.parametrize("how", ["random_by_pid", "random_by_time", "random_before_main"])
def test_a_checker_that_picks_its_reads_at_random_is_flaky(search, checker, how):
    report = search(THREE_RECORDS + BUGGY, f"{checker} {how}")
    assert [finding.kind for finding in report.findings] == ["flaky-checker"]


@pytest.mark.parametrize("kind", ["lazy", "eager"])
def test_so_is_one_that_copies_the_image_and_judges_a_random_part(here, checker, kind):
    """The flag is set from the start, so that no damaged copy lacks it."""
    events = [tf.store(PAGE, b"\2" * PAGE)]
    trace = tf.write(here / "t.trace", b"\1" * (3 * PAGE), events)
    report = replayed(trace, f"{checker} sampling_a_copy", kind, max_states=4)
    assert [finding.kind for finding in report.findings] == ["flaky-checker"]
    assert replayed(trace, f"{checker} checking_a_copy", kind, max_states=4).verdict == "pass"


def test_a_checker_that_only_orders_its_reads_at_random_stays_lazy(search, checker):
    noise = [tf.store(2 * PAGE + 64 * line, 1) for line in range(10)]
    start = THREE_RECORDS + noise
    report = assert_told_apart(search, f"{checker} in_random_order", start + BUGGY, start + CORRECT)
    assert report.search == "lazy" and report.states_checked <= 16


@pytest.mark.parametrize(
    "how", ["by_seek_data", "by_seek_hole", "by_mincore", "by_stat", "by_statx"]
)
def test_asking_about_holes_is_a_read(search, checker, how):
    report = assert_told_apart(search, f"{checker} {how}", PAGES_BUGGY, PAGES_CORRECT)
    assert report.search == "lazy"


def test_a_block_count_that_is_only_copied_is_no_read(search, checker):
    copy = [tf.store(2 * PAGE, b"\1" * PAGE)]
    report = assert_told_apart(search, f"{checker} copying_stat", copy + BUGGY, copy + CORRECT)
    assert report.states_checked <= 10


def test_a_block_count_that_is_used_is_a_read_of_any_number_of_words(search, checker):
    zeroed = []
    for offset in range(0, 18 * 8, 8):
        zeroed += [tf.store(offset, 1), tf.store(offset, 0), *tf.persist(offset // 64 * 64)]
    assert_told_apart(search, f"{checker} by_stat", zeroed + PAGES_BUGGY, zeroed + PAGES_CORRECT)


def test_asking_for_extents_is_a_read(here, search, checker, monkeypatch):
    monkeypatch.setenv("TMPDIR", "/var/tmp")
    monkeypatch.setattr("tempfile.tempdir", None)
    report = assert_told_apart(search, f"{checker} by_fiemap", PAGES_BUGGY, PAGES_CORRECT)
    assert report.search == "lazy"


@pytest.mark.parametrize("kind", ["lazy", "eager"])
@pytest.mark.parametrize("jobs", [1, 2])
def test_holes_follow_from_the_crash_state(search, checker, kind, jobs):
    events = [tf.store(PAGE * page + 64 * line, 1) for page in range(3) for line in range(2)]
    events += [*tf.persist(PAGE), tf.store(PAGE, 0)]
    report = search(events, f"{checker} holes_are_the_zeros", kind, jobs=jobs)
    assert (report.verdict, report.exhaustive) == ("pass", True)


def test_a_reproduced_image_has_the_same_holes(here, search, checker):
    zeroed = [tf.store(0, 1), tf.store(0, 0), *tf.persist(0)]
    (finding,) = search(zeroed + PAGES_BUGGY, f"{checker} by_seek_hole").findings
    assert crashline("repro", "t.trace", finding.id, "-o", "crash.img").status == 0
    assert subprocess.run([checker, "holes_are_the_zeros", "crash.img"]).returncode == 0
    assert subprocess.run([checker, "by_seek_hole", "crash.img"]).returncode == 1


def test_a_checker_that_reaches_the_real_pool_is_refused(here, build):
    trace = recorded(build("litmus", "-DPROGRAM=Y = 1; X = 1", '-DWB=""'))
    os.link("test.pool", "other name")
    command = "cat 'other name' {pool}"
    crashline("replay", trace, "--check", command).refused("test.pool itself", "{pool}")
    new_pool(name="unrelated")
    assert replayed(trace, command.replace("'other name'", "unrelated")).verdict == "pass"
