"""The `crashline` fixture. pytest loads this at every start, so it imports little."""

from __future__ import annotations

import tempfile
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from typing_extensions import Unpack

    from crashline.api import Command, ReplayOptions, RunOptions, StrPath
    from crashline.result.report import Report


class CrashFailure(AssertionError):
    """Some crash state does not recover. The message is what the terminal would show."""

    def __init__(self, printed: str, report: Report) -> None:
        super().__init__("\n" + printed.rstrip())
        self.report = report


class BoundedPass(UserWarning):
    """Some crash states were not checked."""


class WeakPass(UserWarning):
    """The report of a pass has a warning, such as that the search had to be eager."""


class Crashline:
    """As `crashline.run` and `replay`, but a finding fails the test."""

    def __init__(self, traces: Path) -> None:
        self.traces = traces

    def run(
        self,
        workload: Command,
        *,
        pool: StrPath | Sequence[StrPath] | None = None,
        require_exhaustive: bool = False,
        **options: Unpack[RunOptions],
    ) -> Report:
        """Without `pool`, each call gets a path of its own, where no file is yet."""
        __tracebackhide__ = True
        from crashline.api import report_and_output
        from crashline.commands.run import Run

        with tempfile.TemporaryDirectory(prefix="crashline-") as folder:
            given = {"pool": pool or Path(folder, "pool"), **self._keeping(options)}
            return _passed(
                *report_and_output(Run, {"workload": workload, **given}), require_exhaustive
            )

    def replay(
        self, trace: StrPath, *, require_exhaustive: bool = False, **options: Unpack[ReplayOptions]
    ) -> Report:
        __tracebackhide__ = True
        from crashline.api import report_and_output
        from crashline.commands.replay import Replay

        return _passed(*report_and_output(Replay, {"trace": trace, **options}), require_exhaustive)

    def _keeping(self, options: Mapping[str, Any]) -> dict[str, Any]:
        return {
            **options,
            "env": {"CRASHLINE_TRACES": str(self.traces), **(options.get("env") or {})},
        }


def _passed(report: Report, printed: str, require_exhaustive: bool) -> Report:
    __tracebackhide__ = True
    from crashline.render.summaries import summary_lines
    from crashline.render.terminal import as_text, report_text
    from crashline.result.decide import shortfall_of

    printed += report_text(report)
    if report.findings:
        raise CrashFailure(printed, report)
    if shortfall := shortfall_of(report):
        raise CrashFailure(f"{printed}\n{shortfall}", report)
    if not report.exhaustive:
        if require_exhaustive:
            raise CrashFailure(printed + "\nrequire_exhaustive was not met.", report)
        warnings.warn(as_text(summary_lines(report)), BoundedPass, stacklevel=3)
    for warning in report.warnings or []:
        warnings.warn(warning, WeakPass, stacklevel=3)
    return report


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("crashline").addoption(
        "--crashline-traces",
        metavar="FOLDER",
        help="where the traces of failures are kept (default: pytest's temporary folder)",
    )


# One for the session, so that Hypothesis can use it for many examples. It holds no state.
@pytest.fixture(scope="session")
def crashline(pytestconfig: pytest.Config, tmp_path_factory: pytest.TempPathFactory) -> Crashline:
    """Crash-tests a program: `crashline.run(workload, check=...)`."""
    chosen = pytestconfig.getoption("--crashline-traces")
    if chosen is None:
        return Crashline(tmp_path_factory.mktemp("crashline"))
    return Crashline(pytestconfig.invocation_params.dir / chosen)
