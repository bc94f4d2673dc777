"""`crashline report`, and the same three options on every command that has --report."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from crashline.errors import CrashlineError, ExitStatus
from crashline.scratch import atomic_output, check_distinct, standing_for

Html = Annotated[
    Path | None, Option("--html", metavar="FILE", help="Write the result as one web page.")
]
Junit = Annotated[
    Path | None, Option("--junit", metavar="FILE", help="Write the result as JUnit XML.")
]
Sarif = Annotated[Path | None, Option("--sarif", metavar="FILE", help="Write the result as SARIF.")]

_FORMATS = {"html": Html, "junit": Junit, "sarif": Sarif}


def _check_outputs(outputs: list[Path], *inputs: Path) -> None:
    for number, output in enumerate(outputs):
        check_distinct(output, *outputs[:number], *inputs)


def convert(
    reports: Annotated[
        list[Path], Argument(metavar="REPORT.json...", help="Files that --report wrote.")
    ],
    html: Html = None,
    junit: Junit = None,
    sarif: Sarif = None,
) -> None:
    """Turn saved reports into a web page, JUnit XML or SARIF. Exits with 0 whatever they say."""
    from crashline.reports.writing import read_report, write_reports

    if not (outputs := [path for path in (html, junit, sarif) if path]):
        raise CrashlineError("there is nothing to write. Give --html, --junit or --sarif.")
    _check_outputs(outputs, *reports)
    distinct = len({path.stem for path in reports}) == len(reports)
    results = [(path.stem if distinct else str(path), read_report(path)) for path in reports]
    write_reports(results, html=html, junit=junit, sarif=sarif)


def _publish(
    name: str, written: Path, status: int, json_path: Path | None, formats: dict[str, Path]
) -> None:
    from crashline.reports.writing import read_report, write_reports

    if json_path:
        with atomic_output(json_path) as partial:
            partial.write_bytes(written.read_bytes())
    report = read_report(written)
    if status == ExitStatus.NOT_EXHAUSTIVE and report.verdict == "pass":
        report.verdict = "fail"
        report.warnings = ["--require-exhaustive was not met.", *(report.warnings or [])]
    write_reports([(name, report)], **formats)


def _with_formats(name: str, command: Callable[..., None]) -> Callable[..., None]:
    """The command writes its JSON to a scratch file, from which all the outputs are made."""

    @wraps(command)
    def wrapper(**arguments: Any) -> None:
        formats = {key: path for key in _FORMATS if (path := arguments.pop(key, None))}
        if not formats:
            command(**arguments)
            return
        json_path = arguments["report"]
        if arguments.get("shard") and not json_path:
            raise CrashlineError("a shard's result is its report. Add --report FILE.")
        outputs = [path for path in (json_path, *formats.values()) if path]
        _check_outputs(outputs)
        with standing_for(outputs) as written:
            status = 0
            try:
                command(**arguments | {"report": written})
            except typer.Exit as ending:
                status = ending.exit_code
                raise
            finally:
                if written.exists():
                    _publish(name, written, status, json_path, formats)

    signature = inspect.signature(command, eval_str=True)
    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in signature.parameters.values()]
    after = list(signature.parameters).index("report") + 1
    parameters[after:after] = [
        inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for key, annotation in _FORMATS.items()
    ]
    wrapper.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


def add_formats(app: typer.Typer, prefix: str = "crashline") -> None:
    """Gives --html, --junit and --sarif to each command that has a parameter named `report`."""
    for command in app.registered_commands:
        if command.callback and "report" in inspect.signature(command.callback).parameters:
            name = f"{prefix} {command.name or command.callback.__name__}"
            command.callback = _with_formats(name, command.callback)
    for group in app.registered_groups:
        if group.typer_instance:
            add_formats(group.typer_instance, f"{prefix} {group.name}")
