"""The file formats in which a report can be written, beside its own JSON."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from crashline.util.scratch import atomic_output

if TYPE_CHECKING:
    from crashline.result.report import Report

FORMATS = {
    "html": "one web page",
    "junit": "JUnit XML",
    "sarif": "SARIF",
}
"""A line here gives every command the option `--NAME FILE`. The module NAME in this package must
have `render(results: Sequence[tuple[str, Report]]) -> str`. It is imported only when needed."""


def write_formats(results: Sequence[tuple[str, "Report"]], paths: Mapping[str, Path]) -> None:
    """`paths` is by the name of the format. Each file holds all the results, under their names."""
    for name, path in paths.items():
        text = import_module(f"{__package__}.{name}").render(results)
        with atomic_output(path) as partial:
            partial.write_text(text, encoding="utf-8")
