"""Several pools, and PMDK's poolsets."""

import os
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crashline.pmemcheck.lint import lint
from crashline.replaying.reproducing import reproduce
from crashline.sandbox.pools import describe_pools, stand_ins
from crashline.settings import Domain, Oracle, Target
from crashline.util.errors import CrashlineError
from support.harness import crashline, line_of, new_pool, recorded, replayed
from support.strategies import seeded

DATA = "test.pool.data"
FAULT = [line_of("foreign", "/* the data */"), line_of("foreign", "/* the flag */")]


def both(build, case, *, exists=True):
    if exists:
        new_pool(name=DATA)
    return recorded(build("foreign"), case, more_pools=(DATA,))


def test_a_missing_fence_between_two_files_is_caught_and_reproduced(here, build):
    program = build("foreign")
    pools = ["--pool", new_pool(), "--pool", new_pool(name=DATA)]
    check = f"test -e {{pool2}} && {program} check_two {{pool}}"
    result = crashline("run", *pools, "--check", check, "--", program, "{pool}", "two_unfenced")
    assert result.status == 1 and [f["sources"] for f in result.findings] == [FAULT]
    assert "8 bytes at 0x0 of pool 2" in result.out

    trace, finding = result.report["trace"], result.findings[0]["id"]
    assert crashline("repro", trace, finding, "-o", "crash").status == 0
    assert [Path("crash", name).read_bytes()[0] for name in ("test.pool", DATA)] == [1, 0]
    assert "pool 2 0x0 +8 = 01" in crashline("show", trace).out
    for output, phrase in ((".", "would replace"), (DATA, "Name a folder")):
        refusal = crashline("repro", trace, finding, "-o", output)
        assert refusal.status == 2 and phrase in refusal.err


@pytest.mark.parametrize("case", ["two_fenced", "two_unfenced"])
def test_both_searches_and_every_way_to_the_second_file_agree(here, build, case):
    trace, program = both(build, case), build("foreign")
    library = build("foreign", "-shared", "-fPIC")
    by_own_paths = f"{build('foreign', '-static')} check_two test.pool #{{pool}}"
    reports = [
        replayed(trace, f"{program} check_two", search="lazy"),
        replayed(trace, Oracle(check_lib=f"{library}:check_two")),
        replayed(trace, by_own_paths),
    ]
    for report in reports:
        assert [f.sources for f in report.findings] == [FAULT] * (case == "two_unfenced")
        assert report.exhaustive and report.states_covered == "5"


@pytest.mark.parametrize(
    ("case", "verdict"), [("journal_in_time", "pass"), ("journal_late", "fail")]
)
def test_a_pool_is_absent_before_it_is_made_and_after_it_is_removed(here, build, case, verdict):
    trace = both(build, case, exists=False)
    report = replayed(trace, f"{build('foreign')} check_journal", search="lazy")
    assert (report.verdict, report.exhaustive) == (verdict, True)
    for finding in report.findings:
        reproduce(trace, finding.id, Path("crash"))
        assert [path.name for path in Path("crash").iterdir()] == ["test.pool"]


@pytest.mark.parametrize(
    ("case", "verdict"), [("journal_in_time", "pass"), ("journal_late", "fail")]
)
def test_a_checker_may_only_test_whether_a_pool_is_there(here, build, case, verdict):
    check = "[ -e {pool2} ] || cmp -n 1 {pool} /dev/zero"
    assert replayed(both(build, case, exists=False), check, search="lazy").verdict == verdict


def test_some_changed_byte_must_be_read_but_not_one_of_each_pool(here, build):
    trace, program = both(build, "two_fenced"), build("foreign")
    overwrite = "printf x 1<>{pool2}"
    assert replayed(trace, f"{overwrite}; {program} check_first {{pool}}", "lazy").exhaustive
    with pytest.raises(CrashlineError, match="uses only other bytes"):
        replayed(trace, f"{overwrite}; : <{{pool}}", "lazy")


def test_a_recovery_is_crashed_in_both_pools(here, build):
    trace = both(build, "two_fenced")
    for case, verdict in (("recover_fenced", "pass"), ("recover_unfenced", "fail")):
        assert replayed(trace, f"{build('foreign')} {case}", depth=2).verdict == verdict


def test_lint_tells_pools_apart(here, build):
    assert lint(both(build, "two_fenced")).findings == []
    findings = lint(both(build, "two_fenced"), domain=Domain.DISK).findings
    assert [f.steps[0].text for f in findings] == ["8 bytes at 0x0 of pool 2", "8 bytes at 0x0"]
    assert "never flushed or synced" in findings[0].summary


def test_no_pass_rests_on_a_pool_that_the_checker_never_opens(here, build):
    trace = both(build, "two_unfenced")
    with pytest.raises(CrashlineError, match=f"never read .* in {DATA}"):
        replayed(trace, f"{build('foreign')} check_first")
    with pytest.raises(CrashlineError, match=r"\{pool3\} stands for nothing"):
        replayed(trace, "cat {pool3}")


@pytest.mark.parametrize(("mode", "status"), [("whole", 0), ("forgetful", 1)])
def test_a_replicated_poolset(here, build, mode, status):
    program = build("replicated", "-lpmemobj")
    for folder in "ab":
        Path(folder).mkdir()
    parts = f"4M {here}/a/part\n8M {here}/a/rest # a comment\nREPLICA\n12M {here}/b/part\n"
    Path("pool.set").write_text(f"PMEMPOOLSET\n{parts}")
    options = ["--pool", "pool.set", "--setup", f"{program} create {{pool}}", "-j", "1"]
    result = crashline(
        "run", *options, "--check", f"{program} check", "--", program, mode, "{pool}"
    )
    assert result.status == status and result.report["exhaustive"], result
    for finding in result.findings:
        (poolset,) = reproduce(Path(result.report["trace"]), finding["id"], Path("crash"))
        assert subprocess.run([program, "check", poolset]).returncode != 0
        assert subprocess.run([program, "check", "pool.set"]).returncode == 0


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("PMEMPOOLSET\n", "has no part"),
        ("PMEMPOOLSET\n8M part\n", "line 2"),
        ("PMEMPOOLSET\n8M /a\nREPLICA host remote.set\n", "remote replicas"),
        ("PMEMPOOLSET\n8M /usr/\n8M /usr/part\n", "is in the pool"),
        ("PMEMPOOLSET\n8M /a\n8M /a\n", "one file"),
        ("PMEMPOOLSET\n" + "".join(f"8M /p{n}\n" for n in range(65)), "limit is 64"),
    ],
    ids=range(6),
)
def test_bad_poolsets_are_refused(here, text, phrase):
    Path("bad.set").write_text(text)
    with pytest.raises(CrashlineError, match=phrase):
        describe_pools(Target("bad.set", ("true",)))


_WORDS = ["8M", "AUTO", "/no/a", "/no/b", "REPLICA", "OPTION", "#", " ", "\t", "\r", "\xe9", "x"]
_LINES = st.sampled_from(["8M /no/c", " 1GiB\t/no/d\r", "REPLICA # two"]) | st.lists(
    st.sampled_from(_WORDS), max_size=4
).map("".join)


@seeded(200)
@given(st.lists(_LINES, max_size=4))
def test_a_fuzzed_poolset_is_refused_or_names_just_the_images(here, lines):
    Path("fuzzed.set").write_bytes("\n".join(["PMEMPOOLSET", *lines]).encode("latin-1"))
    try:
        info = describe_pools(Target("fuzzed.set", ("true",)))
    except CrashlineError as error:
        assert "poolset fuzzed.set" in str(error) or "one file" in str(error)
        return
    images = [f"/images/{number}" for number in range(len(info.pools))]
    Path("out").mkdir(exist_ok=True)
    (written,) = stand_ins(info, [Path(image) for image in images], Path("out"))
    assert [pool.path for pool in describe_pools(Target(str(written), ("true",))).pools] == images


def test_one_file_is_not_two_pools(here):
    os.link(new_pool(), "other")
    with pytest.raises(CrashlineError, match="one file"):
        describe_pools(Target("test.pool", ("true",), more_pools=("other",)))
