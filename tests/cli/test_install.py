"""Installed outside the checkout, from a wheel or a URL, the demo, the gate and the API work."""

import shutil
import subprocess
import sys

import pytest

from support.harness import ROOT


def git(*arguments, **options):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    return subprocess.check_output(["git", *identity, *arguments], text=True, **options)


GATE = """
[checks.one]
kind = "run"
pool = "p"
setup = "printf - >{pool}"
workload = ["sh", "-c", "printf x 1<>{pool}"]
check = "grep -q . {pool}"
"""
API = """
import crashline
workload = ["sh", "-c", "printf x 1<>{pool}"]
print(crashline.run(workload, pool="p", setup="printf - >{pool}", check="grep -q x").verdict)
"""


@pytest.mark.parametrize(
    ("source", "python"),
    [
        ("wheel", sys.executable),
        pytest.param("url", "python3.10", marks=pytest.mark.soak),
        pytest.param("url", "python3.15", marks=pytest.mark.soak),
    ],
    ids=["this Python", "the oldest Python", "the newest Python"],
)
def test_an_installation(here, source, python):
    """From a copy of the working tree, so that changes not yet committed count."""
    copy = here / "repository"
    listed = git("ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in filter(lambda name: (ROOT / name).is_file(), listed.split("\0")):
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy / name)

    if source == "wheel":
        # By way of the source archive, which must therefore be complete too.
        subprocess.run([sys.executable, "-m", "build", "--outdir", "dist", copy], check=True)
        (requirement,) = (here / "dist").glob("*.whl")
        shutil.rmtree(copy)
    else:
        for step in (["init", "--quiet"], ["add", "."], ["commit", "--quiet", "-m", "copy"]):
            git(*step, cwd=copy)
        requirement = f"git+{copy.as_uri()}"

    programs = here / "my environment" / "bin"
    subprocess.run([python, "-m", "venv", programs.parent], check=True)
    subprocess.run([programs / "pip", "install", "--quiet", requirement], check=True)
    shutil.rmtree(copy, ignore_errors=True)
    demo = subprocess.run([programs / "crashline", "demo"], capture_output=True, text=True)
    assert demo.returncode == 0, demo.stderr
    assert f"{programs.parent}/lib" in demo.stdout and "found the planted bug" in demo.stdout
    include = subprocess.check_output([programs / "crashline", "--include-dir"], text=True)
    assert (here / include.strip() / "crashline.h").is_file()
    (here / "crashline.toml").write_text(GATE)
    subprocess.run([programs / "crashline", "gate"], check=True)
    assert subprocess.check_output([programs / "python", "-c", API], text=True) == "fail\n"
