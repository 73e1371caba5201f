"""The learner that uses exact gradients."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium.wrappers import ClipReward

import gym_exec
from gym_exec.execution import almgren_chriss, obizhaeva_wang
from gym_exec.execution.baselines.rule import Controls, Rule, mean_objective_and_slopes
from gym_exec.execution.problem import ExecOrderProblem
from gym_exec.experiments import Pathwise
from gym_exec.experiments.algorithms.pathwise import Gradients
from gym_exec.snapshots import make_snapshot
from tests.execution.support import RULE_SETS, make, play, rough, rough_bars, ruled
from tests.training.support import record, run, run_without_charts, summary

KNOWN = {"size": 0.05, "volatility": 0.02, "impact_coef": 0.5}
every_rule_set = pytest.mark.parametrize("rules", RULE_SETS.values(), ids=RULE_SETS)


@every_rule_set
@pytest.mark.parametrize("has_limit", [False, True])
@pytest.mark.parametrize("action", ["tilt", "pace"])
def test_gradients_match_finite_differences_in_the_env(rules, has_limit, action):
    env = make(**ruled(rules, 5, quotes=has_limit) | {"action": action, "lot_size": None})
    rng, n_steps = np.random.default_rng(0), -(-24 // env.problem.settings.bars_per_step)
    for order in env.problem.select("all")[3:9]:
        terms = {"limit_price": order["prior_close"] * (1 + 0.01 * order["side"])} if has_limit else {}
        spelled, (actions, direction) = env.problem.spell_out(order) | terms, rng.normal(0, 0.15, (2, 1, n_steps + 1))
        below, at, above = (
            play(env, (actions + size * direction)[0].tolist(), order=spelled)[2]["objective_bps"]
            for size in (-1e-6, 0, 1e-6)
        )
        gradients = Gradients(env.problem, env.problem.read_orders([spelled]), actions)
        slopes = gradients.slopes(np.zeros(n_steps, int), np.arange(n_steps), actions[0, :n_steps])
        assert gradients.objectives[0] == pytest.approx(at)
        assert slopes @ direction[0, :n_steps] == pytest.approx((above - below) / 2e-6, rel=1e-4, abs=1e-5)


@every_rule_set
def test_the_gradients_that_fit_the_baselines_match_too(rules):
    problem = ExecOrderProblem.from_kwargs(**ruled(rules, 6))
    batch, rng = Rule().begin(problem, problem.select("all")), np.random.default_rng(0)
    shares, toward_shares, offsets, toward_offsets = rng.uniform(0, 0.5, (4, *batch.tables.steps.shape))
    (below, *_), (_, by_share, by_offset), (above, *_) = (
        mean_objective_and_slopes(
            batch, Controls(shares + size * toward_shares, 50 * (offsets + size * toward_offsets))
        )
        for size in (-1e-7, 0, 1e-7)
    )
    slope = (by_share * toward_shares).sum() + 50 * (by_offset * toward_offsets).sum()
    assert slope == pytest.approx((above - below) / 2e-7, rel=1e-4, abs=1e-5)


@pytest.mark.parametrize(
    ("preset", "optimum"),
    [
        ("almgren_chriss", almgren_chriss(n_bars=13, **KNOWN, risk_aversion=0.002)),
        ("obizhaeva_wang", obizhaeva_wang(n_bars=26, **KNOWN, impact_half_life_bars=8)),
    ],
)
def test_it_finds_the_known_optimum(tmp_path, preset, optimum):
    flags = ["--set", "snapshots=2", "--set", "baselines=twap"]
    run_without_charts("train", "--preset", preset, "--algo", "pathwise", *flags, "--out", tmp_path / "run")
    assert summary(tmp_path / "run")["objective_bps"]["agent"] == pytest.approx(optimum.objective_bps, rel=1e-3)


def test_it_learns_saves_and_goes_on_as_any_algorithm_does(tmp_path):
    arguments = rough(1, days=30) | {"order_size": 0.1}
    model = Pathwise("MlpPolicy", gym.make("ExecOrder-v0", **arguments), orders_per_update=16, seed=0).learn(1500)
    model.save(tmp_path / "model")
    loaded = Pathwise.load(tmp_path / "model", gym_exec.make_sb3_env("ExecOrder-v0", 16, **arguments))
    policies = {"model": model, "loaded": loaded, "snapshot": make_snapshot(model), "vwap": "vwap"}
    costs = gym_exec.evaluate(policies, **arguments).summary["cost_bps"]
    assert costs["model"] == costs["loaded"] == pytest.approx(costs["snapshot"], rel=1e-5)
    assert costs["model"] < 0.97 * costs["vwap"]
    assert loaded.learn(100, reset_num_timesteps=False).num_timesteps > model.num_timesteps
    assert loaded.ep_info_buffer


def test_the_desk_preset_trains_resumes_and_exports(tmp_path):
    rough_bars(days=12, bars=40).to_csv(tmp_path / "bars.csv", index=False)
    flags = ["--preset", "desk", "--bars", tmp_path / "bars.csv", "--set", "onnx=true", "--set", "snapshots=1"]
    printed = run("train", *flags, "--steps", 10_000, "--out", tmp_path / "run")
    assert "best_rule (" in printed
    run_without_charts("train", "--resume", "--steps", 20_000, "--out", tmp_path / "run")
    assert record(tmp_path / "run")["validation"][-1]["timestep"] >= 20_000
    assert list((tmp_path / "run/snapshots").glob("*/policy.onnx"))
    assert "slippage_vwap_bps" in pd.read_csv(tmp_path / "run/orders.csv")


@pytest.mark.parametrize(
    ("make_env", "message"),
    [
        (lambda: gym.make("Pendulum-v1"), "Pendulum-v1 has none"),
        (lambda: make(reward=lambda before, after: after["ffr"]), "a reward of your own"),
        (lambda: make(reward="price_advantage"), "price_advantage"),
        (lambda: make(action="discrete"), "action='discrete'"),
        (lambda: ClipReward(gym.make("ExecOrder-v0"), -1, 1), "ClipReward changes each reward"),
    ],
)
def test_it_refuses_what_it_cannot_differentiate(make_env, message):
    with pytest.raises(gym_exec.GymExecError, match=message):
        Pathwise("MlpPolicy", make_env())


def test_a_wrapper_that_it_cannot_judge_and_another_algorithms_argument_are_named():
    with pytest.warns(UserWarning, match="If Wrapper changes actions or rewards"):
        Pathwise("MlpPolicy", gym.Wrapper(gym.make("ExecOrder-v0")))
    with pytest.raises(gym_exec.GymExecError, match="unexpected keyword argument 'gamma'"):
        Pathwise("MlpPolicy", make(), gamma=0.9)
