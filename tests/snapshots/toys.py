"""Small envs and models, and the comparison that most snapshot tests rest on."""

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib import QRDQN, TQC, TRPO, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnvWrapper

OBSERVATIONS = {
    "box": lambda: spaces.Box(-3, 5, (4,)),
    "discrete": lambda: spaces.Discrete(7),
    "multi_discrete": lambda: spaces.MultiDiscrete([3, 5, 2]),
    "multi_binary": lambda: spaces.MultiBinary(5),
    "dict": lambda: spaces.Dict(
        [
            ("z", spaces.Box(-2, 4, (2, 3))),
            ("phase", spaces.Discrete(4)),
            ("a", spaces.Box(0, 3, (2,), np.float64)),
            ("dials", spaces.MultiDiscrete([2, 3])),
            ("flags", spaces.MultiBinary([2, 2])),
        ]
    ),
}
ACTIONS = {
    "box": lambda: spaces.Box(np.float32([-2, 0, -0.3]), np.float32([2, 3, 0.1])),
    "discrete": lambda: spaces.Discrete(5),
    "multi_discrete": lambda: spaces.MultiDiscrete([3, 4]),
    "multi_binary": lambda: spaces.MultiBinary(3),
}
_ON_POLICY = {"n_steps": 16, "batch_size": 16, "n_epochs": 1}
_OFF_POLICY = {"learning_starts": 8, "buffer_size": 200, "batch_size": 8, "train_freq": 4}
SETTINGS = {
    **dict.fromkeys([PPO, MaskablePPO, RecurrentPPO], _ON_POLICY),
    **dict.fromkeys([SAC, TD3, DDPG, TQC, DQN, QRDQN], _OFF_POLICY),
    A2C: {},
    TRPO: {"n_steps": 16, "batch_size": 16},
}


class Toy(gymnasium.Env):
    """Random observations, episodes of 2 to 6 steps, and a reward that depends on the action."""

    def __init__(self, observation="box", action="box"):
        self.observation_space = OBSERVATIONS[observation]() if isinstance(observation, str) else observation
        self.action_space = ACTIONS[action]() if isinstance(action, str) else action

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self._left = self.np_random.integers(2, 7)
        return self.observation_space.sample(), {}

    def step(self, action):
        self._left -= 1
        return self.observation_space.sample(), float(np.sin(np.sum(action))), bool(self._left == 0), False, {}

    def action_masks(self):
        space = self.action_space
        sizes = [2] * space.n if isinstance(space, spaces.MultiBinary) else getattr(space, "nvec", None)
        sizes = [space.n] if sizes is None else sizes
        return np.concatenate([self.np_random.permutation(size) < (size + 1) // 2 for size in sizes])


class Oracle(Toy):
    sees_the_future = True


class Cut(Toy):
    def step(self, action):
        return self.observation_space.sample(), 0.0, False, True, {"restarted": True}


class Killed(Exception):
    pass


class Tap(VecEnvWrapper):
    """Keeps the raw observation that the wrappers outside it were last given."""

    def reset(self):
        self.raw = self.venv.reset()
        return dict(self.raw) if isinstance(self.raw, dict) else self.raw

    def step_wait(self):
        self.raw, *rest = self.venv.step_wait()
        return dict(self.raw) if isinstance(self.raw, dict) else self.raw, *rest


class Gated(BaseFeaturesExtractor):
    def __init__(self, observation_space):
        super().__init__(observation_space, 6)
        self.linear = torch.nn.Linear(observation_space.shape[0], 6)

    def forward(self, observations):
        return self.linear(observations) * torch.sigmoid(observations[:, :1])


class LeavesTorch(Gated):
    """Trains well enough, but no exporter can follow it."""

    def forward(self, observations):
        return self.linear(torch.as_tensor(np.sort(observations.numpy())))


def toy_env(observation="box", action="box", n_envs=2):
    return Tap(DummyVecEnv([lambda: Toy(observation, action)] * n_envs))


def make_model(algorithm=PPO, env=None, policy=None, policy_kwargs=None, **settings):
    env = toy_env() if env is None else env
    if policy is None:
        policy = "MultiInput" if isinstance(env.observation_space, spaces.Dict) else "Mlp"
        policy += "LstmPolicy" if algorithm is RecurrentPPO else "Policy"
    own = {RecurrentPPO: {"lstm_hidden_size": 8}, QRDQN: {"n_quantiles": 5}}.get(algorithm, {})
    policy_kwargs = {"net_arch": [16, 12], **own, **(policy_kwargs or {})}
    settings = {"learning_rate": 0.01, "seed": 0, "device": "cpu", **SETTINGS[algorithm], **settings}
    return algorithm(policy, env, policy_kwargs=policy_kwargs, **settings)


def _row(batch, index):
    return {key: value[index] for key, value in batch.items()} if isinstance(batch, dict) else batch[index]


def plain_onnx(path):
    """``predict`` for policy.onnx, by onnxruntime and the documented names alone."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path / "policy.onnx", options)
    slots = [item for item in session.get_inputs() if item.name.startswith(("lstm_", "frames_"))]
    dtypes = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(uint8)": np.uint8}

    def predict(raw, state, starts, action_masks=None):
        feed = {f"observation.{key}": x for key, x in raw.items()} if isinstance(raw, dict) else {"observation": raw}
        if slots:
            shapes = [[len(starts) if size == "batch" else size for size in slot.shape] for slot in slots]
            state = state or [np.zeros(shape, dtypes[slot.type]) for shape, slot in zip(shapes, slots, strict=True)]
            feed |= {slot.name: value for slot, value in zip(slots, state, strict=True)} | {"episode_start": starts}
        if action_masks is not None:
            feed["action_masks"] = action_masks
        action, *state = session.run(["action", *(f"next_{slot.name}" for slot in slots)], feed)
        return action, state

    return predict


def assert_same_actions(model, snapshot, steps=20):
    """Play ``model`` in its wrapped env, and require its actions of ``snapshot``, which sees only raw observations."""
    env = model.get_env()
    if (normalizer := model.get_vec_normalize_env()) is not None:
        normalizer.training = False
    tap = env
    while not isinstance(tap, Tap):
        tap = tap.venv
    onnx = plain_onnx(snapshot.path) if snapshot.path and (snapshot.path / "policy.onnx").exists() else None
    seen, starts = env.reset(), np.ones(env.num_envs, bool)
    model_state = batch_state = single_state = onnx_state = None
    boundaries = 0
    for _ in range(steps):
        masks = {"action_masks": np.stack(env.env_method("action_masks"))} if isinstance(model, MaskablePPO) else {}
        expected, model_state = model.predict(seen, model_state, starts, deterministic=True, **masks)
        batch, batch_state = snapshot.predict(tap.raw, batch_state, starts, deterministic=True, **masks)
        single, single_state = snapshot.predict(_row(tap.raw, 0), single_state, starts[0], **_row(masks, 0))
        assert isinstance(single, np.ndarray)
        np.testing.assert_allclose(batch, expected, rtol=0, atol=1e-5, strict=True)
        np.testing.assert_allclose(single, expected[0], rtol=0, atol=1e-5, strict=True)
        if isinstance(model, RecurrentPPO):
            np.testing.assert_allclose(batch_state[:2], model_state, rtol=0, atol=1e-5)
        if onnx is not None:
            found, onnx_state = onnx(tap.raw, onnx_state, starts, **masks)
            np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5, strict=True)
        seen, _, starts, _ = env.step(expected)
        boundaries += starts.sum()
    assert boundaries >= 2
