"""D1 to D7 of spec/persistency.md by brute force, from the calls of programs/file_calls.c.

It shares nothing with the recorder or the engine. It splits the calls into effects, tries every
subset of them at every moment, and keeps those that no rule forbids. Each file lies in one sector.
"""

from dataclasses import dataclass, field
from itertools import count, product

ROOT = 0


@dataclass
class Effect:
    file: int | None = None
    names: dict = field(default_factory=dict)
    """The file, or None, that each (folder, name) gets."""
    size: int | None = None
    data: tuple[int, str] | None = None
    is_durable: bool = False


class Disk:
    """Starts with the file `old`, which holds `o`, and the empty folder `d`."""

    def __init__(self, model):
        self.is_ordered = model == "ordered"
        self.effects = []
        self.numbers = count(3)
        self.folders = {ROOT, 2}
        self.names = {(ROOT, "old"): 1, (ROOT, "d"): 2}
        self.sizes = {1: 1}
        self.first = (dict(self.names), dict(self.sizes), {1: "o"})
        self.cut_off = {}
        self.images = set(self._images_now())

    def _place(self, path):
        folder, _, name = path.rpartition("/")
        return self.find(folder) if folder else ROOT, name

    def find(self, path):
        return ROOT if path == "." else self.names.get(self._place(path))

    def _add(self, effect):
        self.effects.append(effect)
        self.images |= set(self._images_now())

    def _bind(self, files):
        names = {self._place(path): file for path, file in files.items()}
        self.names |= names
        self._add(Effect(names=names))

    def _open(self, path):
        if self.find(path) is None:
            self.sizes[file := next(self.numbers)] = 0
            self._bind({path: file})
        return self.find(path)

    def _zero_cut_off(self, file, until, is_durable=False):  # D2
        start, end = self.cut_off.get(file, (0, 0))
        if (stop := min(end, until)) > start:
            self.cut_off[file] = (stop, end)
            self._add(Effect(file, data=(start, "_" * (stop - start)), is_durable=is_durable))

    def _resize(self, file, size):
        before, self.sizes[file] = self.sizes[file], size
        self._zero_cut_off(file, size)
        if size < before:
            self.cut_off[file] = (size, max(before, self.cut_off.get(file, (0, 0))[1]))
        if size != before:
            self._add(Effect(file, size=size))

    def _write(self, file, offset, text):
        self._zero_cut_off(file, offset + len(text))
        waits = any(e.file == file and e.data and not e.is_durable for e in self.effects)
        precedes_size = self.is_ordered and offset >= self.sizes[file] and not waits  # D7
        self._add(Effect(file, data=(offset, text), is_durable=precedes_size))
        self._resize(file, max(self.sizes[file], offset + len(text)))

    def _sync(self, file):  # D5
        for effect in self.effects:
            is_own = file in (None, effect.file, *(folder for folder, _ in effect.names))
            effect.is_durable |= is_own or (self.is_ordered and not effect.data)
        for each in [file] if file is not None else list(self.cut_off):
            self._zero_cut_off(each, float("inf"), is_durable=True)

    def call(self, words):
        match words.split():
            case ["create", path]:
                self._resize(self._open(path), 0)
            case ["append", path, text]:
                file = self._open(path)
                self._write(file, self.sizes[file], text)
            case ["write", path, text]:
                self._write(self._open(path), 0, text)
            case ["truncate", path, size]:
                self._resize(self.find(path), int(size))
            case ["fsync", path]:
                self._sync(self.find(path))
            case ["syncfs"]:
                self._sync(None)
            case ["rename", old, new] if self.find(old) != self.find(new):
                self._bind({new: self.find(old), old: None})
            case ["exchange", one, other] if self.find(one) != self.find(other):
                self._bind({one: self.find(other), other: self.find(one)})
            case ["link", old, new]:
                self._bind({new: self.find(old)})
            case ["remove", path]:
                self._bind({path: None})
            case ["mkdir", path]:
                self.folders.add(folder := next(self.numbers))
                self._bind({path: folder})

    def _needs(self, effect, earlier):
        if effect.data or earlier.data:
            return bool(effect.data and earlier.data) and effect.file == earlier.file  # D1
        if self.is_ordered:
            return True  # D7
        same_size = effect.size is not None and effect.file == earlier.file  # D2
        return same_size or bool(effect.names.keys() & earlier.names.keys())  # D3

    def _images_now(self):
        effects = self.effects
        order = [
            (i, j)
            for i, a in enumerate(effects)
            for j, b in enumerate(effects[:i])
            if self._needs(a, b)
        ]
        for kept in product(*((True,) if e.is_durable else (False, True) for e in effects)):
            if all(kept[j] for i, j in order if kept[i]):
                yield self._image([e for e, keep in zip(effects, kept, strict=True) if keep])

    def _image(self, effects):
        names, sizes, contents = map(dict, self.first)
        for effect in effects:
            names |= effect.names  # D4
            if effect.size is not None:
                sizes[effect.file] = effect.size
            if effect.data:
                offset, text = effect.data
                old = contents.get(effect.file, "").ljust(offset, "_")
                contents[effect.file] = old[:offset] + text + old[offset + len(text) :]

        def entries(folder, prefix):
            for (parent, name), file in names.items():
                if parent == folder and file in self.folders:
                    yield f"{prefix}{name}/"
                    yield from entries(file, f"{prefix}{name}/")
                elif parent == folder and file is not None:
                    size = sizes.get(file, 0)
                    yield f"{prefix}{name}={contents.get(file, '').ljust(size, '_')[:size]}"

        return frozenset(entries(ROOT, ""))


def all_folders(calls, model):
    """Each as a set of the words that `file_calls log` writes."""
    disk = Disk(model)
    for words in calls:
        disk.call(words)
    return disk.images
