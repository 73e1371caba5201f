"""An analysis of fills must match a hand calculation, and name whatever it could not use."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import gym_exec
from gym_exec.cli import app
from tests.desk.live_support import with_auctions
from tests.execution.support import DATES, EARLIER, hours_of, one_day, one_days_bars, rough

SLIPPAGES = ["slippage_arrival_bps", "slippage_vwap_bps", "slippage_close_bps"]
CLOSES, VOLUMES, OPENS = [100, 102, 101, 104], [1000, 3000, 1000, 5000], [99, 100, 102, 101]
TABLE = one_days_bars(CLOSES, VOLUMES, open=OPENS)
BARS = EARLIER | {"bars": one_day(CLOSES, VOLUMES, open=OPENS)["bars"], "baselines": ["twap"], "bars_per_step": 1}


def fills_of(*rows):
    table = pd.DataFrame(rows, columns=["order_id", "datetime", "side", "quantity", "price", "broker"])
    return table.assign(instrument="A", datetime="2021-03-01 " + table["datetime"])


FILLS = fills_of(
    ("a", "09:31:10", "buy", 30, 101.0, "North"),
    ("a", "09:32:50", "buy", 10, 102.0, "South"),
    ("b", "09:30:05", "sell", 10, 99.5, "North"),
)


def desks(result):
    return result.orders[result.orders["policy"] == "desk"].set_index("order_id")


def bps(price, benchmarks, side=1):
    return [1e4 * side * (price / benchmark - 1) for benchmark in benchmarks]


def test_slippage_and_modelled_cost_match_a_hand_calculation():
    result = gym_exec.analyze(FILLS, **BARS)
    rows, bought, sold = desks(result), bps(101.25, [100, 101.75, 104]), bps(99.5, [99, 100, 104], -1)
    assert rows.loc["a", SLIPPAGES].tolist() == pytest.approx(bought)
    assert rows.loc["b", SLIPPAGES].tolist() == pytest.approx(sold)
    # Each fill is 1% of its bar, which costs 10 bps at a volatility of 2%.
    assert rows.loc["a", "cost_bps"] == pytest.approx(10 * (30 * 102 + 10 * 101) / (40 * 100))
    assert result.orders.groupby("policy")["prices"].first().to_dict() == {"desk": "measured", "twap": "modelled"}
    assert rows["broker"].to_dict() == {"a": "several", "b": "North"}

    groups = result.slippage.set_index(["by", "group"])
    assert groups.loc[("all", "all"), SLIPPAGES].tolist() == pytest.approx(np.mean([bought, sold], axis=0))
    weighted = np.average([bought[0], sold[0]], weights=[4000, 990])
    assert groups.loc[("all", "all"), "weighted_slippage_arrival_bps"] == pytest.approx(weighted)
    assert groups.loc[("broker", "South"), SLIPPAGES].tolist() == pytest.approx(bps(102, [100, 101.75, 104]))


@pytest.mark.parametrize("ids", [{"order_id": ["a", "c"]}, {}], ids=["by id", "by window"])
def test_a_blotter_brings_the_true_arrival_the_unfilled_part_and_its_own_columns(ids):
    orders = pd.DataFrame({"instrument": "A", "date": DATES[0], "side": "buy", "amount": 80, "Trader": ["x", "y"]})
    orders = orders.assign(start=["09:30", "09:33"], **ids)
    result = gym_exec.analyze(FILLS[:2] if not ids else FILLS, orders=orders, by="trader", **BARS)
    row, other = desks(result).iloc[0], desks(result).iloc[1]
    assert row[SLIPPAGES].tolist() == pytest.approx(bps(101.25, [99, 102.7, 104]))
    assert (row.name, row["ffr"], row["trader"], other["ffr"]) == ("a", 0.5, "x", 0)
    assert row["unfilled_bps"] == pytest.approx(0.5 * 200 * 104 / 99)
    assert "charged as unfilled: 1 of 2" in " ".join(result.notes)
    assert ("1 fill of no given order was left out" in " ".join(result.notes)) == bool(ids)


def test_intervals_count_dates():
    arguments = rough(empty=0)
    bars = arguments["bars"][arguments["bars"]["datetime"].dt.strftime("%H:%M") == "09:35"]
    paid = np.tile([10, 30, 50, 30], 6)  # the two instruments alike on each of twelve dates
    fills = bars.assign(side="buy", quantity=1, price=bars["open"] * (1 + paid / 1e4))
    fills = fills[["instrument", "datetime", "side", "quantity", "price"]]
    row = gym_exec.analyze(fills, arguments["bars"], baselines="twap", **hours_of(24)).slippage.iloc[0]
    margin = 2.200985 * np.std(paid[:12], ddof=1) / np.sqrt(12)
    assert row[["slippage_arrival_low", "slippage_arrival_high"]].tolist() == pytest.approx([30 - margin, 30 + margin])


def test_faulty_fills_are_counted_and_named():
    good = pd.concat([FILLS] * 8, ignore_index=True)
    faulty = fills_of(
        ("a", "09:31:00", "buy", 5, 10100.0, ""),
        ("a", "14:31:00", "buy", 5, 101.0, ""),
        ("c", "09:31:00", "buy", 5, 110, ""),
    )
    result = gym_exec.analyze(pd.concat([good, faulty, good[:2].assign(instrument="Z")], ignore_index=True), **BARS)
    for words in (
        "2 fills on days without bars were left out",
        "1 fill outside the hours was left out: row 25 (A, 2021-03-01 14:31:00)",
        "1 fill over 20% from the bar's price was left out",
        "1 fill far from the bar's range was kept",
        "wrong time zone",
    ):
        assert words in repr(result)
    assert desks(result).loc["a", "avg_price"] == 101.25
    with pytest.raises(gym_exec.GymExecError, match="Did you mean 'broker'"):
        gym_exec.analyze(FILLS, by="brokr", **BARS)


def test_a_fill_in_a_break_goes_to_the_nearer_session():
    afternoon = TABLE["datetime"] + pd.to_timedelta([0, 0, 60, 60], "m")
    arguments = BARS | {
        "bars": TABLE.assign(datetime=afternoon),
        "hours": "09:30-09:32,10:32-10:34",
        "bar_label": "start",
    }
    fills = fills_of(("a", "09:32:20", "buy", 10, 102.0, ""), ("b", "10:31:40", "buy", 10, 102.0, ""))
    slippages = desks(gym_exec.analyze(fills, **arguments))["slippage_arrival_bps"]
    assert slippages.to_dict() == pytest.approx({"a": 200, "b": 0})


def test_fills_without_prices_are_only_modelled():
    result = gym_exec.analyze(FILLS.drop(columns=["price", "order_id"]), **BARS)
    assert desks(result)[SLIPPAGES].isna().all(axis=None)
    assert list(desks(result).index) == ["A 2021-03-01 sell", "A 2021-03-01 buy"]
    assert "MEASURED" not in repr(result)


def test_a_fill_in_an_empty_bar_is_not_free():
    bars = one_day(CLOSES, [1000, 0, 1000, 5000], open=OPENS)["bars"]
    fills = fills_of(("a", "09:31:00", "buy", 30, 100.0, ""), ("a", "09:32:00", "buy", 10, 101.0, ""))
    assert desks(gym_exec.analyze(fills, **BARS | {"bars": bars}))["cost_bps"].item() == pytest.approx(20 * 101 / 100)


@pytest.mark.parametrize("rules", [{}, {"auction": "separate", "impact": "transient", "spread_bps": 5}])
def test_evaluate_prices_a_table_of_fills_as_the_policy_that_made_them(rules):
    arguments = with_auctions() | rules
    made = gym_exec.evaluate(["almgren_chriss"], **arguments)
    fills = pd.concat(
        made.fills(row).assign(instrument=order["instrument"], side=order["side"])
        for row, order in made.orders.iterrows()
    )
    result = gym_exec.evaluate({"desk": fills, "twap": "twap"}, **arguments)
    costs = result.orders.query("policy == 'desk'")["cost_bps"]
    np.testing.assert_allclose(costs, made.orders["cost_bps"], rtol=1e-5)
    with pytest.raises(gym_exec.GymExecError, match="own orders as orders="):
        gym_exec.evaluate({"desk": fills[:30], "twap": "twap"}, **arguments)


def test_the_command_writes_a_folder_in_which_users_text_stays_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "<b>$x$"
    TABLE.assign(instrument=name).to_csv("bars.csv", index=False)
    fills = FILLS.assign(instrument=name, order_id=["=1+1", "=1+1", "007"], **{"=who": "<script>alert(1)</script>"})
    fills.to_csv("fills.csv", index=False)
    command = "analyze fills.csv --bars bars.csv --out out --set hours=09:30-09:34 --set bar_label=start"
    result = CliRunner().invoke(app, command)
    assert result.output.index("MEASURED") < result.output.index("MODELLED"), result.exception
    orders, page = pd.read_csv("out/orders.csv", dtype=str), (tmp_path / "out/report.html").read_text("utf-8")
    assert set(orders["order_id"]) == {"'=1+1", "007"}
    assert "'=who" in orders
    assert {"desk", "best_rule", "hindsight"} < set(orders["policy"])
    assert "&lt;script&gt;" in page
    assert "<script>" not in page
    assert page.rindex("<h2>Measured") < page.index("<h2>Modelled")
    assert "not an empty folder" in str(CliRunner().invoke(app, command).exception)
