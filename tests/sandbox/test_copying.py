"""Pools on their way to a guest and back."""

import errno
import os
from pathlib import Path

import pytest

from crashline.sandbox import copying
from crashline.sandbox.relocation import Relocation
from crashline.trace.reading import PoolNames, TraceInfo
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


def test_a_folder_whose_files_cannot_be_replaced_keeps_them(here, monkeypatch):
    for name in ("guest/new.txt", "host/old.txt"):
        Path(name).parent.mkdir()
        Path(name).write_text(name)
    rename = Path.rename

    def refuse_the_new_file(path, target):
        if path.name == "new.txt":
            raise OSError(errno.EBUSY, "busy")
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", refuse_the_new_file)
    with pytest.raises(CrashlineError, match="cannot replace the pool's files"):
        copying.unpack(Path("guest"), Path("host"))
    assert contents("host") == {"old.txt": "host/old.txt"}


@pytest.fixture
def relocation(here):
    places = [here / "nvdimm" / name for name in "ab"]
    places[0].parent.mkdir()
    for place in places:
        place.write_text(place.name)
    pools = [PoolNames(path=str(here / "own" / name), given=name) for name in "ab"]
    return Relocation(TraceInfo(pools=pools), places, places)


def rename_one_pool_onto_the_other():
    Path("own/a").rename("own/b")


def remove_a_pool_and_write_it_again():
    Path("own/a").unlink()
    later = Path("own").stat().st_mtime_ns + 1
    os.utime("nvdimm/a", ns=(later, later))


@pytest.mark.parametrize("act", [rename_one_pool_onto_the_other, remove_a_pool_and_write_it_again])
def test_a_replaced_link_is_refused_and_loses_no_pool(relocation, act):
    with pytest.raises(CrashlineError, match="the workload replaced"), relocation.linked():
        act()
    assert [place.read_text() for place in relocation.places] == ["a", "b"]


def test_a_pool_whose_link_is_removed_is_removed(relocation):
    with relocation.linked():
        Path("own/a").unlink()
    assert [place.exists() for place in relocation.places] == [False, True]
