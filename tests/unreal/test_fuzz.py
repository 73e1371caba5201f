"""Damage must end in the package's own error, or else have left something that is still sound."""

import copy
import json
import random
import shutil
import struct

import numpy as np
import pytest

from gym_exec.errors import DataError
from gym_exec.sim import ProtocolError
from gym_exec.unreal import Network, read_config, read_network
from gym_exec.unreal.batch import copy_batch
from gym_exec.unreal.segments import read_placements
from tests.unreal.support import layer_zoo

SNAPSHOTS = [Network(layer, 0).to_bytes() for layer in layer_zoo().values()]
NUMBERS = [0, 1, 2, 3, 13, 28, 255, 2**24, 2**24 + 1, 2**31 - 1, 2**31, 2**32 - 1, 0x7FC00000]


def snapshot_of(words):
    model = struct.pack(f"<{len(words) + 2}I", 0x0BA51C01, 1, *words)
    return struct.pack("<6I", 0x1E9B0C80, 1, 1, 1, 0, len(model)) + model


def test_every_cut_is_refused_even_if_the_header_agrees():
    for data in SNAPSHOTS:
        for length in range(0, len(data), 7):
            cut = bytearray(data[:length])
            if length >= 24:
                struct.pack_into("<i", cut, 20, length - 24)
            with pytest.raises(DataError, match="cannot be read"):
                read_network(cut)


def test_damaged_snapshots():
    rng, refused = random.Random(0), 0
    for _ in range(4000):
        data = bytearray(rng.choice(SNAPSHOTS))
        used = [at for at in range(0, len(data), 4) if any(data[at : at + 4])]
        for at in rng.sample(used, rng.randint(1, 3)):
            data[at : at + 4] = struct.pack("<I", rng.choice(NUMBERS))[: len(data) - at]
        try:
            network = read_network(data)
        except DataError:
            refused += 1
        else:  # The format has no checksum, so a changed weight cannot be told.
            assert len(network.to_bytes()) == len(data)
    assert refused > 2500


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([1, 1] * 5000 + [12, 1], "nested 64 deep"),
        ([1, 2**24] + [12, 1] * 100_001, "limit of 100,000 layers"),
        ([4, 2**24, 2**24], "more than are left"),
        ([14, 2**24, 2**24, 2**24, 12, 2**24], "over the limit"),
        ([1, 2, 12, 1, 12, 2], "Sequence needs a child from 1 to 2"),
        ([1, 0], "no layers"),
        ([32], "layer id 32"),
        ([12, 1, 0], "4 more bytes"),
        ([12, 2], "header says 1 inputs"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_limits_and_contradictions_in_a_snapshot(words, message):
    with pytest.raises(DataError, match=message):
        read_network(snapshot_of(words))


def places(value):
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(child, dict | list):
            yield from places(child)


def test_damaged_configs(configs, tmp_path):
    folder = shutil.copytree(configs, tmp_path / "Configs")
    names = next(folder.glob("shared-memory-*"))
    originals = {file: json.loads(file.read_text()) for file in sorted(folder.iterdir())}
    junk = [
        None,
        True,
        -1,
        0,
        7,
        2**40,
        10**400,
        1.5,
        float("nan"),
        "",
        "Set",
        "Null",
        "\ud800",
        [],
        [[]],
        {},
        {"Id": {}},
    ]
    rng, refused, sound = random.Random(0), 0, read_config(folder)
    for _ in range(600):
        file = rng.choices(list(originals), [8, 2, 1])[0]
        content = copy.deepcopy(originals[file])
        holder, key = rng.choice(list(places(content)))
        if rng.random() < 0.2:
            del holder[key]
        else:
            holder[key] = rng.choice(junk)
        text = json.dumps(content)
        file.write_text(text[: rng.randrange(len(text))] if rng.random() < 0.1 else text)
        try:
            config = read_config(folder)
            read_placements(names, config)
        except DataError as error:
            refused += file.name in str(error) or names.name in str(error)
        else:
            assert config.actions.distribution_size == sound.actions.distribution_size
            assert config.observations.vector_size == sound.observations.vector_size
        file.write_text(json.dumps(originals[file]))
    assert refused > 440


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a":' * 100 + "1" + "}" * 100, "deeper than the limit"),
        ("[" * 100_000, "deeper than the limit"),
        (" " * (2**24 + 1), "at most 16,777,216 bytes"),
        ("[]", "not an object"),
        ("", "not JSON"),
    ],
    ids=["deep", "very deep", "large", "list", "empty"],
)
def test_limits_on_a_config(tmp_path, text, message):
    (tmp_path / "config.json").write_text(text)
    with pytest.raises(DataError, match=message):
        read_config(tmp_path / "config.json")


def test_damaged_counts_and_values_are_always_refused():
    rng = random.Random(0)
    sound = {
        "starts": np.array([0, 4, 5, -1], "i4"),
        "lengths": np.array([4, 1, 3, -1], "i4"),
        "completions": np.array([1, 2, 2, 0], "u1"),
        **{name: np.zeros((4, 2), "f4") for name in ("final_observations", "final_memories")},
        **{name: np.zeros((10, 2), "f4") for name in ("observations", "actions", "modifiers", "memories")},
        "rewards": np.zeros(10, "f4"),
    }
    assert len(copy_batch(sound, 3, 8)) == 8
    for _ in range(2000):
        shared = copy.deepcopy(sound) | {"counts": np.array([3, 8], "i4")}
        values = shared[rng.choice(list(shared))]
        row = rng.randrange(min(len(values), 3))
        if values.dtype == np.float32:
            values[row] = rng.choice([np.nan, np.inf, -np.inf])
        elif values.dtype == np.uint8:
            values[row] = rng.choice([0, 3, 255])
        else:
            values[row] = rng.choice([n for n in (-(2**31), *range(-1, 12), 2**31 - 1) if n != values[row]])
        with pytest.raises(ProtocolError, match="cannot be used"):
            copy_batch(shared, *shared["counts"].tolist())
