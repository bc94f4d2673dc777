"""The models that can be checked: the bundled ones, listed in tla/models.json, and a user's."""

import difflib
import os
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from crashline.tlc.config import Config, read_config
from crashline.tlc.source import read_source
from crashline.util.errors import CrashlineError
from crashline.util.paths import bundled


class Display(BaseModel):
    """How the counterexamples of a module are printed."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    actor: str | None = None
    """A function of processes that each step changes for the process that takes it."""
    actorless: tuple[str, ...] = ()
    """Actions that no process takes."""
    hidden: tuple[str, ...] = ()


class _Entry(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str
    module: str
    about: str
    expected: Literal["holds", "violated"]
    property: str | None = None
    via: tuple[str, ...] = ()
    deep: bool = False
    coverage: bool = False

    @model_validator(mode="after")
    def _names_what_fails(self) -> "_Entry":
        if (self.expected == "violated") != (self.property is not None):
            raise ValueError("a model names a property if and only if it is to be violated")
        return self


class _Listing(BaseModel):
    model_config = ConfigDict(extra="forbid")

    modules: dict[str, Display] = {}
    models: list[_Entry]


@dataclass(frozen=True)
class Model:
    name: str
    module: Path
    config: Config
    config_file: Path
    about: str = ""
    violates: str | None = None
    """The property that is expected to fail; None if all are expected to hold."""
    via: tuple[str, ...] = ()
    """Actions that the counterexample takes, in this order, if it shows the intended flaw."""
    deep: bool = False
    coverage: bool = False
    """Whether it counts towards showing that each action of its module fires."""
    brief: bool = False
    """Whether it is so short that Java's optimising compiler would cost more than it saves."""
    libraries: tuple[Path, ...] = ()
    """Folders and jars with further modules."""
    from_user: bool = False
    """Whether it may have the mistakes that the tests rule out for the bundled models."""
    display: Display = Display()  # noqa: RUF009 (frozen)

    @property
    def files(self) -> list[Path]:
        """All that a check may read, the neighbours of the module included."""
        return [self.config_file, self.module, *self.nearby_files, *self.jars]

    @property
    def nearby_files(self) -> list[Path]:
        """The modules and Java overrides in the module's folder, then those of each library."""
        folders = (self.module.parent, *(each for each in self.libraries if each.is_dir()))
        found = (
            path for each in folders for kind in ("*.tla", "*.class") for path in each.glob(kind)
        )
        return [path for path in found if path.is_file()]

    @property
    def jars(self) -> list[Path]:
        return [each.absolute() for each in self.libraries if not each.is_dir()]

    @property
    def expected(self) -> Literal["holds", "violated"]:
        return "holds" if self.violates is None else "violated"


def tla_folder() -> Path:
    """In a checkout its own tla/, since a copy made by the last build may be out of date."""
    package = Path(__file__).resolve().parents[1]
    source = package.parents[1] / "tla"
    if package.parent.name == "harness" and (source / "models.json").is_file():
        return source
    return bundled("tla")


def subject_folders(folder: Path) -> list[Path]:
    """Those beneath tla/ that have modules."""
    return sorted({module.parent for module in folder.glob("*/*.tla")})


def find_module(folder: Path, name: str) -> Path:
    for module in folder.glob(f"*/{name}.tla"):
        return module
    raise CrashlineError(f"no folder in {folder} has {name}.tla. Correct the module's name.")


def load_catalogue(folder: Path) -> list[Model]:
    path = folder / "models.json"
    try:
        listing = _Listing.model_validate_json(read_source(path))
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise CrashlineError(f"{path}: {place}: {first['msg']}. Correct the file.") from error
    modules = {name: find_module(folder, name) for name in {e.module for e in listing.models}}
    return [
        Model(
            name=entry.name,
            module=(module := modules[entry.module]),
            config=read_config(config_file := module.parent / "models" / f"{entry.name}.cfg"),
            config_file=config_file,
            about=entry.about,
            violates=entry.property,
            via=entry.via,
            deep=entry.deep,
            coverage=entry.coverage,
            brief=not entry.deep,
            display=listing.modules.get(entry.module, Display()),
        )
        for entry in listing.models
    ]


def _check_library(path: Path) -> None:
    if not (path.is_dir() or zipfile.is_zipfile(path)):
        raise CrashlineError(f"--library {path} is neither a folder nor a jar. Check the path.")
    if not path.is_dir() and os.pathsep in str(path.absolute()):
        raise CrashlineError(f"Java cannot load {path}, as its path has a colon. Move it.")


def check_user_files(module: Path, libraries: Sequence[Path]) -> None:
    for library in libraries:
        _check_library(library)
    if not module.is_file():
        raise CrashlineError(f"there is no file {module}. Check the path.")


def user_model(module: Path, config: Path | None = None, libraries: Sequence[Path] = ()) -> Model:
    check_user_files(module, libraries)
    if config is None:
        config = module.with_suffix(".cfg")
        if not config.exists():
            raise CrashlineError(
                f"{module} has no configuration. Write {config}, or name one with --config."
            )
    return Model(
        module.stem, module, read_config(config), config, libraries=tuple(libraries), from_user=True
    )


def _matching(catalogue: list[Model], word: str, deep: bool) -> list[Model]:
    exact = [model for model in catalogue if model.name == word]
    containing = [model for model in catalogue if word and word in model.name]
    in_set = [model for model in containing if model.deep == deep]
    if found := (in_set or exact) if deep else (exact or in_set):
        return found
    if containing:
        step = "Leave out --deep." if deep else "Add --deep."
        raise CrashlineError(f"no model of this set has '{word}' in its name. {step}")
    close = difflib.get_close_matches(word, [model.name for model in catalogue], n=1)
    raise CrashlineError(
        f"no bundled model has '{word}' in its name. "
        + (f"Did you mean {close[0]}? " if close else "")
        + "`crashline model --list` names them; a file of your own must end in .tla."
    )


def select(
    catalogue: list[Model],
    words: list[str],
    deep: bool,
    config: Path | None,
    libraries: Sequence[Path] = (),
) -> list[Model]:
    """The models that a command line names, each once."""
    files = [word for word in words if word.endswith(".tla")]
    if config is not None and (len(words) != 1 or not files):
        raise CrashlineError("--config belongs to one file. Name exactly one FILE.tla with it.")
    if libraries and not files:
        raise CrashlineError("--library is for your own modules. Name a FILE.tla with it.")
    if not words:
        return [model for model in catalogue if model.deep == deep]
    chosen: list[Model] = []
    for word in words:
        chosen += (
            [user_model(Path(word), config, libraries)]
            if word in files
            else _matching(catalogue, word, deep)
        )
    return list(dict.fromkeys(chosen))
