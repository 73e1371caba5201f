"""``ValidationCallback`` in the scripts that Stable-Baselines3's users write."""

import gc
import random
import runpy
import sys
from functools import partial

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium.wrappers import NormalizeObservation, RescaleAction
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.callbacks import (
    BaseCallback,
    StopTrainingOnNoModelImprovement,
    StopTrainingOnRewardThreshold,
)
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import configure
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecEnvWrapper,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
)

import gym_exec
from gym_exec.callbacks import SnapshotCallback, ValidationCallback, resume
from gym_exec.execution import ExecOrderEnv
from tests.execution.support import rough
from tests.programs import ROOT

MARKET = {name: value for name, value in rough(days=20).items() if name != "split"}
QUICK = {"n_steps": 32, "batch_size": 32, "n_epochs": 2, "learning_rate": 0.01, "seed": 0}
WIDER = partial(RescaleAction, min_action=np.float32(-3), max_action=np.float32(5))


class Scaled(gym.ObservationWrapper):
    """Keeps no record of its argument."""

    def __init__(self, env, factor=3):
        super().__init__(env)
        self.factor = factor

    def observation(self, observation):
        return observation * self.factor


class Noisy(gym.ObservationWrapper):
    def observation(self, observation):
        return observation + np.float32(np.random.normal() + random.random() + torch.rand(1).item())  # noqa: NPY002


class Reversed(ExecOrderEnv):
    def step(self, action):
        return super().step(-action)


class VecSigns(VecEnvWrapper):
    """Multiplies observations and actions, and logs to an open file."""

    def __init__(self, venv, seen=1, sent=1, log=None):
        super().__init__(venv)
        self.seen, self.sent, self.log, self.rewards = seen, sent, log, []

    def reset(self):
        return self.seen * self.venv.reset()

    def step_async(self, actions):
        self.venv.step_async(self.sent * actions)

    def step_wait(self):
        observations, rewards, dones, infos = self.venv.step_wait()
        self.rewards.append(rewards)
        if self.log is not None:
            print(infos[0]["cost_bps"], file=self.log)
        return self.seen * observations, 2 * rewards, dones, infos


class Steered(BaseCallback):
    """Makes the action a constant, which changes at the given timesteps."""

    def __init__(self, action_from):
        super().__init__()
        self._action_from = action_from

    def _on_step(self):
        action = self._action_from.get(self.num_timesteps)
        if action is not None:
            self.model.policy.action_net.weight.data.zero_()
            self.model.policy.action_net.bias.data.fill_(action)
        return True


def objective(policy, **options):
    result = gym_exec.evaluate([policy, "vwap"], split="valid", **MARKET | options)
    return result.summary.loc["agent", "objective_bps"]


def single(**more):
    return gym.make("ExecOrder-v0", **MARKET | more)


def batch(**more):
    return gym_exec.make_sb3_env("ExecOrder-v0", 2, **MARKET | more)


def stock(**options):
    return make_vec_env("gym_exec:ExecOrder-v0", 2, env_kwargs=MARKET, **options)


SET_UPS = {
    "gym.make": (lambda: PPO("MlpPolicy", single(), **QUICK), []),
    "make_vec_env": (lambda: PPO("MlpPolicy", VecNormalize(stock()), **QUICK), []),
    "stacked": (lambda: PPO("MlpPolicy", VecFrameStack(VecNormalize(batch()), 2), **QUICK), []),
    "masked": (lambda: MaskablePPO("MlpPolicy", batch(action="discrete"), **QUICK), []),
    "recurrent": (lambda: RecurrentPPO("MlpLstmPolicy", batch(), policy_kwargs={"lstm_hidden_size": 4}, **QUICK), []),
    "off-policy": (lambda: SAC("MlpPolicy", single(), batch_size=8, policy_kwargs={"net_arch": [4]}, seed=0), []),
    "own wrapper": (lambda: PPO("MlpPolicy", WIDER(Scaled(single(), 7)), **QUICK), [partial(Scaled, factor=7), WIDER]),
    "NormalizeObservation": (lambda: PPO("MlpPolicy", NormalizeObservation(single()), **QUICK), [NormalizeObservation]),
    "workers": (lambda: PPO("MlpPolicy", stock(wrapper_class=WIDER, vec_env_cls=SubprocVecEnv), **QUICK), [WIDER]),
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.slow) if name == "workers" else name for name in SET_UPS]
)
@pytest.mark.filterwarnings("ignore:Snapshots do not hold")
def test_its_figure_is_that_of_evaluate(name, tmp_path):
    make, wrappers = SET_UPS[name]
    model, callback = make(), ValidationCallback(64, against="vwap")
    model.learn(128, [SnapshotCallback(tmp_path, every_steps=999), callback])
    result = gym_exec.evaluate([model, "vwap"], wrappers=wrappers, split="valid", **MARKET)
    model.get_env().close()
    assert callback.history["timestep"].tolist() == [64, 128]
    for column in ("cost_bps", "objective_bps", "ffr", "vs_vwap_bps"):
        assert callback.history[column].iloc[-1] == pytest.approx(result.summary.loc["agent", column], abs=1e-9)
    assert any(note.startswith("IN-SAMPLE: the policy was chosen on") for note in result.notes)
    assert gym_exec.load_snapshot(tmp_path).metadata["training_facts"]["validated_on"] == sorted(
        set(result.orders["date"].astype(str))
    )


def test_every_vec_normalize_is_applied_also_for_the_models_bare_policy():
    inner = VecNormalize(batch())
    model, callback = PPO("MlpPolicy", VecNormalize(inner, norm_obs=False), **QUICK), ValidationCallback(999, "vwap")
    model.learn(128, callback)
    by_hand = objective(lambda raw: model.predict(inner.normalize_obs(raw), deterministic=True)[0])
    found = [callback.history["objective_bps"].item(), objective(model), objective(model.policy)]
    assert found == pytest.approx([by_hand] * 3, rel=1e-5)


def test_a_policy_whose_model_is_gone_is_refused_if_it_learned_in_one():
    learned, cloned = (PPO("MlpPolicy", VecNormalize(batch()), **QUICK).learn(steps).policy for steps in (64, 0))
    gc.collect()
    with pytest.raises(gym_exec.GymExecError, match="whether it learned under VecNormalize"):
        objective(learned)
    assert objective(cloned) == pytest.approx(objective(lambda raw: cloned.predict(raw, deterministic=True)[0]))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: VecSigns(env, seen=-1),
        lambda env: VecSigns(env, sent=-1),
        lambda env: VecNormalize(VecSigns(env, seen=-1)),
        lambda env: VecSigns(VecNormalize(env), seen=-1),
    ],
)
def test_a_vec_wrapper_of_observations_or_actions_is_refused(wrap):
    model = PPO("MlpPolicy", wrap(batch()), **QUICK)
    for play in (partial(model.learn, 64, ValidationCallback(32, "vwap")), partial(objective, model)):
        with pytest.raises(gym_exec.GymExecError, match="VecEnv wrapper VecSigns"):
            play()
    assert model.num_timesteps == 0


@pytest.mark.parametrize("signs", [{"seen": -1}, {"sent": -1}])
def test_a_snapshot_from_behind_such_a_wrapper_is_refused(signs):
    snapshot = gym_exec.snapshots.make_snapshot(PPO("MlpPolicy", VecNormalize(VecSigns(batch(), **signs))))
    with pytest.raises(gym_exec.GymExecError, match="trained through VecSigns"):
        objective(snapshot)


def test_a_vec_wrapper_of_rewards_is_tried_and_notices_nothing(tmp_path):
    with (tmp_path / "log").open("w") as log:
        env = VecSigns(stock(), log=log)
        PPO("MlpPolicy", VecNormalize(env), **QUICK).learn(64, ValidationCallback(32, "vwap"))
    assert len(env.rewards) == len((tmp_path / "log").read_text().splitlines()) == 32


def test_evaluate_sees_what_the_first_envs_spec_leaves_out():
    with pytest.raises(gym_exec.GymExecError, match="trained through Scaled"):
        objective(PPO("MlpPolicy", Scaled(ExecOrderEnv(**MARKET))))
    both = DummyVecEnv([partial(Reversed, **MARKET), partial(single, split="test")])
    notes = " ".join(gym_exec.evaluate([PPO("MlpPolicy", both), "vwap"], **MARKET).notes)
    assert "trained through Reversed" in notes
    assert "IN-SAMPLE" in notes


def test_it_logs_a_books_cost_against_its_best_rule(tmp_path):
    arguments = {"window_s": 60, "order_size": (0.1, 0.2)}
    model = MaskablePPO("MlpPolicy", gym_exec.make_sb3_env("ExecBook-v0", 2, **arguments), **QUICK)
    model.set_logger(configure(str(tmp_path), ["csv"]))
    model.learn(64, ValidationCallback(1000))
    logged = pd.read_csv(tmp_path / "progress.csv").iloc[-1]
    summary = gym_exec.evaluate([model, "best_rule"], env="ExecBook-v0", split="valid", **arguments).summary
    for column in ("cost_bps", "vs_best_rule_bps", "ffr"):
        assert logged[f"validation/{column}"] == pytest.approx(summary.loc["agent", column])


def test_training_is_the_same_with_it():
    def weights(callback):
        model = PPO("MlpPolicy", VecNormalize(stock(wrapper_class=Noisy)), **QUICK).learn(192, callback)
        return torch.nn.utils.parameters_to_vector(model.policy.parameters()).tolist()

    assert weights(ValidationCallback(20)) == weights(None)


@pytest.mark.parametrize("comes_first", [True, False])
def test_snapshots_are_ranked_by_it_and_it_resumes(tmp_path, comes_first):
    def callbacks():
        validation = ValidationCallback(64, against="vwap", best_model_save_path=tmp_path / "best")
        both = [validation, SnapshotCallback(tmp_path / "run", every_steps=64, keep=9, checkpoint=True)]
        return validation, both if comes_first else both[::-1]

    first, both = callbacks()
    PPO("MlpPolicy", VecNormalize(batch()), **QUICK).learn(192, both)
    for path in (tmp_path / "run").glob("0*"):
        assert gym_exec.load_snapshot(path).score == pytest.approx(-objective(path), rel=1e-4)

    second, both = callbacks()
    resume(tmp_path / "run", VecNormalize(batch()), callback=both).learn(128, both, reset_num_timesteps=False)
    pd.testing.assert_frame_equal(second.history.head(2), first.history.head(2))
    assert second.history["timestep"].tolist() == [64, 128, 192, 256, 320]

    best = PPO.load(tmp_path / "best/best_model.zip", VecNormalize.load(tmp_path / "best/vecnormalize.pkl", batch()))
    result = gym_exec.evaluate([best, "vwap"], split="valid", **MARKET)
    assert result.summary.loc["agent", "objective_bps"] == pytest.approx(second.history["objective_bps"].min())
    for chosen in (result, gym_exec.evaluate([tmp_path / "run", "vwap"], split="valid", **MARKET)):
        assert any(note.startswith("IN-SAMPLE") for note in chosen.notes)


def test_a_best_model_from_after_the_checkpoint_outlasts_a_resume(tmp_path):
    def callbacks(action_from):
        return [Steered(action_from), ValidationCallback(20, "vwap", best_model_save_path=tmp_path / "best")]

    def best():
        return objective(PPO.load(tmp_path / "best/best_model.zip"))

    good, fair, bad = (objective(lambda _, action=action: action) for action in (0, -0.5, -1))
    assert good < fair < bad
    first = callbacks({2: -1, 70: 0})
    model = PPO("MlpPolicy", batch(), **QUICK | {"learning_rate": 0})
    model.learn(64, [*first, SnapshotCallback(tmp_path / "run", every_steps=64, checkpoint=True)])
    model.learn(64, first, reset_num_timesteps=False)  # and no checkpoint follows

    second = callbacks({70: -0.5})
    resume(tmp_path / "run", batch(), callback=second).learn(64, second, reset_num_timesteps=False)
    assert (best(), -second[1].best_mean_reward) == pytest.approx((good, good))

    PPO("MlpPolicy", batch(), **QUICK).learn(64, callbacks({2: 0}))  # another run's best does not count
    third = callbacks({70: -0.5})
    resume(tmp_path / "run", batch(), callback=third).learn(64, third, reset_num_timesteps=False)
    assert best() == pytest.approx(fair)


@pytest.mark.parametrize("order", [1, -1])
def test_a_best_model_between_two_snapshots_gets_one(tmp_path, order):
    both = [ValidationCallback(20, "vwap"), SnapshotCallback(tmp_path, every_steps=60, keep=9)]
    PPO("MlpPolicy", batch(), **QUICK).learn(64, [Steered({2: 0, 30: -1}), *both[::order]])
    assert objective(tmp_path) == pytest.approx(objective(lambda _: 0))
    assert [gym_exec.load_snapshot(path).timestep for path in sorted(tmp_path.glob("0*"))] == [20, 60, 64]


def test_a_score_of_the_users_own_still_ranks(tmp_path):
    callbacks = [ValidationCallback(64, "vwap"), SnapshotCallback(tmp_path, every_steps=64, score=lambda _: 7)]
    PPO("MlpPolicy", batch(), **QUICK).learn(64, callbacks)
    assert gym_exec.load_snapshot(tmp_path).score == 7


def test_stop_training_callbacks_stop():
    on_threshold = ValidationCallback(64, "vwap", callback_on_new_best=StopTrainingOnRewardThreshold(-1e6))
    assert PPO("MlpPolicy", batch(), **QUICK).learn(9999, on_threshold).num_timesteps == 64
    assert len(on_threshold.history) == 1

    # Within its first rollout the policy cannot improve.
    on_plateau = ValidationCallback(10, "vwap", callback_after_eval=StopTrainingOnNoModelImprovement(2))
    assert PPO("MlpPolicy", batch(), **QUICK).learn(9999, on_plateau).num_timesteps == 40


def test_another_model_starts_another_history():
    callback = ValidationCallback(1000, against=lambda _: 0)
    for _ in range(2):
        PPO("MlpPolicy", batch(), **QUICK).learn(64, callback)
    assert callback.history["timestep"].tolist() == [64]


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda: gym.make("CartPole-v1"), {}, "EvalCallback"),
        (lambda: single(split="all"), {}, "split='train'"),
        (lambda: single(**rough(days=2)), {}, r"no orders to play.*split=\[first, last\]"),
        (lambda: DummyVecEnv([single, partial(single, split="all")]), {}, "split='train'"),
        (lambda: DummyVecEnv([single, partial(single, fee_bps=9)]), {}, "differ in fee_bps"),
        (lambda: Reversed(**MARKET), {}, r"Reversed has a step.*wrappers=\[\]"),
        (single, {"against": "vwpa"}, "Did you mean 'vwap'"),
        (lambda: gym.wrappers.FrameStackObservation(single(), 2), {"wrappers": []}, "takes observations of shape"),
    ],
)
def test_bad_input_is_refused_before_the_first_step(make, options, message):
    model = PPO("MlpPolicy", make(), **QUICK)
    with pytest.raises(gym_exec.GymExecError, match=message):
        model.learn(64, ValidationCallback(32, **options))
    assert model.num_timesteps == 0


def test_evaluate_policy_sees_true_returns_through_vec_normalize():
    def mean_return(wrap):
        env = VecNormalize(wrap(batch(seed=0)))
        return evaluate_policy(PPO("MlpPolicy", env, seed=0), env, 10)[0]

    assert mean_return(lambda env: env) == pytest.approx(mean_return(VecMonitor), abs=1e-5)


def test_a_list_of_seeds_gives_each_env_its_own():
    native, singles = (gym.make_vec("ExecOrder-v0", 3, mode, **MARKET) for mode in ("vector_entry_point", "sync"))
    np.testing.assert_array_equal(native.reset(seed=[5, 1, 9])[0], singles.reset(seed=[5, 1, 9])[0])
    for _ in range(30):
        np.testing.assert_array_equal(native.step(np.zeros((3, 1)))[0], singles.step(np.zeros((3, 1)))[0])
    np.testing.assert_array_equal(native.reset(seed=4)[0], gym.make_vec("ExecOrder-v0", 3, **MARKET).reset(seed=4)[0])
    with pytest.raises(gym_exec.GymExecError, match="2 seeds for 3 envs"):
        native.reset(seed=[1, 2])


def test_the_example_for_a_paper_runs(tmp_path, monkeypatch, capsys):
    example = ROOT / "examples/paper_table.py"
    assert len(example.read_text(encoding="utf-8").splitlines()) < 40
    monkeypatch.setattr(sys, "argv", [str(example), str(tmp_path), "synthetic:almgren_chriss", "2048"])  # one rollout
    result = runpy.run_path(str(example))["result"]
    assert result.summary.loc["ppo", "seeds"] == 3
    assert "extra_cost_bps" in capsys.readouterr().out
