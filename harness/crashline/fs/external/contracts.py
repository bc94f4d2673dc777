"""The two contracts that another file system can be held to."""

import stat
from dataclasses import replace

from crashline.fs.campaign.batch import CallContract, CheckedCall
from crashline.fs.external import synced
from crashline.fs.external.settings import Contract
from crashline.fs.posix.trees import Recovered, parse_output

_USUAL_MODES = {stat.S_IFDIR: 0o755, stat.S_IFREG: 0o644, stat.S_IFLNK: 0o777}


class _Atomic(CallContract):
    """Permission bits count only in a workload that sets some."""

    def __init__(self, moments: list[CheckedCall], *, blames: bool) -> None:
        super().__init__(moments, 0, blames=blames)
        self._set = {
            path
            for moment in moments
            for path, number in moment.after.walk()
            if stat.S_IMODE(mode := moment.after.nodes[number].mode)
            != _USUAL_MODES[stat.S_IFMT(mode)]
        }

    def recovered(self, output: bytes) -> Recovered:
        tree = parse_output(output).tree
        for path in tree.keys() - self._set:
            kind = stat.S_IFMT(tree[path].mode)
            tree[path] = replace(tree[path], mode=kind | _USUAL_MODES.get(kind, 0))
        return Recovered(tree, 0)


class _Synced(CallContract):
    def __init__(self, moments: list[CheckedCall], *, blames: bool) -> None:
        super().__init__(moments, 0, blames=blames)
        self._versions = list(synced.histories([(each.call, each.after) for each in moments]))

    def objection(self, segment: int, output: bytes) -> str | None:
        return synced.objection(self._parse(output).tree, self._versions[segment - 1])


def rule_for(contract: Contract, moments: list[CheckedCall], *, blames: bool) -> CallContract:
    return (_Atomic if contract is Contract.ATOMIC else _Synced)(moments, blames=blames)
