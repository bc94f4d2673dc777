"""Pools on their way to a guest and back."""

from pathlib import Path

import pytest

from crashline.sandbox import copying
from crashline.util.errors import CrashlineError


def contents(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in Path(folder).rglob("*.txt")}


def test_a_folder_is_replaced_whole_or_not_at_all(here, monkeypatch):
    for name in ("guest/in/new.txt", "host/in/old.txt"):
        Path(name).parent.mkdir(parents=True)
        Path(name).write_text(name)
    copying.pack(Path("guest"), Path("archive"))
    with monkeypatch.context() as patch:
        Path("cp").symlink_to("/bin/false")
        patch.setenv("PATH", str(here))
        with pytest.raises(CrashlineError, match="cannot copy the pool"):
            copying.unpack(Path("archive"), Path("host"))
    assert contents("host") == {"in/old.txt": "host/in/old.txt"}
    copying.unpack(Path("archive"), Path("host"))
    assert contents("host") == contents("guest") and list(Path("host").iterdir()) == [
        Path("host/in")
    ]
