"""Recording and replaying in one go."""

from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from crashline.pipeline.schedules import check_each
from crashline.recording.recorder import data_bytes, record
from crashline.recording.restarting import each_schedule
from crashline.replaying.keeping import attach_trace
from crashline.replaying.searching import replay
from crashline.result.result import Result
from crashline.settings import Oracle, Search, Target
from crashline.util.scratch import scratch_folder
from crashline.util.terminal import note


def record_and_replay(
    target: Target, oracle: Oracle, search: Search, output: Path | None = None
) -> Result:
    """Without `output`, the trace is kept only if there are findings."""
    if not target.schedules:
        return _run_once(target, oracle, output, search)

    def run_schedule(one: Target, left: Search) -> Result:
        return _run_once(one, oracle, output, replace(left, seed=one.seed))

    with closing(each_schedule(target)) as schedules:
        return check_each((partial(run_schedule, one) for one in schedules), search)


def _run_once(target: Target, oracle: Oracle, output: Path | None, search: Search) -> Result:
    with scratch_folder(data_bytes(Path(target.pool))) as scratch:
        trace = output or scratch / "trace"
        seed = f" with seed {target.seed}" if target.schedules else ""
        note(f"Recording the workload{seed}...")
        note(f"Recorded {record(target, trace)}.")
        # A gate goes on to the next schedule, which would overwrite `output`.
        is_scratch = not output or bool(target.schedules and search.accepted)
        return attach_trace(replay(trace, oracle, search), trace, is_scratch=is_scratch)
