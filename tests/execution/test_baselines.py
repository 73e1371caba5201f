"""Baselines against hand sums, closed forms and SciPy's optimiser."""

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, minimize

import gym_exec
from gym_exec.execution import almgren_chriss, obizhaeva_wang, signal_value_bps
from gym_exec.execution.baselines.fitted import BestFixed, Schedule
from gym_exec.execution.problem import ExecOrderProblem
from tests.execution.support import EARLIER, RULE_SETS, evaluate_earlier, make, one_day, play, rough

PLAIN = {"order_size": 0.05, "participation_cap": None, "bars_per_step": 1, "slicing": "profile"}
KNOWN = {"n_bars": 13, "size": 0.05, "volatility": 0.02, "impact_coef": 0.5}
OPTIMA = {
    "almgren_chriss": ({"impact": "linear", "risk_aversion": 0.002}, almgren_chriss(**KNOWN, risk_aversion=0.002)),
    "obizhaeva_wang": (
        {"impact": "transient", "impact_coef": 0.5, "impact_half_life_bars": 8},
        obizhaeva_wang(**KNOWN | {"n_bars": 26}, impact_half_life_bars=8),
    ),
}


def fills_of(name, **arguments):
    return evaluate_earlier(name, **arguments).fills(0)["quantity"].to_numpy()


def test_twap_is_even_by_bar_whatever_the_forecast():
    fills = fills_of("twap", **rough(empty=0), participation_cap=None)
    assert fills == pytest.approx(np.full(24, fills.mean()))


def test_pov_follows_the_bar_before_and_catches_up_in_the_last_step():
    day = one_day([10] * 6, [400, 800, 200, 500, 500, 500])
    # The first bar is expected to hold a sixth of 2,000 shares.
    expected = [10 / 3, 4, 8, 2, *[(100 - 14 - 10 / 3) / 2] * 2]
    assert fills_of("pov:0.01", **day, bars_per_step=2) == pytest.approx(expected)


def test_almgren_chriss_holds_a_ratio_of_sinh():
    held = 100 * np.sinh(3 * (1 - np.arange(6) / 5)) / np.sinh(3)
    assert fills_of("almgren_chriss:3", **one_day([10] * 5, [9999] * 5), bars_per_step=2) == pytest.approx(
        -np.diff(held)
    )


def test_hindsight_trades_in_proportion_to_volume_at_a_flat_price():
    assert fills_of("hindsight", **one_day([10] * 4, [100, 0, 600, 300])) == pytest.approx([10, 0, 60, 30], abs=1e-5)


@pytest.mark.parametrize(
    "name",
    [
        *("earlier", "large orders", "transient", "risk", "all at once", "default", "default, large orders"),
        *(
            "default, shares fixed",
            "propagator, flat charge",
            "transient, priced to the end",
            "power, priced to the end",
        ),
    ],
)
def test_a_general_optimiser_finds_hindsights_objective(name):
    arguments = rough(7, bars=6, days=5, instruments=["A"]) | RULE_SETS[name]
    arguments |= {"action": "fraction", "slicing": "profile", "bars_per_step": 1, "lot_size": None}
    env = make(**arguments)
    for order in gym_exec.evaluate("hindsight", **arguments).orders.to_dict("records"):
        spelled = {key: order[key] for key in ("instrument", "date", "side", "amount")}

        def objective(shares, spelled=spelled):
            return play(env, [*shares, 0.0], order=spelled)[2]["objective_bps"]

        objective(np.zeros(5))
        bounds = [(0, min(1, 0.25 * volume / order["amount"])) for volume in env.fills()["volume"][:5]]
        starts = np.minimum(np.array(bounds)[:, 1], [[0.05], [0.19]])
        options = {"bounds": bounds, "constraints": LinearConstraint(np.ones(5), ub=1 - 1e-7), "tol": 1e-12}
        found = min(minimize(objective, start, method="SLSQP", **options).fun for start in starts)
        assert order["objective_bps"] - 1e-6 <= found <= order["objective_bps"] + 0.02


@pytest.mark.parametrize("name", OPTIMA)
def test_closed_forms_match_the_env_and_its_optimisers(name):
    rules, optimum = OPTIMA[name]
    arguments = {"bars": f"synthetic:{name}", **PLAIN, **rules}
    *_, info = play(make(**arguments, action="fraction"), optimum.shares.tolist(), seed=0)
    assert info["objective_bps"] == pytest.approx(optimum.objective_bps, abs=1e-6)
    objectives = gym_exec.evaluate(["twap", "best_fixed", "hindsight"], **arguments).summary["objective_bps"]
    assert objectives["hindsight"] == pytest.approx(optimum.objective_bps, abs=1e-6)
    assert objectives["best_fixed"] == pytest.approx(optimum.objective_bps, rel=1e-3)
    assert objectives["twap"] > 1.1 * optimum.objective_bps


def test_without_risk_aversion_almgren_chriss_is_twap():
    shares, objective = almgren_chriss(**KNOWN, risk_aversion=0)
    assert (*shares, objective) == pytest.approx([*[1 / 13] * 13, 5])


def test_the_planted_signal_is_worth_what_its_formula_says():
    def follow_signal(observation):
        step, adverse = round(observation[0] * 13), observation[9] * observation[12]
        return 1 / 13 - adverse * 100 * (step - 6) / 13 / (2 * 50 * 13)

    rules = {"impact": "linear", "impact_coef": 5, "drift_weight": 1, "action": "fraction", "bars_per_step": 30}
    arguments = {"bars": "synthetic:signal", "features": "signal", "split": "all"} | PLAIN | rules
    row = gym_exec.evaluate([follow_signal, "twap"], **arguments).summary.loc["agent"]
    value = signal_value_bps(n_steps=13, size=0.05, volatility=0.02, impact_coef=5, drift_bps=100)
    assert value == pytest.approx(100**2 * 168 / 169 / 2400)
    assert row["vs_twap_low"] < -value < row["vs_twap_high"] < -0.9 * value


def test_best_fixed_sends_its_share_of_the_backlog():
    problem = ExecOrderProblem.from_kwargs(**one_day([10] * 4, [0, 999, 999, 999]), **EARLIER | {"bars_per_step": 1})
    rule = BestFixed(Schedule(np.zeros(1), 0.5))  # the forecast's curve, which is flat, and half of the backlog
    # 25 behind: a third of the 100 left, and half of the two thirds of the backlog that would stay.
    second = 100 / 3 + 25 / 3
    third = (100 - second) / 2 + (50 - second) / 4
    assert rule(problem, problem.select("all")).fills[0, :4] == pytest.approx([0, second, third, 100 - second - third])


def test_on_thin_days_best_fixed_is_no_worse_than_any_curve_that_catches_up():
    arguments = rough(3, days=30, empty=0.5) | {"order_size": 0.08, "split": "train", "action": "fraction"}
    arguments["bars_per_step"] = 2

    def on_curve(power):
        return lambda seen: seen[1] - (seen[2] * (1 - seen[3])) ** power

    policies = {f"curve {power}": on_curve(power) for power in (1, 1.5, 2, 3)} | {"best_fixed": "best_fixed"}
    assert gym_exec.evaluate(policies, **arguments).summary["objective_bps"].idxmin() == "best_fixed"


@pytest.mark.parametrize("bars_per_step", [1, 3, 12])
def test_twap_in_lots_stays_on_schedule_however_often_it_decides(bars_per_step):
    # 8.33 shares a bar: a lot of 25 goes whenever 12.5 or more are owed.
    fills = fills_of("twap", **one_day([10] * 12, [999] * 12), lot_size=25, bars_per_step=bars_per_step)
    assert fills.tolist() == [0, 25, 0] * 4


def test_fitted_baselines_learn_from_the_training_split_alone():
    arguments = rough(9, days=30) | {"split": "valid"}
    changed = arguments["bars"].copy()
    changed.loc[changed["datetime"] >= "2021-04-06", "volume"] *= np.tile(np.arange(1, 25), 8)
    first, second = (
        gym_exec.evaluate(["best_fixed", "adaptive_vwap"], **arguments | {"bars": bars})
        for bars in (arguments["bars"], changed)
    )
    assert first.orders.equals(second.orders)
    assert not any("in-sample" in note for note in first.notes)


def test_each_baseline_improves_on_the_last_in_the_built_in_market():
    costs = gym_exec.evaluate(["twap", "vwap", "adaptive_vwap", "hindsight"], bars_per_step=5).summary["cost_bps"]
    assert costs.is_monotonic_decreasing
