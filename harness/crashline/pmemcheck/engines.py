"""pmreorder's engines and marker configuration, as the parts of a log that we search."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from crashline.settings import Scope
from crashline.util.errors import CrashlineError

_SCOPES = {
    "NoReorderNoCheck": Scope.SKIP,
    "NoReorderDoCheck": Scope.NOTHING_LOST,
    "ReorderAccumulative": Scope.ALL,
    "ReorderReverseAccumulative": Scope.ALL,
    "ReorderPartial": Scope.ALL,
    "ReorderFull": Scope.ALL,
}
_FILE_MAX_BYTES = 1 << 20


def scope_of(engine: object, where: str) -> Scope:
    if not isinstance(engine, str) or engine.strip() not in _SCOPES:
        raise CrashlineError(f"{where}: {engine!r} is no engine. Use one of {', '.join(_SCOPES)}.")
    return _SCOPES[engine.strip()]


def _read_json(path: Path) -> list[tuple[str, object]]:
    try:
        with path.open("rb") as file:
            data = file.read(_FILE_MAX_BYTES + 1)
        if len(data) > _FILE_MAX_BYTES:
            raise CrashlineError(f"{path} is larger than 1 MiB, which is the limit. Shorten it.")
        pairs = json.loads(data, object_pairs_hook=tuple)
    except OSError as error:
        raise CrashlineError(
            f"-x: cannot read {path}: {error.strerror}. Give a JSON file, or MARKER=Engine pairs."
        ) from error
    except (ValueError, RecursionError) as error:
        raise CrashlineError(f"{path} is not valid JSON: {error}. Correct it.") from error
    if not isinstance(pairs, tuple):
        raise CrashlineError(f'{path} holds no object. Write it as {{"MARKER": "Engine"}}.')
    return list(pairs)


def parse_marker_engines(text: str) -> dict[str, Scope]:
    """`MARKER=Engine,...`, or the path of a JSON object, as a scope for each marker's name."""
    pairs: list[tuple[str, object]]
    if "=" in text and not os.path.exists(text):  # noqa: PTH110 (Path.exists may raise)
        pairs = [part.partition("=")[::2] for part in text.split(",") if part.strip()]
    else:
        pairs = _read_json(Path(text))
    scopes: dict[str, Scope] = {}
    for name, engine in pairs:
        scope = scope_of(engine, f"-x, marker {name!r}")
        if scopes.setdefault(name.strip(), scope) != scope:
            raise CrashlineError(f"-x gives the marker {name!r} two engines. Keep one.")
    return scopes


def names_of(marker: str) -> tuple[str, str]:
    """What -x may call a marker such as `LOG.append.BEGIN`: `LOG.append`, or else `LOG`."""
    return marker.rpartition(".")[0], marker.partition(".")[0]


def scopes_between(
    markers: Sequence[tuple[str, bool]], default: Scope, configured: Mapping[str, Scope]
) -> list[Scope]:
    """The scope before each marker, and after the last. Each marker says if a barrier preceded it.

    As under pmreorder the engine at a barrier decides, so a stretch without one is skipped.
    """
    open_regions = [("", default)]
    scopes = []
    for number, (text, follows_barrier) in enumerate(markers, 1):
        scopes.append(open_regions[-1][1] if follows_barrier else Scope.SKIP)
        name, _, edge = text.rpartition(".")
        if edge == "BEGIN":
            own = (configured[each] for each in names_of(text) if each in configured)
            open_regions.append((name, next(own, open_regions[-1][1])))
        elif len(open_regions) == 1 or open_regions.pop()[0] != name:
            raise CrashlineError(
                f"marker {number} of the log, {text}, does not end the innermost open region. "
                "Nest the markers, and emit them from one thread."
            )
    return [*scopes, open_regions[-1][1]]
