"""What a code host says about each kind of finding: its meaning, and what to do about it."""

from typing import NamedTuple


class Rule(NamedTuple):
    meaning: str
    help: str


_ORDER = (
    "Flush and fence each store before any store that depends on it. The alert names the lost "
    "store, and its `crashline repro` command rebuilds the crash image."
)
_DEATH = "Have the others detect a dead process, take its locks and repair what it left."
_CONFORM = (
    "Correct the code, or change the specification and check it again with `crashline model`."
)
_WASTE = "This costs time, and loses no data."
_RULES = {
    "check-failed": Rule("The checker rejects an image that a crash can leave.", _ORDER),
    "check-hung": Rule("Recovery does not end on an image that a crash can leave.", _ORDER),
    "not-atomic": Rule("A crash can leave an operation half done.", _ORDER),
    "not-durable": Rule(
        "A crash can undo an operation that had returned.",
        "Flush and fence the operation's stores before it returns.",
    ),
    "unexpected-output": Rule("A crash can leave a state that the program never had.", _ORDER),
    "torn-sector": Rule(
        "Recovery fails if a sector is written only in part, which persistent memory allows.",
        "Put the file system on an NVDIMM in sector mode (BTT), or have recovery detect the tear.",
    ),
    "flaky-checker": Rule(
        "The checker gave two answers for one image.",
        "Make the checker depend on the image alone, and not on time, chance or other files.",
    ),
    "survivor-hung": Rule("A process waits for ever once another has died.", _DEATH),
    "survivor-crashed": Rule("A process gets a fatal signal once another has died.", _DEATH),
    "not-a-behaviour": Rule("The code takes a step that its specification does not.", _CONFORM),
    "invariant-broken": Rule("A recorded run breaks an invariant of its specification.", _CONFORM),
    "missing-flush": Rule(
        "A store is never flushed or synced, so a crash can lose it at any later time.",
        "Flush the store and then fence, or call msync.",
    ),
    "missing-fence": Rule(
        "A store is flushed or non-temporal, but no fence of that thread follows.",
        "Add an sfence, or a drain, in the thread that flushes.",
    ),
    "renamed-before-sync": Rule(
        "A file gets a new name before it is synced, so a crash can leave that name empty.",
        "Call fsync on the file before the rename or link.",
    ),
    "unsynced-name": Rule(
        "A name is made, moved or removed, and its folder is never synced.",
        "Call fsync on the folder.",
    ),
    "unsynced-size": Rule("A file's new size is never synced.", "Call fsync on the file."),
    "outside-transaction": Rule(
        "A store inside a transaction is to a range that was not added, so it is not undone.",
        "Add the range to the transaction before storing to it.",
    ),
    "overlapping-transactions": Rule(
        "A range belongs to two open transactions.", "Hold a lock on it for each transaction."
    ),
    "open-transaction": Rule("A transaction never ends.", "Commit or abort it on every path."),
    "overwritten-store": Rule("A store replaces one that is not durable yet.", _WASTE),
    "redundant-flush": Rule("A flush repeats one that is still waiting for its fence.", _WASTE),
    "needless-flush": Rule("A flush has no store to write back.", _WASTE),
    "needless-fence": Rule("A fence has no flush to complete.", _WASTE),
    "mapping-without-map-sync": Rule(
        "A sparse pool is mapped without MAP_SYNC, so flushes alone do not make it durable.",
        "Map it with MAP_SYNC, or call msync.",
    ),
    "unfenced-clflush": Rule(
        "A store follows a clflush with no fence between, which AMD's manual does not order.",
        "Add a fence after the clflush.",
    ),
    "stray-flush": Rule(
        "A flush is of memory outside every pool.",
        "Flush the address that was stored to, and not that of a pointer or a copy.",
    ),
    "stored-address": Rule(
        "A pool durably holds an address that means something only in one process.",
        "Store an offset or an index, or have recovery overwrite the address.",
    ),
}


def rule_of(kind: str) -> Rule:
    other = Rule(
        f"A campaign or a model failed with a finding of the kind {kind}.",
        "The alert has the steps that lead to the failure.",
    )
    return _RULES.get(kind, other)
