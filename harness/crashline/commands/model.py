"""`crashline model`."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from crashline.commands.command import ReportingCommand
from crashline.settings import (
    require,
)
from crashline.util.errors import ExitStatus
from crashline.util.options import Option, from_option, option

if TYPE_CHECKING:
    from crashline.result.result import Result
    from crashline.tlc import catalogue

CONSTANT = Option(
    "Sets one, as a .cfg would and in its place. May repeat.", "NAME=VALUE", "constant", default=()
)
LIBRARY = Option(
    "A folder or a jar with modules that FILE.tla imports. May repeat.",
    "PATH",
    "library",
    default=(),
)


@dataclass(frozen=True, kw_only=True)
class Model(ReportingCommand):
    """Check TLA+ models with TLC: the file system's protocols, or your own."""

    words = "model"
    models: tuple[str, ...] = option(
        (),
        "Bundled models, by name or part of it, or your own module. Without any, the default set.",
        "[NAME... | FILE.tla]",
        is_operand=True,
    )
    deep: bool = option(False, "Use the set with three processes and two crashes.")
    list_only: bool = option(
        False, "List the models and their expected outcomes.", name="list", is_key=False
    )
    config: Path | None = option(None, "The configuration for FILE.tla, if not FILE.cfg.", "FILE")
    constants: tuple[str, ...] = from_option(CONSTANT, (), None)
    library: tuple[Path, ...] = from_option(LIBRARY, (), None)
    all_variables: bool = option(False, "Leave nothing out of a counterexample.")
    jobs: int | None = option(None, "Models at once. [default: the cores, up to 4]", "N")
    workers: int = option(1, "TLC threads for each model.", "N")
    timeout: float = option(3600.0, "The longest that one model may take.", "SECONDS")
    memory: str = option("2G", "Java heap for each model.", "SIZE")

    def __post_init__(self) -> None:
        require(
            self.jobs is None or self.jobs > 0, f"--jobs {self.jobs} is too few. Give 1 or more."
        )
        require(
            1 <= self.workers <= 1024, f"--workers {self.workers} is out of range. Give 1 to 1024."
        )
        require(
            not (self.list_only and self.reports),
            "--list checks nothing, so it has no report. Leave one out.",
        )

    def _selected(self) -> "list[catalogue.Model]":
        from crashline.tlc.catalogue import load_catalogue, select, tla_folder
        from crashline.tlc.config import with_constants

        models = select(
            load_catalogue(tla_folder()), list(self.models), self.deep, self.config, self.library
        )
        require(
            not self.constants or all(model.from_user for model in models),
            "--constant is for your own modules. Name only a FILE.tla with it.",
        )
        return [replace(it, config=with_constants(it.config, self.constants)) for it in models]

    def inputs(self) -> Iterable[Path]:
        return (path for model in self._selected() for path in model.files)

    def result(self) -> "Result":
        from crashline.result.report import Subject
        from crashline.result.result import Result, failures_of
        from crashline.tlc.checking import check_models, read_limits

        limits = read_limits(self.jobs, self.workers, self.timeout, self.memory)
        checked = check_models(
            self._selected(),
            limits,
            detailed=bool(self.models),
            all_variables=self.all_variables,
            accepted={entry.fingerprint for entry in self.accepted},
        )
        return Result(Subject.MODELS, failures_of(checked.findings), models=checked.models)

    def run(self) -> int:
        if not self.list_only:
            return super().run()
        from crashline.tlc.checking import list_models

        list_models(self._selected())
        return ExitStatus.PASS
