"""Runs models side by side, each in a scratch folder of its own."""

import threading
from collections.abc import Collection, Generator
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait

from crashline.tlc.catalogue import Model
from crashline.tlc.tools import Tools
from crashline.tlc.verifying import verify
from crashline.tlc.workspace import Limits, Run, Workspace
from crashline.util.errors import CrashlineError
from crashline.util.scratch import scratch_folder
from crashline.util.terminal import Progress

_STATUS_SECONDS = 1.0
_SCRATCH_BYTES = 2 << 30


def run_models(
    models: list[Model],
    tools: Tools,
    limits: Limits,
    report_status: Progress = lambda status, fraction: None,
    accepted: Collection[str] = (),
) -> Generator[Run, None, None]:
    """Yields the runs in the order of `models`. Closing it stops every TLC that it started."""
    stop = threading.Event()
    running: dict[Workspace, str] = {}

    def check(model: Model) -> list[Run]:
        with scratch_folder(_SCRATCH_BYTES) as folder:
            workspace = Workspace(folder, tools, limits, stop)
            running[workspace] = model.name
            try:
                return verify(model, workspace, accepted)
            except CrashlineError as error:
                raise CrashlineError(f"{model.name}: {error}") from error
            finally:
                del running[workspace]

    pool = ThreadPoolExecutor(limits.jobs)
    try:
        futures = [pool.submit(check, model) for model in models]
        unfinished = set(futures)
        for future in futures:
            while future in unfinished:
                finished, unfinished = wait(unfinished, _STATUS_SECONDS, FIRST_COMPLETED)
                for each in finished:
                    each.result()  # A later model's error does not wait for the earlier models.
                if now := running.copy():
                    status = (f"{name} {each.states():,} states" for each, name in now.items())
                    done = 1 - len(unfinished) / len(models)
                    report_status(", ".join(status), done if len(models) > 1 else None)
            yield from future.result()
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)
