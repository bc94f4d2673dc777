"""SARIF 2.1.0, from which code hosts annotate the lines at fault."""

import json
import os
import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any
from urllib.parse import quote

from crashline.render.sources import Sources, guilty_steps
from crashline.render.text import covered, finding_text, not_covered
from crashline.result.report import Finding, Report, Step
from crashline.util.terminal import inert

_SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)
_ROOT = "SRCROOT"

Json = dict[str, Any]


def _message(text: str) -> Json:
    """In SARIF's plain text, braces are placeholders and `[text](target)` is a link."""
    text = inert(text).replace("{", "{{").replace("}", "}}")
    return {"text": re.sub(r"[\\\[\]]", r"\\\g<0>", text) if "](" in text else text}


def _location(path: str, line: int | None) -> Json:
    artifact = {"uri": quote(os.fsencode(path)), "uriBaseId": _ROOT}
    region = {"startLine": max(line or 1, 1)}
    return {"physicalLocation": {"artifactLocation": artifact, "region": region}}


def _step_location(step: Step, sources: Sources) -> Json | None:
    """The innermost call that is in the repository."""
    for frame in step.stack:
        if frame.file and (path := sources.relative(frame.file)):
            return _location(path, frame.line) | {"message": _message(f"{step.role}: {step.text}")}
    return None


def _result(name: str, finding: Finding, level: str, sources: Sources) -> Json:
    places = [place for s in guilty_steps(finding) if (place := _step_location(s, sources))]
    flow = [place for s in finding.steps or [] if (place := _step_location(s, sources))]
    # GitHub refuses a whole file for one result that has no location.
    elsewhere = _location(sources.relative("crashline.toml") or ".", None)
    result: Json = {
        "ruleId": inert(finding.kind),
        "level": level,
        "message": _message(finding_text(finding)),
        "locations": places[:1] or [elsewhere],
        "partialFingerprints": {"crashline/v1": inert(finding.fingerprint)},
        "properties": {"result": inert(name), "id": inert(finding.id)},
    }
    if len(places) > 1:
        result["relatedLocations"] = [place | {"id": n} for n, place in enumerate(places[1:], 1)]
        result["codeFlows"] = [{"threadFlows": [{"locations": [{"location": p} for p in flow]}]}]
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
    rules = [
        {"id": kind, "shortDescription": _message(kind.replace("-", " ").capitalize())}
        for kind in sorted({result["ruleId"] for result in found})
    ]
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
