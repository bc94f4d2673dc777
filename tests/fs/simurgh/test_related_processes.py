"""Random calls by processes that share descriptors and mappings, on a volume and on tmpfs."""

import sys
from difflib import unified_diff

import pytest

from crashline.fs import library
from fs.simurgh.scenes import LIST
from fs.simurgh.volumes import AT, output, recovered, run

STEPS = 1500
# Where docs/preload.md says that the volume refuses what Linux does.
STATED_ERRORS = {("ftruncate", "EBUSY"), ("open", "EBUSY"), ("mmap", "ENODEV")}
CHILDREN = "fork _Fork SYS_clone clone CLONE_VM vfork posix_spawn exec exit"
FAILURES = "write EFBIG", "flock EAGAIN", "lock_range EAGAIN", "read EBADF", "ftruncate EFBIG"


@pytest.fixture(scope="module")
def related(plain_program):
    return plain_program("related")


def differences(related, pool, seed):
    """Runs a seed on the volume, and then on tmpfs without the steps that the volume refused."""
    lines = output(run(pool, related, f"{AT}/{seed}", seed, STEPS)).splitlines()
    refused = [line for line in lines if tuple(line.split()[1:3]) in STATED_ERRORS]
    assert len(refused) < STEPS / 10
    skipped = [line.split()[0] for line in refused]
    folder = pool.with_name(str(seed))
    expected = output(run(pool, related, folder, seed, STEPS, *skipped, layer=False))
    made = [line for line in lines if line not in refused]
    return made, list(unified_diff(expected.splitlines(), made, "tmpfs", "volume", lineterm=""))


def contents(pool, root):
    return output(run(pool, sys.executable, "-S", "-c", LIST, root))


@pytest.mark.parametrize(
    "seeds", [range(10), pytest.param(range(10, 400), marks=pytest.mark.soak)], ids=["few", "many"]
)
def test_no_difference_but_a_stated_error(related, new_volume, seeds):
    pool, outcomes = new_volume("128M"), set()
    for seed in seeds:
        with library.mounted(pool):  # as `fs exec` does
            made, different = differences(related, pool, seed)
        assert not different, "\n".join([f"seed {seed}", *different[:30]])
        assert int(made[-1].split()[0]) >= STEPS - 10
        assert contents(pool, f"{AT}/{seed}") == contents(pool, pool.with_name(str(seed)))
        outcomes |= {" ".join(line.split()[1:3]) for line in made}
    assert {f"{child} ok" for child in CHILDREN.split()} | set(FAILURES) <= outcomes
    recovered(pool)
