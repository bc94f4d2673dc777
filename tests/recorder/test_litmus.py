"""The table in spec/persistency.md: each row compiled, recorded and searched."""

import re
import struct

import pytest

from support.harness import ROOT, images_seen, recorded

ONES = 2**64 - 1
THREADS = "start_second_thread(); X = 1; WRITE_BACK(X); let_second_thread_fence_and_store_y()"
SPELLED_OUT = {
    "thread 1: x; wb x. Then thread 2: sfence; y": THREADS,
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


def rows():
    text = (ROOT / "spec/persistency.md").read_text()
    for program, outcome, verdict in re.findall(r"\| (.+) \| (.+) \| (allowed|forbidden)", text):
        for flush in ("clwb", "clflushopt") if "wb " in program else ("clwb",):
            yield program, flush, outcome, verdict


def test_the_table_was_found():
    assert len({(program, outcome) for program, _, outcome, _ in rows()}) >= 20


@pytest.mark.parametrize(("program", "flush", "outcome", "verdict"), list(rows()))
def test_row(here, build, checks, program, flush, outcome, verdict):
    code = SPELLED_OUT.get(program) or "; ".join(map(in_c, program.split("; ")))
    trace = recorded(build("litmus", f"-DPROGRAM={code}", f'-DWB="{flush}"'))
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
