import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import RecurrentPPO
from stable_baselines3 import DQN, PPO, SAC, TD3
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from gym_exec import load_snapshot
from gym_exec.callbacks import SnapshotCallback
from gym_exec.snapshots import ExportError
from gym_exec.unreal import export_policy, read_config, read_networks
from gym_exec.unreal.config import check_sizes
from gym_exec.unreal.export import _continuous_head

BOX = spaces.Box(np.array([-1, 0], "f4"), np.array([0.5, 3], "f4"))
SMALL = {"net_arch": [8, 8]}


class Noise(gym.Env):
    def __init__(self, action_space, size=2):
        self.observation_space, self.action_space = spaces.Box(-np.inf, np.inf, (size,)), action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.normal(3, 2, self.observation_space.shape).astype("f4"), {}

    def step(self, action):
        return self.reset()[0], 0.0, False, False, {}


def scrambled(algorithm, env, **policy_kwargs):
    model = algorithm("MlpPolicy", env, policy_kwargs=SMALL | policy_kwargs, seed=0)
    with torch.no_grad():
        for parameter in model.policy.parameters():
            parameter.normal_(0, 0.5)
    return model


def in_the_game(arena, networks, observations):
    """The distribution vectors and the values, by the stand-in's arithmetic."""
    encoded = arena.evaluate(networks.encoder, observations)
    inputs = np.pad(encoded, ((0, 0), (0, networks.policy.input_size - encoded.shape[1])), constant_values=0.5)
    output = arena.evaluate(networks.policy, inputs)[:, : networks.decoder.input_size]
    return arena.evaluate(networks.decoder, output), arena.evaluate(networks.critic, inputs)


@pytest.mark.parametrize(("algorithm", "activation"), [(PPO, "Tanh"), (PPO, "ELU"), (SAC, "ReLU"), (TD3, "LeakyReLU")])
def test_continuous_actions_match(arena, algorithm, activation):
    model = scrambled(algorithm, Noise(BOX), activation_fn=getattr(torch.nn, activation))
    observations = np.random.default_rng(0).normal(size=(50, 2)).astype("f4")
    found, _ = in_the_game(arena, export_policy(model), observations)
    np.testing.assert_allclose(found[:, :2], model.predict(observations, deterministic=True)[0], atol=1e-5)
    log_std = model.policy.log_std.detach() if algorithm is PPO else [-20, -20]
    np.testing.assert_allclose(found[0, 2:], log_std, atol=1e-5)


@pytest.mark.parametrize(
    ("algorithm", "space", "decide"),
    [
        (DQN, spaces.Discrete(3), lambda logits: logits.argmax(1)),
        (PPO, spaces.MultiDiscrete([2, 3]), lambda logits: np.c_[logits[:, :2].argmax(1), logits[:, 2:].argmax(1)]),
        (PPO, spaces.MultiBinary(3), lambda logits: logits > 0),
    ],
)
def test_discrete_actions_match(arena, algorithm, space, decide):
    model = scrambled(algorithm, Noise(space))
    observations = np.random.default_rng(0).normal(0, 3, size=(50, 2)).astype("f4")
    found, _ = in_the_game(arena, export_policy(model), observations)
    assert (decide(found) == model.predict(observations, deterministic=True)[0]).all()


def test_means_and_deviations_are_grouped_by_node():
    head = {"tanh": False, "rescale": False, "noise": {"type": "gaussian", "std": np.exp([-1, -2, -3])}}
    fields = _continuous_head(head, spaces.Box(-9, 9, (3,)), [1, 2])[-1].fields
    assert np.array([1, 2, 3]) @ fields["weight"] + fields["bias"] == pytest.approx([1, -1, 2, 3, -2, -3])


def test_snapshot_callback_writes_networks_that_fit_the_game(arena, tmp_path):
    config = arena.connected()[0].config

    class GamePPO(PPO):
        def snapshot_files(self):
            return export_policy(self, config).files()

    env = VecNormalize(DummyVecEnv([lambda: Noise(spaces.Box(-1, 1, (1,)))]), clip_obs=1.5)
    model = GamePPO("MlpPolicy", env, n_steps=32, batch_size=32, learning_rate=0.02, policy_kwargs=SMALL, seed=0)
    model.learn(64, SnapshotCallback(tmp_path / "snapshots", every_steps=32))
    networks = read_networks(tmp_path / "snapshots")
    check_sizes(networks, config)
    assert tuple(network.compatibility_hash for network in networks) == config.compatibility_hashes()
    observations = np.random.default_rng(0).normal(3, 3, size=(50, 2)).astype("f4")
    found, values = in_the_game(arena, networks, observations)
    np.testing.assert_allclose(found[:, :1], load_snapshot(tmp_path / "snapshots").predict(observations)[0], atol=1e-5)
    expected = model.policy.predict_values(torch.tensor(env.normalize_obs(observations))).detach()
    np.testing.assert_allclose(values, expected, atol=1e-5)
    model.save(tmp_path / "model")
    with pytest.raises(ExportError, match="trained under VecNormalize"):
        export_policy(PPO.load(tmp_path / "model"))


def test_an_export_for_the_real_game_has_its_sizes_and_hashes(engine_files):
    model = scrambled(PPO, Noise(spaces.Box(-1, 1, (1,)), size=11))
    exported = export_policy(model, read_config(engine_files / "ue55_config.json"))
    for ours, theirs in zip(exported, read_networks(engine_files), strict=True):
        assert ours.to_bytes()[:20] == theirs.to_bytes()[:20]


def test_what_the_engine_cannot_compute_is_refused(configs):
    config = read_config(configs)
    for model, game, message in [
        (scrambled(PPO, Noise(BOX), activation_fn=torch.nn.GELU), None, "no layer that computes this gelu"),
        (RecurrentPPO("MlpLstmPolicy", Noise(BOX), policy_kwargs={"lstm_hidden_size": 2}), None, "it is recurrent"),
        (scrambled(PPO, Noise(BOX, size=3)), config, "it takes 3 values, but the game has 2"),
        (scrambled(PPO, Noise(BOX)), config, r"the game's are Continuous\(2\), DiscreteExclusive\(3\)"),
    ]:
        with pytest.raises(ExportError, match=message):
            export_policy(model, game)
