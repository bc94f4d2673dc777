"""One recording at a time uses a pool."""

import subprocess
from contextlib import contextmanager
from pathlib import Path

from crashline.recording.recorder import record
from crashline.settings import Target
from support.harness import CRASHLINE, crashline, new_pool, replayed, wait_until

WORKLOAD = ("sh", "-c", "printf x 1<>{pool}")


@contextmanager
def paused_in_setup(pool, setup):
    """Another recording, which is killed when the block ends."""
    arguments = ["--pool", pool, "--setup", f"{setup}; : >paused; sleep 600", "-o", "other"]
    with subprocess.Popen([CRASHLINE, "record", *arguments, "--", *WORKLOAD]) as process:
        try:
            wait_until(Path("paused").exists)
            yield
        finally:
            process.kill()


def test_a_second_recording_is_refused_before_its_setup(here):
    Path("data").mkdir()
    Path("scratch").mkdir()
    Path("link").symlink_to("data")
    Path("set").write_text(f"PMEMPOOLSET\n4K {here}/data/pool\n")
    record(Target(new_pool(name="data/pool"), WORKLOAD), here / "t")
    with paused_in_setup("data/pool", "rm -r data; mkdir data; truncate -s 4K {pool}"):
        for command, *options in (
            ("run", "--pool", "link/pool", "--check", "true"),
            ("record", "--pool", "set", "--schedules", "2", "-o", "traces"),
            ("lint", "--pool", "data/pool"),
            ("record", "--pool", "data/pool", "--on", "qemu", "-o", "t"),
        ):
            second = (*options, "--setup", ": >ran", "--", *WORKLOAD)
            crashline(command, *second, env={"TMPDIR": f"{here}/scratch"}).refused("is in use")
        assert not Path("ran").exists()
        assert replayed(here / "t", "cat {pool}").verdict == "pass"
        record(Target(new_pool(name="data/neighbour"), WORKLOAD), here / "t")
    record(Target("data/pool", WORKLOAD), here / "t")
    assert sorted(path.name for path in Path("data").iterdir()) == ["neighbour", "pool"]
