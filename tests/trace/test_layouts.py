"""--layout, `show --json`, and marks that carry integers."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crashline.trace.events import events_of
from crashline.trace.layout import DataType, Layout, Member, field_at
from crashline.trace.reading import Trace
from support import tracefile as tf
from support.harness import ROOT, crashline, recorded

STORES = [
    ("inherited", 1),
    ("balance", -2),
    ("either.whole", 2**64 - 1),
    ("either.bytes[3]", 4),
    ("nameless", 5),
    ("next", 6),
    ("grid[2][1]", 7),
    ("pairs[1]", None),
    ("rest[100]", 10),
]


def shown(*arguments):
    result = crashline("show", "--json", *arguments)
    assert result.status == 0, result
    return [json.loads(line) for line in result.out.splitlines()]


@pytest.mark.parametrize("version", [5, *(pytest.param(n, marks=pytest.mark.soak) for n in (2, 4))])
def test_each_kind_of_member_is_named(here, build, version):
    events = shown(recorded(build("layouts", f"-gdwarf-{version}"), layouts=("store::Root",)))
    stores = [event for event in events if event["kind"] == "store"]
    assert [(event["field"], event["value"]) for event in stores] == STORES
    assert stores[6]["path"] == ["grid", 2, 1]
    parts = [(part["field"], part["value"]) for part in stores[7]["parts"]]
    assert parts == [("pairs[1].key", 8), ("pairs[1].value", 9)]
    (flush,) = [event for event in events if event["kind"] == "flush"]
    assert (flush["field"], flush["path"]) == ("pairs[4]..pairs[7]", ["pairs"])
    marks = [(it["kind"], it["name"], it["args"]) for it in events if it["args"]]
    name = 'püt "x", y'
    assert marks == [
        ("begin", name, [-5, 2**40]),
        ("step", "halfway", [1, 2, 3]),
        ("end", name, [11]),
    ]


@pytest.mark.soak
def test_a_layout_is_read_later_only_from_the_program_that_was_recorded(here, build):
    program = shutil.copy(build("layouts", "-gdwarf-5"), here)
    trace = recorded(program, layouts=("store::Root",))
    fields = [
        event["field"] for event in shown(trace, "--layout", "pairs_t@0x40") if event["field"]
    ]
    assert fields == ["[1]"]
    crashline("show", trace, "--layout", "struct pairs_t").refused("defines no such", "layouts")
    crashline("show", trace, "--layout", "pairs_t@x").refused("TYPE@OFFSET")
    crashline("show", trace, "--layout", "a", "--layout", "b").refused("more --layout than pools")
    os.utime(program)
    crashline("show", trace, "--layout", "pairs_t").refused("has changed since the recording")
    listing = crashline("show", trace).out
    assert "grid[2][1] +2 = 0700" in listing and "'halfway'(1, 2, 3)" in listing


def test_findings_and_timelines_name_the_members(here, build):
    queue = build("queue", "-mclwb")
    target = ["--pool", "pool", "--setup", f"{queue} create {{pool}}", "--layout", "struct queue"]
    workload = ["--", queue, "work", "{pool}", 1, 1, "unordered"]
    oracle = ["--check", f"{queue} check", "--search", "eager", "-j", "1", "--html", "page"]
    result = crashline("run", *target, *oracle, *workload)
    (finding,) = result.findings
    assert {step["role"]: step.get("field") for step in finding["steps"]}["survived"] == "tail"
    assert finding["timeline"]["fields"] == ["tail", "slot[0]"]
    assert "tail, 8 bytes at 0x80" in result.out and "8 B at tail" in Path("page").read_text()
    linted = crashline("lint", *target, *workload).out
    assert ": busy, " in linted


def test_in_a_folder_events_have_their_files_and_the_offsets_within_them(here):
    Path("d").mkdir()
    Path("d/first").write_text("x")
    script = "printf hello >d/a; sync d/a; chmod 600 d/a; mv d/a d/b; sync d"
    assert (
        crashline(
            "record", "--domain", "disk", "--pool", "d", "-o", "t", "--", "sh", "-c", script
        ).status
        == 0
    )
    events = shown("t")
    assert [(it["kind"], it["name"], it["old_file"], it["file"]) for it in events] == [
        ("change", "create", "", "d/a"),
        ("store", "kernel store", "", "d/a"),
        ("resize", "resize", "", "d/a"),
        ("sync", "fsync", "", "d/a"),
        ("change", "chmod", "", "d/a"),
        ("change", "rename", "d/a", "d/b"),
        ("sync", "fsync", "", "d"),
    ]
    assert (events[1]["offset"], events[2]["size"], events[4]["args"]) == (0, 5, [0o600])


def test_the_pieces_of_a_store_are_one_event_and_a_pid_may_come_again(tmp_path):
    events = [
        tf.store(8, b"ab"),
        tf.store(10, b"cd", tf.JOINED),
        tf.Event(tf.DEATH, 0, thread=2),
        tf.store(12, b"ef", thread=3),
        tf.Event(tf.DEATH, 1, thread=4),
    ]
    found = events_of(Trace(tf.write(tmp_path / "trace", bytes(64), events)))
    assert [(it.kind, it.thread, it.process, it.data) for it in found] == [
        ("store", 1, 1, b"abcd"),
        ("store", 2, 2, b"ef"),
        ("death", 2, 2, b""),
    ]


def test_the_header_takes_up_to_three_integers_in_strict_c():
    def compiles(call):
        source = f'#include "crashline.h"\nvoid f(char *p) {{ {call}; (void)p; }}'
        flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-fsyntax-only"]
        command = ["cc", *flags, f"-I{ROOT}/harness/crashline/include", "-xc", "-"]
        return subprocess.run(command, input=source, text=True, capture_output=True).returncode == 0

    assert compiles('CRASHLINE_OP_BEGIN("a"), CRASHLINE_STEP("b", p, 2, 3), CRASHLINE_OP_END()')
    assert not compiles('CRASHLINE_STEP("b", 1, 2, 3, 4)')


def _struct(members):
    placed, offset = [], 0
    for number, (gap, inner) in enumerate(members):
        placed.append(Member(name=f"m{number}", offset=offset + gap, type=inner))
        offset += gap + inner.size
    return DataType(size=offset, members=placed)


TYPES = st.recursive(
    st.builds(DataType, size=st.sampled_from([1, 4, 8])),
    lambda inner: (
        st.builds(_struct, st.lists(st.tuples(st.integers(0, 3), inner), min_size=1, max_size=3))
        | st.builds(
            lambda element, count: DataType(
                size=count * element.size, element=element, stride=element.size
            ),
            inner,
            st.integers(1, 3),
        )
    ),
    max_leaves=6,
)


def paths_of_bytes(data_type, path=()):
    """None for padding."""
    if data_type.element:
        count = data_type.size // data_type.stride
        return [it for n in range(count) for it in paths_of_bytes(data_type.element, (*path, n))]
    paths = [None if data_type.members else path] * data_type.size
    for member in data_type.members:
        end = member.offset + member.type.size
        paths[member.offset : end] = paths_of_bytes(member.type, (*path, member.name))
    return paths


@settings(derandomize=True, deadline=None)
@given(TYPES, st.integers(0, 40), st.integers(1, 20))
def test_a_range_has_the_scalars_that_its_bytes_lie_in(data_type, offset, size):
    touched = [it for it in paths_of_bytes(data_type)[offset : offset + size] if it is not None]
    field = field_at([Layout(name="", type=data_type)], 0, offset, size)
    found = [it.path for it in field.scalars(offset, offset + size)] if field else []
    assert found == list(dict.fromkeys(touched))
