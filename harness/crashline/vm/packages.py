"""Takes files from the distribution's packages, without root and without installing them."""

import os
import re
import shutil
import subprocess
import tarfile
from collections.abc import Callable, Iterable
from pathlib import Path

from crashline.util.errors import CrashlineError
from crashline.util.terminal import note


class Apt:
    def __init__(self, work: Path) -> None:
        self._work = work
        self._options: list[str] = []

    def run(self, program: str, *arguments: str) -> subprocess.CompletedProcess[str]:
        if not shutil.which(program):
            return subprocess.CompletedProcess(program, 127, "", f"{program} is not on PATH")
        return subprocess.run(
            [program, *self._options, *arguments],
            cwd=self._work,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            env=os.environ | {"LC_ALL": "C"},
        )

    def fetch_own_lists(self) -> None:
        """The system's may be missing or out of date, and only root can renew those."""
        (self._work / "lists/partial").mkdir(parents=True)
        self._options = [f"-oDir::State::Lists={self._work}/lists", f"-oDir::Cache={self._work}"]
        self.run("apt-get", "update")


def download(choose: Callable[[Apt], list[str]], work: Path, what: str, advice: str) -> list[Path]:
    note(f"Downloading a {what} for the guest; this happens once...")
    apt = Apt(work)
    said = "apt knows of none"
    for is_retry in (False, True):
        if is_retry:
            apt.fetch_own_lists()
        if names := choose(apt):
            done = apt.run("apt-get", "download", *names)
            if done.returncode == 0:
                return [path for name in names for path in work.glob(f"{name}_*.deb")]
            said = "".join(done.stderr.strip().splitlines()[-1:])
    raise CrashlineError(
        f"there is no {what} for the guest, and it cannot be downloaded ({said}). {advice}"
    )


def unpack(packages: Iterable[Path], wanted: re.Pattern[str], work: Path) -> Path:
    """Puts the wanted files of these packages side by side in one folder."""
    folder = work / "unpacked"
    folder.mkdir()
    for package in packages:
        command = ["dpkg-deb", "--fsys-tarfile", str(package)]
        try:
            with (
                subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as deb,
                tarfile.open(fileobj=deb.stdout, mode="r|", bufsize=1 << 16) as archive,
            ):
                for member in archive:
                    if member.isfile() and wanted.fullmatch(member.name):
                        file = archive.extractfile(member)
                        assert file
                        (folder / Path(member.name).name).write_bytes(file.read())
        except (tarfile.TarError, FileNotFoundError) as error:
            raise CrashlineError(
                f"dpkg-deb cannot unpack {package}: {error}. Give --kernel a whole kernel image."
            ) from error
    return folder
