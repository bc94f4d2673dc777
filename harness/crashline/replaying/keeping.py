"""Keeps the trace of a finding, and gives the finding the command that writes its image."""

import hashlib
import os
import shlex
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from crashline.result.report import Finding
from crashline.result.result import Result
from crashline.result.variants import variants_of
from crashline.trace.layout import name_fields
from crashline.trace.reading import Trace
from crashline.util.scratch import atomic_output


def keep(trace: Path, finding: Finding) -> Path:
    """Copies the trace to CRASHLINE_TRACES or the current folder, under a name of its own."""
    # Ids are sealed with the trace's checksum.
    name = f"crashline-{hashlib.sha256(finding.id.encode()).hexdigest()[:8]}.trace"
    if folder := os.environ.get("CRASHLINE_TRACES"):
        kept = Path(folder, name)
        kept.parent.mkdir(parents=True, exist_ok=True)
    elif os.access(".", os.W_OK) and Path.cwd() not in Trace(trace).info.folders:
        kept = Path(name)
    else:
        kept = Path(tempfile.gettempdir(), name)
    with atomic_output(kept) as unfinished:
        shutil.copyfile(trace, unfinished)
    return kept


def set_repro(findings: Iterable[Finding], trace: Path) -> None:
    argument = f"./{trace}" if str(trace).startswith("-") else str(trace)
    for finding in variants_of(findings):
        finding.trace = str(trace.absolute())
        finding.repro = shlex.join(["crashline", "repro", argument, finding.id, "-o", "crash.img"])


def attach_trace(result: Result, trace: Path, *, is_scratch: bool = False) -> Result:
    """Of a scratch trace, a copy is kept if there are findings. Returns `result`."""
    if is_scratch and not result.findings:
        return result
    kept = keep(trace, result.findings[0]) if is_scratch else trace
    result.conditions.trace = str(kept.absolute())
    set_repro(result.findings, kept)
    if result.findings:
        opened = Trace(trace)
        name_fields(result.findings, opened.layouts(), opened.place_of)
    return result
