"""Collects batches of rows into one array, in memory or in a .npy file."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from .._arrays import Array


class Recording:
    """Plain writes, since a loader need not know its length and mapped pages count as memory."""

    def __init__(self, file: BinaryIO) -> None:
        self.file, self.rows = file, 0
        self.header: dict[str, Any] = {}

    def append(self, batch: Array) -> None:
        if not self.header:
            self.dtype, self.row_shape = batch.dtype, batch.shape[1:]
            self.header = np.lib.format.header_data_from_array_1_0(batch[:0])
            np.lib.format.write_array_header_1_0(self.file, self.header)
            self.start = self.file.tell()
        if batch.shape[1:] != self.row_shape:
            raise ValueError(f"rows changed shape from {self.row_shape} to {batch.shape[1:]}")
        self.file.write(np.ascontiguousarray(batch, self.dtype).data)
        self.rows += len(batch)

    def finish(self) -> Array:
        shape = (self.rows, *self.row_shape)
        if isinstance(self.file, io.BytesIO):
            return np.frombuffer(self.file.getbuffer(), self.dtype, offset=self.start).reshape(
                shape
            )
        # NumPy pads a header so that the number of rows can grow in place.
        self.file.seek(0)
        np.lib.format.write_array_header_1_0(self.file, self.header | {"shape": shape})
        self.file.flush()
        return np.load(self.file.name, mmap_mode="r")


@contextmanager
def recording(directory: Path | None, name: str) -> Iterator[Recording]:
    """Never replaces a file, and leaves none that is empty or that an error cut short."""
    if directory is None:
        yield Recording(io.BytesIO())
        return
    directory.mkdir(parents=True, exist_ok=True)
    path, keep = directory / f"{name}.npy", False
    if path.exists():
        raise FileExistsError(
            f"{path} exists; give each loader a directory of its own, or read the files that "
            "are there with np.load(path, mmap_mode='r')"
        )
    file = path.open("xb")
    try:
        with file:
            yield (rows := Recording(file))
        keep = rows.rows > 0
    finally:
        if not keep:
            path.unlink()
