"""After real training, NumPy, onnxruntime and the C header give the model's own actions on raw observations."""

from itertools import cycle, product

import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import QRDQN, TQC, TRPO, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common import torch_layers
from stable_baselines3.common.distributions import BernoulliDistribution
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from torch import nn

from gym_exec import load_snapshot
from gym_exec.snapshots import onnx_export, write_snapshot
from tests.snapshots.compiled import assert_header_acts_alike
from tests.snapshots.toys import ACTIONS, OBSERVATIONS, Gated, assert_same_actions, make_model, toy_env

ALLOWED_ACTIONS = {
    **dict.fromkeys([PPO, A2C, RecurrentPPO], tuple(ACTIONS)),
    **dict.fromkeys([SAC, TD3, TQC], ("box",)),
    **dict.fromkeys([DQN, QRDQN], ("discrete",)),
    MaskablePPO: ("discrete", "multi_discrete", "multi_binary"),
}


@pytest.fixture
def check(tmp_path):
    def train_and_compare(model, *, onnx=True, runs_on="NumpyEngine"):
        snapshot = load_snapshot(write_snapshot(model.learn(32), tmp_path / "snapshot", onnx=onnx))
        assert type(snapshot._engine).__name__ == runs_on
        assert_same_actions(model, snapshot)
        if runs_on == "NumpyEngine":
            assert_header_acts_alike(snapshot, tmp_path)
        return snapshot

    return train_and_compare


@pytest.fixture
def _recurrent_ppo_takes_every_space(monkeypatch):
    """sb3-contrib 2.9 trips over two integer types, and so trains no MultiDiscrete input or MultiBinary action."""
    width, log_prob = torch_layers.get_flattened_obs_dim, BernoulliDistribution.log_prob
    monkeypatch.setattr(torch_layers, "get_flattened_obs_dim", lambda space: int(width(space)))
    monkeypatch.setattr(BernoulliDistribution, "log_prob", lambda self, actions: log_prob(self, actions.float()))


def every_pair():
    """Each algorithm meets each kind of observation and of action. With PPO, those also meet one another."""
    for algorithm, actions in ALLOWED_ACTIONS.items():
        pairs = product(actions, OBSERVATIONS) if algorithm is PPO else zip(cycle(actions), OBSERVATIONS)
        yield from ((algorithm, *pair) for pair in pairs)


@pytest.mark.usefixtures("_recurrent_ppo_takes_every_space")
@pytest.mark.parametrize(("algorithm", "action", "observation"), list(every_pair()))
def test_every_algorithm_and_space(check, algorithm, action, observation):
    env = toy_env(observation, action)
    if observation in ("box", "dict"):
        env = VecNormalize(env, clip_obs=1.5, norm_obs_keys=["z", "a"] if observation == "dict" else None)
    snapshot = check(make_model(algorithm, env))
    assert snapshot.observation_space == OBSERVATIONS[observation]()
    assert snapshot.action_space == ACTIONS[action]()


@pytest.mark.parametrize("algorithm", [PPO, TRPO, DDPG, RecurrentPPO])
def test_without_wrappers(check, algorithm):
    check(make_model(algorithm), onnx=False)


@pytest.mark.parametrize(
    ("algorithm", "policy_kwargs"),
    [(PPO, {}), (A2C, {"squash_output": True}), (RecurrentPPO, {}), (SAC, {"clip_mean": 0.1}), (TQC, {})],
)
def test_gsde(check, algorithm, policy_kwargs):
    check(make_model(algorithm, use_sde=True, policy_kwargs=policy_kwargs))


@pytest.mark.parametrize("algorithm", [PPO, RecurrentPPO])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: VecFrameStack(env, 3),
        lambda env: VecFrameStack(VecNormalize(env), 3),
        lambda env: VecNormalize(VecFrameStack(env, 2, channels_order="first"), clip_obs=np.inf),
        lambda env: VecFrameStack(VecNormalize(env, norm_obs=False), 1),
    ],
)
@pytest.mark.parametrize("as_dict", [False, True])
def test_frame_stacks(check, algorithm, wrap, as_dict):
    grid = spaces.Box(-1, 2, (2, 3))
    space = spaces.Dict({"grid": grid, "line": spaces.Box(0, 1, (2,), np.float64)}) if as_dict else grid
    check(make_model(algorithm, wrap(toy_env(space))))


def test_prices_keep_their_digits(check):
    check(make_model(env=VecNormalize(toy_env(spaces.Box(1e5, 1e5 + 0.05, (3,), np.float64)))))


@pytest.mark.parametrize("algorithm", [PPO, SAC])
@pytest.mark.parametrize("action", [spaces.Box(-1, 1, (2, 2)), spaces.Box(-1, 1, (1,), np.float64)])
def test_other_boxes(check, algorithm, action):
    check(make_model(algorithm, toy_env(spaces.Box(-3, 3, (2,), np.int32), action)))


@pytest.mark.parametrize(
    "activation",
    "ReLU ReLU6 LeakyReLU ELU SELU GELU SiLU Mish Sigmoid Softplus Softsign Hardtanh Identity".split(),  # noqa: SIM905
)
def test_activations(check, activation):
    check(make_model(policy_kwargs={"activation_fn": getattr(nn, activation)}), onnx=False)


class Normed(ActorCriticPolicy):
    def _build_mlp_extractor(self):
        super()._build_mlp_extractor()
        self.mlp_extractor.policy_net.extend([nn.LayerNorm(12), nn.GELU("tanh"), nn.Dropout(), nn.BatchNorm1d(12)])


@pytest.mark.parametrize(
    "model",
    [
        lambda: make_model(policy=Normed),
        lambda: make_model(policy_kwargs={"net_arch": []}),
        lambda: make_model(policy_kwargs={"share_features_extractor": False, "net_arch": {"pi": [5], "vf": [7, 7]}}),
        lambda: make_model(RecurrentPPO, policy_kwargs={"n_lstm_layers": 2, "lstm_kwargs": {"bias": False}}),
        lambda: make_model(env=toy_env(spaces.Box(0, 255, (5, 5, 3), np.uint8))),
    ],
)
def test_other_networks_that_numpy_runs(check, model):
    check(model())


class Doubled(ActorCriticPolicy):
    def _predict(self, observation, deterministic=False):
        return 2 * super()._predict(observation, deterministic)


GATED = {"features_extractor_class": Gated}
SMALL_CNN = {"features_extractor_kwargs": {"features_dim": 8}}


def image():
    return spaces.Box(0, 255, (36, 36, 1), np.uint8)


@pytest.mark.parametrize(
    "model",
    [
        lambda: make_model(PPO, VecNormalize(toy_env()), policy_kwargs=GATED),
        lambda: make_model(SAC, policy_kwargs=GATED),
        lambda: make_model(RecurrentPPO, VecFrameStack(toy_env(), 2), policy_kwargs=GATED),
        lambda: make_model(MaskablePPO, toy_env(action="discrete"), policy_kwargs=GATED),
        lambda: make_model(DQN, VecFrameStack(toy_env(image(), "discrete"), 2), "CnnPolicy", SMALL_CNN),
        lambda: make_model(A2C, toy_env(spaces.Dict({"image": image(), "n": spaces.Discrete(3)})), learning_rate=1e-4),
        lambda: make_model(policy_kwargs={"activation_fn": nn.PReLU}),
        lambda: make_model(policy=Doubled),
    ],
)
def test_custom_networks_go_through_onnx(check, model):
    check(model(), onnx=False, runs_on="OnnxEngine")


def test_the_second_exporter_takes_over(check, monkeypatch):
    monkeypatch.setattr(onnx_export, "_export_by_tracing", None)
    check(make_model(RecurrentPPO, VecFrameStack(VecNormalize(toy_env()), 2)))


@pytest.mark.parametrize(
    ("algorithm", "action", "settings"),
    [
        (PPO, "box", {}),
        (PPO, "discrete", {}),
        (PPO, "multi_discrete", {}),
        (PPO, "multi_binary", {}),
        (SAC, "box", {}),
        (SAC, "box", {"use_sde": True, "policy_kwargs": {"log_std_init": -1}}),
        (TD3, "box", {}),
        (MaskablePPO, "discrete", {}),
        (DQN, "discrete", {"exploration_final_eps": 1.0}),
    ],
)
def test_sampling_follows_the_models_distribution(tmp_path, algorithm, action, settings):
    model = make_model(algorithm, toy_env(action=action), **settings).learn(96)
    snapshot = load_snapshot(write_snapshot(model, tmp_path / "snapshot"), seed=0)
    count = 10_000
    batch = np.tile(np.float32([1, -2, 0.5, 3]), (count, 1))
    masks = {"action_masks": np.tile([1, 0, 1, 1, 0], (count, 1))} if algorithm is MaskablePPO else {}
    torch.manual_seed(0)
    if model.use_sde:
        model.policy.reset_noise(count)
    expected, _ = model.predict(batch, deterministic=False, **masks)
    found, _ = snapshot.predict(batch, deterministic=False, **masks)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    five_errors = 5 * expected.std(0, np.float64) * (2 / count) ** 0.5 + 1e-5
    for statistic in (np.mean, np.std):
        assert (abs(statistic(found, 0, np.float64) - statistic(expected, 0, np.float64)) <= five_errors).all()
