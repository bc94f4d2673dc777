"""Reads the TOML files that users write, and words what is wrong with them."""

import difflib
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

from crashline.util.errors import CrashlineError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_FILE_MAX_MIB = 4


def read_text(path: Path, max_mib: int = _FILE_MAX_MIB, advice: str = "Shorten it.") -> str:
    try:
        with path.open("rb") as file:
            data = file.read((max_mib << 20) + 1)
        if len(data) > max_mib << 20:
            raise CrashlineError(
                f"{path} is larger than {max_mib} MiB, which is the limit. {advice}"
            )
        return data.decode("utf-8-sig")
    except OSError as error:
        raise CrashlineError(f"cannot read {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise CrashlineError(f"{path} is not UTF-8, as TOML must be. Save it so.") from error


def parse_toml(text: str, path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise CrashlineError(f"{path} is not valid TOML: {error}. Correct it.") from error


def read_toml(path: Path) -> dict[str, Any]:
    return parse_toml(read_text(path), path)


def nearest(word: str, valid: Collection[str]) -> str:
    return difflib.get_close_matches(word[:100].lower(), valid, n=1, cutoff=0)[0]


def refuse_unknown_keys(table: Collection[str], valid: Collection[str], where: str) -> None:
    """`where` is the file and the table, as they go before a key."""
    for key in table:
        if key not in valid:
            raise CrashlineError(
                f"{where}{key} is not a known key. The nearest is {nearest(key, valid)}."
            )
