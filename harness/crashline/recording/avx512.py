"""Which programs and libraries may take another path on this processor than under Valgrind."""

import re
import struct
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from crashline.trace.elf import loaded_segments, mapped
from crashline.trace.symbols import Stack, is_library

# The EVEX prefix of an instruction with one 512-bit operand, and then an opcode that stores it:
# vmovups, vmovaps, vmovntps, vmovdqa or vmovntdq, or their like.
_WIDE_STORE = re.compile(
    rb"\x62[\x01\x11\x21\x31\x41\x51\x61\x71\x81\x91\xa1\xb1\xc1\xd1\xe1\xf1]"
    rb"[\x7c-\x7f\xfc-\xff][\x48-\x4f][\x11\x29\x2b\x7f\xe7]"
)
_PMDK_COPY = re.compile(r"pmem\w*_mem(cpy|move|set)|mem(move|set)_(mov|nodrain)")


def host_has_avx512() -> bool:
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        return "avx512f" in next((line for line in lines if line.startswith("flags")), "").split()
    return False


def _has_wide_stores(path: Path) -> bool:
    with suppress(OSError, ValueError, OverflowError, struct.error), mapped(path) as data:
        code = (segment for segment in loaded_segments(data) if segment.is_code)
        return any(_WIDE_STORE.search(data, it.position, it.position + it.size) for it in code)
    return False


def objects_with_avx512_stores(stacks: Iterable[Stack]) -> list[str]:
    """Of those on the stacks. PMDK counts only if it copied, and the C library never does."""
    objects = set()
    for stack in stacks:
        # Every Go program has such code, in its garbage collector.
        if not any(frame.function == "runtime.goexit" for frame in stack):
            objects |= {frame.object for frame in stack if not is_library(frame)}
        if any(_PMDK_COPY.match(frame.function) for frame in stack):
            objects |= {frame.object for frame in stack if "libpmem" in frame.object}
    return sorted(Path(path).name for path in objects if _has_wide_stores(Path(path)))
