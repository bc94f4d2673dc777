"""Running crashline, as a program or in this process, on programs compiled for the tests."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from crashline.recording.recorder import record
from crashline.replaying.searching import replay
from crashline.result.decide import decide
from crashline.result.merge import merge
from crashline.settings import Domain, Oracle, Search, SearchKind, Target, Tear
from support import tracefile

ROOT = Path(__file__).parents[2]
CRASHLINE = str(Path(sys.executable).with_name("crashline"))
_SOURCE_FOLDERS = (
    "tests/programs",
    "tests/bench/workloads",
    "docs/examples",
    "docs/examples/queue",
)


def source_of(name):
    return next(p for folder in _SOURCE_FOLDERS for p in (ROOT / folder).glob(f"{name}.c*"))


def line_of(name, tag):
    """`file.c:12`, for the one line of that program that holds this text."""
    source = source_of(name)
    (number,) = [n for n, line in enumerate(source.read_text().split("\n"), 1) if tag in line]
    return f"{source.name}:{number}"


def compile_program(source, output, *flags):
    compiler = "c++" if source.suffix == ".cpp" else "cc"
    includes = [f"-I{ROOT}/harness/crashline/include", f"-I{ROOT}/tests/programs"]
    options = ["-O1", "-g", "-pthread", "-D_GNU_SOURCE", "-Wall", "-Werror", *includes]
    subprocess.run([compiler, *options, source, "-o", output, *flags], check=True)
    return output


@dataclass
class Result:
    status: int
    out: str
    err: str
    report: dict | None

    @property
    def findings(self):
        return self.report["findings"]

    def refused(self, *phrases):
        """Exit 2 with one message that says these things, and no verdict."""
        assert self.status == 2, self
        assert self.err.count("crashline: error:") == 1, self.err
        assert "Traceback" not in self.err and "internal failure" not in self.err, self.err
        assert "PASS" not in self.out and self.report is None
        assert all(phrase in self.err for phrase in phrases), self.err


def crashline(command, *arguments, env=None, prefix=(), **options):
    report = Path("report.json")
    report.unlink(missing_ok=True)
    asked = ["--report", report] if command in ("run", "replay") else []
    done = subprocess.run(
        [str(word) for word in (*prefix, CRASHLINE, command, *asked, *arguments)],
        capture_output=True,
        text=True,
        errors="replace",
        env=os.environ | (env or {}),
        timeout=600,
        **options,
    )
    parsed = json.loads(report.read_text()) if report.exists() else None
    return Result(done.returncode, done.stdout, done.stderr, parsed)


def new_pool(size=4096, name="test.pool"):
    with Path(name).open("wb") as pool:
        pool.truncate(size)
    return name


def recorded(program, *arguments, size=4096, **target):
    """Records `program {pool} arguments...` on a new pool of zeros, or on none if size is None."""
    pool = "test.pool" if size is None else new_pool(size)
    trace = Path("test.trace")
    record(Target(pool, (str(program), "{pool}", *arguments), **target), trace)
    return trace


def events_of(trace, *kinds):
    return [event for event in tracefile.read_events(trace) if event.kind in kinds]


def _result(trace, oracle, search="eager", domain="adr", tear="word", **options):
    oracle = oracle if isinstance(oracle, Oracle) else Oracle(check=oracle)
    options = {"jobs": 1} | options
    settings = Search(SearchKind(search), domain=Domain(domain), tear=Tear(tear), **options)
    return replay(trace, oracle, settings, quiet=True)


def replayed(*arguments, **options):
    return decide(_result(*arguments, **options)).report


def merged_shards(trace, oracle, count, **options):
    parts = [_result(trace, oracle, part=(n + 1, count), **options) for n in range(count)]
    return decide(merge(parts)).report


def logged(name="log"):
    """The lines that a checker has added to this file since the last call."""
    lines = Path(name).read_text().splitlines()
    Path(name).unlink()
    return lines


def images_seen(trace, library, **options):
    """The report of an eager search, and every image that it gave the checker, in order."""
    report = replayed(trace, Oracle(check_lib=f"{library}:log_image"), **options)
    return report, [bytes.fromhex(line) for line in logged()]


def processes_mentioning(text):
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            if text.encode() in (entry / "cmdline").read_bytes() + (entry / "environ").read_bytes():
                found.append(int(entry.name))
        except OSError:
            continue
    return [pid for pid in found if pid != os.getpid()]


def wait_until(condition):
    """Returns its first true value."""
    deadline = time.monotonic() + 300
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value
