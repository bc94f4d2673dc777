"""Checks a store log as pmreorder is asked to, with our search."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from crashline.pmemcheck.engines import names_of, scopes_between
from crashline.pmemcheck.importing import (
    Imported,
    frame_texts,
    import_log,
    parse_frame,
    survey_log,
)
from crashline.recording.recorder import data_bytes
from crashline.replaying.keeping import attach_trace
from crashline.replaying.searching import replay
from crashline.result.merge import merge
from crashline.result.result import Result
from crashline.settings import Level, Oracle, Scope, Search
from crashline.util.errors import CrashlineError
from crashline.util.scratch import check_outputs, scratch_folder

_MARKERS_VARIABLE = "PMREORDER_MARKERS"
_MARKERS_MAX_BYTES = 120_000  # Linux passes no string of 128 KiB to a program


class Checked(NamedTuple):
    result: Result
    messages: list[str]
    """The lines that pmreorder would log for the findings."""


def _messages(result: Result, file: str, found: Imported) -> Iterator[str]:
    """A call trace lists the stores that reached the file out of order."""
    base, size = found.mappings[found.files.index(os.fsencode(file))]
    as_logged = {parse_frame(text): text for stack in found.stacks for text in frame_texts(stack)}
    for finding in result.findings:
        yield f"WARNING:pmreorder:File {file} (base: {base:#x}, size: {size:#x}) inconsistent"
        yield "WARNING:pmreorder:Call trace:"
        survivors = [step for step in finding.steps or [] if step.role == "survived"]
        for number, step in enumerate(survivors):
            yield f"Store [{number}]:"
            frames = [as_logged[frame] for frame in step.stack if frame in as_logged]
            yield from (f"    by\t{text}" for text in frames or ["No trace available"])
        yield ""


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
    default: Scope,
    engines: Mapping[str, Scope],
) -> Checked | None:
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
        if set(scopes) == {Scope.SKIP}:
            return None
        warnings = found.warnings
        joined: str | None = "|".join(text for text, _ in markers)
        if len(os.fsencode(joined or "")) > _MARKERS_MAX_BYTES:
            joined = None
            warnings.append(f"{_MARKERS_VARIABLE} was not set: the markers exceed 120,000 bytes.")
        with _exported(joined):
            # Each marker is an operation, and nothing happens between its two boundaries.
            by_segment = [each for scope in scopes for each in (scope, Scope.SKIP)][:-1]
            result = replay(trace, oracle, replace(search, scopes=tuple(by_segment)))
        attach_trace(result, trace, is_scratch=True)

    names = {name for text, _ in markers for name in names_of(text)}
    warnings += [f"The log has no marker {name}." for name in engines if name not in names]
    barriers = [*(barrier for _, barrier in markers), True]
    if any(scope != Scope.ALL and barrier for scope, barrier in zip(scopes, barriers, strict=True)):
        result.leave_out_states(Level.SITES)
        warnings.append("The NoReorder engines left crash states out, as they were asked to.")
    result.warnings += warnings
    result.conditions.operations = None
    return Checked(result, list(_messages(result, files[0], found)))


def check_log(
    log: Path,
    oracle: Oracle,
    search: Search,
    default: Scope,
    engines: Mapping[str, Scope],
    outputs: Sequence[Path],
) -> Checked:
    """As under pmreorder, the checker is given each file in turn, until one fails.

    `outputs` are the command's, which must be none of those files.
    """
    parts = []
    oracle = replace(oracle, takes_one_pool=True)
    with scratch_folder() as scratch:
        if log.exists() and not log.is_file() and not log.is_dir():  # a pipe can be read only once
            with log.open("rb") as source, (scratch / "log").open("wb") as copy:
                shutil.copyfileobj(source, copy)
            log = scratch / "log"
        files = [os.fsdecode(file) for file in survey_log(log).files]
        check_outputs(outputs, map(Path, files))
        for file in files:
            in_turn = [file, *(other for other in files if other != file)]
            if checked := _check_file(log, in_turn, oracle, search, default, engines):
                parts.append(checked)
                if checked.result.findings:
                    break
    if not parts:
        raise CrashlineError(
            "the engine is NoReorderNoCheck throughout, so nothing would be checked. "
            "Give -r ReorderFull, or with -x name a marker that the log has."
        )
    return Checked(merge([part.result for part in parts]), parts[-1].messages)
