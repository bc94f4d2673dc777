"""JUnit XML: a suite for each result."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from crashline.render.text import coverage_text, finding_text
from crashline.result.report import Check, Finding, Report
from crashline.util.terminal import inert

_NOT_IN_XML = {0xFFFE: "\\ufffe", 0xFFFF: "\\uffff"}


class _Case(NamedTuple):
    name: str
    failure: tuple[str, str] | None = None
    """Its type and its message."""
    text: str = ""
    seconds: float = 0


def _clean(text: str) -> str:
    return inert(text).translate(_NOT_IN_XML)


def _of_check(check: Check) -> _Case:
    report = check.report
    if check.passed:
        return _Case(check.name, None, coverage_text(report), report.seconds)
    message = " ".join(check.problems) or "The check failed."
    parts = [*check.problems, *map(finding_text, report.findings), coverage_text(report)]
    return _Case(check.name, (check.kind, message), "\n\n".join(parts), report.seconds)


def _of_finding(finding: Finding, name: str | None = None) -> _Case:
    """Named by what outlasts an edit, so that a CI server can follow it from build to build."""
    name = name or f"{finding.kind} {finding.fingerprint}"
    return _Case(name, (finding.kind, finding.summary), finding_text(finding))


def _cases(report: Report) -> Iterator[_Case]:
    if report.checks is not None:
        yield from map(_of_check, report.checks)
        return
    failing = {finding.id for finding in report.findings}
    models = {model.name for model in report.models or []}
    for model in report.models or []:
        if model.name not in failing:
            yield _Case(model.name, text=f"{model.outcome}, as expected")
    for finding in report.findings:
        yield _of_finding(finding, finding.id if finding.id in models else None)


def _suite(name: str, report: Report) -> Element:
    cases = list(_cases(report))
    if report.verdict == "fail" and not any(case.failure for case in cases):
        message = " ".join(report.warnings or []) or "The verdict is fail."
        text = "\n\n".join([*map(finding_text, report.findings), coverage_text(report)])
        cases.append(_Case(name, ("fail", message), text))
    cases = cases or [_Case(name, text=coverage_text(report), seconds=report.seconds)]
    suite = Element("testsuite", name=_clean(name), tests=str(len(cases)))
    suite.set("failures", str(sum(case.failure is not None for case in cases)))
    suite.attrib |= {"errors": "0", "skipped": "0", "time": f"{report.seconds:.3f}"}
    seen: Counter[str] = Counter()
    for case in cases:
        seen[case.name] += 1
        unique = case.name + (f" ({seen[case.name]})" if seen[case.name] > 1 else "")
        element = SubElement(suite, "testcase", classname=_clean(name), name=_clean(unique))
        element.set("time", f"{case.seconds:.3f}")
        if case.failure:
            kind, message = map(_clean, case.failure)
            SubElement(element, "failure", type=kind, message=message).text = _clean(case.text)
        elif case.text:
            SubElement(element, "system-out").text = _clean(case.text)
    SubElement(suite, "system-out").text = _clean(coverage_text(report))
    return suite


def render(results: Sequence[tuple[str, Report]]) -> str:
    root = Element("testsuites", name="crashline")
    root.extend([_suite(name, report) for name, report in results])
    for total in ("tests", "failures", "errors"):
        root.set(total, str(sum(int(suite.attrib[total]) for suite in root)))
    root.set("time", f"{sum(report.seconds for _, report in results):.3f}")
    ElementTree.indent(root)
    body = ElementTree.tostring(root, encoding="unicode")
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{body}\n'
