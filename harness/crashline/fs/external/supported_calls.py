"""Finds out which calls a file system lacks, and leaves out the workloads that need them."""

import errno
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Protocol

from crashline.fs.campaign.driver import RESET, seeded
from crashline.fs.posix.reference import State, describe_result, step
from crashline.fs.posix.workload import DEFAULT_VOLUME_BYTES, Call, Workload, parse_call
from crashline.util.terminal import counted

# Each verb's plainest use. It follows `create f`, and replaces no existing name.
_TRIALS = (
    *("mkdir d", "mkdir d; rmdir d", "unlink f", "rename f g", "link f g", "symlink f s"),
    *("chmod f 600", "stat f", "append f 1", "write f 0 1", "truncate f 1", "read f"),
    *("fallocate f 0 1", "truncate f 9; punch f 0 1", "fsync f; fsync ."),
    "append f 1; clone f g",
)
_NOT_JUDGED = ("chown", "utimens", "su")
_DECLINED = (errno.ENOSYS, errno.EOPNOTSUPP, errno.ENAMETOOLONG, errno.EXDEV)
# Also what the kernel says for a file system that lacks the operation.
_UNSUPPORTED = (*_DECLINED, errno.EPERM, errno.EINVAL, errno.ENODEV, errno.ENOTTY)


class Volume(Protocol):
    can_remount: bool
    errors_of_bypass: tuple[int, ...]
    """Those of a call that does not reach the file system."""

    def run_unrecorded(self, calls: Sequence[Call]) -> list[int]:
        """Makes the calls on an empty volume. If the file system dies, there are fewer results."""


def _expected_results(calls: Sequence[Call], results: Sequence[int]) -> Iterator[int]:
    state = State()
    for (call, seed), returned in zip(seeded(calls), results, strict=False):
        expected, state = (0, State()) if call is RESET else step(state, call, seed, returned)
        yield expected


def with_expected_errors(calls: Sequence[Call], results: Sequence[int]) -> list[int]:
    """Where a call should fail, any error will do."""
    pairs = zip(results, _expected_results(calls, results), strict=True)
    return [wanted if max(result, wanted) < 0 else result for result, wanted in pairs]


def missing_verbs(volume: Volume) -> dict[str, str]:
    """Each unsupported verb, with the reason. An error such as EIO is left for the campaign."""
    not_judged = _NOT_JUDGED if volume.can_remount else (*_NOT_JUDGED, "remount")
    missing = dict.fromkeys(not_judged, "which is not judged through plain calls")
    for trial in _TRIALS:
        calls = [parse_call(text) for text in ("create f", *trial.split("; "))]
        for call, result in zip(calls, volume.run_unrecorded(calls), strict=False):
            if -result in (*_UNSUPPORTED, *volume.errors_of_bypass):
                missing.setdefault(calls[-1].verb, f"as `{call}` gives {describe_result(result)}")
                break
    return missing


def _obstacle(workload: Workload, missing: dict[str, str], volume: Volume) -> str | None:
    if verb := next((call.verb for call in workload.calls if call.verb in missing), None):
        return f"{verb}, {missing[verb]}"
    if not workload.from_file and any(call.verb == "remount" for call in workload.calls):
        return "remount, which is crashed only in workload files"
    if workload.volume_bytes < DEFAULT_VOLUME_BYTES:
        return "a full volume"
    if any(call.verb == "chmod" and call.paths == (".",) for call in workload.calls):
        return "the root's mode, which is not judged through plain calls"
    if any(call.verb == "symlink" and ".." in call.paths[0].split("/") for call in workload.calls):
        return "`..` in a symbolic link, which might lead to the host's files"
    results = volume.run_unrecorded(workload.calls)
    expected = _expected_results(workload.calls, results)
    for call, returned, wanted in zip(workload.calls, results, expected, strict=False):
        if returned == -errno.ENOSPC or (
            call.verb in ("write", "append") and 0 <= returned < call.numbers[-1]
        ):
            return f"a {call.verb} that finds no room"
        if -returned in _DECLINED and wanted >= 0:
            return f"a form of {call.verb} that gives {describe_result(returned)}"
    return None


def runnable(
    workloads: Sequence[Workload], missing: dict[str, str], volume: Volume
) -> tuple[list[Workload], list[str], list[str]]:
    """The workloads that can run, the names of the others, and a sentence for each reason."""
    obstacles = [_obstacle(workload, missing, volume) for workload in workloads]
    reasons = [
        f"Left out: {counted(count, 'workload')} with {obstacle}."
        for obstacle, count in Counter(filter(None, obstacles)).items()
    ]
    pairs = list(zip(workloads, obstacles, strict=True))
    return [w for w, why in pairs if not why], [w.name for w, why in pairs if why], reasons
