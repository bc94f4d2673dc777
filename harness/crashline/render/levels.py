"""What the level of a search says, in words."""

from crashline.result.report import Checksum, Report
from crashline.settings import Level
from crashline.util.terminal import counted

_MEANINGS = {
    Level.NONE: "the search stopped before it had crashed each place in the code",
    Level.SITES: "each distinct place in the code was crashed at least once",
    Level.POINTS: "every crash point was tried with nothing persisted, and with everything",
    Level.CHECKSUMS: "every state was covered, but for torn contents that a checksum must reject",
    Level.EXHAUSTIVE: "every state was covered",
}


def level_text(report: Report) -> str | None:
    return report.level and f"Level {report.level.value}: {_MEANINGS[report.level]}."


def checksum_text(checksum: Checksum) -> str:
    return (
        f"the checksum of what {', '.join(checksum.sources) or 'an unknown place'} stores: "
        f"{counted(checksum.ranges, 'range')}, the first with {counted(checksum.bytes, 'byte')} "
        f"in flight from offset {checksum.offset:#x}"
    )


def avx512_text(report: Report) -> str | None:
    if not report.avx512_objects:
        return None
    return (
        f"{' and '.join(report.avx512_objects)} may take an AVX-512 path on this processor. "
        "That was hidden, so another path was tested."
    )
