"""The model file: an ``.npz`` of plain arrays, written atomically and read with suspicion.

Pickles hold the same arrays, so they stay readable for as long as the files do.
"""

import copy
import errno
import json
import math
import os
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from typing import IO, Any, TypeAlias

import numpy as np

from ._arrays import Array, DType, dense

FilePath: TypeAlias = str | os.PathLike[str] | IO[bytes]
Header: TypeAlias = tuple[tuple[int, ...], DType]

FORMAT_VERSION = 2


def stamped(kind: str, arrays: Mapping[str, Any]) -> dict[str, Array]:
    entries = {"libmr_format": FORMAT_VERSION, "kind": kind, **arrays}
    return {name: np.asarray(value) for name, value in entries.items()}


def _checksum(array: Array) -> int:
    header = f"{array.dtype.str}{array.shape}".encode()
    return zlib.crc32(np.ascontiguousarray(array).data, zlib.crc32(header))


def write(path: FilePath, arrays: Mapping[str, Any]) -> None:
    """Writes the arrays with a list of their checksums, so that none can go missing unnoticed."""
    checksums = json.dumps({name: _checksum(array) for name, array in arrays.items()})
    arrays = {**arrays, "checksums": np.array(checksums.encode())}
    write_atomically(path, lambda file: np.savez(file, **arrays))


def write_atomically(path: FilePath, fill: Callable[[IO[bytes]], object]) -> None:
    """Replaces the file in one step, so that a save that fails leaves the old one."""
    if not isinstance(path, str | bytes | os.PathLike):
        fill(path)
        return
    target = os.path.realpath(os.fsdecode(path))
    if os.path.exists(target) and not os.path.isfile(target):
        raise OSError(f"cannot save to {os.fsdecode(path)!r}: it is not a regular file")
    # A rename asks only the folder for permission.
    if os.path.exists(target) and not (
        os.access(target, os.W_OK) and os.stat(target).st_mode & 0o222
    ):
        raise PermissionError(errno.EACCES, "the file is read-only", os.fspath(path))
    draft = os.path.join(os.path.dirname(target), f".libmr-{os.urandom(8).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            with suppress(FileNotFoundError):
                os.chmod(draft, os.stat(target).st_mode)
            fill(file)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        if error.filename == draft:
            error.filename = os.fspath(path)
        raise
    finally:
        with suppress(OSError):
            os.unlink(draft)


class Stored:
    """A model's arrays. Each is checked against what its reader expects before it is read."""

    def __init__(self, headers: Mapping[str, Header], read: Callable[[str], Array]) -> None:
        self._headers, self._read = headers, read
        if "libmr_format" not in self:
            raise ValueError("it is not a libmr model")
        version = int(self.take("libmr_format", "i", ()))
        if version > FORMAT_VERSION:
            raise ValueError(
                f"it has format version {version}, from a newer libmr than this one, which reads "
                f"up to {FORMAT_VERSION}; upgrade libmr"
            )
        require(version >= 1, f"the format version is {version}")
        self.version, self.kind = version, str(self.take("kind", "U", ()))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> "Stored":
        return cls({name: (a.shape, a.dtype) for name, a in arrays.items()}, arrays.__getitem__)

    def __contains__(self, name: str) -> bool:
        return name in self._headers

    def names(self) -> list[str]:
        return list(self._headers)

    def _renamed(self, names: Mapping[str, str]) -> "Stored":
        part = copy.copy(self)
        part._headers = {new: self._headers[old] for new, old in names.items()}
        part._read = lambda name: self._read(names[name])
        return part

    def within(self, prefix: str) -> "Stored":
        """The arrays whose names start with ``prefix``, without it."""
        return self._renamed(
            {n.removeprefix(prefix): n for n in self._headers if n.startswith(prefix)}
        )

    def without(self, name: str) -> "Stored":
        return self._renamed({other: other for other in self._headers if other != name})

    def shape(self, name: str) -> tuple[int, ...]:
        require(name in self, f"{name} is missing")
        return self._headers[name][0]

    def take(self, name: str, kinds: str, shape: tuple[int | None, ...]) -> Array:
        """An array of one of these dtype kinds. ``None`` in ``shape`` is any length above 0."""
        found, dtype = self.shape(name), self._headers[name][1]
        require(dtype.kind in kinds and dtype.char != "g", f"{name} holds {dtype}")
        fits = len(found) == len(shape) and all(
            length > 0 if wanted is None else length == wanted
            for length, wanted in zip(found, shape)
        )
        require(fits, f"{name} has shape {found}, not {shape}".replace("None", "n"))
        array = dense(self._read(name), dtype.newbyteorder("="))
        if dtype.kind == "U":
            require(
                array.reshape(-1).view(np.uint32).max(initial=0) < 0x110000, f"{name} is garbled"
            )
        return array

    def take_finite(self, name: str, shape: tuple[int | None, ...], limit: float = 1e140) -> Array:
        array = self.take(name, "f", shape)
        array = array if array.dtype.char == "f" else array.astype(np.float64, copy=False)
        require(float(np.abs(array).max(initial=0)) <= limit, f"{name} is not finite or too large")
        return array

    def take_labels(self, name: str, kinds: str, length: int | None) -> Array:
        labels = self.take(name, kinds, (length,))
        require((labels[:-1] < labels[1:]).all(), f"{name} are not distinct and sorted")
        return labels

    def take_codes(self, name: str, shape: tuple[int | None, ...], count: int) -> Array:
        """Places among ``count`` things."""
        codes = self.take(name, "i", shape).astype(np.intp)
        require(((codes >= 0) & (codes < count)).all(), f"{name} are out of range")
        return codes

    def take_starts(self, name: str, classes: int) -> Array:
        """Where each class's rows start, and where the last ends."""
        starts = self.take(name, "i", (classes + 1,)).astype(np.intp)
        require(starts[0] == 0 and (starts[:-1] < starts[1:]).all(), f"{name} do not rise from 0")
        return starts


def require(sound: Any, fault: str) -> None:
    if not sound:
        raise ValueError(f"it is inconsistent: {fault}")


@contextmanager
def opened(path: FilePath) -> Iterator[Stored]:
    """The file's arrays. Whatever is wrong with them leaves as a ``ValueError``."""
    import zipfile
    from tokenize import TokenError

    def header(member: zipfile.ZipInfo) -> Header:
        with archive.open(member) as stream:
            if np.lib.format.read_magic(stream) != (1, 0):
                raise ValueError("it is not a libmr model")
            shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
            size = stream.tell() + math.prod(shape) * dtype.itemsize
        if dtype.hasobject:
            raise ValueError("it holds pickled objects, which a libmr model never does")
        require(
            size == member.file_size and dtype.itemsize and max(shape, default=0) < 2**40,
            f"{member.filename} claims shape {shape} but holds {member.file_size} bytes",
        )
        return shape, dtype

    def read(name: str) -> Array:
        with archive.open(f"{name}.npy") as stream:
            array = np.lib.format.read_array(stream, allow_pickle=False)
        require(name not in checksums or checksums[name] == _checksum(array), f"{name} has changed")
        return array

    checksums: dict[str, int] = {}
    source: Any = path
    is_path = isinstance(path, str | bytes | os.PathLike)
    problem = f"cannot load {os.fsdecode(source)!r}" if is_path else "cannot load the file"
    with open(source, "rb") if is_path else nullcontext(source) as file:
        try:
            with zipfile.ZipFile(file) as archive:
                members = archive.infolist()
                if "libmr_format.npy" not in archive.namelist():
                    raise ValueError("it is not a libmr model")
                # We store without compression; the allowance is for a user who packs it again.
                claimed, room = sum(m.file_size for m in members), file.seek(0, os.SEEK_END)
                require(claimed <= 20 * room, f"it claims {claimed:,} bytes but has {room:,}")
                require(all(m.compress_type in (0, 8) for m in members), "unknown compression")
                # zipfile skips the entries that a damaged length takes for a comment or an extra.
                require(
                    not any(b"PK\1\2" in m.comment + m.extra or m.comment for m in members),
                    "its directory is damaged",
                )
                headers = {m.filename.removesuffix(".npy"): header(m) for m in members}
                stored = Stored(headers, read)
                if stored.version > 1 or "checksums" in stored:
                    checksums.update(json.loads(stored.take("checksums", "S", ()).item()))
                    odd = sorted(headers.keys() ^ {*checksums, "checksums"})
                    require(not odd, f"the entries {odd} are missing or were added")
                    stored = Stored(headers, read)  # so that the version and kind are checked too
                yield stored
        except ValueError as error:
            raise ValueError(f"{problem}: {error}") from None
        except (
            zipfile.BadZipFile,
            zlib.error,
            EOFError,
            OSError,
            RuntimeError,
            # NumPy lets these through from a garbled array header.
            KeyError,
            OverflowError,
            SyntaxError,
            TokenError,
            TypeError,
        ) as error:
            raise ValueError(
                f"{problem}: it is truncated, damaged or not a libmr model ({error})"
            ) from None
