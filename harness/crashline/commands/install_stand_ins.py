"""`crashline install-stand-ins`."""

from dataclasses import dataclass
from pathlib import Path

from crashline.commands.command import Command
from crashline.util.options import REQUIRED, option
from crashline.util.terminal import say


@dataclass(frozen=True, kw_only=True)
class InstallStandIns(Command):
    """Write `valgrind` and `pmreorder` programs, for scripts to run in place of those."""

    words = "install-stand-ins"
    folder: Path = option(REQUIRED, "It is made if need be.", "DIR", is_operand=True)

    def run(self) -> None:
        from crashline.pmemcheck.launchers import install_launchers

        for path in install_launchers(self.folder):
            say(f"Wrote {path}.")
        say(f"Put {self.folder.absolute()} first on PATH.")
