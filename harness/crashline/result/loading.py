"""Reads saved reports."""

import json
from pathlib import Path

from pydantic import ValidationError

from crashline.result.report import Report
from crashline.util.errors import CrashlineError

_REPORT_MAX_BYTES = 256 << 20


def _with_sound_counts(report: Report) -> Report:
    for count in filter(None, (report.states_covered, report.states_total)):
        if not (count.isascii() and count.isdigit()):
            raise ValueError("a count of states is not a number")
    for check in report.checks or []:
        _with_sound_counts(check.report)
    return report


def read_report(path: Path) -> Report:
    try:
        with path.open("rb") as file:
            data = file.read(_REPORT_MAX_BYTES + 1)
    except OSError as error:
        raise CrashlineError(f"cannot read {path}: {error.strerror}. Check the path.") from error
    try:
        if len(data) > _REPORT_MAX_BYTES:
            raise ValueError(f"it is larger than {_REPORT_MAX_BYTES >> 20} MiB")
        fields = json.loads(data)
        if not isinstance(fields, dict) or type(fields.get("schema")) is not int:
            raise ValueError("it has no `schema` number")
        if fields["schema"] > 1:
            raise CrashlineError(f"{path} is from a newer crashline. Upgrade this one.")
        return _with_sound_counts(Report.model_validate(fields))
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    except (json.JSONDecodeError, UnicodeError, RecursionError) as error:
        cause = f"it is not JSON ({error})"
    except ValueError as error:
        cause = str(error)
    raise CrashlineError(f"{path} is not a report: {cause}. Name a file that --report wrote.")
