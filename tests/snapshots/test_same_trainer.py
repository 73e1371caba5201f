"""A resumed trainer is the same trainer, or checkpoints are refused before the first step."""

import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum

import gymnasium as gym
import numpy as np
import pytest
import sb3_contrib
import stable_baselines3
import torch
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, TransformReward
from sb3_contrib import ARS, QRDQN, CrossQ, MaskablePPO, RecurrentPPO
from stable_baselines3 import DQN, PPO, SAC, TD3
from stable_baselines3.common import callbacks as stock
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize

from gym_exec import GymExecError, load_snapshot
from gym_exec.callbacks import FaultCallback, SnapshotCallback, resume
from gym_exec.snapshots import ExportError, SnapshotWarning
from gym_exec.vec import ResilientVecEnv
from gym_exec.wrappers import AMPReward
from tests.snapshots.toys import SETTINGS, Cut, Killed, Toy, make_model, toy_env

pytestmark = pytest.mark.filterwarnings("ignore:Snapshots do not hold", "ignore:Writing checkpoints but no")

ALGORITHMS = [
    found
    for library in (stable_baselines3, sb3_contrib)
    for found in map(vars(library).get, library.__all__)
    if isinstance(found, type) and issubclass(found, BaseAlgorithm)
]
# What belongs to the episodes and the rollout under way, which start afresh, and to this process.
AFRESH = {
    *("env", "venv", "_last_obs", "_last_lstm_states", "rollout_buffer", "returns", "old_obs", "old_reward"),
    *("_logger", "_np_random", "class_attributes", "action_dist", "exploration_mat", "exploration_matrices"),
    *("weights_dist", "_flat_weight_refs", "_update_current_progress_remaining", "_excluded_save_params"),
}


def saver(folder, every_steps=1000):
    return SnapshotCallback(folder, every_steps=every_steps, checkpoint=True, on_unexportable="warn")


def falling(start):
    return lambda left: start * (0.1 + left)


def whole_state(value, path="model"):
    """Every value that can be reached, by its path. A schedule is what it gives."""
    if isinstance(value, torch.Tensor):
        return {path: value.detach().numpy().copy(), f"{path} is trained": value.requires_grad}
    if path.endswith(("_schedule", "clip_range", "learning_rate")) and callable(value):
        return {path: [value(left) for left in (1, 0.95, 0.5, 0)]}
    if isinstance(value, torch.optim.Optimizer):
        return {path: type(value), **whole_state({"groups": value.param_groups, **value.state_dict()}, path)}
    if isinstance(value, list | tuple | deque):
        value = dict(enumerate(value))
    elif hasattr(value, "__dict__") and not isinstance(value, type | dict):
        return {path: type(value), **whole_state(vars(value), path)}
    if not isinstance(value, dict):
        return {path: value}
    parts = (whole_state(item, f"{path}.{key}") for key, item in value.items() if key not in AFRESH)
    return {name: item for part in parts for name, item in part.items()}


def assert_same_trainer(resumed, model):
    found, expected = whole_state(resumed), whole_state(model)
    assert found.keys() == expected.keys()
    assert len(found) > 100
    for name, value in expected.items():
        np.testing.assert_equal(found[name], value, err_msg=name)


def normalized(action="box"):
    return NormalizeReward(NormalizeObservation(Toy(action=action)))


def statistics(env):
    return whole_state([env.unwrapped.get_attr(name) for name in ("obs_rms", "return_rms")])


class Rates(stock.BaseCallback):
    """Notes how far its schedules think that the model is, and kills it at a timestep."""

    def __init__(self, dies_at=np.inf):
        super().__init__()
        self.dies_at, self.seen = dies_at, set()

    def _on_step(self):
        self.seen.add(self.model._current_progress_remaining)
        if self.num_timesteps >= self.dies_at:
            raise Killed
        return True


def small_model(algorithm, **settings):
    action = "discrete" if algorithm in (DQN, QRDQN, MaskablePPO) else "box"

    def env():
        return VecNormalize(DummyVecEnv([lambda: normalized(action)] * (1 if algorithm is ARS else 2)))

    settings |= {ARS: {"n_delta": 2, "delta_std": falling(0.1)}, CrossQ: SETTINGS[SAC]}.get(algorithm, {})
    if algorithm in (PPO, MaskablePPO, RecurrentPPO):
        settings["clip_range"] = falling(0.2)
    if algorithm in SETTINGS:
        return make_model(algorithm, env(), learning_rate=falling(0.01), **settings), env
    network = {"net_arch": [8]}
    return algorithm("MlpPolicy", env(), learning_rate=falling(0.01), seed=0, policy_kwargs=network, **settings), env


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        *((algorithm, {}) for algorithm in ALGORITHMS),
        (ARS, {"zero_policy": False}),
        (PPO, {"use_sde": True}),
        (SAC, {"ent_coef": 0.3, "use_sde": True}),
        (TD3, {"action_noise": NormalActionNoise(np.zeros(3), np.ones(3))}),
    ],
)
def test_every_algorithm_comes_back_whole_and_its_schedules_go_on(tmp_path, algorithm, settings):
    assert len(ALGORITHMS) >= 13
    model, env = small_model(algorithm, **settings)
    with pytest.raises(Killed):
        model.learn(160, [saver(tmp_path, 70), Rates(dies_at=70)])
    with pytest.warns(SnapshotWarning, match="state for Rates"):
        resumed = resume(tmp_path, env())
    assert resumed._n_updates > 0
    assert_same_trainer(resumed, model)
    np.testing.assert_equal(statistics(resumed.get_env()), statistics(model.get_env()))

    before, rates = resumed._current_progress_remaining, Rates()
    resumed.learn(160 - 70, [saver(tmp_path), rates], reset_num_timesteps=False)
    steps_done = np.array([160 * (1 - left) for left in rates.seen - {before}])
    np.testing.assert_allclose(steps_done, steps_done.round(), atol=1e-9)
    assert 70 <= steps_done.min() <= steps_done.max() <= resumed.num_timesteps
    assert algorithm.load(max(tmp_path.glob("checkpoints/*/model.zip"))).num_timesteps >= 160


def freeze(model):
    model.policy.actor.latent_pi.requires_grad_(False)


def own_optimizer(model):
    actor = model.policy.actor
    groups = [{"params": actor.mu.parameters(), "momentum": 0.5}, {"params": actor.log_std.parameters()}]
    actor.optimizer = torch.optim.SGD(groups, lr=0.1, momentum=0.9)


def own_schedule(model):
    model.lr_schedule = falling(0.003)


def other_slope(model):
    model.policy.actor.latent_pi[1].negative_slope = 0.4


def loaded_buffer(**settings):
    def load(model):
        other = make_model(SAC, learning_starts=1000, **settings).learn(60)
        model.replay_buffer = other.replay_buffer

    return load


@pytest.mark.parametrize(
    "change",
    [freeze, own_optimizer, own_schedule, other_slope, loaded_buffer(buffer_size=40), loaded_buffer(buffer_size=999)],
)
def test_what_a_script_changed_after_building_the_model_comes_back(tmp_path, change):
    model = make_model(SAC, policy_kwargs={"activation_fn": torch.nn.LeakyReLU})
    change(model)
    model.learn(24, saver(tmp_path))
    resumed = resume(tmp_path, toy_env())
    assert_same_trainer(resumed, model)
    resumed.set_logger(model.logger)
    for each in (model, resumed):
        each.set_random_seed(1)
        each.train(2, batch_size=8)
    np.testing.assert_array_equal(resumed.policy.parameters_to_vector(), model.policy.parameters_to_vector())
    resumed.learn(200, reset_num_timesteps=False)


class Curious(PPO):
    """A user's algorithm, which tells Stable-Baselines3 nothing of what it adds."""

    def _setup_model(self):
        super()._setup_model()
        self.predictor, self.scale, self.visits = torch.nn.Linear(2, 1), torch.ones(1), np.zeros(2)
        self.predictor_optimizer = torch.optim.Adam(self.predictor.parameters())

    @classmethod
    def load(cls, path, env=None):
        return super().load(path, env)

    def train(self):
        super().train()
        self.predictor(torch.ones(2)).sum().backward()
        self.predictor_optimizer.step()
        self.scale, self.visits = self.scale / 2, self.visits + 1


def test_what_a_users_algorithm_sets_up_for_itself_comes_back(tmp_path):
    model = Curious("MlpPolicy", toy_env(), **SETTINGS[PPO]).learn(64, saver(tmp_path))
    resumed = resume(tmp_path, toy_env())
    assert (resumed.scale.item(), resumed.visits.tolist()) == (0.25, [2, 2])
    assert_same_trainer(resumed, model)


def test_a_loaded_buffer_keeps_its_class(tmp_path):
    model = make_model(SAC)
    loaded_buffer(n_steps=3)(model)
    model.learn(8, saver(tmp_path))
    assert type(resume(tmp_path, toy_env()).replay_buffer).__name__ == "NStepReplayBuffer"


@pytest.mark.parametrize("part", ["policy", "q_net"])
def test_a_compiled_network_comes_back_plain_with_the_same_weights(tmp_path, part):
    model = make_model(DQN, toy_env(action="discrete"))
    if part == "policy":
        model.policy = torch.compile(model.policy, backend="eager")
    else:
        model.policy.q_net = model.q_net = torch.compile(model.q_net, backend="eager")
    with torch.compiler.set_stance("force_eager"):  # tracing takes seconds, and changes nothing that is saved
        model.learn(24, saver(tmp_path))
        resumed = resume(tmp_path, toy_env(action="discrete"))
        assert resumed.q_net is resumed.policy.q_net
        plain = DQN.load(next(tmp_path.glob("checkpoints/*/model.zip")))
        for each in (resumed, plain):
            np.testing.assert_array_equal(each.policy.parameters_to_vector(), model.policy.parameters_to_vector())
        resumed.policy = torch.compile(resumed.policy, backend="eager")
        resumed.learn(8, saver(tmp_path), reset_num_timesteps=False)
    assert resume(tmp_path, toy_env(action="discrete")).num_timesteps == 32


def other_activation(model):
    model.policy.mlp_extractor.policy_net[1] = torch.nn.ReLU()


def added_layer(model):
    model.policy.mlp_extractor.policy_net.append(torch.nn.LayerNorm(12))


def shared_body(model):
    model.policy.mlp_extractor.value_net = model.policy.mlp_extractor.policy_net


def stray_tensor(model):
    model.policy.optimizer.add_param_group({"params": [torch.ones(1, requires_grad=True)]})


def holds_a_lock(model):
    model.lock = threading.Lock()


@pytest.mark.parametrize("change", [other_activation, added_layer, shared_body, stray_tensor, holds_a_lock])
def test_a_model_that_would_not_come_back_is_refused_before_the_first_step(tmp_path, change):
    model = make_model()
    change(model)
    with pytest.raises(ExportError, match="No checkpoint could bring this model back"):
        model.learn(32, saver(tmp_path / "run"))
    assert (model.num_timesteps, (tmp_path / "run").exists()) == (0, False)


class Curriculum(gym.Wrapper):
    level = 0

    def step(self, action):
        self.level += 1
        return super().step(action)

    def checkpoint_state(self):
        return self.level

    def restore_checkpoint_state(self, state):
        self.level = state


@pytest.mark.parametrize(
    "batch",
    [
        DummyVecEnv,
        pytest.param(ResilientVecEnv, marks=pytest.mark.slow),
        pytest.param(SubprocVecEnv, marks=pytest.mark.slow),
    ],
)
def test_each_env_gets_its_statistics_and_its_own_state_back(tmp_path, batch):
    before, after = (batch([lambda: Monitor(Curriculum(normalized()))] * count) for count in (1, 2))
    try:
        make_model(env=before).learn(32, saver(tmp_path))
        resume(tmp_path, after)
        for name in ("obs_rms", "return_rms", "level"):
            np.testing.assert_equal(whole_state(after.get_attr(name)), whole_state(before.get_attr(name) * 2))
        count = before.get_attr("obs_rms")[0].count
        after.reset()
        assert [moments.count for moments in after.get_attr("obs_rms")] == [count + 1] * 2
    finally:
        before.close()
        after.close()


def test_a_style_reward_does_not_hide_the_state_of_the_env_inside(tmp_path):
    def styled():
        return AMPReward(Curriculum(Toy()), [np.zeros((3, 4))])

    make_model(env=styled()).learn(16, saver(tmp_path))
    assert resume(tmp_path, styled()).get_env().get_attr("level") == [16]


def test_a_batch_that_answers_to_every_name_has_no_state(tmp_path):
    class Stubbed(DummyVecEnv):
        def get_attr(self, attr_name, indices=None):
            return [None]

    make_model(env=Stubbed([Toy])).learn(16, saver(tmp_path))
    assert resume(tmp_path, Stubbed([Toy])).num_timesteps == 16


def test_frozen_statistics_stay_frozen(tmp_path):
    env = VecNormalize(DummyVecEnv([lambda: NormalizeObservation(Toy())]), training=False, norm_reward=False)
    env.envs[0].update_running_mean = False
    make_model(env=env).learn(16, saver(tmp_path))
    env = resume(tmp_path, VecNormalize(DummyVecEnv([lambda: NormalizeObservation(Toy())]))).get_env()
    assert (env.training, env.norm_reward, env.envs[0].update_running_mean) == (False, False, False)


def test_other_normalisers_than_the_checkpoints_are_refused(tmp_path):
    make_model(env=NormalizeReward(Toy())).learn(16, saver(tmp_path / "with"))
    with pytest.raises(GymExecError, match="had NormalizeReward"):
        resume(tmp_path / "with", Toy())
    make_model(env=Toy()).learn(16, saver(tmp_path / "without"))
    with pytest.raises(GymExecError, match="had no NormalizeReward"):
        resume(tmp_path / "without", NormalizeReward(Toy()))
    for env in (gym.make("CartPole-v1"), Toy()):  # with a spec and without
        with pytest.raises(ExportError, match="only one NormalizeReward"):
            make_model(env=NormalizeReward(NormalizeReward(env))).learn(16, saver(tmp_path))


class OwnBest(stock.BaseCallback):
    """A user's callback that knows nothing of checkpoints."""

    def __init__(self, label):
        super().__init__()
        self.label, self.timesteps = label, []

    def _on_step(self):
        self.timesteps.append(self.num_timesteps)
        return True


class Holder(stock.BaseCallback):
    def __init__(self, inner):
        super().__init__()
        self.held = {"inner": inner}

    def _on_step(self):
        self.held["inner"].model = self.model
        return self.held["inner"].on_step()


def paying(reward):
    return Monitor(TransformReward(gym.wrappers.TimeLimit(Toy(), 1), lambda _: reward))


def evaluator(folder, reward, **options):
    paths = {"best_model_save_path": str(folder), "log_path": str(folder)}
    return stock.EvalCallback(paying(reward), eval_freq=12, n_eval_episodes=1, verbose=0, **paths, **options)


def test_callbacks_go_on_with_their_progress_and_take_their_settings_from_the_script(tmp_path):
    def callbacks(reward, label):
        patience, own, inner = stock.StopTrainingOnNoModelImprovement(9), OwnBest(label), OwnBest(label)
        every = stock.EveryNTimesteps(20, stock.CallbackList([own]))
        faults, episodes = FaultCallback(), stock.StopTrainingOnMaxEpisodes(1000)
        judge = evaluator(tmp_path, reward, callback_after_eval=patience)
        return [faults, judge, every, episodes, Holder(inner), saver(tmp_path / "run")], patience, own, inner

    make_model(env=Cut()).learn(32, callbacks(10, "first")[0])
    again, patience, own, inner = callbacks(5, "second")
    collected = own.timesteps
    model = resume(tmp_path / "run", Cut(), callback=again)
    assert own.label == "second"
    model.learn(32, again, reset_num_timesteps=False)
    assert (again[0].cut_steps, again[3].n_episodes, patience.no_improvement_evals) == (64, 64, 4)
    assert (collected, inner.timesteps) == ([20, 40, 60], list(range(1, 65)))
    assert np.load(tmp_path / "evaluations.npz")["timesteps"].tolist() == [12, 24, 36, 48, 60]
    assert PPO.load(tmp_path / "best_model").num_timesteps == 12

    third = callbacks(5, "third")[0]
    resume(tmp_path / "run", Cut(), callback=third)
    assert third[1].best_mean_reward == 10  # which the second leg never changed


def test_a_best_model_from_after_the_last_checkpoint_is_not_replaced_by_a_worse(tmp_path):
    def leg(reward, dies_at):
        judge = evaluator(tmp_path, reward)
        judge.log_path = None
        callbacks = [judge, saver(tmp_path / "run"), Rates(dies_at)]
        with pytest.raises(Killed):
            resume(tmp_path / "run", Toy(), callback=callbacks).learn(99, callbacks, reset_num_timesteps=False)
        return judge.best_mean_reward, PPO.load(tmp_path / "best_model").num_timesteps

    make_model(env=Toy()).learn(16, [evaluator(tmp_path, 1), saver(tmp_path / "run")])
    assert [leg(10, 30), leg(5, 30), leg(7, 30)] == [(10, 24)] * 3
    (tmp_path / "best_model.zip").write_bytes(b"PK")
    assert leg(0, 30) == (0, 24)
    make_model(env=Toy()).learn(16, [evaluator(tmp_path, 50), saver(tmp_path / "another run")])
    assert leg(3, 30) == (3, 24)


@pytest.mark.parametrize("algorithm", [PPO, SAC])
def test_a_kill_on_the_last_step_loses_no_update(tmp_path, algorithm):
    with pytest.raises(Killed):
        make_model(algorithm).learn(64, [saver(tmp_path, 8), Rates(dies_at=64)])
    for _ in range(2):  # The second time, it is finished.
        model = resume(tmp_path, toy_env(), callback=Rates())
        model.learn(64 - model.num_timesteps, saver(tmp_path, 8), reset_num_timesteps=False)
        assert (model.num_timesteps, model._n_updates) == (64, make_model(algorithm).learn(64)._n_updates)
    timesteps = [load_snapshot(path).timestep for path in sorted(tmp_path.glob("0*"))]
    assert timesteps[-5:] == [48, 56, 64, 64, 64]


class Phase(Enum):
    EARLY, LATE = 1, 2


@dataclass
class Tally:
    halvings: int = 0


class Halver(stock.BaseCallback):
    """Changes the model once, and stops when it is told to."""

    def __init__(self, stops_at=None):
        super().__init__()
        self.stops_at, self.is_done, self.must_stop = stops_at, False, False
        self.phase, self.tally = Phase.EARLY, Tally()

    def _on_step(self):
        if not self.is_done:
            self.is_done, self.phase, self.model.vf_coef = True, Phase.LATE, self.model.vf_coef / 2
            self.tally.halvings += 1
        self.must_stop |= self.num_timesteps == self.stops_at
        return not self.must_stop


class Opener(stock.BaseCallback):
    is_open = False

    def _on_step(self):
        if not self.is_open:
            self.is_open, self.lock = True, threading.Lock()
        return not self.lock.locked()


@pytest.mark.parametrize("ending", [{"dies_at": 50}, {"stops_at": 50}])
def test_flags_come_back_unless_they_tell_of_the_process(tmp_path, ending):
    first = [Halver(ending.get("stops_at")), Opener(), saver(tmp_path, 40), Rates(ending.get("dies_at", 99))]
    with suppress(Killed):
        make_model().learn(96, first)
    again = [Halver(), Opener(), saver(tmp_path), Rates()]
    tally, model = again[0].tally, resume(tmp_path, toy_env(), callback=again)
    assert again[0].phase is Phase.LATE
    model.learn(96 - model.num_timesteps, again, reset_num_timesteps=False)
    assert (model.vf_coef, tally.halvings, model.num_timesteps >= 96) == (0.25, 1, True)


class RandomlyScaled(FlattenExtractor):
    def __init__(self, space):
        super().__init__(space)
        self.scale, self.mask = torch.randn(self.features_dim), np.random.default_rng().random(self.features_dim)
        self.register_buffer("shift", torch.randn(self.features_dim), persistent=False)

    def forward(self, observations):
        return observations * self.scale * torch.from_numpy(self.mask).float() + self.shift


def test_numbers_that_a_layer_keeps_outside_its_state_dict_come_back(tmp_path):
    model = PPO("MlpPolicy", toy_env(), **SETTINGS[PPO], policy_kwargs={"features_extractor_class": RandomlyScaled})
    model.export_refusal = "tracing it would take seconds"
    model.learn(32, saver(tmp_path))
    assert_same_trainer(resume(tmp_path, toy_env()), model)
