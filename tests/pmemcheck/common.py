import gzip
import json
import os
import subprocess
from pathlib import Path

from crashline.pmemcheck.lint import lint
from crashline.pmemcheck.text_report import parse_report
from crashline.settings import Target
from support.harness import crashline, new_pool

PROGRAMS = Path(__file__).parent / "programs"
LOGS = Path(__file__).parent / "logs"
LOGGED_POOL = b"/mnt/pmem/pool"
PMEMCHECK = os.environ.get("PMEMCHECK")
"""A valgrind with the real tool. With one, tests also compare their results with its."""


def at(name, tag):
    """`file.c:12`, for the one line that has this comment."""
    lines = (PROGRAMS / f"{name}.c").read_text().split("\n")
    (number,) = [n for n, line in enumerate(lines, 1) if f"/* {tag} */" in line]
    return f"{name}.c:{number}"


def fixture(name):
    plain = LOGS / name
    return (
        plain.read_bytes()
        if plain.exists()
        else gzip.decompress((LOGS / f"{name}.gz").read_bytes())
    )


def linted(program, case, size=8192, **options):
    pool = "test.pool" if size is None else new_pool(size)
    return lint(Target(pool, (program, "{pool}", case)), **options)


def real_notes(*command):
    """What pmemcheck reports of the process that ends last, or None if it crashes."""
    environment = os.environ | {"PMEM_IS_PMEM_FORCE": "1", "PMEM2_FORCE_GRANULARITY": "CACHE_LINE"}
    tool = [PMEMCHECK, "--tool=pmemcheck", "--read-inline-info=yes", "--log-file=real.log"]
    done = subprocess.run([*tool, *command], env=environment, timeout=600)
    notes = parse_report(Path("real.log").read_text().splitlines())
    assert (done.returncode == 0) == (notes is not None)
    return notes


def found(findings):
    return sorted((finding.kind, *finding.sources) for finding in findings or [])


def with_report(command, *arguments, **options):
    Path("lint.json").unlink(missing_ok=True)
    result = crashline(command, "--report", "lint.json", *arguments, **options)
    result.report = (
        json.loads(Path("lint.json").read_text()) if Path("lint.json").exists() else None
    )
    return result
