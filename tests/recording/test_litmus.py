"""The table in spec/persistency.md: each row compiled, recorded and searched."""

import re
import struct

import pytest

from support.harness import ROOT, images_seen, recorded

ONES = 2**64 - 1
SPELLED_OUT = {
    "x; msync(); y": "X = 1; msync_through(O_RDWR); Y = 1",
    "x; msync() through a read-only descriptor; y": "X = 1; msync_through(O_RDONLY); Y = 1",
    "x; fsync() through a read-only descriptor; y": "X = 1; fsync(open(path, O_RDONLY)); Y = 1",
    "thread 1: x during thread 2's fsync(). Then thread 2: y": "store_x_during_fsync(); Y = 1",
    "one 16-byte store": "STORE_16_BYTES()",
    "`rep stosb` over two words": "REP_STOSB()",
}
OUTCOMES = {
    "the first half alone": lambda m: (m["x"], m["x2"]) == (ONES, 0),
    "the second half alone": lambda m: (m["x"], m["x2"]) == (0, ONES),
    "the second word alone": lambda m: (m["x"], m["x2"]) == (0, ONES),
    "half of a word": lambda m: not {m["x"], m["x2"]} <= {0, ONES},
}
INSTRUCTIONS = {
    "wb": "WRITE_BACK({})",
    "clflush": "CLFLUSH({})",
    "lock add": "LOCK_ADD({})",
    "xchg": "XCHG({})",
    "movnt": "MOVNT({})",
}


def in_c(step):
    if step in ("sfence", "mfence", "lfence"):
        return f'PLAIN("{step}")'
    if step == "getppid()":
        return step
    name, _, place = step.rpartition(" ")
    if name:
        return INSTRUCTIONS[name].format("dram" if place == "d" else place.upper())
    place, _, value = step.partition("=")
    return f"{place.upper()} = {value or 1}"


def steps_in_c(steps):
    return "; ".join(map(in_c, steps.split("; ")))


def definitions(program):
    """The macros for litmus.c."""
    if program in SPELLED_OUT:
        return [f"-DPROGRAM={SPELLED_OUT[program]}"]
    threads = re.fullmatch(r"thread 1: (.+?)(, and is killed)?\. Then thread 2: (.+)", program)
    if not threads:
        return [f"-DPROGRAM={steps_in_c(program)}"]
    first, killed, second = threads.groups()
    frame = "AFTER_KILLED_PROCESS" if killed else "BEFORE_SECOND_THREAD"
    return [f"-DPROGRAM={frame}({steps_in_c(first)})", f"-DSECOND={steps_in_c(second)}"]


def rows():
    text = (ROOT / "spec/persistency.md").read_text().partition("### Folders")[0]
    for program, outcome, verdict in re.findall(r"\| (.+) \| (.+) \| (allowed|forbidden)", text):
        for flush in ("clwb", "clflushopt") if "wb " in program else ("clwb",):
            yield program, flush, outcome, verdict


def test_the_table_was_found():
    assert len({(program, outcome) for program, _, outcome, _ in rows()}) >= 20


@pytest.mark.parametrize(("program", "flush", "outcome", "verdict"), list(rows()))
def test_row(here, build, checks, program, flush, outcome, verdict):
    trace = recorded(build("litmus", *definitions(program), f'-DWB="{flush}"'))
    report, images = images_seen(trace, checks)
    memories = [
        dict(zip(("x", "x2", "y", "z"), struct.unpack_from("<QQ48xQ56xQ", image), strict=True))
        for image in images
    ]
    wanted = {name: int(value) for name, value in re.findall(r"(\w+)=(\d)", outcome)}
    matches = OUTCOMES.get(outcome) or (lambda memory: wanted.items() <= memory.items())
    assert wanted or outcome in OUTCOMES
    assert report.exhaustive and len(images) > 1
    assert any(map(matches, memories)) == (verdict == "allowed")
