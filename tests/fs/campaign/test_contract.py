"""The oracle of the campaigns: what it lets through, and what it does not."""

import errno
from dataclasses import replace

import pytest

from crashline.fs.campaign.batch import follow
from crashline.fs.campaign.driver import RESET
from crashline.fs.posix.reference import State, step
from crashline.fs.posix.trees import Recovered, is_allowed, space_objection, tree_of
from crashline.fs.posix.workload import parse, parse_call


def states(text):
    """Before and after the last call, and its verb."""
    before = after = State()
    for seed, call in enumerate(parse(text.replace(";", "\n"), "w").calls):
        before, (result, after) = after, step(after, call, seed)
        assert result >= 0
    return before, after, call.verb


def edited(state, path, **fields):
    tree = tree_of(state)
    return tree | {path: replace(tree[path], **fields)}


def test_a_rename_is_all_or_nothing():
    before, after, verb = states("create a; append a 3; create b; rename a b")
    old, new = tree_of(before), tree_of(after)
    assert is_allowed(old, before, after, verb) and is_allowed(new, before, after, verb)
    assert not is_allowed(old, after, after, verb)
    both, target_lost = old | new, {path: old[path] for path in (".", "./a")}
    for tree in (both, target_lost, {".": old["."]}):
        assert not is_allowed(tree, before, after, verb)


@pytest.mark.parametrize(
    "fields",
    [{"links": 1}, {"first_name": "./b"}, {"mode": 0o100600}, {"owner": (1, 0)}, {"mtime": 1}],
)
def test_every_attribute_counts(fields):
    before, after, verb = states("create a; link a b")
    assert not is_allowed(edited(after, "./b", **fields), before, after, verb)


def test_an_overwrite_may_tear_but_an_append_may_not():
    before, after, verb = states("create a; append a 10; write a 5 10")
    old, new = before.find("a").data, after.find("a").data

    def allows(data):
        return is_allowed(edited(after, "./a", data=data), before, after, verb)

    assert allows(old[:7] + new[7:10]) and allows(new)
    assert not allows(old[:7] + new[7:]) and not allows(new[:12]) and not allows(old[:9] + b"\xee")
    before, after, verb = states("create a; append a 10; append a 10")
    assert not allows(after.find("a").data[:15]) and not allows(before.find("a").data + bytes(10))


def test_set_id_bits_go_first():
    before, after, verb = states("create a; chmod a 4755; chown a 1 1")
    assert is_allowed(edited(before, "./a", mode=0o100755), before, after, verb)
    assert not is_allowed(edited(before, "./a", owner=(1, 1)), before, after, verb)


def test_a_stamp_is_due_on_return():
    before, after, verb = states("utimens . 5; create a")
    assert is_allowed(edited(after, ".", mtime=5), before, after, verb)
    assert not is_allowed(edited(after, ".", mtime=5), after, after, verb)


def test_one_leaked_block_is_noticed():
    assert space_objection(Recovered({}, 3), 256 << 10, 2) is None
    assert "4 blocks" in space_objection(Recovered({}, 4), 256 << 10, 2)


@pytest.mark.parametrize(("volume_bytes", "is_believed"), [(256 << 10, False), (64 << 10, True)])
@pytest.mark.parametrize("told", [-errno.ENOSPC, 1])
def test_no_room_is_believed_only_of_a_volume_that_could_be_full(volume_bytes, is_believed, told):
    calls = [RESET, parse_call("create a"), parse_call("append a 5000")]
    plan = [(0, n, call) for n, call in enumerate(calls, -1)]
    _, disputed = follow(plan, [0, 0, told], volume_bytes)
    assert (not disputed) == is_believed
