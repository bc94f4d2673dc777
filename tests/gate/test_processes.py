"""The processes that the gate starts: their environment, and their end."""

import os
import subprocess
from pathlib import Path

import pytest

from support.harness import CRASHLINE, crashline, processes_mentioning, wait_until

CHECK = """
[checks.a]
kind = "run"
pool = "p"
setup = "printf - >p"
workload = ["sh", "-c", "{}"]
check = "read a <{{pool}}; [ $a = - ] || [ $a = $WANTED ]"
search = "eager"
"""


@pytest.mark.parametrize(("wanted", "status"), [("x", 0), ("y", 1)])
def test_a_check_has_an_environment_of_its_own(here, wanted, status):
    env = f'env = {{STORED = "x", WANTED = "{wanted}"}}'
    Path("crashline.toml").write_text(CHECK.format("printf $STORED 1<>p") + env)
    assert crashline("gate").status == status


@pytest.mark.parametrize("build", [False, True])
def test_a_killed_gate_leaves_nothing_running(here, build):
    waits = ": >started; sleep 1000"
    Path("crashline.toml").write_text((f'build = "{waits}"' if build else "") + CHECK.format(waits))
    Path("scratch").mkdir()
    environment = os.environ | {"TMPDIR": str(here / "scratch")}
    with subprocess.Popen([CRASHLINE, "gate"], env=environment) as gate:
        wait_until(Path("started").exists)
        gate.kill()
    wait_until(lambda: not processes_mentioning(str(here / "scratch")))
    assert not list(Path("scratch").iterdir())
