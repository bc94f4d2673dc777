"""A second reader of volumes, made from spec/fs-format.md alone."""

import stat
import struct
from dataclasses import dataclass

import xxhash

ROWS_AT = 192


@dataclass
class Name:
    """Where the parts of one name are."""

    slot: int
    entry: int
    inode: int
    level: int


class Image:
    def __init__(self, data):
        self.data = bytearray(data)
        magic, version, block, size, self.root, checksum = struct.unpack_from("<8sIIQQ24xQ", data)
        assert (magic, version, block, size) == (b"SIMURGFS", 1, 4096, len(data))
        assert checksum == xxhash.xxh3_64_intdigest(data[:56])
        assert self.root == (1 + -(-size // 4096 // 4096)) * 4096
        self.names = {}
        self._walk("", self.root, self.root, [])

    def word(self, offset):
        return struct.unpack_from("<Q", self.data, offset)[0]

    def put(self, offset, value, size=8):
        self.data[offset : offset + size] = value.to_bytes(size, "little")

    def seal(self):
        self.put(56, xxhash.xxh3_64_intdigest(bytes(self.data[:56])))

    def kind(self, offset):
        return self.data[4096 + offset // 4096]

    def _walk(self, path, directory, block, above):
        assert self.kind(block) == (3 if above else 2) and self.data[block] == 1
        for number in range(29):
            row = block + ROWS_AT + 64 * number
            for slot in range(row, row + 56, 8):
                if self.word(slot):
                    self._read_slot(path, directory, slot, [*above, number])
            if self.word(row + 56):
                self._walk(path, directory, self.word(row + 56), [*above, number])

    def _read_slot(self, path, directory, slot, rows):
        entry = self.word(slot) & (1 << 48) - 1
        head, inode, length, kind = struct.unpack_from("<I4xQBB", self.data, entry)
        name = bytes(self.data[entry + 18 : entry + 18 + length])
        hashed = xxhash.xxh3_64_intdigest(name)
        assert head == 1 and self.kind(entry) == (4 if length <= 46 else 5)
        assert self.word(slot) >> 48 == hashed & 0xFFFF
        assert rows == [(hashed * 29**level >> 64) % 29 for level in range(1, len(rows) + 1)]
        assert kind == self.word(inode + 8) >> 12 & 15
        self.names[f"{path}/{name.decode()}"] = Name(slot, entry, inode, len(rows))
        if kind == stat.S_IFDIR >> 12:
            assert self.word(inode + 40) == directory
            self._walk(f"{path}/{name.decode()}", inode, inode, [])

    def status(self, path):
        """Mode, links, user, group, size, and the times of modification, change and access."""
        return struct.unpack_from("<8xIIIIQ16xqqq", self.data, self.names[path].inode)

    def block(self, path, index):
        word = self.word(self.names[path].inode + 32)
        height = word >> 1 & 7
        word = word if index < 512**height else 0
        while word and height:
            height -= 1
            word = self.word((word & ~4095) + 8 * (index // 512**height % 512))
        block = bytes(self.data[word : word + 4096]) if word and not word & 1 else bytes(4096)
        return block[: self.status(path)[4] - index * 4096]
