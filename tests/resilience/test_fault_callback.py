from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC, HerReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor, VecNormalize

from gym_exec.callbacks import FaultCallback
from gym_exec.errors import ArgumentError
from gym_exec.wrappers import AutoRestart, CrashInjection
from tests.resilience.envs import Goal, MaskedDict, Probe, scripted


def small():
    return {"seed": 0, "policy_kwargs": {"net_arch": [8]}}  # A new one each time: SAC adds to its policy_kwargs.


def restarting(make, n_envs, **faults):
    env_fn = lambda: CrashInjection(make(), seed=0, **faults)  # noqa: E731
    return DummyVecEnv([partial(AutoRestart, env_fn, worker_index=index) for index in range(n_envs)])


class Rollout(BaseCallback):
    """Keeps the last rollout as it was just before training."""

    def _on_rollout_start(self):
        self.flags = []

    def _on_step(self):
        self.flags.append([info["restarted"] for info in self.locals["infos"]])
        return True

    def _on_rollout_end(self):
        buffer = self.model.rollout_buffer
        self.cut = np.array(self.flags)
        self.advantages, self.returns, self.values = (
            buffer.advantages.copy(),
            buffer.returns.copy(),
            buffer.values.copy(),
        )
        self.logged = dict(self.logger.name_to_value)


@pytest.mark.parametrize(
    ("algorithm", "policy", "start_method"),
    [
        (PPO, "MultiInputPolicy", "forkserver"),
        (MaskablePPO, "MultiInputPolicy", "forkserver"),
        (MaskablePPO, "MultiInputPolicy", "spawn"),  # Of the three, it asks the most of a worker.
        (RecurrentPPO, "MultiInputLstmPolicy", "forkserver"),
    ],
)
def test_on_policy_cut_steps_have_no_advantage(make_venv, algorithm, policy, start_method):
    strict = algorithm is MaskablePPO
    kinds = ["raise", "nan", "kill"]
    env_fns = [lambda kind=kind: CrashInjection(MaskedDict(strict), after_steps=12, kind=kind) for kind in kinds]
    venv = make_venv(env_fns, start_method=start_method, n_workers=3)
    normalised = VecNormalize(VecMonitor(venv), norm_obs_keys=["noise"])
    model = algorithm(policy, normalised, n_steps=24, batch_size=36, n_epochs=1, **small())
    faults, rollout = FaultCallback(), Rollout()
    model.learn(72, callback=[faults, rollout])

    assert np.argwhere(rollout.cut).tolist() == [[12, 0], [12, 1], [12, 2]]
    assert (rollout.advantages[rollout.cut] == 0).all()
    assert (rollout.returns[rollout.cut] == rollout.values[rollout.cut]).all()
    assert rollout.advantages[~rollout.cut].mean() == pytest.approx(0, abs=1e-5)
    assert rollout.advantages[~rollout.cut].std() > 0.1
    assert all(parameter.isfinite().all() for parameter in model.policy.parameters())
    assert [episode["l"] for episode in model.ep_info_buffer] == [5] * 12
    assert rollout.logged.pop("faults/time_lost_s") > 0
    assert {key: value for key, value in rollout.logged.items() if key.startswith("faults/")} == {
        "faults/cut_steps": 3,
        "faults/healthy_workers": 3,
        "faults/restarts_exception": 1,
        "faults/restarts_non_finite": 1,
        "faults/restarts_timeout": 0,
        "faults/restarts_death": 1,
    }


def test_the_steps_before_a_cut_bootstrap_from_the_last_good_observation():
    rollout = Rollout()
    model = A2C("MlpPolicy", restarting(Probe, 1, after_steps=2), n_steps=5, gamma=0.5, gae_lambda=1, **small())
    model.learn(5, callback=[FaultCallback(), rollout])
    value = rollout.values[2, 0]
    assert rollout.returns[:3, 0] == pytest.approx([1 + 0.5 + 0.25 * value, 1 + 0.5 * value, value], abs=1e-6)


def test_without_faults_it_changes_nothing():
    def train(callback):
        model = PPO("MlpPolicy", restarting(Probe, 2), n_steps=16, batch_size=16, n_epochs=2, **small())
        return model.learn(64, callback=callback).policy.parameters_to_vector().tobytes()

    assert train(FaultCallback()) == train(None)


def test_the_slots_of_a_dropped_worker_teach_nothing(make_venv):
    venv = VecMonitor(make_venv(scripted(4, "step", "kill", length=4), on_failure="ignore"))
    rollout = Rollout()
    model = MaskablePPO("MlpPolicy", venv, n_steps=16, batch_size=32, n_epochs=1, **small())
    model.learn(128, callback=[FaultCallback(), rollout])
    assert not rollout.advantages[:, :2].any()
    assert rollout.advantages[:, 2:].all()
    assert [episode["r"] for episode in model.ep_info_buffer] == [4] * 16


@pytest.mark.parametrize("n_envs", [1, 3])
@pytest.mark.parametrize("n_steps", [1, 3])
def test_a_replay_buffer_holds_only_real_transitions(no_backoff, n_envs, n_steps):
    # DummyVecEnv keeps no copy of a terminal observation, and Probe reuses its buffer.
    venv = restarting(lambda: gym.wrappers.TransformObservation(Probe(length=8), np.copy, None), n_envs, p_step=0.3)
    model = DQN("MlpPolicy", venv, buffer_size=90, learning_starts=10**6, n_steps=n_steps, gamma=1.0, **small())
    faults = FaultCallback()
    model.learn(300, callback=faults)
    batch = model.replay_buffer.sample(3000)
    moved = (batch.next_observations - batch.observations).numpy()
    assert faults.cut_steps > 60
    assert not moved[:, :2].any()  # Same slot and same life.
    assert set(moved[:, 2]) == set(range(1, n_steps + 1))
    assert (batch.rewards.flatten().numpy() == moved[:, 2]).all()
    assert (batch.dones.flatten() == (batch.next_observations[:, 2] == 8)).all()


def test_a_cut_in_the_very_first_step_is_erased_too():
    venv = DummyVecEnv([partial(AutoRestart, *scripted(1, "step", "raise", slots=[0], lives=[0, 1]))])
    model = DQN("MlpPolicy", venv, **small()).learn(4, callback=FaultCallback())
    assert model.replay_buffer.rewards[:4, 0].tolist() == [1] * 4


def test_dict_observations_continuous_actions_and_vec_normalize(no_backoff):
    class Continuous(MaskedDict):
        action_space = gym.spaces.Box(-1, 1, (2,))

    venv = VecNormalize(restarting(Continuous, 2, p_step=0.2), norm_obs_keys=["noise"])
    model = SAC("MultiInputPolicy", venv, learning_starts=90, batch_size=8, buffer_size=100, **small())
    buffer = model.learn(100, callback=FaultCallback()).replay_buffer
    assert (buffer.rewards == 1).all()
    assert (buffer.observations["noise"] != buffer.next_observations["noise"]).all()


def test_hindsight_replay_never_samples_a_cut_step(no_backoff):
    venv = restarting(Goal, 2, p_step=0.2)
    arguments = {"replay_buffer_class": HerReplayBuffer, "buffer_size": 100, "learning_starts": 10**6}
    model = DQN("MultiInputPolicy", venv, **arguments, **small()).learn(400, callback=FaultCallback())
    batch = model.replay_buffer.sample(2000)
    assert (batch.next_observations["observation"] - batch.observations["observation"] == 1).all()


def test_a_buffer_that_shares_observations_is_refused():
    arguments = {"optimize_memory_usage": True, "replay_buffer_kwargs": {"handle_timeout_termination": False}}
    model = DQN("MlpPolicy", restarting(Probe, 1), buffer_size=10, **arguments)
    with pytest.raises(ArgumentError, match="optimize_memory_usage=False"):
        model.learn(1, callback=FaultCallback())
