"""`crashline merge`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from crashline.commands.command import SearchingCommand
from crashline.util.options import REQUIRED, option

if TYPE_CHECKING:
    from crashline.result.result import Result


@dataclass(frozen=True, kw_only=True)
class Merge(SearchingCommand):
    """Add the shards of a campaign or a replay up to one verdict."""

    words = "merge"
    shards: tuple[Path, ...] = option(
        REQUIRED, "The --report of every shard.", "REPORT...", is_operand=True
    )

    def result(self) -> "Result":
        from crashline.result.merge import merge
        from crashline.result.shards import load_shards

        return merge(load_shards(self.shards))
