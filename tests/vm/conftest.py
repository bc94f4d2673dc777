from pathlib import Path

import pytest

from crashline.settings import Guest
from crashline.vm.machine import check_installed


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """These go first. A worker that took some from another's end would boot its own guests."""
    items.sort(key=lambda item: item.path.parent != Path(__file__).parent)


@pytest.fixture(scope="session", autouse=True)
def cached_guest():
    """The kernel's folder. It is assembled here if need be, so that no test's clock counts that."""
    return check_installed(Guest())[0]


@pytest.fixture(scope="session")
def note(build):
    return build("note")


@pytest.fixture(autouse=True)
def nothing_forced(monkeypatch):
    for name in ("PMEM_IS_PMEM_FORCE", "PMEM2_FORCE_GRANULARITY"):
        monkeypatch.delenv(name, raising=False)
