"""The HTML page: one file that loads nothing, and in which a report's text is only ever text."""

import base64
import hashlib
from collections import Counter
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from crashline.render.sources import Sources
from crashline.render.summaries import approximate
from crashline.render.text import covered, not_covered
from crashline.result import profiles as profiling
from crashline.result.report import Behaviour, Check, Event, Finding, Report
from crashline.settings import Level
from crashline.trace.layout import LINE_BYTES
from crashline.trace.reading import offset_text
from crashline.trace.symbols import place, place_and_function
from crashline.util.terminal import counted, inert

_TEMPLATES = Path(__file__).with_name("templates")


class _Section(NamedTuple):
    name: str
    report: Report
    check: Check | None = None


def _sections(results: Sequence[tuple[str, Report]]) -> list[_Section]:
    sections = []
    for name, report in results:
        sections.append(_Section(name, report))
        sections += [_Section(check.name, check.report, check) for check in report.checks or []]
    return sections


def _all_findings(report: Report) -> list[Finding]:
    return [*report.findings, *(report.advice or []), *(report.suppressed or [])]


def _touches(event: Event, line: int) -> bool:
    start = event.offset or 0
    return start < line + LINE_BYTES and line < start + (event.size or 1)


def _actors(behaviour: Behaviour) -> list[str]:
    return sorted({step.actor for step in behaviour.steps if step.actor})


def _figures(report: Report) -> list[tuple[str, str]]:
    """Every plain field, so that one that is added later shows too."""
    figures = []
    for name, value in report:
        if name in ("schema_version", "verdict", "subject") or not isinstance(
            value, str | int | float
        ):
            continue
        if isinstance(value, bool):
            text = "yes" if value else "no"
        elif isinstance(value, Level):
            text = value.value
        elif isinstance(value, str):
            text = approximate(value) if name.startswith("states_") else value
        else:
            text = f"{value:,}"
        figures.append((name.replace("_", " "), text))
    return figures


def _as_text(value: object) -> object:
    return inert(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def render(results: Sequence[tuple[str, Report]]) -> str:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        finalize=_as_text,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {
        "actors": _actors,
        "counted": counted,
        "covered": covered,
        "excerpt": Sources().excerpt,
        "figures": _figures,
        "not_covered": not_covered,
        "offset_text": offset_text,
        "place": place,
        "place_and_function": place_and_function,
        "profiling": profiling,
        "touches": _touches,
    }
    sections = _sections(results)
    script = (_TEMPLATES / "page.js").read_text(encoding="utf-8")
    return environment.get_template("page.html").render(
        sections=sections,
        failed=any(report.verdict == "fail" for _, report in results),
        kinds=Counter(f.kind for section in sections for f in _all_findings(section.report)),
        style=Markup((_TEMPLATES / "page.css").read_text(encoding="utf-8")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        version=version("crashline"),
    )
