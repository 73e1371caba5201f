"""A store: a folder of raw arrays that processes map and share, with a manifest that describes them.

``bars/store.py`` and ``book/build.py`` say which arrays theirs hold. ``docs/store-format.md`` has both formats.
"""

import json
import math
import os
import tempfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_exec._arrays import Array, Ints
from gym_exec._atomic import new_folder
from gym_exec._json import Json
from gym_exec.errors import ArgumentError, DataError, refuse_newer
from gym_exec.market.read import limits

CHECKED_AT_ONCE_BYTES = 64 * limits.MIB  # to check more than this would slow the opening down
_REBUILD = "Copy the store again, or rebuild it with `gym-exec data build`."


@dataclass(frozen=True)
class StoreFormat:
    holds: str
    opened_with: str
    manifest: str  # the file's name
    version: int
    telltale: str  # an array's file, by which a store is still known if it has lost its manifest

    def find(self, source: Any) -> Path | None:
        """The folder, if ``source`` names such a store. One of the other kind is refused."""
        found = store_format(source)
        if found is None:
            return None
        if found is not self:
            raise ArgumentError(
                f"{source} is a store of {found.holds}, and not of {self.holds}. Open it with {found.opened_with}."
            )
        return Path(os.path.expanduser(source))  # noqa: PTH111

    def write_manifest(self, folder: Path, entries: Json) -> None:
        manifest = {"format_version": self.version, **entries}
        manifest["checksum"] = _manifest_checksum(manifest)
        (folder / self.manifest).write_text(json.dumps(manifest, indent=1), encoding="utf-8")

    @contextmanager
    def opening(self, folder: Path) -> Iterator[Json]:
        """Yield the manifest. A missing file or a malformed entry, here or in the block, is reported as damage."""
        try:
            manifest = json.loads((folder / self.manifest).read_text(encoding="utf-8"))
            refuse_newer(f"The store {folder}", manifest["format_version"], self.version)
            # The version may be what is damaged.
            has_checksum = manifest["format_version"] != 1 or "checksum" in manifest
            if has_checksum and manifest["checksum"] != _manifest_checksum(manifest):
                raise damaged(folder / self.manifest, "it does not match its checksum")
            yield manifest
        except DataError:
            raise
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise DataError(f"The store {folder} is damaged ({type(error).__name__}: {error}). {_REBUILD}") from error


def _manifest_checksum(manifest: Json) -> int:
    return zlib.crc32(json.dumps({key: value for key, value in manifest.items() if key != "checksum"}).encode())


BAR_STORE = StoreFormat("bars", "bars=, in ExecOrder-v0", "bar-store.json", version=2, telltale="days.bin")
BOOK_STORE = StoreFormat(
    "an order book", "book=, in ExecBook-v0", "book-store.json", version=2, telltale="stretches.bin"
)


def store_format(source: object) -> StoreFormat | None:
    """The kind of store that ``source`` names, if any. Unlike those of ``Path``, these functions never raise."""
    if not isinstance(source, str | os.PathLike):
        return None
    folder = Path(os.path.expanduser(source))  # noqa: PTH111
    for kind in (BOOK_STORE, BAR_STORE):  # in this order, since a book has a days.bin too
        if os.path.exists(folder / kind.manifest) or os.path.exists(folder / kind.telltale):  # noqa: PTH110
            return kind
    return None


@contextmanager
def new_store(out: Path) -> Iterator[tuple[Path, Path]]:
    """Yield a folder for the store, which appears at ``out`` whole or not at all, and one for scratch files."""
    try:
        with new_folder(out) as folder, tempfile.TemporaryDirectory(dir=folder) as scratch:
            yield folder, Path(scratch)
    except OSError as error:
        raise DataError(f"The store {out} could not be written: {error}. Check its space and permissions.") from error


def raw_bytes(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def append_array(file: Path, array: Array) -> None:
    """A plain write, since pages that are written through a map would count as the builder's memory."""
    with file.open("ab") as stream:
        stream.write(raw_bytes(array))


def map_array(file: Path, dtype: np.dtype[Any], shape: tuple[int, ...], checksum: int | None = None) -> Array:
    """The file as a read-only array. It is read through only if there is a CRC-32 to compare."""
    found, expected = file.stat().st_size, math.prod(shape) * dtype.itemsize
    if found != expected:
        raise DataError(f"{file} has {found:,} bytes instead of {expected:,}: it is cut off or damaged. {_REBUILD}")
    # An empty file cannot be mapped.
    array = np.asarray(np.memmap(file, dtype, "r", shape=shape)) if found else np.zeros(shape, dtype)
    if checksum is not None and zlib.crc32(raw_bytes(array)) != checksum:
        raise damaged(file, "its checksum has changed since it was written")
    return array


def block_checksums(arrays: Sequence[Array], blocks: Sequence[int], rows_in_a_block: int = 1) -> NDArray[np.uint32]:
    """For each block of rows, one checksum over all the arrays."""
    sums = [0] * len(blocks)
    for array in arrays:
        cells, size = raw_bytes(array), array.strides[0] * rows_in_a_block
        sums = [zlib.crc32(cells[at * size : (at + 1) * size], so_far) for at, so_far in zip(blocks, sums, strict=True)]
    return np.array(sums, "<u4")


class BlockChecks:
    """Compares each block of rows with its checksum, the first time that it is asked for."""

    def __init__(
        self, path: Path, what: str, arrays: Sequence[Array], checksums: Array, rows_in_a_block: int = 1
    ) -> None:
        """``what`` names a block, with a place for its number."""
        self._path, self._what, self._arrays, self._rows_in_a_block = path, what, arrays, rows_in_a_block
        self._checksums, self._is_sound = checksums, np.zeros(len(checksums), bool)

    def __call__(self, blocks: Ints) -> None:
        if self._is_sound[blocks].all():
            return
        new = np.unique(blocks[~self._is_sound[blocks]])
        wrong = new[block_checksums(self._arrays, new.tolist(), self._rows_in_a_block) != self._checksums[new]]
        if len(wrong):
            raise damaged(f"The store {self._path}", f"{self._what.format(wrong[0])} does not match its checksum")
        self._is_sound[new] = True


def damaged(what: object, how: str) -> DataError:
    return DataError(f"{what} is damaged: {how}. {_REBUILD}")


def refuse_unmet(folder: Path, unmet: Mapping[str, Any], built_with: Mapping[str, Any]) -> None:
    """``unmet`` are arguments that the store was not built with, and that it is too late to apply."""
    if unmet:
        name = next(iter(unmet))
        raise ArgumentError(
            f"The store {folder} was built with {name}={built_with.get(name)!r}, so {name}={unmet[name]!r} cannot "
            "apply. Leave the argument out, or build the store again with it."
        )
