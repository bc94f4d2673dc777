"""The workload language, and the workloads that are generated in it."""

import codecs
import contextlib
import errno
from dataclasses import replace

import pytest
import xxhash
from hypothesis import given
from hypothesis import strategies as st

from crashline.fs.campaign.driver import seeded as with_seeds
from crashline.fs.campaign.explaining import minimise
from crashline.fs.posix.reference import State, pattern, step
from crashline.fs.posix.workload import SIGNATURES, Call, Workload, load, parse
from crashline.fs.workloads.random_workloads import random_workloads, with_smaller_numbers
from crashline.fs.workloads.sequences import SAME_ROW, sequences
from crashline.util.errors import CrashlineError
from support.harness import crashline
from support.strategies import seeded

TEXT = """\
# Replace a file.
volume 128K
setup create "old #1"   # a comment
setup open 'old #1' @1
Append @1 4k
chmod ./old 0644
rename 'old #1' é
"""


def test_a_file_reads_as_written():
    workload = parse(TEXT, "w")
    assert workload.volume_bytes == 128 << 10
    assert workload.calls == (
        Call("create", ("old #1",), setup=True),
        Call("open", ("old #1",), descriptor=1, setup=True),
        Call("append", (), (4096,), 1),
        Call("chmod", ("old",), (0o644,)),
        Call("rename", ("old #1", "é")),
    )


@pytest.mark.parametrize(
    "data",
    [
        codecs.BOM_UTF8 + TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r").encode(),
        TEXT.encode("utf-16"),
        TEXT.replace("setup ", "\tsetup\t").rstrip().encode(),
    ],
)
def test_however_an_editor_saved_it(tmp_path, data):
    (tmp_path / "w").write_bytes(data)
    assert load(tmp_path / "w").calls == parse(TEXT, "w").calls


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("craete foo", "Did you mean create?"),
        ("rename foo", "rename PATH PATH"),
        ("append foo ten", "not a number"),
        ("append foo 0", "out of range"),
        ("write foo 4M 1", "at most"),
        ("chmod foo 999", "octal"),
        ("create /etc/passwd", "not a plain path"),
        ("create ../x", "not a plain path"),
        ("unlink .", "root"),
        ("create " + "x" * 256, "255"),
        ("create 'foo", "quote"),
        ("'create foo", "quote"),
        ("create \u201cfoo\u201d", "curly"),
        ("close @99", "not a descriptor"),
        ("volume 1M", "before all calls"),
        ("4: create foo", "processes are 1 to 3"),
        ("setup", "missing"),
    ],
)
def test_a_malformed_line_gets_its_number_and_cause(line, cause):
    with pytest.raises(CrashlineError, match=r"^w, line 3: ") as refusal:
        parse(f"create bar\n\n{line}\n", "w")
    assert cause in str(refusal.value)


def test_the_command_refuses_bad_files_and_choices(here):
    (here / "bad").write_text("create foo\nrenam foo bar\n")
    (here / "idle").write_text("setup create foo\n")
    crashline("fs", "test", "bad").refused("bad, line 2", "rename")
    crashline("fs", "test", "idle").refused("no call to crash in")
    crashline("fs", "test", "/dev/zero").refused("1 MiB")
    crashline("fs", "test", "--seq", "9").refused("--seq 9")
    crashline("fs", "test", "idle", "--seq", "1").refused("just one")


WORDS = [*SIGNATURES, "setup", "volume", "1:", "@1", "./@a", "a/b", ".", "7", "64K", "'", "#", "\\"]


@seeded(300)
@given(st.lists(st.sampled_from([*WORDS, "\n", "\n"]) | st.text(max_size=3)).map(" ".join))
def test_any_text_is_refused_or_reads_back_the_same(text):
    with contextlib.suppress(CrashlineError):
        workload = parse(text, "w")
        assert parse(str(workload), "w") == workload


def test_generated_workloads_read_back_the_same():
    for workload in [*sequences(1), *random_workloads(30, 0, None)]:
        assert parse(str(workload), workload.name) == workload


@pytest.mark.parametrize(("length", "at_least"), [(1, 56), (2, 3136)])
def test_every_basic_sequence_is_there_and_succeeds(length, at_least):
    basic = [workload for workload in sequences(length) if workload.name.startswith("basic")]
    assert len({workload.name for workload in basic}) == at_least
    for workload in basic:
        state = State()
        for call in workload.calls:
            result, state = step(state, call)
            assert result >= 0, workload
    # Each first operation is crashed once, and each last one.
    crashed = sum(not call.setup for workload in basic for call in workload.calls)
    assert crashed == sum(56**n for n in range(1, length + 1))


def test_the_colliding_names_share_a_row():
    assert len({xxhash.xxh3_64_intdigest(name.encode()) * 29 >> 64 for name in SAME_ROW}) == 1


def test_the_seed_alone_fixes_the_random_workloads():
    def digest(seed):
        return xxhash.xxh3_64_hexdigest(
            "".join(map(str, random_workloads(200, seed, None))).encode()
        )

    assert digest(7) == "b2fc72b38b794fcd" != digest(8)


def test_a_failure_is_shrunk_to_the_numbers_that_it_needs():
    workload = parse("create f\nappend f 9000\ntruncate f 5000\nappend f 700", "w")
    smaller = with_smaller_numbers(workload, 2, lambda each: each.calls[1].numbers[0] > 10)
    assert [call.numbers for call in smaller.calls] == [(), (64,), (1,), (700,)]


def test_a_failure_is_shrunk_to_the_calls_that_it_needs():
    calls = tuple(Call("create", (f"f{number}",)) for number in range(200))
    needed = (calls[3], calls[120], calls[199])
    smallest = minimise(
        Workload(calls), lambda batch: [n for n, w in enumerate(batch) if {*needed} <= {*w.calls}]
    )
    assert smallest == replace(smallest, calls=needed)


@pytest.mark.parametrize(
    ("before", "result", "data"),
    [
        ("append x 5", 0, [(0, 5)]),
        ("append x 5\ncreate y\nappend y 3", 0, [(0, 5)]),
        ("append x 4K\ncreate y\nappend y 4K\nappend y 7", 0, [(0, 4096), (2, 7)]),
        ("append x 5\ncreate y\nappend y 7", -errno.EINVAL, [(1, 7)]),
        ("mkdir y", -errno.EISDIR, []),
    ],
)
def test_a_clone_replaces_the_start_of_a_file_or_makes_one(before, result, data):
    state = State()
    for call, seed in with_seeds(parse(f"create x\n{before}\nclone x y", "w").calls):
        returned, state = step(state, call, seed)
    assert (returned, state.find("y").data) == (result, b"".join(pattern(*each) for each in data))
