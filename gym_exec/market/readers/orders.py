"""Order tables."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from gym_exec.market.readers.bars import load
from gym_exec.market.readers.hints import ReadHints


def parse_order(order: Mapping[str, Any], where: str = "the order") -> dict[str, Any]:
    def seconds(value: Any) -> float:
        if pd.isna(value):
            return float("nan")
        stamp = pd.Timestamp(str(value))
        return (stamp - stamp.normalize()).total_seconds()

    return {
        "instrument": str(order["instrument"]),
        "date": pd.Timestamp(order["date"]).normalize().as_unit("us"),
        "side": {"buy": 1, "sell": -1, "1": 1, "-1": -1}[str(order["side"]).lower()],
        "amount": float(order["amount"]),
        "start": seconds(order.get("start")),
        "end": seconds(order.get("end")),
        "split": order.get("split", ""),
        "where": where,
    }


def read_orders(source: Any, hints: ReadHints) -> pd.DataFrame:
    raw = load(Path(source)) if isinstance(source, str | Path) else pd.DataFrame(source)
    rows: list[Any] = raw.to_dict("records")
    return pd.DataFrame([parse_order(row, f"row {i}") for i, row in enumerate(rows) if row["amount"] != 0])
