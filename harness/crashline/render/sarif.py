"""SARIF 2.1.0, from which code hosts annotate the lines at fault."""

import json
import os
import re
from collections.abc import Sequence
from importlib.metadata import version
from itertools import accumulate
from typing import Any, NamedTuple
from urllib.parse import quote

from crashline.render.sarif_rules import rule_of
from crashline.render.sources import Sources, guilty_steps
from crashline.render.text import covered, finding_text, not_covered
from crashline.result.report import Finding, Report, Step
from crashline.util.terminal import inert

_SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)
_ROOT = "SRCROOT"
_RESULTS_MAX = 25_000  # GitHub refuses a file with more
_HASHED_CHARACTERS = 100

Json = dict[str, Any]


def _message(text: str) -> Json:
    """In SARIF's plain text, braces are placeholders and `[text](target)` is a link."""
    text = inert(text).replace("{", "{{").replace("}", "}}")
    return {"text": re.sub(r"[\\\[\]]", r"\\\g<0>", text) if "](" in text else text}


class _Place(NamedTuple):
    path: str
    """Within the repository."""
    line: int
    message: str | None = None


def _place_of(step: Step, sources: Sources) -> _Place | None:
    """The innermost call that is in the repository."""
    for frame in step.stack:
        if frame.file and (path := sources.relative(frame.file)):
            return _Place(path, max(frame.line or 1, 1), f"{step.role}: {step.full_text}")
    return None


def _location(place: _Place, sources: Sources) -> Json:
    text = "".join(sources.lines(str(sources.root / place.path))[place.line - 1 : place.line])
    artifact = {"uri": quote(os.fsencode(place.path)), "uriBaseId": _ROOT}
    region = {"startLine": place.line, "endLine": place.line}
    region |= {"startColumn": 1, "endColumn": len(text) + 1}
    location: Json = {"physicalLocation": {"artifactLocation": artifact, "region": region}}
    if place.message:
        location["message"] = _message(place.message)
    return location


def _line_hash(place: _Place, sources: Sources) -> str | None:
    """What upload-sarif computes for a line. It warns of any other value.

    That is a hash of the next 100 characters without blanks, and how many lines so far have it.
    """
    lines = sources.lines(str(sources.root / place.path))
    if place.line > len(lines):
        return None
    lines = [line.replace(" ", "").replace("\t", "") for line in lines]
    text = "\n".join(lines) + "\uffff" + "\0" * _HASHED_CHARACTERS
    starts = accumulate((len(line) + 1 for line in lines[: place.line - 1]), initial=0)
    windows = [text[start : start + _HASHED_CHARACTERS] for start in starts]
    value = 0
    for character in windows[-1]:
        value = (value * 37 + ord(character)) % 2**64
    return f"{value:x}:{windows.count(windows[-1])}"


def _rule(kind: str) -> Json:
    rule = rule_of(kind)
    return {
        "id": kind,
        "shortDescription": _message(kind.replace("-", " ").capitalize()),
        "fullDescription": _message(rule.meaning),
        "help": _message(rule.help),
    }


def _result(name: str, finding: Finding, level: str, sources: Sources) -> Json:
    places = [place for s in guilty_steps(finding) if (place := _place_of(s, sources))]
    flow = [place for s in finding.steps or [] if (place := _place_of(s, sources))]
    # GitHub refuses a whole file for one result that has no location.
    first, *related = places or [_Place(sources.relative("crashline.toml") or ".", 1)]
    fingerprint = inert(finding.fingerprint)
    line_hash = _line_hash(first, sources) if places else None
    result: Json = {
        "ruleId": inert(finding.kind),
        "level": level,
        "message": _message(finding_text(finding)),
        "locations": [_location(first, sources)],
        "partialFingerprints": {
            "crashline/v1": fingerprint,
            "primaryLocationLineHash": line_hash or f"{fingerprint}:1",  # the one that GitHub uses
        },
        "properties": {"result": inert(name), "id": inert(finding.id)},
    }
    if related:
        result["relatedLocations"] = [
            _location(place, sources) | {"id": number} for number, place in enumerate(related, 1)
        ]
        steps = [{"location": _location(place, sources)} for place in flow]
        result["codeFlows"] = [{"threadFlows": [{"locations": steps}]}]
    return result


def render(results: Sequence[tuple[str, Report]]) -> str:
    """One run, since GitHub takes only one of a tool from a file."""
    sources = Sources()
    found = [
        _result(name, finding, level, sources)
        for name, report in results
        for level, findings in (("error", report.findings), ("note", report.advice))
        for finding in findings or []
    ]
    if len(found) > _RESULTS_MAX:
        found = sorted(found, key=lambda result: result["level"] != "error")[:_RESULTS_MAX]
    rules = [_rule(kind) for kind in sorted({result["ruleId"] for result in found})]
    scopes = [
        {"name": inert(name), "verdict": report.verdict}
        | {"covered": [*map(inert, covered(report))], "notCovered": not_covered(report)}
        for name, report in results
    ]
    run = {
        "tool": {"driver": {"name": "crashline", "version": version("crashline"), "rules": rules}},
        "originalUriBaseIds": {_ROOT: {"uri": sources.root.as_uri().removesuffix("/") + "/"}},
        "results": found,
        "properties": {"results": scopes},
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"
