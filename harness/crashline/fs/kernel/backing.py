"""The file behind a guest's NVDIMM, and copying the volume into it and out of it."""

import mmap
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from crashline.sandbox.copying import extents
from crashline.vm.nvdimm import PAGE_BYTES, Namespace


class Backing(ExitStack):
    """A copy costs what the volume holds, and not its size. Nothing may be mounted during one."""

    def __init__(self, namespace: Namespace, folder: Path) -> None:
        super().__init__()
        self.offset = namespace.data_offset
        self.volume_bytes = namespace.data_bytes
        self.fd = self.enter_context(tempfile.TemporaryFile(dir=folder)).fileno()  # noqa: SIM115
        os.ftruncate(self.fd, namespace.total_bytes)
        if self.offset:
            os.pwrite(self.fd, namespace.info_block(), PAGE_BYTES)
        memory = self.enter_context(mmap.mmap(self.fd, self.volume_bytes, offset=self.offset))
        self.volume = self.enter_context(memoryview(memory))

    def _data(self) -> Iterator[tuple[int, int]]:
        """In the volume's offsets."""
        for start, end in extents(self.fd, self.offset):
            yield start - self.offset, end - self.offset

    def load(self, image: Path) -> None:
        # Punching holes would cost the guest a page fault for each page that it uses again.
        for start, end in self._data():
            self.volume[start:end] = bytes(end - start)
        with image.open("rb", buffering=0) as file:
            for start, end in extents(file.fileno()):
                while start < end:
                    start += os.preadv(file.fileno(), [self.volume[start:end]], start)

    def save(self, image: Path) -> None:
        with image.open("wb") as file:
            file.truncate(self.volume_bytes)
            for start, end in self._data():
                file.seek(start)
                file.write(self.volume[start:end])
