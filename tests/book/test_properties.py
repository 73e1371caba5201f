"""What must hold on any book, for any actions."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gym_exec import read_book
from tests.book.support import env_on, order, play, random_orders
from tests.market.book.support import OPEN

examples = settings(max_examples=15, deadline=None, derandomize=True, database=None)


@st.composite
def episodes(draw):
    seed = draw(st.integers(0, 10_000))
    rules = {
        "queue": draw(st.sampled_from(["behind", "proportional", "ahead", "exact"])),
        "latency_ms": draw(st.sampled_from([0, 700])),
        "band": draw(st.sampled_from([None, 0.1, 0.3])),
        "action": draw(st.sampled_from(["discrete", "continuous"])),
        "maker_fee_bps": -0.5,
        "taker_fee_bps": 1.5,
        "step_s": 4,
    }
    rng = np.random.default_rng(seed)
    actions = rng.choice([0, 0, 0, 2, *range(7)], 20) if rules["action"] == "discrete" else rng.normal(0, 0.5, (20, 3))
    parent = order(draw(st.integers(1, 150)), draw(st.sampled_from(["buy", "sell"])), start=20, seconds=80)
    return random_orders(seed), parent, rules, actions


def levels_at(table, time, side):
    row = table[table["datetime"] <= time].iloc[-1]
    return {row[f"{side}_price_{level}"]: row[f"{side}_size_{level}"] for level in range(1, 11)}


@examples
@given(episodes(), st.integers(0, 15))
def test_no_observation_reads_a_later_event(episode, step):
    book, parent, rules, actions = episode
    cut = OPEN + pd.Timedelta(seconds=20 + 4 * step)
    other = random_orders(1).assign(price=lambda table: table["price"] + 0.005, size=lambda table: table["size"] * 7)
    clear = book.iloc[:1].assign(datetime=cut + pd.Timedelta(microseconds=1), action="clear")
    changed = pd.concat([book[book["datetime"] <= cut], clear, other[other["datetime"] > cut]])
    first, second = (play(env_on(table, parent, **rules), actions)[0] for table in (book, changed))
    np.testing.assert_allclose(first[: step + 1], second[: step + 1], atol=1e-6)
    assert np.abs(first).max() <= 1


@examples
@given(episodes())
def test_no_share_is_taken_twice_and_resting_fills_need_someone_to_trade_with(episode):
    book, parent, rules, actions = episode
    env = env_on(book, parent, recovery_s=None, **rules)
    play(env, actions, finish=True)
    table, fills = read_book(book), env.fills()
    side, far = (1, "ask") if parent["side"] == "buy" else (-1, "bid")
    assert fills["quantity"].sum() <= parent["amount"]
    taken = fills[~fills["passive"]]
    for fill, so_far in zip(taken.itertuples(), taken.groupby("price")["quantity"].cumsum(), strict=True):
        assert so_far <= levels_at(table, fill.datetime, far)[fill.price]
    for (time, price), at_once in fills[fills["passive"]].groupby(["datetime", "price"]):
        rows = table[table["datetime"] == time]
        traded = rows["size"][side * rows["price"] <= side * price].sum()
        offers = [
            rows[f"{far}_size_{n}"].where(side * rows[f"{far}_price_{n}"] <= side * price, 0) for n in range(1, 11)
        ]
        assert at_once["quantity"].sum() <= traded + sum(offers).sum()


@examples
@given(episodes())
def test_rewards_sum_to_the_cost_which_the_fills_explain(episode):
    book, parent, rules, actions = episode
    env = env_on(book, parent, **rules)
    observations, rewards, info = play(env, actions, finish=True)
    assert rewards.sum() == pytest.approx(-info["cost_bps"], abs=1e-6)
    if rules["band"] is not None:
        assert observations[:-1, env.observation_names.index("lag")].min() >= -rules["band"] - 1e-6
    table, fills = read_book(book), env.fills()
    touches = table.set_index("datetime")[["bid_price_1", "ask_price_1"]].replace(0, np.nan).mean(axis=1)
    mids = touches.iloc[touches.index.searchsorted(OPEN + pd.to_timedelta(range(20, 100, 4), "s"), "right") - 1]
    if info["ffr"] == 1 and mids.notna().all():
        values, side = fills["price"] * fills["quantity"], 1 if parent["side"] == "buy" else -1
        fees = (values * np.where(fills["passive"], -0.5e-4, 1.5e-4)).sum()
        cost = side * (values.sum() - parent["amount"] * mids.mean()) + fees
        assert info["cost_bps"] == pytest.approx(1e4 * cost / parent["amount"] / mids.iloc[0], abs=1e-6)
        assert info["passive"] == pytest.approx(fills["quantity"][fills["passive"]].sum() / parent["amount"])
