"""Finds out what a file system does not offer, and leaves the workloads that need it out."""

import errno
from collections import Counter
from collections.abc import Iterator, Sequence

from crashline.fs.driver import seeded
from crashline.fs.reference import State, describe_result, step
from crashline.fs.strangers.volume import Volume
from crashline.fs.workload import DEFAULT_VOLUME_BYTES, Call, Workload, parse_call
from crashline.terminal import counted

# Each verb's plainest use, after a file `f` and in place of no other.
_TRIALS = (
    *("mkdir d", "mkdir d; rmdir d", "unlink f", "rename f g", "link f g", "symlink f s"),
    *("chmod f 600", "stat f", "append f 1", "write f 0 1", "truncate f 1", "read f"),
    *("fallocate f 0 1", "truncate f 9; punch f 0 1", "fsync f; fsync ."),
)
_NOT_JUDGED = ("chown", "utimens", "su", "remount")
_DECLINED = (errno.ENOSYS, errno.EOPNOTSUPP, errno.ENAMETOOLONG, errno.EXDEV)


def expected_results(calls: Sequence[Call], results: Sequence[int]) -> Iterator[int]:
    state = State()
    for (call, seed), told in zip(seeded(calls), results, strict=False):
        expected, state = step(state, call, seed, told)
        yield expected


def missing_verbs(volume: Volume) -> dict[str, str]:
    """With the reason. A call that is passed on to the kernel fails there, in whatever way."""
    missing = dict.fromkeys(_NOT_JUDGED, "which is not judged through plain calls")
    for trial in _TRIALS:
        calls = [parse_call(text) for text in ("create f", *trial.split("; "))]
        for call, result in zip(calls, volume.run_natively(calls), strict=False):
            if result < 0:
                missing.setdefault(calls[-1].verb, f"as `{call}` gives {describe_result(result)}")
                break
    return missing


def _obstacle(workload: Workload, missing: dict[str, str], volume: Volume) -> str | None:
    if verb := next((call.verb for call in workload.calls if call.verb in missing), None):
        return f"{verb}, {missing[verb]}"
    if workload.volume_bytes < DEFAULT_VOLUME_BYTES:
        return "a full volume"
    if any(call.verb == "chmod" and call.paths == (".",) for call in workload.calls):
        return "the root's mode, which is not judged through plain calls"
    results = volume.run_natively(workload.calls)
    expected = expected_results(workload.calls, results)
    for call, told, wanted in zip(workload.calls, results, expected, strict=False):
        if -told in _DECLINED and wanted >= 0:
            return f"a form of {call.verb} that gives {describe_result(told)}"
    return None


def offered(
    workloads: Sequence[Workload], missing: dict[str, str], volume: Volume
) -> tuple[list[Workload], list[str]]:
    """Those that can be run, and a sentence for each reason why others cannot."""
    obstacles = [_obstacle(workload, missing, volume) for workload in workloads]
    left_out = [
        f"Left out: {counted(count, 'workload')} with {obstacle}."
        for obstacle, count in Counter(filter(None, obstacles)).items()
    ]
    return [w for w, obstacle in zip(workloads, obstacles, strict=True) if not obstacle], left_out
