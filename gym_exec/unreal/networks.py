"""The engine's network snapshots, in a ``.bin`` file or in shared memory, and a game's four of them together."""

import math
import os
import re
import secrets
import struct
import warnings
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gym_exec._arrays import Array
from gym_exec._atomic import write_atomically
from gym_exec.errors import ArgumentError, DataError, GymExecError
from gym_exec.snapshots.errors import SnapshotWarning, writing
from gym_exec.snapshots.store import SNAPSHOT, Format, Series
from gym_exec.unreal.layers import CHILD, COUNT, FIELDS, MAX_WIDTH, Field, Layer, make_layer

if TYPE_CHECKING:
    from gym_exec.unreal.modules import NetworkModule

MAX_BYTES = 1 << 30
MAX_DEPTH = 64
MAX_LAYERS = 100_000

_HEADER = struct.Struct("<IiiiIi")
_MAGIC, _MODEL_MAGIC, _VERSION = 0x1E9B0C80, 0x0BA51C01, 1
_KINDS = dict(enumerate(FIELDS, start=1))
_IDS = {kind: number for number, kind in _KINDS.items()}

_FORMAT = Format("networks", version=1)
_KEPT = 3


def _padding(position: int, is_array: bool) -> int:
    """``position`` counts from the start of the model, which follows the header."""
    return -position % (64 if is_array else 4)


@dataclass(eq=False)
class Network:
    """One of a game's networks.

    Attributes:
        root: The tree of layers. Each has ``fields`` in the engine's layout, whose arrays may be changed in place.
        compatibility_hash: What the engine compares with its schema, as an unsigned number.
    """

    root: Layer
    compatibility_hash: int

    @property
    def input_size(self) -> int:
        return self.root.input_size

    @property
    def output_size(self) -> int:
        return self.root.output_size

    def to_bytes(self) -> bytes:
        """The snapshot, as the engine writes it."""
        model = bytearray(struct.pack("<II", _MODEL_MAGIC, _VERSION))
        _write_layer(model, self.root)
        sizes = self.input_size, self.output_size
        return _HEADER.pack(_MAGIC, _VERSION, *sizes, self.compatibility_hash, len(model)) + model

    def to_torch(self) -> "NetworkModule[Network]":
        """A trainable copy, whose ``to_network()`` gives a network of the same length.

        A CompressedLinear trains at full precision, and is rounded to 16 bits when it is written.

        Raises:
            DataError: It has a Tile, whose arithmetic is only inferred.
        """
        from gym_exec.unreal.modules import NetworkModule

        return NetworkModule(self.root, partial(Network, compatibility_hash=self.compatibility_hash))


def _write_values(model: bytearray, values: Array) -> None:
    model += bytes(_padding(len(model), values.ndim > 0))
    model += values.tobytes()


def _write_layer(model: bytearray, layer: Layer) -> None:
    _write_values(model, np.array(_IDS[layer.kind], "<u4"))
    for field in FIELDS[layer.kind]:
        value = layer.fields[field.name]
        shape = tuple(layer.fields[name] for name in field.shape)
        if field.type == CHILD:
            for child in value if shape else [value]:
                _write_layer(model, child)
        elif np.shape(value) == shape:
            _write_values(model, np.asarray(value, "<u4" if field.type == COUNT else field.type))
        else:
            raise ArgumentError(f"The {field.name} of a {layer.kind} must have shape {shape}, not {np.shape(value)}.")


class _ModelReader:
    """Its errors are clauses, to which the caller adds the place."""

    def __init__(self, model: memoryview) -> None:
        self._model = model
        self._layers = 0
        self.position = 0

    def read(self) -> Layer:
        if (self._number(), self._number()) != (_MODEL_MAGIC, _VERSION):
            raise DataError("the model does not start with its magic number and version 1")
        root = self._layer(depth=1)
        if self.position != len(self._model):
            raise DataError(f"the layers end, but {len(self._model) - self.position:,} more bytes follow")
        return root

    def _values(self, dtype: str, shape: tuple[int, ...]) -> Array:
        start = self.position + _padding(self.position, bool(shape))
        end = start + math.prod(shape) * np.dtype(dtype).itemsize
        if end > len(self._model):
            raise DataError(f"a field needs {end - self.position:,} bytes, which is more than are left")
        self.position = end
        return np.frombuffer(self._model[start:end], dtype).reshape(shape).copy()

    def _number(self) -> int:
        return int(self._values("<u4", ()))

    def _layer(self, depth: int) -> Layer:
        self._layers += 1
        if depth > MAX_DEPTH or self._layers > MAX_LAYERS:
            raise DataError(f"the limit of {MAX_LAYERS:,} layers, nested {MAX_DEPTH} deep, is passed")
        number = self._number()
        if number not in _KINDS:
            raise DataError(f"the layer id {number} is not one of the known 1 to {len(_KINDS)}")
        fields: dict[str, Any] = {}
        for field in FIELDS[_KINDS[number]]:
            fields[field.name] = self._field(field, tuple(fields[name] for name in field.shape), depth)
        return make_layer(_KINDS[number], **fields)

    def _field(self, field: Field, shape: tuple[int, ...], depth: int) -> Any:
        if field.type == CHILD:
            return [self._layer(depth + 1) for _ in range(*shape)] if shape else self._layer(depth + 1)
        if field.type != COUNT:
            return self._values(field.type, shape)
        if (count := self._number()) > MAX_WIDTH:
            raise DataError(f"a size of {count:,} is over the limit of {MAX_WIDTH:,}")
        return count


def parse_network(data: bytes, name: str, advice: str) -> Network:
    """``name`` opens the error's message, and ``advice`` ends it."""

    def refuse(problem: str) -> DataError:
        return DataError(f"{name} cannot be read: {problem}. {advice}")

    if len(data) < _HEADER.size:
        raise refuse(f"it has {len(data)} bytes, too few for a header")
    magic, version, inputs, outputs, compatibility_hash, length = _HEADER.unpack_from(data)
    if magic != _MAGIC:
        raise refuse(f"it starts with {data[:8]!r}, not with the magic number of a Learning Agents snapshot")
    if version != _VERSION:
        raise refuse(f"it has format version {version}, and only version {_VERSION} is known")
    if length != len(data) - _HEADER.size:
        raise refuse(f"its header promises {length + _HEADER.size:,} bytes, but it has {len(data):,}")
    reader = _ModelReader(memoryview(data)[_HEADER.size :])
    try:
        root = reader.read()
    except DataError as error:
        raise refuse(f"near byte {reader.position + _HEADER.size:,}, {error}") from None
    if (inputs, outputs) != (root.input_size, root.output_size):
        raise refuse(
            f"its header says {inputs} inputs and {outputs} outputs, but its layers have {root.input_size} and "
            f"{root.output_size}"
        )
    return Network(root, compatibility_hash)


def read_bounded(path: Path, limit: int) -> bytes:
    """A file's content, if it has at most ``limit`` bytes."""
    try:
        if path.stat().st_size > limit or not path.is_file():
            raise DataError(f"{path} is not a file of at most {limit:,} bytes. Check the path.")
        return path.read_bytes()
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def read_network(data: bytes | bytearray | memoryview | str | os.PathLike[str]) -> Network:
    """The network in a snapshot, given as its bytes or as the path of a ``.bin`` file.

    The format has no checksum, so a damaged weight shows only if it is not finite.

    Raises:
        DataError: It is damaged, is not a snapshot, or is over 1 GiB, 100,000 layers or a depth of 64.
    """
    advice = "Save it from the engine again, and copy it as a binary file."
    if isinstance(data, str | os.PathLike):
        return parse_network(read_bounded(Path(data).expanduser(), MAX_BYTES), str(data), advice)
    if not isinstance(data, bytes | bytearray | memoryview):
        raise ArgumentError(f"read_network takes bytes or a path, not a {type(data).__name__}.")
    if len(data) > MAX_BYTES:
        raise DataError(f"The snapshot has {len(data):,} bytes, over the limit of {MAX_BYTES:,}.")
    return parse_network(bytes(data), "The snapshot", advice)


class Networks(NamedTuple):
    """In the order of the protocol's network ids."""

    policy: Network
    critic: Network
    encoder: Network
    decoder: Network

    def files(self) -> dict[str, bytes]:
        """The content of ``policy.bin``, ``critic.bin``, ``encoder.bin`` and ``decoder.bin``."""
        return {f"{role}.bin": network.to_bytes() for role, network in zip(ROLES, self, strict=True)}

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the four files into ``folder``."""
        target = Path(folder).expanduser()
        with writing(f"the networks to {target}"):
            target.mkdir(parents=True, exist_ok=True)
            for name, content in self.files().items():
                write_atomically(target / name, content)


ROLES = Networks._fields


def read_networks(folder: str | os.PathLike[str]) -> Networks:
    """The four ``.bin`` files in a folder, each with its role in its name; or the newest set of a training run."""
    place = Path(folder).expanduser()
    if not place.is_dir():
        raise DataError(f"{place} is not a folder. Pass one that holds the four networks as .bin files.")
    for series in (Series(place / "networks", _FORMAT), Series(place, _FORMAT)):
        if series.folder.is_dir() and (entries := series.entries()):
            place = entries[-1]
            break
    for sealed in (_FORMAT, SNAPSHOT):
        if (place / sealed.manifest_name).is_file():
            sealed.check_files(place, sealed.read_manifest(place))
    return Networks(*(read_network(_file_of(role, place)) for role in ROLES))


def _file_of(role: str, folder: Path) -> Path:
    # The stock trainer writes <task>_<role>_<number>.bin, and a task's name may hold another role's.
    pattern = re.compile(rf"(?!\.).*{role}[^a-z]*\.bin", re.IGNORECASE)
    found = sorted(path for path in folder.iterdir() if pattern.fullmatch(path.name))
    if len(found) != 1:
        names = ", ".join(path.name for path in found[:3]) or "none"
        raise DataError(f"{folder} must hold one {role} file, such as {role}.bin, but has {len(found)} ({names}).")
    return found[0]


class Archive:
    """The last few sets of networks of one run. Each set appears whole or not at all."""

    def __init__(self, folder: Path) -> None:
        self._series = Series(folder / "networks", _FORMAT)
        self._run = secrets.token_hex(8)
        self.newest: Path | None = None
        with writing(f"to {folder}", "Choose another folder."):
            self._series.prepare()

    def add_initial(self, networks: Networks) -> None:
        if not self._series.entries():  # Untrained networks must not pass for the newest of an earlier run.
            self.add(networks.files(), timestep=0)

    def add(self, files: dict[str, bytes], timestep: int) -> None:
        try:
            self.newest = self._series.append({"timestep": timestep, "run": self._run, "score": None}, files)
            self._series.prune(self._run, keep=_KEPT, keep_best=False)
        except (GymExecError, OSError) as error:  # The game still gets them, and the next write may work.
            warnings.warn(f"Training goes on, but saving failed. {error}", SnapshotWarning, stacklevel=3)
