"""Printing that keeps users' text inert, and progress for terminals and logs."""

import os
import re
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TextIO

# Control characters but tab and newline, marks that reorder text, and undecodable bytes.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_LOG_INTERVAL_SECONDS = 10.0
_TAIL_LINES = 30

Progress = Callable[[str, float | None], None]
"""Takes a status line and the fraction done, if that is known."""


def unwatched(_status: str, _fraction: float | None) -> None:
    """The progress of work that shows none."""


def inert(text: str) -> str:
    """`text` with everything that a terminal would act on spelled out as an escape."""
    return _UNSAFE.sub(lambda match: match.group().encode("unicode_escape").decode(), text)


def say(text: str = "", *, style: str | None = None, file: TextIO | None = None) -> None:
    """Prints a line, never wrapped or read as markup; in `style` only on a terminal."""
    stream = file or sys.stdout
    if style and stream.isatty():
        from rich.console import Console
        from rich.text import Text

        Console(file=stream, soft_wrap=True).print(Text(inert(text), style=style))
        return
    try:
        print(inert(text), file=stream, flush=True)
    except BrokenPipeError:
        # The reader has seen enough, as with `| head`. Status 1 would mean "findings".
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        sys.exit(128 + signal.SIGPIPE)


def note(text: str, *, style: str | None = None) -> None:
    """Prints a line that is not part of the result."""
    say(text, style=style, file=sys.stderr)


def tail(printed: str) -> str:
    """The last lines of a program's output, to go after a message."""
    return "".join(f"\n  {line}" for line in printed.splitlines()[-_TAIL_LINES:])


def counted(number: int, noun: str) -> str:
    """`1 store`, `4,096 stores`."""
    plural = "es" if noun.endswith(("s", "sh", "ch")) else "s"
    return f"{number:,} {noun}{'' if number == 1 else plural}"


@contextmanager
def _shown_here(title: str) -> Iterator[Progress]:
    """A live bar on a terminal; elsewhere a plain line at the start and every ten seconds."""
    if not sys.stderr.isatty():
        note(f"{title}...")
        last = time.monotonic()

        def log(status: str, fraction: float | None) -> None:
            nonlocal last
            if time.monotonic() - last >= _LOG_INTERVAL_SECONDS:
                last = time.monotonic()
                note(f"{title}: {status}" + ("" if fraction is None else f" ({fraction:.0%})"))

        yield log
        return

    from rich import progress as bars
    from rich.console import Console

    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(bar_width=20),
        bars.TimeElapsedColumn(),
        bars.TextColumn("{task.fields[status]}", markup=False),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=5,
    ) as bar:
        task = bar.add_task(inert(title), total=None, status="")

        def draw(status: str, fraction: float | None) -> None:
            total = None if fraction is None else 1.0
            bar.update(task, status=inert(status), completed=fraction, total=total)

        yield draw


display: Callable[[str], AbstractContextManager[Progress]] = _shown_here
"""A guest's agent replaces it, to have the host show the progress."""


def progress(title: str) -> AbstractContextManager[Progress]:
    return display(title)
