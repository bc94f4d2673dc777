"""What `fsck` found, as a result."""

import hashlib
import re

from crashline.fs.library import Census, Problem
from crashline.result.report import Finding, Subject
from crashline.result.result import Result, failures_of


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


def census_result(census: Census) -> Result:
    problems = list(census.problems)
    if unlisted := census.damage + census.leftovers - len(problems):
        listed_damage = sum(problem.is_damage for problem in problems)
        problems.append(Problem(is_damage=census.damage > listed_damage, text=f"{unlisted:,} more"))
    return Result(Subject.VOLUME, failures_of(_finding(*pair) for pair in enumerate(problems, 1)))
