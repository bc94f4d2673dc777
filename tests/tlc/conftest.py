import os
import subprocess
import sys
from pathlib import Path

import pytest

COUNTER = r"""---- MODULE Counter ----
EXTENDS Naturals, TLC
VARIABLES n, rest
Init == n = 0 /\ rest = [fixed |-> "same", seen |-> {}]
Up == n < 2 /\ n' = n + 1 /\ rest' = [rest EXCEPT !.seen = @ \cup {n}]
Wrap == n = 2 /\ n' = 0 /\ UNCHANGED rest
Next == Up \/ Wrap
Spec == Init /\ [][Next]_<<n, rest>>
Fair == Spec /\ WF_n(Next)
Stops == Init /\ [][Up]_<<n, rest>>
Endless == Init /\ [][n' = n + 1 /\ UNCHANGED rest]_<<n, rest>>
Greedy == Init /\ [][n' = n + 1 /\ rest' = [i \in 1..900000 |-> <<i, n>>]]_<<n, rest>>
Asserts == Init /\ [][Up /\ Assert(n < 1, "too far")]_<<n, rest>>
Empty == Init /\ n = 1 /\ [][Next]_<<n, rest>>
Bounded == n <= 2
Small == n < 2
Positive == n > 0
IllTyped == n = 1 => n = "one"
Returns == []<>(n = 0)
Reaches3 == <>(n = 3)
Reaches2 == <>(n = 2)
Grows == [][n' > n]_n
====
"""


@pytest.fixture(scope="session")
def counter_text():
    return COUNTER


@pytest.fixture
def counter(tmp_path):
    """Writes the module with a configuration, and returns the module's path."""

    def write(config, text=COUNTER):
        folder = tmp_path / "my specs"
        folder.mkdir(exist_ok=True)
        (folder / "Counter.cfg").write_text(config)
        (folder / "Counter.tla").write_text(text)
        return folder / "Counter.tla"

    return write


class Command:
    """`crashline model`, with a scratch folder that must be empty again afterwards."""

    def __init__(self, scratch: Path):
        self.scratch = scratch

    def start(self, *arguments, **environment):
        return subprocess.Popen(
            [sys.executable, "-m", "crashline", "model", *map(str, arguments)],
            env={**os.environ, "TMPDIR": str(self.scratch), **environment},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def __call__(self, *arguments, **environment):
        with self.start(*arguments, **environment) as process:
            out, err = process.communicate()
        assert "Traceback" not in err and "internal failure" not in err
        assert list(self.scratch.iterdir()) == []
        return subprocess.CompletedProcess(arguments, process.returncode, out, err)

    def refuses(self, cause, *arguments, **environment):
        result = self(*arguments, **environment)
        assert result.returncode == 2, result.stdout + result.stderr
        assert result.stderr.count("crashline: error:") == 1
        assert cause in result.stderr
        assert result.stdout == ""


@pytest.fixture
def model_command(tmp_path_factory):
    return Command(tmp_path_factory.mktemp("scratch"))
