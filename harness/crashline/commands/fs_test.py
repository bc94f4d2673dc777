"""`crashline fs test`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Any

from crashline.commands.command import SearchingCommand
from crashline.fs.external.settings import SHARED_NAMES
from crashline.fs.kernel.settings import MountedFileSystem
from crashline.fs.preloaded.settings import PreloadedFileSystem
from crashline.settings import (
    GUEST_OPTIONS,
    Guest,
    On,
    Placement,
    Search,
    SearchKind,
    require,
)
from crashline.util.options import group, option
from crashline.util.programs import files_used

if TYPE_CHECKING:
    from crashline.result.result import Result


class Crash(str, Enum):
    POWER = "power"
    PROCESS = "process"


@dataclass(frozen=True, kw_only=True)
class FsTest(SearchingCommand):
    """Crash the file system in many workloads, and hold what recovers to its contract."""

    words = "fs test"
    workloads: tuple[Path, ...] = option(
        (), "Workload files to run.", "[WORKLOAD]...", is_operand=True
    )
    seq: int | None = option(None, "Every sequence of N operations.  [default: 1]", "N")
    random: int | None = option(None, "N longer workloads, by --seed.", "N")
    weights: Path | None = option(None, "Their mix of calls, from `profile`.", "FILE")
    applications: bool = option(False, "What git, tar and SQLite really do.")
    fault: str | None = option(None, "Seed one of `fs faults`, and pick workloads for it.", "NAME")
    crash: Crash | None = option(
        None, "Fail the power, or kill and stop processes.  [default: power]"
    )
    search: Search = group(without=["time-limit"])
    placement: Placement = group(without=["upload"])
    preloaded: PreloadedFileSystem | None = group(when="preload", also_alone=SHARED_NAMES)
    mounted: MountedFileSystem | None = group(
        when="mount", also_alone=(*SHARED_NAMES, *GUEST_OPTIONS)
    )

    @classmethod
    def from_options(cls, given: Mapping[str, Any], **others: Any) -> "FsTest":
        if "mount" in given:
            given = {**given, "on": On.QEMU, "search": SearchKind.EAGER}
        return super().from_options(given, **others)

    def __post_init__(self) -> None:
        require(
            not (self.preloaded and self.mounted),
            "--preload and --mount each name a file system. Leave one out.",
        )
        if other := "--preload" if self.preloaded else "--mount" if self.mounted else None:
            require(
                not self.fault and self.crash is not Crash.PROCESS,
                f"--fault and --crash process need the test build of libsimurghfs, and {other} "
                "names another file system. Leave one out.",
            )
        for name in self.given.keys() & SHARED_NAMES:
            require(other, f"--{name} needs --preload or --mount. Add one.")
        require(
            self.mounted or not self.search.level,
            "--level needs --mount: other campaigns go straight to the last level. Leave it out.",
        )
        require(
            not (self.mounted and (self.search.depth > 1 or self.search.on_disk)),
            "--depth and --domain disk do not work with --mount. Leave them out.",
        )
        require(
            not (self.preloaded and self.placement.guest),
            "--preload finds its pool at a path of the host, not on a guest's NVDIMM. "
            "Leave out --on qemu.",
        )

    def inputs(self) -> Iterable[Path]:
        if self.mounted:
            return files_used(self.mounted.mkfs, self.mounted.fsck)
        other = self.preloaded
        return files_used(other.mkfs, other.recover, other.fsck) if other else ()

    def result(self) -> "Result":
        from crashline.fs import faults
        from crashline.fs.campaign.driver import Driver
        from crashline.fs.campaign.loop import Campaign, run_campaign
        from crashline.fs.campaign.power import PowerCampaign
        from crashline.fs.workloads.choice import Choice, application_workloads
        from crashline.fs.workloads.weights import load_weights

        picked = application_workloads() if self.applications else ()
        weights = load_weights(self.weights) if self.weights else None
        choice = Choice(self.workloads, self.seq, self.random, picked, weights)
        search, crash = replace(self.search, accepted=self.accepted), self.crash
        seeded = None if self.fault is None else faults.find(self.fault)
        if seeded and choice == Choice():
            choice = Choice(picked=tuple(seeded.workloads()))
            search = replace(search, depth=max(search.depth, seeded.depth))
            require(
                not (seeded.script and crash is Crash.POWER),
                f"{self.fault} shows only among processes. Leave out --crash power.",
            )
            crash = Crash.PROCESS if seeded.script else crash

        if self.mounted:
            from crashline.fs.kernel.campaign import KernelCampaign

            kernel = KernelCampaign(search, self.mounted, adds_syncs=not choice.files)
            # Its jobs run on the host, and start guests of their own.
            placement = replace(self.placement, on=On.HOST, guest_settings=Guest())
            return run_campaign(kernel, choice.workloads(search.seed, with_clones=True), placement)

        campaign: Campaign = PowerCampaign(search, Driver(self.fault), choice)
        if crash is Crash.PROCESS:
            from crashline.fs.process.campaign import ProcessCampaign
            from crashline.fs.process.scenarios import chosen

            campaign = ProcessCampaign(search, Driver(self.fault))
            return run_campaign(campaign, chosen(choice, search.seed), self.placement)
        if self.preloaded:
            from crashline.fs.preloaded.campaign import PreloadedCampaign

            campaign = PreloadedCampaign(search, self.preloaded, adds_syncs=not choice.files)
        return run_campaign(campaign, choice.workloads(search.seed), self.placement)
