"""Naming C++ functions, recording a recovery's writes, and Ctrl-\\."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from crashline.util.errors import CrashlineError
from support import tracefile as tf
from support.harness import CRASHLINE, compile_program, events_of, new_pool, recorded, replayed

HERE = Path(__file__).parent
MANGLED = "_ZN2ns5mixedEl"


def test_op_functions_go_by_their_plain_or_mangled_names(here):
    program = compile_program(HERE / "names.cpp", here / "names")
    names = ("unnamed", "ns::tagged", "ns::generic", MANGLED)
    markers = events_of(recorded(program, op_functions=names), tf.MARKER)
    assert tuple(marker.payload.decode() for marker in markers[::2]) == names
    with pytest.raises(CrashlineError, match="was inlined"):
        recorded(program, "inlined", op_functions=names)
    subprocess.run(["strip", "--strip-debug", program], check=True)
    with pytest.raises(CrashlineError, match="Compile with -g"):
        recorded(program, "inlined", op_functions=names)
    recorded(program, op_functions=names)


def test_a_recovery_that_uses_pwrite_is_crashed_too(here):
    program = compile_program(HERE / "rewrite.c", here / "rewrite")
    trace = recorded(program, "run")
    verdicts = [replayed(trace, f"{program} recover", depth=depth).verdict for depth in (1, 2)]
    assert verdicts == ["pass", "fail"]


def test_sigquit_leaves_no_scratch_files(here, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("scratch")
    workload = ["sh", "-c", "echo started; read line"]
    with subprocess.Popen(
        [CRASHLINE, "record", "--pool", new_pool(), "-o", "t", "--", *workload],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(scratch)},
        preexec_fn=lambda: signal.signal(signal.SIGQUIT, signal.SIG_DFL),
    ) as process:
        assert process.stdout.readline() == b"started\n"
        process.send_signal(signal.SIGQUIT)
        assert process.wait(120) == 128 + signal.SIGQUIT
    assert not list(scratch.iterdir())
