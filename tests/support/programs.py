"""Traces of made-up programs, with call stacks, for the checker in tests/programs/rules.c."""

import json
from dataclasses import replace

from support import tracefile as tf

POOL_BYTES = 16384
WORDS_PER_LINE = 8


class Program:
    """Words are named by their number, and a place in the code as `put:12 main:40`."""

    def __init__(self, *, creates_pool=False, has_lines=True):
        self.initial = b"" if creates_pool else bytes(POOL_BYTES)
        self.events = [tf.Event(tf.RESIZE, offset=POOL_BYTES)] if creates_pool else []
        self.rules = []
        self._has_lines = has_lines
        self._stacks = {}
        self._words = 0

    def new_word(self):
        """A word in a cache line of its own."""
        self._words += WORDS_PER_LINE
        return self._words

    def store(self, word, value=1, at="main:1"):
        stack = self._stacks.setdefault(at, len(self._stacks) + 1)
        self.events.append(replace(tf.store(8 * word, value), stack=stack))

    def persist(self, *words):
        for word in words:
            self.events += tf.persist(8 * word)

    def publish(self, fields, flag_at="commit:90 main:99", verb="needs"):
        """Stores fields and then their flag. `fields` says of each place whether it flushes."""
        flag, words = self.new_word(), [self.new_word() for _ in fields]
        for word, (at, flushes) in zip(words, fields.items(), strict=True):
            self.store(word, at=at)
            self.rules.append(f"{flag}:{verb}:{word}")
            if flushes:
                self.persist(word)
        self.store(flag, at=flag_at)
        self.persist(flag, *words)

    def _frame(self, call):
        function, _, line = call.partition(":")
        source = {"file": "/src/made-up.c", "line": int(line)} if self._has_lines else {}
        return {"function": function, "object": "/bin/made-up"} | source

    def write(self, path):
        calls = list(dict.fromkeys(call for at in self._stacks for call in at.split()))
        symbols = {
            "frames": [self._frame(call) for call in calls],
            "stacks": [[calls.index(call) for call in at.split()] for at in self._stacks],
        }
        chunks = [
            (tag, json.dumps(json.loads(raw) | symbols).encode() if tag == b"INFO" else raw)
            for tag, raw in tf.chunks_for(self.initial, self.events)
            if tag != b"DATA" or self.initial
        ]
        path.write_bytes(tf.pack(chunks))
        return path

    def check(self, checker):
        return " ".join([str(checker), *self.rules])
