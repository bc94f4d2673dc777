"""The contract `fsync`: only what was synced, and has not changed since, must survive."""

import stat
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from crashline.fs.campaign.driver import RESET, seeded
from crashline.fs.posix.reference import Node, State, node_of, step
from crashline.fs.posix.trees import Tree
from crashline.fs.posix.workload import Call, Workload

Versions = Mapping[int, Sequence[Node]]
"""Each node as it was last synced, and as it has been since."""

_ROOT = 0


def with_syncs(workload: Workload) -> Workload:
    """All that has changed is synced before each operation and after it."""
    calls: list[Call] = []
    state = synced = State()
    following = [*workload.calls[1:], None]
    for (call, seed), after in zip(seeded(workload.calls), following, strict=True):
        calls.append(call)
        state = step(state, call, seed)[1]
        if call.setup and after and after.setup:
            continue
        for path, number in sorted(state.walk(), reverse=True):
            node = state.nodes[number]
            if node != synced.nodes.get(number) and not stat.S_ISLNK(node.mode):
                calls.append(Call("fsync", (path.removeprefix("./"),), setup=call.setup))
        synced = state
    return replace(workload, calls=tuple(calls))


def histories(steps: Sequence[tuple[Call, State]]) -> Iterator[Versions]:
    """For each call and the state after it: the versions within the call, then after it."""
    versions: dict[int, list[Node]] = {_ROOT: [State().nodes[_ROOT]]}
    for call, state in steps:
        if call is RESET:
            versions.clear()
        for number, node in state.nodes.items():
            past = versions.get(number) or [replace(node, data=b"")]
            versions[number] = past if past[-1] == node else [*past, node]
        yield dict(versions)
        if call.verb == "fsync" and (number_synced := node_of(state, call)) is not None:
            versions[number_synced] = versions[number_synced][-1:]
        if call.verb == "remount":
            versions = {number: past[-1:] for number, past in versions.items()}
        yield dict(versions)


def _file_objection(path: str, data: bytes, versions: Sequence[Node]) -> str | None:
    kept = min(len(node.data) for node in versions)
    if not kept <= len(data) <= max(len(node.data) for node in versions):
        return f"{path} has {len(data)} bytes, and had {len(versions[0].data)} when last synced."
    synced = versions[0].data
    if data[:kept] == synced[:kept]:
        return None
    for at in range(kept):
        if data[at] != synced[at] and all(node.data[at] == synced[at] for node in versions):
            return f"Byte {at} of {path} is {data[at]:#04x}, and was synced as {synced[at]:#04x}."
    return None


def objection(tree: Tree, versions: Versions) -> str | None:
    """Each name is judged by itself, so a rename that is not yet synced may leave both or none."""
    names: dict[str, set[str]] = defaultdict(set)
    for path in tree.keys() - {"."}:
        parent, _, name = path.rpartition("/")
        names[parent].add(name)

    def against(path: str, number: int) -> str | None:
        past = versions[number]
        if stat.S_IFMT(tree[path].mode) != stat.S_IFMT(past[0].mode):
            return f"{path} is of another type than it was."
        if not past[0].is_dir:
            return _file_objection(path, tree[path].data, past)
        for name in sorted(names[path] | past[0].children.keys()):
            child, held = f"{path}/{name}", [node.children.get(name) for node in past]
            if name not in names[path]:
                if None not in held:
                    return f"{child} is missing, though its directory was synced with it."
                continue
            reasons = [against(child, n) for n in dict.fromkeys(held) if n is not None]
            if all(reasons):
                return (
                    reasons[-1]
                    if reasons
                    else f"{child} is there, and was not when its directory was synced or since."
                )
        return None

    return against(".", _ROOT)
