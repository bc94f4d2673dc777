"""`crashline merge`."""

from pathlib import Path
from typing import Annotated

import typer

from crashline.commands import options
from crashline.scratch import check_distinct


def merge(
    shards: Annotated[
        list[Path], typer.Argument(metavar="REPORT...", help="The --report of every shard.")
    ],
    require_exhaustive: options.RequireExhaustive = False,
    report: options.ReportPath = None,
) -> None:
    """Add the shards of a campaign or a replay up to one verdict."""
    from crashline.cluster.merging import load_shards, merge_replays
    from crashline.fs.spreading import merge_campaigns
    from crashline.fs.verdict import deliver_campaign
    from crashline.verdict import deliver

    if report:
        check_distinct(report, *shards)
    parts = load_shards(shards)
    if parts[0].workloads is None:
        status = deliver(merge_replays(parts), report, require_exhaustive=require_exhaustive)
    else:
        whole = merge_campaigns(parts)
        status = deliver_campaign(whole, report, require_exhaustive=require_exhaustive)
    raise typer.Exit(status)
