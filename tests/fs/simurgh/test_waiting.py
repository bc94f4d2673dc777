"""Waiting for a lock. The process-crash campaign checks that no wake-up is lost."""

import os
import re
import subprocess
import sys

import pytest

from crashline.fs.simurgh import preloading
from fs.simurgh.volumes import AT, clean, output, run
from support.harness import crashline


@pytest.mark.parametrize(
    "scene",
    ["woken", "holder-dies", "waker-dies", "sleeper-dies", "spin-ends", "decisions", "monitors"],
)
def test_real_processes_sleep_and_go_on(program, pool, scene):
    output(run(pool, program("waiters", "sanitized"), pool, scene, layer=False))
    clean(pool)


def test_a_sleeper_that_is_never_woken_is_noticed(program, pool, monkeypatch):
    monkeypatch.setenv("SIMURGH_FAULT", "wake-up-omitted")
    done = run(pool, program("waiters", "sanitized"), pool, "woken", layer=False)
    assert done.returncode == 1 and "a sleeper is woken" in done.stderr


CONTENTION = f"""if True:
    import os, signal, time
    fd = os.open("{AT}/f", os.O_CREAT | os.O_RDWR)
    os.write(fd, bytes(1 << 20))
    if (pid := os.fork()) == 0:
        while True:
            os.pwrite(fd, bytes(1 << 20), 0)
    for _ in range(200):
        time.sleep(0.001)
        os.fstat(fd)
    os.kill(pid, signal.SIGKILL)
"""


@pytest.mark.parametrize(
    ("options", "said"),
    [([], ", as "), (["--wait", "spin"], "spun, by policy"), (["--wait", "sleep"], "slept, by")],
)
def test_the_counters_show_what_was_decided(pool, options, said):
    command = ("env", "-i", sys.executable, "-S", "-c", CONTENTION)
    result = crashline("fs", "exec", pool, "--at", AT, "--counters", *options, "--", *command)
    assert result.status == 0, result
    decisions = re.findall(r"(?m)^ +[\d,]+    (.*)$", result.err)
    assert decisions and all(said in line for line in decisions)


def test_an_unknown_policy_is_refused(pool):
    assert crashline("fs", "exec", pool, "--wait", "yield", "--", "true").status == 2
    env = os.environ | preloading.environment(pool, AT) | {"SIMURGH_WAIT": "yield"}
    done = subprocess.run(["ls", AT], env=env, capture_output=True, text=True)
    assert done.returncode and "not adaptive, spin or sleep" in done.stderr
