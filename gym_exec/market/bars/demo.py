"""The example tables that ``gym-exec data demo`` writes."""

import numpy as np
import pandas as pd

from gym_exec.market.bars.market import Market
from gym_exec.market.bars.synthetic import as_rows, synthetic_market
from gym_exec.market.orders.on_bars import DRAWN_SIZES, draw_orders
from gym_exec.market.orders.record import order_table

_INSTRUMENTS, _DAYS = 3, 21
_BARS_PER_FILL, _HALF_SPREAD, _IMPACT = 2, 1e-4, 0.1
_HOLIDAY = pd.Timestamp("2024-01-15")


def demo_tables() -> dict[str, pd.DataFrame]:
    """A corner of the synthetic market, on days when New York traded, so that ``calendar="XNYS"`` fits it too."""
    market = synthetic_market("synthetic")
    bars = as_rows(market, _INSTRUMENTS, _DAYS)
    bars = bars[bars["datetime"].dt.normalize() != _HOLIDAY].astype({"volume": int})
    orders = order_table(market, draw_orders(market, DRAWN_SIZES))
    orders = orders[
        orders["instrument"].isin(bars["instrument"]) & orders["date"].isin(bars["datetime"].dt.normalize())
    ]
    orders = orders.assign(amount=orders["amount"].round(-2).astype(int))
    return {"bars": bars, "orders": orders, "fills": _fills(market, orders)}


def _fills(market: Market, orders: pd.DataFrame) -> pd.DataFrame:
    """The orders as two made-up brokers worked them, every other minute: one evenly, and one along with the volume."""
    rows = market.find_rows(orders["instrument"], orders["date"].to_numpy("datetime64[D]").astype(np.int64))
    parts: list[pd.DataFrame] = []
    for number, (row, order) in enumerate(zip(rows.tolist(), orders.to_dict("records"), strict=True), 1):
        volume, is_even = market.columns["volume"][row], number % 2 == 1
        bars = np.flatnonzero(volume)[::_BARS_PER_FILL]
        progress = np.cumsum(np.ones(len(bars)) if is_even else volume[bars])
        quantity = np.diff(np.round(order["amount"] * progress / progress[-1]), prepend=0).astype(int)
        cost = _HALF_SPREAD + _IMPACT * market.days["volatility"][row] * np.sqrt(quantity / volume[bars])
        price = market.columns["close"][row, bars] * (1 + (cost if order["side"] == "buy" else -cost))
        columns = {
            "order_id": f"D{number:03}",
            "instrument": order["instrument"],
            "datetime": market.stamps(row)[bars] + np.timedelta64(30, "s"),
            "side": order["side"],
            "quantity": quantity,
            "price": price.round(4),
            "broker": "Even" if is_even else "Follower",
        }
        parts.append(pd.DataFrame(columns)[quantity > 0])
    return pd.concat(parts, ignore_index=True)
