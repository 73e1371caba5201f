"""The best rule, and a verdict that says when it does not stand up."""

import numpy as np
import pandas as pd
import pytest

import gym_exec
from gym_exec.evaluation import describe
from gym_exec.evaluation.baselines import sampled
from gym_exec.evaluation.compare import Comparison
from gym_exec.execution.problem import ExecOrderProblem
from tests.execution.support import EARLIER, rough

RULES = ["twap", "vwap", "pov", "almgren_chriss", "on_schedule", "best_fixed", "adaptive_vwap"]


def verdict_on(gains, stressed=1.0):
    """``gains`` are by instrument, and the same on each of five dates but for a trace. A quarter is in the charge."""
    gains = np.tile(gains, 5) + np.repeat(np.arange(5) - 2, 3) * 1e-3
    rule = pd.DataFrame(
        {"policy": "best_rule", "rule": "tracker", "instrument": list("ABC") * 5, "date": np.repeat(np.arange(5), 3)}
    )
    rule = rule.assign(
        objective_bps=10.0,
        impact_bps=8.0,
        unfilled_bps=2.0,
        spread_bps=0.0,
        fee_bps=0.0,
        **{"under linear impact": 5.0},
    )
    agent = rule.assign(
        policy="agent", objective_bps=10 - gains, impact_bps=8 - 0.75 * gains, unfilled_bps=2 - gains / 4
    )
    rows = (
        pd.concat([agent.assign(**{"under linear impact": 5 - stressed}), rule])
        .eval("cost_bps = objective_bps")
        .eval("shortfall_bps = cost_bps")
    )
    return describe.verdict_on("agent", Comparison(rows, ExecOrderProblem))


def test_a_sound_gain_is_taken_apart():
    assert verdict_on([1, 2, 6])[1:] == [
        "Of that saving of 3.000 bps, 2.250 is impact, 0.750 is the unfilled charge.",
        "The saving is 2.000 on the median order; 1.500 without C, the most influential instrument; 1.000 ±0.000 "
        "under linear impact.",
    ]
    assert verdict_on([1, 2, 6])[0] == (  # the margin is 2.776 × 0.00158 / √5
        "agent is cheaper than best_rule (tracker) by 3.000 bps (95% interval 2.998 to 3.002)."
    )


@pytest.mark.parametrize(
    ("gains", "stressed", "reason"),
    [
        ([-2, 1, 9], 1, "it reverses without C, the most influential instrument."),
        ([-1, -1, 9], 1, "it reverses on the median order and without C, the most influential instrument."),
        ([1, 2, 6], -1, "it reverses under linear impact."),
        ([-1, -2, -6], 1, "it reverses under linear impact."),
        ([0.5, 0.5, 8], 1, "less than a quarter of it is left without C, the most influential instrument."),
        ([1, 2, 6], 0.7, "less than a quarter of it is left under linear impact."),
    ],
)
def test_a_difference_that_reverses_or_dwindles_is_fragile(gains, stressed, reason):
    assert verdict_on(gains, stressed)[0].endswith(f"but this is fragile: {reason}")


def test_a_loss_is_called_an_extra_cost():
    assert verdict_on([-1, -2, -6], -1)[:2] == [
        "agent is dearer than best_rule (tracker) by 3.000 bps (95% interval 2.998 to 3.002).",
        "Of that extra cost of 3.000 bps, 2.250 is impact, 0.750 is the unfilled charge.",
    ]


def test_noise_says_which_way_each_figure_goes():
    assert verdict_on([0.001] * 3)[0] == (
        "agent cannot be told from best_rule (tracker): it costs 0.001 bps less, which is noise (95% interval 0.003 "
        "less to 0.001 more)."
    )


@pytest.mark.parametrize(("slicing", "more"), [("profile", []), ("participation", ["tracker"])])
def test_the_best_rule_is_the_cheapest_on_validation_that_the_fill_rules_allow(slicing, more):
    arguments = rough(2, days=25) | {"slicing": slicing, "bars_per_step": 1, "order_size": 0.08}
    on_validation = gym_exec.evaluate([*RULES, "tracker"], **arguments | {"split": "valid"}).summary["objective_bps"]
    assert on_validation.idxmin() == "tracker"
    assert on_validation["best_fixed"] <= on_validation[["vwap", "on_schedule"]].min() + 1e-9
    result = gym_exec.evaluate(lambda _: 0.1, **arguments | {"split": "test"})
    assert result.best_rule == on_validation[RULES + more].idxmin()
    assert f"best_rule ({result.best_rule})" in result.verdict[0]


@pytest.mark.parametrize(
    ("rules", "column", "change"),
    [
        (EARLIER, "a quarter of unfilled_coef", {"unfilled_coef": 0.25}),
        (EARLIER, "linear impact", {"impact": "linear"}),
        ({}, "sqrt impact", {"impact": "sqrt"}),
        ({"impact": "transient"}, "sqrt impact", {"impact": "sqrt"}),
        ({}, "a quarter of the half-life", {"impact_half_life_bars": 15}),
    ],
)
def test_the_gain_is_priced_again_as_another_evaluation_would(rules, column, change):
    arguments, policies = rules | rough(3) | {"order_size": 0.15}, [lambda _: 0.1, "best_rule"]
    rows = gym_exec.evaluate(policies, **arguments)._plays.rows.query("policy == 'agent'")
    again = gym_exec.evaluate([policies[0], "vwap"], **arguments | change).orders.query("policy == 'agent'")
    assert rows[f"under {column}"].tolist() == pytest.approx(again["objective_bps"].tolist())


def test_the_text_says_first_when_no_rule_was_played_and_names_its_data():
    text = str(gym_exec.evaluate([lambda _: 0.0, "twap"]))
    assert text.startswith("best_rule was not played")
    assert "Data: the built-in market" in text
    assert "It is made up" in text


@pytest.mark.parametrize("n_policies", [1, 3, 30])
def test_the_text_fits_a_screen_and_begins_with_the_answer(n_policies):
    policies = {f"tilt {number}": lambda _, number=number: number / 30 for number in range(n_policies)}
    result = gym_exec.evaluate(policies, **rough(days=20) | {"fee_bps": {"Z": 1, "*": 0}})
    lines = str(result).splitlines()
    assert len(lines) <= 22
    assert lines[0] == result.verdict[0]
    assert f"best_rule ({result.best_rule})" in lines[0]
    assert any(line.startswith("best_rule  ") for line in lines)
    assert [line for line in lines if line.startswith("Note: ")] == [f"Note: {note}" for note in result.notes]


def test_a_sample_of_many_orders_skips_no_instrument():
    instruments = np.tile(np.arange(8), 4096)  # an even stride would meet only one
    assert np.bincount(sampled(instruments)).min() > 400
