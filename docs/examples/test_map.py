"""Crash-tests map.c with generated workloads.

pytest test_map.py              passes
MAP=buggy pytest test_map.py    fails, shrunk to a single put
"""

import os
import subprocess
from pathlib import Path

import pytest
from hypothesis import given

from crashline import strategies as cs

PUTS = cs.scripts(cs.operation("put", cs.keys(), cs.keys(100)), max_size=4)


@pytest.fixture(scope="session")
def program(tmp_path_factory):
    built = tmp_path_factory.mktemp("build") / "map"
    source = Path(__file__).with_name("map.c")
    subprocess.run(["cc", "-O1", "-g", source, "-o", built, "-lpmemobj"], check=True)
    return built


@cs.SLOW_EXAMPLES
@given(script=PUTS)
def test_each_put_is_atomic_and_durable(crashline, program, script):
    crashline.run(
        [program, os.environ.get("MAP", "fixed"), "{pool}", *script.words],
        setup=[program, "create", "{pool}"],
        observe=[program, "dump", "{pool}"],
        op_function="map_put",
    )
