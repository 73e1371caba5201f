"""An order's optional terms: its limit price, its cap on participation, its type and its id."""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from gym_exec._arrays import Floats
from gym_exec.market.read.names import normalised
from gym_exec.market.read.rows import Rows, TableReader
from gym_exec.market.read.small_tables import ORDER_TYPE, Columns, squeezed
from gym_exec.market.read.table import Mask

NO_TERMS = {"limit_price": math.nan, "max_participation": math.nan, "on_close": False, "order_id": ""}

_TYPE_COLUMNS = ("ordertype", "type", "tif", "timeinforce")
_ON_CLOSE = r"(?:on|at|atthe)close|(?:^|buy|sell|short|cover)[ml]oc|^(?:cls|close|atc)$"
_LIMITED = r"limit|lmt|loc$|^loc|限价"
_FIX_TYPES = {"1": "market", "2": "limit", "5": "moc", "b": "loc"}
_YES_OR_NO = dict.fromkeys(("true", "yes", "y", "1"), True) | dict.fromkeys(("false", "no", "n", "0", ""), False)
_PERCENT = re.compile(r"%|pct|percent", re.IGNORECASE)


def plain_terms(given: Mapping[str, Any]) -> dict[str, Any] | None:
    """One order's terms, if they have our names and plain values."""
    for key, value in given.items():
        most = {"limit_price": math.inf, "max_participation": 1}.get(key)
        is_number = most is not None and type(value) in (int, float) and 0 < value <= most and value < math.inf
        if not (is_number or (key == "order_id" and isinstance(value, str) and value.isalnum())):
            return None
    return {key: value if key == "order_id" else float(value) for key, value in given.items()}


def find_order_types(reader: TableReader) -> None:
    """Take up the columns that may say "limit" or "on close". Qlib's ``order_type`` is the side, and is taken."""
    for position, name in enumerate(reader.table.names):
        if normalised(name) in _TYPE_COLUMNS and position not in reader.columns.values():
            reader.columns[f"order_type {position}"] = position


def read_terms(reader: TableReader, rows: Rows, remarks: dict[str, None]) -> Columns:
    """The columns of ``NO_TERMS``. Order types that we do not play are added to ``remarks``."""
    terms: Columns = dict(NO_TERMS)
    if "limit_price" in rows:
        terms["limit_price"] = _limit_prices(rows)
    if "max_participation" in rows:
        terms["max_participation"] = _shares(rows, reader.table.names[reader.columns["max_participation"]], remarks)
    if "order_id" in rows:
        terms["order_id"] = rows.words("order_id")
    terms["on_close"], is_limited = _types(reader, rows, remarks)
    if (is_limited & np.isnan(terms["limit_price"])).any():
        remarks["limit orders that have no limit_price are played without a limit."] = None
    return terms


def _limit_prices(rows: Rows) -> Floats:
    """Blotters write 0 or "MKT" where an order has no limit."""
    prices = rows.number("limit_price", without=r"(?i)^\s*(mkt|market|moc|市价)\s*$")
    rows.refuse(prices < 0, "limit_price", "is negative")
    return np.where(prices > 0, prices, np.nan)


def _shares(rows: Rows, label: str, remarks: dict[str, None]) -> Floats:
    """0.1, "10%", or 10 under a header that says per cent."""
    ours = "max_participation"
    is_percent = np.array([text.endswith("%") for text in rows.words(ours)], bool)
    values = rows.number(ours, without=r"\s*%\s*$")
    if _PERCENT.search(label) and (bare := values[~is_percent & (values > 0)]).size:
        if bare.max() >= 1:
            is_percent[:] = True
        else:
            remark = f"{label!r} has only values under 1, so 0.1 was read as 10%. To be exact, write 10% or 0.1%."
            remarks[remark] = None
    shares: Floats = np.where(is_percent, values / 100, values)
    rows.refuse((shares <= 0) | (shares > 1), ours, "is not a share above 0 and at most 1 (write 0.1 or 10%)")
    return shares


def _types(reader: TableReader, rows: Rows, remarks: dict[str, None]) -> tuple[Mask, Mask]:
    """Which orders are for the close, and which are limit orders. The side may say so too, as in ``Buy MOC``."""
    on_close, is_limited = np.zeros((2, len(rows)), bool)
    for ours in [ours for ours in reader.columns if ours == "side" or ours.startswith("order_type")]:
        label = reader.table.label(reader.columns[ours])
        codes, parsed = rows.labels(ours, squeezed, "")
        words = [word or "" for word in parsed]
        if normalised(label) == "ordtype":
            words = [_FIX_TYPES.get(word, word) for word in words]
        on_close |= np.array([bool(re.search(_ON_CLOSE, word)) for word in words])[codes]
        is_limited |= np.array([bool(re.search(_LIMITED, word)) for word in words])[codes]
        for word in words:
            is_played = re.fullmatch(f"{ORDER_TYPE}|day|", word) or re.search(_ON_CLOSE, word)
            if re.search("stop|stp|onopen|[ml]oo", word) if ours == "side" else not is_played:
                remarks[f"{word!r:.40} in {label!r} is not applied, so such orders are worked like any other."] = None
    if "on_close" in rows:
        codes, flags = rows.labels("on_close", lambda text: _YES_OR_NO.get(squeezed(text)), "is not true or false")
        on_close |= np.array(flags, bool)[codes]
    return on_close, is_limited
