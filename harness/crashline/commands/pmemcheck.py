"""`crashline pmemcheck`."""

from typing import Annotated

import typer

from crashline.commands import options

# Valgrind's flags are not Click's kind: they take their values after `=` alone.
CONTEXT = {"ignore_unknown_options": True, "allow_interspersed_args": False}


def pmemcheck(
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[FLAGS] PROGRAM...")] = None,
    report: options.ReportPath = None,
    valgrind: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="Run a real pmemcheck, and show its report as findings."),
    ] = None,
) -> None:
    """Stand in for `valgrind --tool=pmemcheck`, on stock Valgrind.

    \b
    Off unless =yes:  --mult-stores --flush-check --flush-align --tx-only
                      --expect-fence-after-clflush --log-stores --log-stores-stacktraces
    On unless =no:    --isa-rec --print-summary --error-summary
    Numbers:          --indiff=N --log-stores-stacktraces-depth=N
    Valgrind's:       -q --log-file=FILE --log-fd=N --error-exitcode=N
                      --num-callers=N --trace-children=yes
    """
    from crashline.pmemcheck.flags import parse_command_line
    from crashline.pmemcheck.stand_in import run_pmemcheck

    given = {"--report": report, "--valgrind": valgrind}
    ours = [f"{flag}={value}" for flag, value in given.items() if value is not None]
    raise typer.Exit(run_pmemcheck(parse_command_line([*ours, *(arguments or [])])))
