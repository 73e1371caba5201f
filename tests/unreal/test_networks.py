import math
import struct

import numpy as np
import pytest
import torch

from gym_exec.errors import ArgumentError, DataError
from gym_exec.unreal import Network, Networks, read_network, read_networks
from gym_exec.unreal.layers import make_layer
from tests.unreal.support import layer_zoo

ZOO = layer_zoo()
TRAINABLE = {kind: layer for kind, layer in ZOO.items() if kind != "Tile"}
TRAINABLE["Conv1d with zeros"] = make_layer("Conv1d", **ZOO["Conv1d"].fields | {"mode": 0, "padding": 2})


def through_torch(network, inputs):
    return network.to_torch()(torch.tensor(inputs, dtype=torch.float32)).detach().numpy()


def inputs_for(layer):
    rng = np.random.default_rng(1)
    inputs = rng.normal(size=(24, layer.input_size)).astype("f4")
    if layer.kind == "AggregateSet":
        inputs[:, -3:] = np.arange(3) < np.arange(24)[:, None] % 4
    if layer.kind == "AggregateOrExclusive":
        inputs[:, -2:] = np.eye(2)[rng.integers(2, size=24)]
    if layer.kind == "AggregateOrInclusive":
        inputs[:, -2:] = rng.integers(2, size=(24, 2))
    return inputs


@pytest.mark.parametrize("role", Networks._fields)
def test_real_snapshots_round_trip_and_agree_with_the_stand_in(engine_files, arena, role):
    data = (engine_files / f"ue55_{role}.bin").read_bytes()
    network = read_network(data)
    assert network.to_bytes() == data
    assert network.to_torch().to_network().to_bytes() == data
    inputs = np.random.default_rng(0).uniform(-1, 1, (200, network.input_size)).astype("f4")
    np.testing.assert_allclose(through_torch(network, inputs), arena.evaluate(data, inputs), atol=1e-5, rtol=1e-5)


def test_bytes_are_aligned_from_the_start_of_the_model():
    scaling = make_layer("Denormalize", n=2, mean=np.array([1, 2], "f4"), scale=np.array([3, 4], "f4"))
    sizes = np.array([2], "u4")
    network = Network(make_layer("Concat", k=1, input_sizes=sizes, output_sizes=sizes, layers=[scaling]), 0x4F9A6228)
    expected = bytearray(288)
    struct.pack_into("<10I", expected, 0, 0x1E9B0C80, 1, 2, 2, 0x4F9A6228, 264, 0x0BA51C01, 1, 13, 1)
    struct.pack_into("<I", expected, 88, 2)
    struct.pack_into("<3I", expected, 152, 2, 3, 2)
    struct.pack_into("<2f", expected, 216, 1, 2)
    struct.pack_into("<2f", expected, 280, 3, 4)
    assert network.to_bytes() == expected
    expected[50] = 0xAB  # padding is skipped
    assert read_network(expected).to_bytes() == network.to_bytes()


def test_every_kind_of_layer_round_trips_under_its_own_id():
    ids = {}
    for kind, layer in ZOO.items():
        data = Network(layer, 5).to_bytes()
        assert read_network(data).to_bytes() == data
        ids[kind] = data[32]
    assert sorted(ids.values()) == list(range(1, 32))
    assert [ids[kind] for kind in ("LipschiztLinear", "FiLM", "GRUCell", "Conv1d", "Softmax")] == [22, 27, 28, 29, 31]


@pytest.mark.parametrize("kind", TRAINABLE)
def test_torch_agrees_with_the_stand_in_before_and_after_training(arena, kind):
    network, inputs = Network(TRAINABLE[kind], 0), inputs_for(TRAINABLE[kind])
    before = network.to_bytes()
    np.testing.assert_allclose(through_torch(network, inputs), arena.evaluate(network, inputs), atol=1e-5)
    module = network.to_torch()
    assert module.to_network().to_bytes() == before
    if not list(module.parameters()):
        return
    module(torch.tensor(inputs)).square().mean().backward()
    with torch.no_grad():
        for name, parameter in module.named_parameters():
            assert parameter.grad.any() or "experts" in name  # an expert may never be chosen
            parameter -= 0.01 * parameter.grad.sign()
    after = module.to_network().to_bytes()
    assert len(after) == len(before)
    assert after != before == network.to_bytes()
    rounding = 2e-4 if kind == "CompressedLinear" else 1e-5
    np.testing.assert_allclose(module(torch.tensor(inputs)).detach(), arena.evaluate(after, inputs), atol=rounding)


def test_the_engines_unusual_arithmetic_by_hand():
    assert through_torch(Network(make_layer("GELU", n=1), 0), [1.0]) == pytest.approx(1 / (1 + math.exp(-1.702)))
    same = dict.fromkeys(("element", "query", "key", "value"), make_layer("Copy", n=1))
    attention = make_layer("AggregateSet", n=3, inputs=1, outputs=1, value_size=1, attention_size=1, heads=1, **same)
    small = math.exp(1 - 4)  # The scores are 1 and 4; the third slot is absent.
    expected = [(small * 1 + 1 * 2) / (1 + small + 1), 2 / 3]
    assert through_torch(Network(attention, 0), [1, 2, 9, 1, 1, 0]) == pytest.approx(expected)


def test_the_arithmetic_of_58_by_hand():
    def linear(*weight, bias=0.0):
        return make_layer("Linear", inputs=2, outputs=1, weight=np.array([weight], "f4").T, bias=np.array([bias], "f4"))

    gates = {"reset": linear(0, 0), "update": linear(0, 0, bias=math.log(3)), "candidate": linear(1, 2)}
    cell = Network(make_layer("GRUCell", inputs=1, memory=1, **gates), 0)
    memory = 0.25 * 0.8 + 0.75 * math.tanh(0.1 + 2 * 0.5 * 0.8)  # The gates are 0.5 and 0.75.
    assert through_torch(cell, [0.1, 0.8]) == pytest.approx([memory, memory])
    ring = {"length": 3, "inputs": 1, "outputs": 1, "kernel": 2, "padding": 1, "layer": make_layer("Copy", n=3)}
    ring |= {"weight": np.array([[[1, 10]]], "f4"), "bias": np.zeros(1, "f4")}
    for mode, expected in enumerate([[10, 21, 32, 3], [13, 21, 32, 13]]):
        assert through_torch(Network(make_layer("Conv1d", mode=mode, **ring), 0), [1, 2, 3]).tolist() == expected
    softmax = Network(make_layer("Softmax", n=2), 0)  # Far below 0 it is no softmax, since it does not shift up.
    assert through_torch(softmax, [-20, -20]) == pytest.approx([math.exp(-20) / 1e-8] * 2)


def test_a_layer_whose_arithmetic_is_only_inferred_is_refused_for_training_by_name():
    with pytest.raises(DataError, match="arithmetic for Tile is not established"):
        Network(make_layer("Sequence", k=1, layers=[ZOO["Tile"]]), 0).to_torch()


def test_an_array_of_another_shape_is_not_written():
    network = Network(layer_zoo()["Linear"], 0)
    network.root.fields["weight"] = network.root.fields["weight"].T
    with pytest.raises(ArgumentError, match=r"weight of a Linear must have shape \(3, 5\)"):
        network.to_bytes()


def test_a_folder_of_networks_is_read_by_role(tmp_path):
    networks = Networks(*(Network(ZOO["Linear"], number) for number in range(4)))
    networks.save(tmp_path)
    (tmp_path / "critic.bin").rename(tmp_path / "Policy_test_Critic_7000.BIN")
    (tmp_path / "._policy.bin").write_bytes(b"what macOS leaves on a memory stick")
    assert [network.compatibility_hash for network in read_networks(tmp_path)] == [0, 1, 2, 3]
    (tmp_path / "critic_8000.bin").touch()
    with pytest.raises(DataError, match=r"one critic file.*has 2"):
        read_networks(tmp_path)
    with pytest.raises(DataError, match=r"Cannot read .*absent\.bin"):
        read_network(tmp_path / "absent.bin")
