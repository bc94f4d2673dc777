"""Runs models side by side, each in a scratch folder of its own."""

import threading
from collections.abc import Collection, Generator
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait

from crashline.tlc.catalogue import Model
from crashline.tlc.tools import Tools
from crashline.tlc.verifying import verify
from crashline.tlc.workspace import Limits, Run, Workspace, workspace_for
from crashline.util.errors import CrashlineError
from crashline.util.terminal import Progress

_STATUS_SECONDS = 1.0


class _StoppedError(Exception):
    """The caller no longer waits for the result."""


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

    def stop_if_asked() -> None:
        if stop.is_set():
            raise _StoppedError

    def check(model: Model) -> list[Run]:
        try:
            with workspace_for(model, limits, stop_if_asked, tools) as workspace:
                running[workspace] = model.name
                try:
                    return verify(model, workspace, accepted)
                finally:
                    del running[workspace]
        except CrashlineError as error:
            raise CrashlineError(f"{model.name}: {error}") from error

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
