import gzip
import json
from pathlib import Path

from crashline.pmemcheck.lint import lint
from crashline.settings import Target
from support.harness import crashline, new_pool

PROGRAMS = Path(__file__).parent / "programs"
# Written by pmemcheck 1.0 with PMDK 1.12.1; only paths were changed.
LOGS = Path(__file__).parent / "logs"
LOGGED_POOL = b"/mnt/pmem/pool"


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


def found(findings):
    return sorted((finding.kind, *finding.sources) for finding in findings or [])


def with_report(command, *arguments, **options):
    Path("lint.json").unlink(missing_ok=True)
    result = crashline(command, "--report", "lint.json", *arguments, **options)
    result.report = (
        json.loads(Path("lint.json").read_text()) if Path("lint.json").exists() else None
    )
    return result
