"""The library beside the kernel's own file system."""

import json
import sys

import pytest

from fs.simurgh.volumes import HERE, clean, output, run

CHANGES = "create mkdir rmdir unlink rename link symlink write pwrite ftruncate fallocate punch"
ERRORS = "EBADF EEXIST EINVAL EISDIR ENAMETOOLONG ENOENT ENOTDIR ENOTEMPTY EACCES EPERM"


@pytest.fixture
def compare(new_volume, memory):
    def compared(*arguments, env=None):
        pool = new_volume("128M")
        (memory / "host").mkdir()
        script = [sys.executable, HERE / "differential.py", memory, *arguments]
        done = run(pool, *script, at=f"{memory}/ours", env=env, cwd=memory)
        clean(pool)
        return done

    return compared


@pytest.mark.parametrize("examples", [250, pytest.param(3000, marks=pytest.mark.soak)])
def test_results_and_errors_are_the_kernels(compare, examples):
    outcomes = json.loads(output(compare(examples)))
    assert {f"{call} ok" for call in CHANGES.split()} <= set(outcomes)
    assert set(ERRORS.split()) <= {outcome.split()[1] for outcome in outcomes}


def test_the_same_under_the_sanitizers(compare, sanitized_layer):
    assert "rename ok" in json.loads(output(compare(40, env=sanitized_layer)))


def test_a_planted_difference_is_seen(compare):
    assert "rename: the kernel's result, then ours" in compare(250, "--plant").stderr
