"""`crashline report`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from crashline.commands.command import FORMAT_OPTIONS, Command
from crashline.render.formats import write_formats
from crashline.settings import (
    require,
)
from crashline.util.options import REQUIRED, by_name, option


@dataclass(frozen=True, kw_only=True)
class Convert(Command):
    """Turn saved reports into other formats. Exits with 0 whatever they say."""

    words = "report"
    reports: tuple[Path, ...] = option(
        REQUIRED, "Files that --report wrote.", "REPORT.json...", is_operand=True
    )
    formats: Mapping[str, Path] = by_name(FORMAT_OPTIONS)

    def run(self) -> None:
        from crashline.result.loading import read_report

        flags = ", ".join(f"--{each.name}" for each in FORMAT_OPTIONS)
        require(self.formats, f"there is nothing to write. Give one of {flags}.")
        stems_differ = len({path.stem for path in self.reports}) == len(self.reports)
        names = [path.stem if stems_differ else str(path) for path in self.reports]
        write_formats(list(zip(names, map(read_report, self.reports), strict=True)), self.formats)
