"""`crashline profile`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from crashline.commands import options
from crashline.scratch import check_distinct
from crashline.terminal import counted, say


def profile(
    command: Annotated[
        list[str] | None,
        Argument(metavar="-- CMD...", help="The program. {dir} is a new, empty folder."),
    ] = None,
    logs: Annotated[
        list[Path] | None,
        Option("--from", metavar="LOG", help="Read a log of strace instead. May repeat."),
    ] = None,
    beside: Annotated[
        list[Path] | None,
        Option("--beside", metavar="LOG", help="Compare --from with this log. May repeat."),
    ] = None,
    compare: Annotated[
        bool, Option("--compare", help="Run it natively, then with {dir} on a new volume.")
    ] = False,
    size: Annotated[str, Option("--size", metavar="SIZE", help="Of that volume.")] = "256M",
    pool: Annotated[
        Path | None, Option("--pool", metavar="FILE", help="Run it on this volume, at /pmfs.")
    ] = None,
    setup: Annotated[
        str | None, Option("--setup", metavar="CMD", help="Runs first, and is not profiled.")
    ] = None,
    sleep_threshold: Annotated[
        int,
        Option(
            "--sleep-threshold",
            min=0,
            max=10**9,
            metavar="MICROSECONDS",
            help="What a call that can wait takes beyond this is sleep.",
        ),
    ] = 60,
    top: Annotated[int, Option("--top", min=0, metavar="N", help="Calls to list.")] = 15,
    workload: Annotated[
        Path | None,
        Option("--workload", metavar="FILE", help="Write its file operations for `fs test`."),
    ] = None,
    weights: Annotated[
        Path | None,
        Option("--weights", metavar="FILE", help="Write their mix for `fs test --random`."),
    ] = None,
    root: Annotated[
        Path | None,
        Option("--root", metavar="DIR", help="The folder for those two.  [default: {dir}, or .]"),
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="LOG", help="Keep the first run's log.")
    ] = None,
    report: options.ReportPath = None,
) -> None:
    """Sort a program's system calls into classes, and turn them into a crash test."""
    from crashline.fs.profiling import Request, run_request
    from crashline.profiling.printing import print_profiles
    from crashline.profiling.strace_log import log_files

    request = Request(
        command=command or [],
        logs=log_files(logs or []),
        beside=log_files(beside or []),
        compare=compare,
        size=size,
        pool=pool,
        setup=setup,
        sleep_threshold=sleep_threshold / 1e6,
        workload=workload,
        weights=weights,
        root=root,
        output=output,
    )
    taken = [*request.logs, *request.beside, *([pool] if pool else [])]
    for path in filter(None, (workload, weights, output, report)):
        check_distinct(path, *taken)
        taken.append(path)
    result, operations = run_request(request)
    if report:
        result.write(report)
    print_profiles(result.profiles or [], top)
    for warning in result.warnings or []:
        say(f"warning: {warning}", style="yellow")
    for path in filter(None, (workload, weights)):
        say(f"Wrote {path}, from {counted(operations, 'file operation')}.")
