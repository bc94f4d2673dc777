import re
import shutil
import subprocess

import pytest

from crashline.util.digests import digest
from crashline.vm.kernel import cached, find_kernel
from crashline.vm.packages import download
from support.harness import source_of


def _headers_of(release):
    """The folder in which `make` builds a module. Installing the headers may install a kernel."""

    def packages(apt):
        listed = apt.run(
            "apt-cache", "depends", "--important", "--recurse", f"linux-headers-{release}"
        )
        return re.findall(r"(?m)^linux-(?:headers|kbuild)-\S+$", listed.stdout)

    def fill(folder, work):
        advice = "Delete crashline's cache, so that it gets the present kernel."
        for package in download(packages, work, "set of kernel headers", advice):
            subprocess.run(["dpkg-deb", "--extract", package, folder], check=True)
        makefile = folder / f"usr/src/linux-headers-{release}/Makefile"
        makefile.write_text(makefile.read_text().replace(" /usr/src/", " $(CURDIR)/../"))

    return cached(f"headers-{release}", fill) / f"usr/src/linux-headers-{release}"


@pytest.fixture(scope="session")
def notefs():
    """tests/programs/notefs.c as a module. It is kept, so that its snapshot is used again."""
    source = source_of("notefs")
    release = (find_kernel(None) / "release").read_text()
    headers = _headers_of(release)

    def fill(folder, work):
        shutil.copy(source, work)
        (work / "Kbuild").write_text(
            "obj-m := notefs.o\nccflags-y := -g -Werror -Wno-declaration-after-statement"
        )
        make = ["make", "-sC", headers, f"M={work}", "CONFIG_DEBUG_INFO_BTF_MODULES=", "modules"]
        subprocess.run(make, check=True, env={"PATH": "/usr/bin:/bin"})
        shutil.copy(work / "notefs.ko", folder)

    return cached(f"notefs-{digest(source, release)[:16]}", fill) / "notefs.ko"
