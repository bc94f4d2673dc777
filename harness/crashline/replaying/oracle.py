"""How each worker starts the user's oracle, natively and under read tracking."""

import os
import shutil
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from crashline.replaying.runners import RUNNERS
from crashline.replaying.runners.runner import Launch, Runner
from crashline.replaying.workload_output import problem_with_output
from crashline.sandbox.access_log import AccessLog, Use
from crashline.sandbox.mounts import Mounts, can_mount
from crashline.sandbox.oracle_settings import copy_input, preload_setting, redirections, with_pools
from crashline.sandbox.pools import check_volatile, image_names, refuse_within_pools, stand_ins
from crashline.sandbox.side_files import SideFileCheck
from crashline.sandbox.stages import OWN_NETWORK, check_own_network
from crashline.sandbox.valgrind import SESSION_NAME, tool_setting
from crashline.settings import Domain, Oracle
from crashline.trace.reading import TraceInfo
from crashline.util import image_store
from crashline.util.processes import env_options, program_environment, runner
from crashline.util.programs import library_and_function
from crashline.util.shell import fill_script, placeholder, script_words

_LIFELINE_FD = 4
_OUTPUT_NAME = "workload-output"


@dataclass(frozen=True)
class RunnerConfig:
    """See harness/engine/run/runner.hpp."""

    kind: str
    commands: list[list[bytes]]
    environment: list[bytes]
    scratch_path: bytes


@dataclass(frozen=True)
class WorkerConfig:
    """See harness/engine/run/worker.hpp."""

    folder: bytes
    images: list[bytes]
    pools: list[bytes]
    volatile: list[bytes]
    workload_output_path: bytes
    shown_paths: list[tuple[bytes, bytes]]
    runners: list[RunnerConfig]


@dataclass(frozen=True)
class EngineSettings:
    """See harness/engine/run/oracle.hpp."""

    workers: list[WorkerConfig]
    workload_output: bytes
    workload_output_marks: list[tuple[int, int]]
    stdin: bytes
    timeout: float
    time_limit: float
    records_recovery: bool
    on_disk: bool
    audits_thoroughly: bool
    number_output: Callable[[bytes], tuple[int, int]] | None


def _in_stages(stages: list[tuple[list[str], list[Launch]]]) -> list[Launch]:
    """Each stage has its heading for harness/runner/stages.c, and its own ways to be started."""
    if len(stages) == 1:
        return stages[0][1]

    def combined(name: str, choice: int) -> Launch:
        command = [runner(), "stages"]
        for heading, launches in stages:
            words = [*launches[choice].settings, "--", *launches[choice].command]
            command += [*heading, str(len(words)), *words]
        return Launch(name, command)

    spawn = combined("spawn", -1)
    can_fork = any(len(launches) > 1 for _, launches in stages)
    return [combined("fork server", 0), spawn] if can_fork else [spawn]


class OracleLauncher:
    """The scratch files and command lines of all workers."""

    def __init__(
        self,
        oracle: Oracle,
        info: TraceInfo,
        scratch: Path,
        *,
        tracks: bool,
        domain: Domain,
        shows_output: bool,
        names_crash: bool = False,
    ) -> None:
        self._oracle = oracle
        self._shows_output = shows_output
        self.has_server = oracle.server is not None
        if self.has_server:
            check_own_network()
        check_volatile(info, scratch)
        refuse_within_pools(info, scratch, "the scratch folder", "Point TMPDIR elsewhere.")
        refuse_within_pools(info, Path.cwd().parent, "the current folder", "Run from outside it.")
        self._info = info
        self._on_disk, self._for_eadr = domain.on_disk, domain is Domain.EADR
        self._scratch = scratch
        self._tracks = tracks
        suitable = [kind for kind in RUNNERS if kind.suits(oracle)]
        self._runners = suitable[:1]
        if tracks:
            self._runners.append(next(kind for kind in suitable if kind.tracks_reads))
        self.native_names: list[str] = []
        self.side_files = SideFileCheck(info, scratch, oracle.stdin, names_crash=names_crash)
        self.stdin = copy_input(oracle.stdin, scratch / "stdin")

    def worker_config(self, number: int, lifetime: ExitStack) -> WorkerConfig:
        home = self._scratch / f"worker-{number:02}"
        home.mkdir()
        names = image_names(self._info)[: len(self._info.pools)]
        place = lifetime.enter_context(image_store.current.place(home, names))
        images = place.paths
        (home / "sets").mkdir()
        handed = stand_ins(self._info, images, home / "sets")
        session = home / SESSION_NAME
        runners = [kind(session) for kind in self._runners]
        launches = {each: self._launches(each, runners[0], handed) for each in runners}
        self.native_names = [launch.name for launch in launches[runners[0]]]

        private = Mounts(home)
        mounts, volatile = self._mounts(private, images, checks=number == 0)
        # What a run makes beside an image is wiped with its folder, unless that is a device's.
        volatile += [Path(f"{image}?*") for image in images if image.parent != place.folder]
        lifetime.callback(private.move_out_new_files)
        self.side_files.logs.append(log := AccessLog(home / "accesses", images, place.folder))
        mounts += [OWN_NETWORK] if self.has_server else []
        mounts += ["log-accesses", str(log.path)]
        shown = {path: f"{{pool}}/{path.name}" for path in images}
        shown |= {path: placeholder(n) for n, path in enumerate(handed)}
        environment = self._environment(images, [path for path in handed if path not in images])
        (output := home / _OUTPUT_NAME).touch()
        if not self._oracle.observe:
            environment["CRASHLINE_OUTPUT"] = str(output)
        return WorkerConfig(
            folder=os.fsencode(place.folder),
            images=[os.fsencode(image) for image in images],
            pools=[os.fsencode(pool.path) for pool in self._info.pools],
            volatile=[os.fsencode(path) for path in volatile],
            workload_output_path=os.fsencode(output),
            shown_paths=[
                (os.fsencode(path), os.fsencode(shown[path]))
                for path in sorted(shown, key=lambda path: -len(str(path)))
            ],
            runners=[
                RunnerConfig(
                    each.engine_kind,
                    [self._supervised(each, launch, mounts) for launch in launches[each]],
                    [os.fsencode(f"{name}={value}") for name, value in environment.items()],
                    os.fsencode(session),
                )
                for each in runners
            ],
        )

    def has_withheld_output(self) -> bool:
        """Whether a run so far has found CRASHLINE_OUTPUT empty only because none had read it."""
        if self._shows_output or self._oracle.observe:
            return False
        return any(
            Path(path).name == _OUTPUT_NAME
            or (uses & Use.UNWATCHED and not problem_with_output(self._info))
            for log in self.side_files.logs
            for uses, path in log.entries()
        )

    def _script(self, given: str, handed: list[Path]) -> str:
        count = 0 if self.has_server else 1 if self._oracle.takes_one_pool else len(handed)
        return fill_script(with_pools(given, count), *map(str, handed))

    def _launches(self, chosen: Runner, plain: Runner, handed: list[Path]) -> list[Launch]:
        """The ways in which `chosen` can make a run, fastest first."""
        oracle = self._oracle

        def of_script(starter: Runner, given: str) -> list[Launch]:
            script = self._script(given, handed)
            words = script_words(script)
            needs_shell = words == ["/bin/sh", "-c", script]
            return starter.launches(words, None if needs_shell else shutil.which(words[0]))

        # A server's client does not open the image, so its reads need no tracking.
        for_oracle = plain if oracle.server else chosen
        stages = []
        if oracle.server:
            launches = of_script(chosen, oracle.server.command)
            stages.append((["server", oracle.server.ready], launches))
        if oracle.check_lib:
            call = [*library_and_function(oracle.check_lib), str(handed[0])]
            stages.append((["oracle"], chosen.library_launches(call)))
        else:
            stages.append((["oracle"], of_script(for_oracle, oracle.command)))
        if oracle.then:
            stages.append((["then"], of_script(for_oracle, oracle.then)))
        return _in_stages(stages)

    def _mounts(
        self, private: Mounts, images: list[Path], *, checks: bool
    ) -> tuple[list[str], list[Path]]:
        """The supervisor's options, and where we find the oracle's volatile files."""
        binds, aliases = [], []
        for pool, image in zip(self._info.pools, images, strict=True):
            # The preloaded library redirects the pool's path; this does so for static programs too.
            if os.path.isfile(pool.path) or image_store.is_dax_device(Path(pool.path)):  # noqa: PTH113
                binds += ["bind", str(image), pool.path]
            if pool.is_folder and can_mount(self._scratch):
                place = Path(pool.path)
                if not place.is_dir():
                    (place := private.divert(place)).mkdir()
                binds += ["mount", str(image), str(place)]
            if pool.alias:
                (place := private.divert(Path(pool.alias))).touch()
                aliases += ["mount", str(image), str(place)]
        volatile = [private.divert(Path(pattern)) for pattern in self._info.volatile]
        if checks and (aliases or volatile):
            private.check()
        return [*binds, *aliases, *private.options()], volatile

    def _supervised(self, chosen: Runner, launch: Launch, mounts: list[str]) -> list[bytes]:
        command = [runner(), "supervise", str(_LIFELINE_FD), "oracle", *mounts]
        command += env_options([preload_setting(chosen.preloads, self._scratch), *launch.settings])
        if self._tracks:
            command += ["env", tool_setting(self._scratch)]
        return [os.fsencode(word) for word in (*command, "--", *launch.command)]

    def _redirections(self, images: list[Path], poolsets: list[Path]) -> dict[str, str]:
        pools = list(zip(images, self._info.pools, strict=True))
        files = [(image, pool.path, pool.given) for image, pool in pools]
        files += [(image, pool.alias, pool.alias) for image, pool in pools if pool.alias]
        files += [
            (ours, s.path, s.given) for ours, s in zip(poolsets, self._info.poolsets, strict=True)
        ]
        return redirections(files, self._on_disk)

    def _environment(self, images: list[Path], poolsets: list[Path]) -> dict[str, str]:
        environment = program_environment(self._on_disk, self._for_eadr)
        environment |= self._redirections(images, poolsets)
        environment |= {"CRASHLINE_OPS_DONE": "0", "CRASHLINE_CLOCK_SHIFT": "0"}
        if self._oracle.observe:
            del environment["CRASHLINE_OPS_DONE"]
        return environment
