"""Whether a trace can tell a checker what the workload had printed before each crash."""

from crashline.trace.reading import Printed, TraceInfo
from crashline.util.errors import CrashlineError

_SMALLEST_BUFFER_BYTES = 1024


def _came_through_a_buffer(printed: Printed) -> bool:
    """A buffer is written out when it is full, in the middle of a line, and at the end."""
    text, ends = printed.bytes, [size for _, size in printed.marks]
    last_write = text[ends[-2] if len(ends) > 1 else 0 :]
    if last_write.count(b"\n") > max(1, text.count(b"\n") // 2):
        return True
    return any(
        end - start >= _SMALLEST_BUFFER_BYTES
        and (end - start) % _SMALLEST_BUFFER_BYTES == 0
        and b"\n" in text[start:end]
        and text[end - 1 : end] != b"\n"
        for start, end in zip([0, *ends], ends[:-1], strict=False)
    )


def problem_with_output(info: TraceInfo) -> str | None:
    """With too little in CRASHLINE_OUTPUT, a checker would insist on nothing."""
    printed = info.printed
    if printed is None:
        return "this trace does not have the workload's output. Record it again."
    if not printed.is_complete:
        return (
            "the output could not be kept. Have the workload print at most 16 MiB, with `write`, "
            "to the standard output that it is given."
        )
    if not printed.text and info.schedule_seed is None:
        return "the workload printed nothing. Have it print to its standard output."
    if _came_through_a_buffer(printed):
        return (
            "the workload kept its lines in a buffer, so a crash finds too few of them printed. "
            "Have it flush each line, or begin its command with `stdbuf -oL`."
        )
    return None


def usable_output(info: TraceInfo) -> Printed:
    if problem := problem_with_output(info):
        raise CrashlineError(f"the checker reads CRASHLINE_OUTPUT, but {problem}")
    assert info.printed
    return info.printed
