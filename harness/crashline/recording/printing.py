"""What the workload printed and when, as a trace keeps it for CRASHLINE_OUTPUT."""

from pathlib import Path

from crashline import _engine
from crashline.trace.reading import Printed

# As in harness/engine/valgrind/collector.cpp.
_PRINTED_MAX_BYTES = 16 << 20


def printed_by_workload(recording: _engine.Recording) -> Printed:
    text, marks, is_complete = recording.printing()
    return Printed.of(text, marks) if is_complete else Printed(is_complete=False)


def printed_by_client(recording: _engine.Recording, output: Path) -> Printed:
    """What a client prints between two replies counts as printed with the first of them.

    The client could have printed it then, wherever the server had got to when it really did.
    """
    if output.stat().st_size > _PRINTED_MAX_BYTES:
        return Printed(is_complete=False)
    text, (_, replies, _) = output.read_bytes(), recording.printing()
    moments = [0, *(events for events, _ in replies)]
    sizes = [*(size for _, size in replies), len(text)]
    if sizes != sorted(sizes):  # the client has truncated the file, as `> /dev/stdout` does
        return Printed(is_complete=False)
    first_moments = dict(zip(reversed(sizes), reversed(moments), strict=True))
    return Printed.of(text, sorted((at, size) for size, at in first_moments.items() if size))
