"""Recording and replaying in one go."""

import hashlib
import os
import shutil
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from crashline.recording import data_bytes, record
from crashline.replaying import replay
from crashline.report import Finding, Report
from crashline.restarting import each_schedule
from crashline.schedules import check_each
from crashline.scratch import atomic_output, scratch_folder
from crashline.settings import Oracle, Search, Target
from crashline.terminal import note
from crashline.verdict import attach_trace


def keep(trace: Path, finding: Finding) -> Path:
    """Copies the trace to CRASHLINE_TRACES or the current folder, under a name of its own."""
    # Ids are sealed with the trace's checksum.
    name = f"crashline-{hashlib.sha256(finding.id.encode()).hexdigest()[:8]}.trace"
    kept = Path(name) if os.access(".", os.W_OK) else Path(tempfile.gettempdir(), name)
    if folder := os.environ.get("CRASHLINE_TRACES"):
        kept = Path(folder, name)
        kept.parent.mkdir(parents=True, exist_ok=True)
    with atomic_output(kept) as unfinished:
        shutil.copyfile(trace, unfinished)
    return kept


def record_and_replay(
    target: Target, oracle: Oracle, search: Search, output: Path | None = None
) -> Report:
    """Without `output`, the trace is kept only if there are findings."""
    if not target.schedules:
        return _run_once(target, oracle, output, search)

    def run_schedule(one: Target, left: Search) -> Report:
        return _run_once(one, oracle, output, replace(left, seed=one.seed))

    with closing(each_schedule(target)) as schedules:
        return check_each((partial(run_schedule, one) for one in schedules), search)


def _run_once(target: Target, oracle: Oracle, output: Path | None, search: Search) -> Report:
    began = time.monotonic()
    with scratch_folder(data_bytes(Path(target.pool))) as scratch:
        trace = output or scratch / "trace"
        note(f"Recording the workload{f' with seed {target.seed}' * bool(target.schedules)}...")
        note(f"Recorded {record(target, trace)}.")
        report = replay(trace, oracle, search)
        if output or report.findings:
            attach_trace(report, output or keep(trace, report.findings[0]))
    report.seconds = round(time.monotonic() - began, 3)
    return report
