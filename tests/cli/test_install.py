"""Installed outside the checkout, from a wheel and from a URL, the demo works."""

import shutil
import subprocess
import sys

import pytest

from support.harness import ROOT


def git(*arguments, **options):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    return subprocess.check_output(["git", *identity, *arguments], text=True, **options)


@pytest.mark.parametrize("source", ["wheel", pytest.param("url", marks=pytest.mark.soak)])
def test_the_installed_demo(here, source):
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
    subprocess.run([sys.executable, "-m", "venv", programs.parent], check=True)
    subprocess.run([programs / "pip", "install", "--quiet", requirement], check=True)
    shutil.rmtree(copy, ignore_errors=True)
    demo = subprocess.run([programs / "crashline", "demo"], capture_output=True, text=True)
    assert demo.returncode == 0, demo.stderr
    assert f"{programs.parent}/lib" in demo.stdout and "found the planted bug" in demo.stdout
    include = subprocess.check_output([programs / "crashline", "--include-dir"], text=True)
    assert (here / include.strip() / "crashline.h").is_file()
