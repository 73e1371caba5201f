"""A plan must give the closed form where there is one, hold the cost as often as it says, and never look ahead."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import gym_exec
from gym_exec.cli import app
from gym_exec.market.bars.load import load_market
from gym_exec.market.bars.options import MarketOptions
from tests.desk.live_support import jumpy_snapshot, with_auctions
from tests.desk.support import range_holds
from tests.execution.support import DATES, EARLIER, hours_of, rough, rough_bars

ORDER = {"instrument": "A", "date": DATES[12], "side": "buy", "amount": 800}
RUN = Path(__file__).parents[1] / "released/0.1.0/ppo"
HOURS = hours_of(8)
# Even volume at one price, which leaves the volatility at its default of 2%.
FLAT = rough_bars(bars=8).assign(open=100.0, close=100.0, volume=10_000)


def test_on_even_days_cost_and_risk_have_a_closed_form():
    result = gym_exec.plan(ORDER | {"end": "09:34"}, FLAT, "twap", **EARLIER | {"bars_per_step": 1}, **HOURS)
    bars = np.array([1, 2, 3, 4, 6, 8])
    assert result.windows["minutes"].tolist() == bars.tolist()
    np.testing.assert_allclose(result.windows["cost_bps"], 0.5 * 200 * np.sqrt(800 / (10_000 * bars)))
    risks = [200 * np.sqrt((np.arange(1, count + 1) ** 2).sum() / count**2 / 8) for count in bars]
    np.testing.assert_allclose(result.windows["shortfall_std_bps"], risks)
    row = result.orders.iloc[0]
    assert row[["cost_low_bps", "cost_bps", "cost_high_bps"]].tolist() == pytest.approx([100 * 0.02**0.5] * 3)
    assert result.schedule["datetime"].tolist() == list(pd.date_range(f"{DATES[12]:%F} 09:30", periods=4, freq="min"))
    assert result.schedule["quantity"].tolist() == pytest.approx([200] * 4)


def test_under_the_propagator_a_planned_block_has_a_closed_form():
    result = gym_exec.plan(ORDER | {"end": "09:31"}, FLAT, "twap", spread_bps=4, **HOURS)
    # 800 shares are 8% of their bar and 1% of the day.
    assert result.orders["cost_bps"].item() == pytest.approx(2 + 0.1 * 200 * 0.08**0.5 + 0.5 * 200 * 2 / 3 * 0.1)


def test_an_order_that_the_cap_stops_gets_a_warning():
    with pytest.warns(
        UserWarning, match=r"unlikely to finish.*needs 40% .* at most 25% of a bar. Ending at 09:38 would do"
    ):
        result = gym_exec.plan(ORDER | {"amount": 16_000, "end": "09:34"}, FLAT, "twap", reaction_s=0, **HOURS)
    assert result.schedule["quantity"].sum() == pytest.approx(10_000)
    assert result.orders["ffr"].item() == pytest.approx(0.625)
    assert "The schedule has 10,000 of 16,000 shares" in repr(result)


def test_later_days_and_an_earlier_split_change_nothing():
    bars, order = rough_bars(days=20, empty=0), ORDER | {"limit_price": 60}
    split = bars.copy()
    split.loc[split["datetime"] < DATES[6], ["open", "close", "volume"]] *= [4, 4, 0.25]
    table = pd.DataFrame({"instrument": ["A", "B"], "date": DATES[6], "ratio": 4})
    first, *others = (
        gym_exec.plan(order, given, **hours_of(24), lot_size=None, **more)
        for given, more in ((bars[bars["datetime"] < DATES[12]], {}), (bars, {}), (split, {"stock_splits": table}))
    )
    for other in others:
        pd.testing.assert_frame_equal(first.orders, other.orders, rtol=1e-4)
        pd.testing.assert_frame_equal(first.schedule, other.schedule, rtol=1e-3)


def test_a_snapshot_brings_its_settings_and_the_plan_can_be_followed_live():
    arguments = with_auctions() | {"auction": "separate", "lot_size": 10, "observations": ["volume"]}
    snapshot, bars = jumpy_snapshot(**arguments), arguments["bars"]
    orders = pd.DataFrame([ORDER | {"order_id": "day"}, ORDER | {"order_id": "moc", "on_close": True}])
    result = gym_exec.plan(orders, bars, snapshot, bar_label="start")
    schedule = result.schedule.set_index("order_id")
    assert (schedule["quantity"] % 10 == 0).all()
    assert schedule.loc["day", "quantity"].sum() == 800
    assert schedule.loc["moc", ["quantity", "is_auction"]].tolist() == [800, True]
    live = gym_exec.LiveExecution(snapshot, bars, ORDER | {"order_id": "day"}, plan=result, bar_label="start")
    while not live.done:
        live.update(None, 0)
    assert live.progress.lag == 1
    with pytest.raises(gym_exec.GymExecError, match="trained with bars_per_step=5, not 1"):
        gym_exec.plan(orders, bars, snapshot, bar_label="start", bars_per_step=1)


def constant_impact(bars):
    return np.full(len(bars["close"]), 0.02)


def test_a_function_that_is_passed_again_keeps_its_exponent_and_another_model_drops_it():
    rules = {"impact": constant_impact, "impact_exponent": 0.7}
    snapshot = jumpy_snapshot(bars=FLAT, bars_per_step=4, **HOURS, **rules)

    def cost(**given):
        return gym_exec.plan(ORDER, FLAT, snapshot, bar_label="start", **given).orders["cost_bps"].item()

    assert cost(impact=constant_impact) == cost(**rules) != cost(**rules | {"impact_exponent": 0.5})
    assert cost(impact="sqrt") == cost(impact="power", impact_exponent=0.5)


def test_a_damaged_row_of_a_large_store_is_refused_before_it_is_used(tmp_path, monkeypatch):
    monkeypatch.setattr("gym_exec.market.store.CHECKED_AT_ONCE_BYTES", 0)
    FLAT.to_parquet(tmp_path / "bars.parquet")
    hints = [f"--set={name}={value}" for name, value in HOURS.items()]
    CliRunner().invoke(app, ["data", "build", str(tmp_path / "bars.parquet"), "--out", str(tmp_path / "store"), *hints])
    manifest = json.loads((tmp_path / "store/bar-store.json").read_text())
    volumes = tmp_path / "store" / manifest["columns"]["volume"]["file"]
    snapshot = jumpy_snapshot(bars=FLAT, bars_per_step=4, **HOURS)
    damaged = bytearray(volumes.read_bytes())
    damaged[-3] ^= 1  # of B, which only the pooled forecast reads
    volumes.write_bytes(damaged)
    with pytest.raises(gym_exec.GymExecError, match="damaged"):
        gym_exec.LiveExecution(snapshot, tmp_path / "store", ORDER)


@pytest.mark.filterwarnings("ignore:The order")
def test_the_range_holds_the_cost_of_days_that_it_has_not_seen():
    market = load_market(rough(days=40, instruments="ABCDEF")["bars"], MarketOptions.from_kwargs(**hours_of(24)))
    assert 0.7 < range_holds(market, [DATES[20], DATES[39]], 40, bars_per_step=5)["within"] < 0.9


@pytest.mark.parametrize(
    ("order", "more", "message"),
    [
        (ORDER | {"instrument": "AA"}, {}, "Did you mean 'A'"),
        (ORDER | {"date": DATES[1]}, {}, "at least two days"),
        (ORDER | {"date": "2021-03-20"}, {"calendar": "XNYS"}, "is shut"),
        (ORDER, {"policy": "vwop"}, "Did you mean 'vwap'"),
        (ORDER, {"split": "test"}, "no use here"),
    ],
)
def test_what_cannot_be_planned_is_refused(order, more, message):
    with pytest.raises(gym_exec.GymExecError, match=message):
        gym_exec.plan(order, FLAT, **HOURS, **more)


def test_the_command_takes_a_run_and_writes_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rough_bars().replace({"instrument": {"A": "<i>A"}}).to_csv("bars.csv", index=False)
    pd.DataFrame([ORDER | {"instrument": "<i>A", "order_id": "=A1"}]).to_csv("orders.csv", index=False)
    command = "plan orders.csv --bars bars.csv --out plan --set hours=09:30-09:54 --set bar_label=start --policy"
    result = CliRunner().invoke(app, [*command.split(), str(RUN)])
    assert result.exit_code == 0, result.exception
    row, page = pd.read_csv("plan/orders.csv").iloc[0], (tmp_path / "plan/report.html").read_text("utf-8")
    assert (row["order_id"], row["policy"]) == ("'=A1", "agent")
    assert row["cost_low_bps"] < row["cost_bps"] < row["cost_high_bps"]
    assert pd.read_csv("plan/schedule.csv")["quantity"].sum() == pytest.approx(800)
    assert "&lt;i&gt;A" in page
    order, hours = ORDER | {"instrument": "<i>A"}, hours_of(24)
    live = gym_exec.LiveExecution(RUN / "snapshots", "bars.csv", order, plan="plan", **hours)
    live.update(None, 0)
    assert live.progress.planned == pytest.approx(pd.read_csv("plan/schedule.csv")["quantity"][0])
