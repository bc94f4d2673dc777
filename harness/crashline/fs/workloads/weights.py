"""Files of weights: how often the generator of random workloads picks each kind of call."""

import difflib
import json
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from crashline.fs.posix.workload import SIGNATURES, Call
from crashline.util.errors import CrashlineError

_WEIGHT_MAX = 1000
_TEXT_BYTES_MAX = 1 << 16


def weights_text(calls: Iterable[Call]) -> str:
    """In percent, but at least 1 for each kind that occurs."""
    counts = Counter(call.verb for call in calls if not call.setup)
    weights = {verb: max(1, round(100 * n / counts.total())) for verb, n in counts.most_common()}
    return json.dumps(weights, indent=2) + "\n"


def _objection(weights: object) -> str | None:
    if not isinstance(weights, dict):
        return "it is not an object"
    for verb, weight in weights.items():
        if verb not in SIGNATURES:
            near = difflib.get_close_matches(verb[:40], SIGNATURES, 1, cutoff=0)[0]
            return f"there is no call {verb[:40]!r}; the nearest is {near}"
        if type(weight) is not int or not 0 <= weight <= _WEIGHT_MAX:
            return f"the weight of {verb} is not a whole number from 0 to {_WEIGHT_MAX}"
    return None if any(weights.values()) else "no call has any weight"


def load_weights(path: Path) -> dict[str, int]:
    try:
        with path.open("rb") as file:
            weights = json.loads(file.read(_TEXT_BYTES_MAX))
        objection = _objection(weights)
    except OSError as error:
        raise CrashlineError(f"cannot read {path}: {error.strerror}. Check the path.") from error
    except (ValueError, RecursionError) as error:
        objection = f"it is not JSON of at most 64 KiB ({error})"
    if objection:
        raise CrashlineError(f'{path}: {objection}. Write it like {{"create": 3, "rename": 1}}.')
    return dict(weights)
