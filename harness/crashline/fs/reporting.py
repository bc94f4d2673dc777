"""What `fsck` found, as the report that every judging command writes."""

import hashlib
import re

from crashline.fs.library import Census, Problem
from crashline.report import Finding, Report


def _finding(number: int, problem: Problem) -> Finding:
    kind = "fsck-damage" if problem.is_damage else "fsck-leftover"
    wording = re.sub(r"(?s)'.*'|\b\d\w*", "", problem.text)
    return Finding(
        id=f"fsck-{number}",
        fingerprint=hashlib.sha256(f"{kind} {wording}".encode()).hexdigest()[:16],
        kind=kind,
        summary=problem.text.encode(errors="backslashreplace").decode(),
        sources=[],
    )


def census_report(census: Census, seconds: float) -> Report:
    findings = [_finding(number, problem) for number, problem in enumerate(census.problems, 1)]
    return Report(verdict="pass" if census.clean else "fail", seconds=seconds, findings=findings)
