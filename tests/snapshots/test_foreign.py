"""Snapshots of policies from other frameworks. The reference is torch itself, or a calculation by hand."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.envs.classic_control import PendulumEnv
from gymnasium.wrappers import NormalizeObservation
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torch import nn

import gym_exec
from gym_exec import load_snapshot
from gym_exec.errors import ArgumentError, DataError
from gym_exec.snapshots import ExportError, SnapshotWarning, write_mlp_snapshot, write_onnx_snapshot

SEEN = spaces.Box(-np.inf, np.inf, (3,), np.float32)
BOX, CHOICE = spaces.Box(np.float32([0, -0.1]), np.float32([4, 0.1])), spaces.Discrete(2)
OBSERVATIONS = np.random.default_rng(0).normal(size=(50, 3)).astype(np.float32)
ACTIVATIONS = {
    "tanh": nn.Tanh(),
    "relu": nn.ReLU(),
    "leaky_relu": nn.LeakyReLU(),
    "elu": nn.ELU(),
    "silu": nn.SiLU(),
    "gelu": nn.GELU(),
    "gelu_tanh": nn.GELU("tanh"),
    "mish": nn.Mish(),
    "sigmoid": nn.Sigmoid(),
    "softplus": nn.Softplus(),
}
# By action space: the network's outputs, the writer's options, and the action by hand.
HEADS = {
    "clipped": (BOX, 2, {}, lambda y: y.clip([0, -0.1], [4, 0.1])),
    "squashed": (BOX, 2, {"squash": True}, lambda y: np.tanh(y) * [2, 0.1] + [2, 0]),
    "choice": (spaces.Discrete(5), 5, {}, lambda y: y.argmax(1)),
    "choices": (spaces.MultiDiscrete([2, 3]), 5, {}, lambda y: np.c_[y[:, :2].argmax(1), y[:, 2:].argmax(1)]),
    "flags": (spaces.MultiBinary(4), 4, {}, lambda y: y > 0),
}


def mlp(outputs=2, activation="tanh"):
    torch.manual_seed(1)
    between = ACTIVATIONS[activation]
    return nn.Sequential(nn.Linear(3, 3), between, nn.Linear(3, 8), between, nn.Linear(8, outputs, bias=False))


def pairs(network):
    return [(layer.weight, layer.bias) for layer in network if isinstance(layer, nn.Linear)]


def outputs_of(network, observations=OBSERVATIONS):
    return network(torch.as_tensor(observations, dtype=torch.float32)).detach().numpy()


def exported(network, folder, example=None, **options):
    """With a batch fixed at 1 and the default names, as people first export."""
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(network, example or (torch.zeros(1, 3),), folder / "actor.onnx", dynamo=False, **options)
    return folder / "actor.onnx"


@pytest.fixture(params=["mlp", "onnx"])
def write(request, tmp_path):
    def snapshot_of(network, env, **options):
        if request.param == "mlp":
            return load_snapshot(write_mlp_snapshot(pairs(network), tmp_path / "out", env=env, **options))
        return load_snapshot(write_onnx_snapshot(exported(network, tmp_path), tmp_path / "out", env=env, **options))

    return snapshot_of


@pytest.mark.parametrize("head", HEADS)
def test_the_output_becomes_an_action_of_the_space(write, head):
    space, width, options, by_hand = HEADS[head]
    network = mlp(width)
    snapshot = write(network, (SEEN, space), check_against=lambda x: by_hand(outputs_of(network, x)), **options)
    expected = by_hand(outputs_of(network))
    np.testing.assert_allclose(snapshot.predict(OBSERVATIONS)[0], expected, atol=1e-5)
    np.testing.assert_allclose(snapshot.predict(OBSERVATIONS[0])[0], expected[0], atol=1e-5)


def test_masks_are_obeyed(write):
    network, allowed = mlp(5), np.random.default_rng(0).permuted(np.tile(np.int8([1, 1, 0, 0, 0]), (50, 1)), axis=1)
    snapshot = write(network, (SEEN, spaces.Discrete(5)), masks=True)
    expected = np.where(allowed, outputs_of(network), -np.inf).argmax(1)
    assert snapshot.predict(OBSERVATIONS, action_masks=allowed)[0].tolist() == expected.tolist()
    assert snapshot.predict(OBSERVATIONS)[0].tolist() == outputs_of(network).argmax(1).tolist() != expected.tolist()


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_each_activation_is_torchs_also_in_flaxs_layout(activation, tmp_path):
    network, free = mlp(3, activation), (SEEN, SEEN)
    layers = [(weight.T.tolist(), bias) for weight, bias in pairs(network)]
    snapshot = load_snapshot(write_mlp_snapshot(layers, tmp_path, env=free, activation=activation, layout="in_out"))
    np.testing.assert_allclose(snapshot.predict(OBSERVATIONS)[0], outputs_of(network), atol=1e-5)


def test_observations_are_normalised_or_flattened_as_gymnasium_does(tmp_path):
    scale = {"observation_mean": [1, 2, 3], "observation_std": [2, 4, 0.1], "observation_clip": 5}
    snapshot = load_snapshot(write_mlp_snapshot([(np.eye(3), None)], tmp_path / "a", env=(SEEN, SEEN), **scale))
    assert snapshot.predict([2, 0, 4])[0].tolist() == [0.5, -0.5, 5]
    space = spaces.Dict([("b", spaces.Discrete(3)), ("a", spaces.Box(0, 9, (2, 2))), ("c", spaces.MultiBinary(2))])
    env, observation = (space, spaces.Box(-9, 9, (9,))), space.sample()
    snapshot = load_snapshot(write_mlp_snapshot([(np.eye(9), None)], tmp_path / "b", env=env))
    np.testing.assert_allclose(snapshot.predict(observation)[0], spaces.flatten(space, observation), rtol=1e-6)


class TwoOfEach(nn.Module):
    def forward(self, right, left):
        return (left - right).sum(1), (left - right).argmax(1)


def test_a_graph_may_take_a_dict_and_give_the_choice_itself_among_other_outputs(tmp_path):
    names = {"input_names": ["right", "left"], "output_names": ["value", "action"]}
    file = exported(TwoOfEach(), tmp_path, (torch.zeros(1, 3), torch.zeros(1, 3)), **names)
    env = (spaces.Dict(left=SEEN, right=spaces.Box(-9, 9, (3,), np.float64)), spaces.Discrete(3))
    for options, message in (({}, "Name the action's"), ({"output": "action", "masks": True}, "the choice itself")):
        with pytest.raises(ExportError, match=message):
            write_onnx_snapshot(file, tmp_path / "out", env=env, **options)
    with pytest.raises(ExportError, match=r"do not all lie in Discrete\(2\)"):
        write_onnx_snapshot(file, tmp_path / "out", env=(env[0], CHOICE), output="action")
    with pytest.raises(ExportError, match="inputs right, left, and needs one"):
        write_onnx_snapshot(file, tmp_path / "out", env=(SEEN, CHOICE))
    snapshot = load_snapshot(write_onnx_snapshot(file.read_bytes(), tmp_path / "out", env=env, output="action"))
    assert snapshot.predict({"left": [1, 5, 2], "right": [0, 5, 0]})[0] == 2


@pytest.mark.parametrize(
    "make",
    [
        lambda **kwargs: gym.make("ExecOrder-v0", **kwargs),
        lambda **kwargs: gym.make_vec("ExecOrder-v0", 2, **kwargs),
        lambda **kwargs: gym.make_vec("ExecOrder-v0", 2, "sync", **kwargs),
        lambda **kwargs: gym_exec.make_sb3_env("ExecOrder-v0", 2, **kwargs),
    ],
)
def test_an_env_of_any_kind_gives_its_settings_and_its_refusal(make, tmp_path):
    def write(env):
        layers = [(np.zeros((1, env.observation_space.shape[-1])), None)]
        return write_mlp_snapshot(layers, tmp_path, env=env, timestep=7, metadata={"desk": "a"})

    with pytest.raises(ExportError, match="shows it the future"):
        write(make(observations=["oracle"]))
    snapshot = load_snapshot(write(make(bars_per_step=130)))
    assert (snapshot.env_spec["kwargs"]["bars_per_step"], snapshot.timestep, snapshot.metadata["desk"]) == (130, 7, "a")
    assert snapshot.env_spec["kwargs"].keys() == {"bars_per_step"}
    assert snapshot.metadata["training_facts"]["settings"]["bars_per_step"] == 130
    policies = {"idle": snapshot, "zero": lambda _: np.zeros(1), "twap": "twap"}  # With no baseline, all are fitted.
    costs = gym_exec.evaluate(policies, bars_per_step=130).summary
    assert costs.loc["idle", "cost_bps"] == pytest.approx(costs.loc["zero", "cost_bps"])


def test_training_facts_are_kept_and_a_normalising_wrapper_is_named(write):
    env = gym.make("Pendulum-v1")
    env.unwrapped.training_facts = {"g": 10}
    with pytest.warns(SnapshotWarning, match="NormalizeObservation"):
        snapshot = write(mlp(1), gym.wrappers.ClipReward(NormalizeObservation(env), -1, 1))
    assert snapshot.metadata == {"training_facts": {"g": 10}}
    assert [wrapper["changes"] for wrapper in snapshot.env_spec["wrappers"]] == ["observation", "reward"]


@pytest.mark.parametrize(
    ("make", "warnings_due"),
    [
        (lambda: NormalizeObservation(PendulumEnv()), 1),
        (lambda: gym.make_vec("Pendulum-v1", 2, wrappers=[NormalizeObservation]), 1),
        (lambda: gym.wrappers.vector.NormalizeObservation(gym.make_vec("Pendulum-v1", 2)), 1),
        (lambda: VecNormalize(DummyVecEnv([PendulumEnv])), 1),
        (lambda: VecNormalize(DummyVecEnv([PendulumEnv]), norm_obs=False), 0),
        (lambda: gym.wrappers.NormalizeReward(PendulumEnv()), 0),
    ],
)
def test_statistics_that_stay_behind_in_an_env_of_any_kind_are_named(make, warnings_due, tmp_path):
    with warnings.catch_warnings(record=True, action="always") as caught:
        write_mlp_snapshot(pairs(mlp(1)), tmp_path, env=make())
    assert [warning.category for warning in caught].count(SnapshotWarning) == warnings_due


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"layout": "in_out"}, r"Layer 1 is given 3 inputs.*fits the other layout"),
        ({"env": (SEEN, SEEN)}, "has 2 outputs, and the action space needs 3"),
        ({"env": (SEEN, spaces.Discrete(2, start=1))}, "number choices from 0"),
        ({"env": "CartPole-v1"}, "env must be an env"),
        ({"layers": mlp().state_dict()}, r"\(weight, bias\) pairs"),
        ({"layers": [(np.full((2, 3), np.nan), None)]}, "weight of layer 0 .* NaN"),
        ({"layers": []}, "no layers"),
        ({"activation": "rleu"}, "Did you mean 'relu'"),
        ({"activation": "relu", "check_against": lambda x: outputs_of(mlp(), x).clip(BOX.low, BOX.high)}, "not give"),
        ({"observation_mean": np.zeros(3)}, "observation_std is missing"),
        ({"masks": True}, "needs Discrete"),
        ({"env": (SEEN, CHOICE), "squash": True}, "finite bounds"),
    ],
)
def test_weights_that_do_not_fit_are_refused_and_nothing_is_written(changes, message, tmp_path):
    with pytest.raises((ExportError, ArgumentError), match=message):
        write_mlp_snapshot(**{"layers": pairs(mlp()), "path": tmp_path / "out", "env": (SEEN, BOX)} | changes)
    assert not list(tmp_path.iterdir())


def test_a_graph_that_does_not_fit_or_is_damaged_is_refused(tmp_path):
    file = exported(mlp(3), tmp_path)
    for env in ((SEEN, CHOICE), (BOX, SEEN)):
        with pytest.raises(ExportError, match="does not fit the spaces"):
            write_onnx_snapshot(file, tmp_path / "out", env=env)
    for source in (file.read_bytes()[:200], b"", tmp_path / "absent.onnx"):
        with pytest.raises(DataError, match="cannot be read as an ONNX model"):
            write_onnx_snapshot(source, tmp_path / "out", env=(SEEN, SEEN))
    assert not (tmp_path / "out").exists()
