from functools import cache

import pytest

from pmemcheck.common import PROGRAMS
from support.harness import compile_program, source_of


@pytest.fixture(scope="session")
def program(tmp_path_factory):
    """Compiles one of this folder's programs, or one of the benchmark's."""

    @cache
    def compiled(name, *flags):
        source = PROGRAMS / f"{name}.c"
        output = tmp_path_factory.mktemp("programs") / (name + ".so" * ("-shared" in flags))
        libraries = ["-Wl,--as-needed", "-lpmemobj", "-lpmem2", "-lpmem"] * ("-static" not in flags)
        source = source if source.exists() else source_of(name)
        return str(compile_program(source, output, *flags, *libraries))

    return compiled
