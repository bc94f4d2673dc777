"""Checks a store log as pmreorder is asked to, with our search."""

import os
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from crashline.errors import CrashlineError
from crashline.pmemcheck.engines import ALL, SKIP, scopes_between
from crashline.pmemcheck.importing import LIMITS, import_log, survey_log
from crashline.recording import data_bytes
from crashline.replaying import replay
from crashline.report import Report
from crashline.running import keep
from crashline.scratch import scratch_folder
from crashline.settings import Oracle, Search
from crashline.verdict import attach_trace

_MARKERS_VARIABLE = "PMREORDER_MARKERS"
_MARKERS_MAX_BYTES = 120_000  # Linux passes no string of 128 KiB to a program


@contextmanager
def _exported(markers: str | None) -> Iterator[None]:
    """The runner cuts the list down, for each run, to the markers that have been passed."""
    before = os.environ.pop(_MARKERS_VARIABLE, None)
    if markers is not None:
        os.environ[_MARKERS_VARIABLE] = markers
    try:
        yield
    finally:
        os.environ.pop(_MARKERS_VARIABLE, None)
        if before is not None:
            os.environ[_MARKERS_VARIABLE] = before


def _check_file(
    log: Path,
    files: list[str],
    oracle: Oracle,
    search: Search,
    default: str,
    engines: Mapping[str, str],
) -> Report | None:
    """All the files crash, and the checker is given the first."""
    for file in files:
        if not Path(file).is_file():
            raise CrashlineError(
                f"the log names {file}, which is not there. Restore it as it was before the run, "
                "or give a copy to `crashline import --pool`."
            )
    first, *others = pools = [(Path(file), file) for file in files]
    with scratch_folder(sum(data_bytes(path) for path, _ in pools) + log.stat().st_size) as scratch:
        trace = scratch / "trace"
        found = import_log(
            log, first[0], trace, file=first[1], others=others, markers_are_operations=True
        )
        markers = [(os.fsdecode(text), barrier) for text, barrier in found.markers]
        scopes = scopes_between(markers, default, engines)
        if set(scopes) == {SKIP}:
            return None
        warnings = [LIMITS, *found.warnings]
        joined: str | None = "|".join(text for text, _ in markers)
        if len(os.fsencode(joined or "")) > _MARKERS_MAX_BYTES:
            joined = None
            warnings.append(f"{_MARKERS_VARIABLE} was not set: the markers exceed 120,000 bytes.")
        with _exported(joined):
            # Each marker is an operation, and nothing happens between its two boundaries.
            report = replay(trace, oracle, replace(search, scopes=SKIP.join(scopes)))
        if report.findings:
            attach_trace(report, keep(trace, report.findings[0]))

    names = {text.rpartition(".")[0] for text, _ in markers}
    warnings += [f"The log has no marker {name}." for name in engines if name not in names]
    barriers = [*(barrier for _, barrier in markers), True]
    if any(scope != ALL and barrier for scope, barrier in zip(scopes, barriers, strict=True)):
        report.exhaustive = False
        warnings.append("The NoReorder engines left crash states out, as they were asked to.")
    report.warnings = [*(report.warnings or []), *warnings]
    report.operations = None
    return report


def check_log(
    log: Path, oracle: Oracle, search: Search, default: str, engines: Mapping[str, str]
) -> Report:
    """As under pmreorder, the checker is given each file in turn, until one fails."""
    began = time.monotonic()
    total = None
    oracle = replace(oracle, takes_one_pool=True)
    with scratch_folder() as scratch:
        if log.exists() and not log.is_file() and not log.is_dir():  # a pipe can be read only once
            with log.open("rb") as source, (scratch / "log").open("wb") as copy:
                shutil.copyfileobj(source, copy)
            log = scratch / "log"
        files = [os.fsdecode(file) for file in survey_log(log).files]
        for file in files:
            in_turn = [file, *(other for other in files if other != file)]
            report = _check_file(log, in_turn, oracle, search, default, engines)
            if report and total and not report.findings:
                _add(report, total)
            total = report or total
            if total and total.findings:
                break
    if total is None:
        raise CrashlineError(
            "the engine is NoReorderNoCheck throughout, so nothing would be checked. "
            "Give -r ReorderFull, or with -x name a marker that the log has."
        )
    total.seconds = round(time.monotonic() - began, 3)
    return total


def _add(report: Report, other: Report) -> None:
    report.exhaustive = report.exhaustive and other.exhaustive
    report.warnings = list(dict.fromkeys([*(other.warnings or []), *(report.warnings or [])]))
    for name in ("crash_points", "bounded_crash_points", "states_checked"):
        setattr(report, name, getattr(report, name) + getattr(other, name))
    for name in ("states_covered", "states_total"):
        parts = [getattr(each, name) for each in (report, other)]
        # Python refuses to convert thousands of digits; the larger part is then a lower bound.
        if None in parts or max(map(len, parts)) > 4000:
            setattr(report, name, None if None in parts else max(parts, key=len))
        else:
            setattr(report, name, str(sum(map(int, parts))))
