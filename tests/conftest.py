import signal
from functools import cache

import pytest

pytest.register_assert_rewrite("support")

from support.harness import compile_program, source_of  # noqa: E402

# A shell's background job ignores Ctrl-C, and so would the programs that tests send it to.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """Compiles a test program or an example, once for each set of flags."""

    @cache
    def compiled(name, *flags):
        output = tmp_path_factory.mktemp("programs") / (name + ".so" * ("-shared" in flags))
        return compile_program(source_of(name), output, *flags)

    return compiled


@pytest.fixture(scope="session")
def checks(build):
    """The library of --check-lib functions."""
    return build("checks", "-shared", "-fPIC")


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
