"""One entry for each vendor: how its files are known, and what they settle without saying so."""

import re
from pathlib import Path

import numpy as np

from gym_exec._arrays import Records
from gym_exec.market.book import records as kinds
from gym_exec.market.hours import nearest_weekdays
from gym_exec.market.read.dates import DAY_US, SECOND_US, plain_days
from gym_exec.market.read.files import stem, without_qlib_extras
from gym_exec.market.read.rows import Rows
from gym_exec.market.read.stamps import Stamps
from gym_exec.market.vendors.databento import DATABENTO
from gym_exec.market.vendors.entry import SUMMED_TRADES, Layout, Look, Vendor
from gym_exec.market.vendors.lean import LEAN

# LOBSTER: lobsterdata.com/info/DataStructure.php, and its help pages on hidden orders.
_LOBSTER_NAME = re.compile(
    r"(?i)(?:(?P<instrument>.+?)_\d{4}-\d\d-\d\d)?.*?(?P<kind>message|orderbook)(_\d+)?( \(\d+\))?"
)
_LOBSTER_TYPES = (kinds.ADD, kinds.CANCEL, kinds.DELETE, kinds.FILL, kinds.TRADE, kinds.CROSS, kinds.HALT)
_HIDDEN_SIDES_END_US = (plain_days("2014-07-14") or 0) * DAY_US  # since then Nasdaq calls every hidden order a buy


def _lobster(look: Look) -> Layout | None:
    match, width = _LOBSTER_NAME.fullmatch(stem(look.path.rpartition("/")[2])), len(look.table.names)
    if match is None or look.has_header:
        return None
    if match["kind"].lower() == "message" and width in (6, 7):
        columns = "clock action order_id size price side"
    elif width % 4 == 0:
        columns = " ".join(f"ask_price_{n} ask_size_{n} bid_price_{n} bid_size_{n}" for n in range(1, width // 4 + 1))
    else:
        return None
    layout = Layout("ticks", match["kind"].lower(), look.in_order(columns), match["instrument"], "America/New_York")
    return layout._replace(price_scale=10_000, clock_us=SECOND_US)


def _amend_lobster(rows: Rows, records: Records, stamps: Stamps) -> None:
    if records.dtype != kinds.MESSAGE:
        return
    is_hidden = records["action"] == kinds.TRADE  # it names the resting side, and not the taker's
    records["side"][is_hidden] *= np.where(stamps.us[is_hidden] < _HIDDEN_SIDES_END_US, -1, 0).astype(np.int8)
    # A halt's price is -1 when it begins, 0 when only quotes are taken again, and 1 when it ends.
    records["action"][(records["action"] == kinds.HALT) & (records["price"] > 0)] = kinds.RESUME


LOBSTER = Vendor(
    "LOBSTER",
    _lobster,
    amend=_amend_lobster,
    actions={str(number): action for number, action in enumerate(_LOBSTER_TYPES, 1)},
    no_price=9_999_999_999,
    misses_cancels=True,
)

# Binance: the README of binance-public-data. Files of futures have a header, and those of spot markets have none.
_BINANCE_NAME = re.compile(r"/(?P<instrument>[A-Z\d_]+)-(?P<schema>\w+)-\d{4}-\d\d(-\d\d)?( \(\d+\))?\.[^/]+$")
_BINANCE_OTHERS = ("bookDepth", "metrics", "fundingRate", "liquidationSnapshot", "BVOLIndex", "EOHSummary")
_BINANCE_TICKS = {
    "trades": (r"([\d.]+,){4}\d{13,16},.*", "- price size - datetime buyer_rests"),
    "aggTrades": (r"([-\d.]+,){5}\d{13,16},.*", "- price size - - datetime buyer_rests"),
    "bookTicker": (r"([\d.]+,){6}\d+", "- bid_price_1 bid_size_1 ask_price_1 ask_size_1 datetime"),
}


def _binance(look: Look) -> Layout | None:
    if (match := _BINANCE_NAME.search(look.path)) is None:
        return None
    schema = match["schema"]
    if of_an_index := re.search(r"/((markPrice|indexPrice|premiumIndex)Klines)/", look.path):  # named as bars are
        return Layout("other", of_an_index[1])
    if schema in _BINANCE_OTHERS:
        return Layout("other", schema)
    layout = Layout(schema=schema, instrument=match["instrument"], timezone="UTC")
    if schema in _BINANCE_TICKS and (look.has_header or look.has_shape(_BINANCE_TICKS[schema][0])):
        known = {} if look.has_header else look.in_order(_BINANCE_TICKS[schema][1])
        rank = SUMMED_TRADES if schema == "aggTrades" else None
        return layout._replace(holds="ticks", columns=known, trade_rank=rank)
    if not look.has_shape(r"\d{13,16}(,[\d.]+){11}|open_time,open,high,low,close,volume,close_time,.*"):
        return None
    is_coin_margined = re.search(r"USD_(PERP|\d{6})$", match["instrument"])  # its eighth column is in coins
    columns = "datetime open high low close volume" + ("" if is_coin_margined else " - turnover")
    return layout._replace(schema="klines", columns=look.in_order(columns), bar_label="start")


# Tardis: docs.tardis.dev/downloadable-csv-files.
_TARDIS_OTHERS = {"fundingrate": "derivative_ticker", "strikeprice": "options_chain"}


def _tardis(look: Look) -> Layout | None:
    if not look.has("localtimestamp") or look.has("close"):
        return None
    if other := next((schema for name, schema in _TARDIS_OTHERS.items() if look.has(name)), None):
        return Layout("other", other)
    if re.search(r"_liquidations_[^/]*$|/liquidations/", look.path):  # trades again, and in the same columns
        return Layout("other", "liquidations")
    is_as_published = look.has("exchange timestamp")
    return Layout("ticks", columns=look.named(venue="exchange", received="localtimestamp") if is_as_published else {})


# CTP: CThostFtdcDepthMarketDataField, under its own names or those of its comments.
_CTP_COLUMNS = {
    "date": "tradingday 交易日",
    "time": "updatetime 最后修改时间",
    "millisecond": "updatemillisec 最后修改毫秒",
    "price": "lastprice 最新价",
    "total": "volume 数量",
    "action_day": "actionday 业务日期",
}
_NIGHT_BEGINS_US, _NIGHT_ENDS_US = 18 * 3600 * SECOND_US, 6 * 3600 * SECOND_US
_OF_ZHENGZHOU = r"[A-Za-z]{2}\d{3}(\D.*)?"  # its contracts alone have three digits


def _ctp(look: Look) -> Layout | None:
    columns = look.named(**_CTP_COLUMNS)
    if not columns.keys() >= {"date", "time", "price", "total"}:
        return None
    return Layout("ticks", "depth", columns | {"session": columns["date"]}, timezone="Asia/Shanghai")


def _amend_ctp(rows: Rows, records: Records, stamps: Stamps) -> None:
    """A night's TradingDay is the next day of trading, except in Zhengzhou. In Dalian its ActionDay is that too."""
    days, clock = np.divmod(np.where(stamps.bad, 0, stamps.us), DAY_US)
    # There is no night before a holiday, so each began on the weekday before.
    evenings = nearest_weekdays(days - 1, "backward")
    dates = np.select([clock >= _NIGHT_BEGINS_US, clock < _NIGHT_ENDS_US], [evenings, evenings + 1], days)
    if "instrument" in rows:
        dates = np.where(rows.matches("instrument", _OF_ZHENGZHOU), days, dates)
    if "action_day" in rows:
        told = rows.read_stamps("action_day")
        is_night = (clock >= _NIGHT_BEGINS_US) | (clock < _NIGHT_ENDS_US)
        dates = np.where(is_night & ~told.bad & (told.us // DAY_US < days), told.us // DAY_US, dates)
    stamps.us = dates * DAY_US + clock


def _of_bars(name: str, path: str, shape: str, timezone: str | None = None, bar_label: str | None = None) -> Vendor:
    """A vendor that is known by a file's path and shape together. The path's groups may give the instrument."""

    def layout(look: Look) -> Layout | None:
        match = re.search(path, look.path) if look.path else None
        if match is None or not look.has_shape(shape):
            return None
        instrument = next(filter(None, match.groups()), None)
        if instrument and instrument.islower():
            instrument = instrument.upper()
        return Layout(instrument=instrument, timezone=timezone, bar_label=bar_label)

    return Vendor(name, layout)


def _yfinance(look: Look) -> Layout | None:
    table = look.table
    is_known = table.tickers and table.names[0] in ("Datetime", "Date") and {"Close", "Volume"} <= set(table.names)
    return Layout(bar_label="start") if look.path and is_known else None


def _qlib(look: Look) -> Layout | None:
    return Layout() if look.path.endswith(".pkl.backtest") and "$close0" in look.table.names else None


def _qlib_bar_files(files: list[Path]) -> list[Path]:
    return without_qlib_extras([path for path in files if not path.name.endswith(".pkl.target")])


_NUMBERS = r"(,[\d.]+){5}"

# The first that knows a file holds.
VENDORS = (
    Vendor("yfinance", _yfinance),
    LEAN,
    LOBSTER,
    _of_bars("TDX", r"(?i)\.lc[15]$", ".*", "Asia/Shanghai", "end"),
    Vendor("Binance", _binance, row_order="any"),
    _of_bars("HistData", r"/DAT_[A-Z]+_([A-Z\d]+)_M1_\d+\.[^/]+$", r"\d{4}.*" + _NUMBERS),
    _of_bars(
        "NinjaTrader",
        r"/([^/]+)\.Last\.txt$|/nt-([^/-]+)-minute[^/]*$|(?i:ninja ?trader)(?!.*(?:\.Last\.txt$|/nt-[^/-]+-minute))",
        r"\d{8} \d{6}" + _NUMBERS,
        "UTC",
        "end",
    ),
    _of_bars(
        "Alpha Vantage",
        r"/(?:extended_)?intraday_\d+min_([A-Z\d-]+)(?:_[^/]*| \(\d+\))?\.csv[^/]*$",
        r"time(stamp)?,open,high,low,close,volume",
        timezone="America/New_York",
    ),
    _of_bars("TradingView", r"/[A-Z\d_]+_([^/_,]+), \d*[SDW]?[^/]*$", r"time,open,high,low,close.*", None, "start"),
    _of_bars("MetaTrader", r"/([^/]+?)_(?:[MH]\d+|Daily)[^/]*$", r"<date>,.*<tickvol>.*", None, "start"),
    _of_bars("Stooq", r"\.txt", r"<ticker>,<per>,<date>,<time>,.*"),
    _of_bars("JoinQuant", r"/\d{6}\.XSH[GE][^/]*$", r".*,open,close,high,low,vol.*", "Asia/Shanghai", "end"),
    _of_bars("Polygon", r"(?i)polygon|aggs", r".*(window_start|vwap),.*transactions.*", bar_label="start"),
    DATABENTO,
    Vendor("Tardis", _tardis, row_order="feed", starts_with_a_snapshot=True),
    Vendor("CTP", _ctp, amend=_amend_ctp),
    Vendor("Qlib", _qlib, _qlib_bar_files),
)
