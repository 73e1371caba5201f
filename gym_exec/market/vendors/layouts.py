"""Vendors' layouts, known by a file's path and shape together, and what each settles that the file does not say."""

import dataclasses
import functools
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from gym_exec.market.read.files import stem, without_qlib_extras
from gym_exec.market.read.table import Table

_OHLCV = ("open", "high", "low", "close", "volume")


@dataclasses.dataclass(frozen=True)
class Vendor:
    name: str
    path: str
    """Searched for in the path. The groups ``instrument`` and ``contract`` (a future's expiry) give the name."""
    shape: str
    """Must match the header in lower case or, if there is none, the first row; cells are joined by commas."""
    columns: tuple[str, ...] = ()
    """Our name for each column of a file with no header."""
    timezone: str | None = None
    bar_label: str | None = None
    price_scale: float | None = 1
    """None where whole-number prices are scaled in some of the vendor's files and not in others."""
    clock_is_ms: bool = False
    has_trades: bool = False


_NUMBERS = r"(,[\d.]+){5}"
_LEAN_DAY = r"/(minute|second)/(?P<instrument>[^/]+)/\d{8}_KIND\.zip/"
_LEAN_HOUR = r"/(hour|daily)/(?P<instrument>[^/_]+)(_trade)?\.zip/"
_LEAN_MEMBER = r"/\d{8}_(?P<instrument>[^/_]+)_(minute|second)_KIND\.csv$"
_LEAN_CONTRACT = r"/\d{8}_(?P<instrument>[^/_]+)_(minute|second)_KIND(?P<contract>_\d{6,8})\.csv$"
_LEAN_TICKS = r"/tick/(?P<instrument>[^/]+)/\d{8}_trade\.zip/"
_LEAN_MARKETS: Mapping[str, tuple[str, float]] = {
    "/equity/usa": ("America/New_York", 10_000),
    "/equity/india": ("Asia/Kolkata", 10_000),
    "/crypto/[^/]+": ("UTC", 1),
}
# A quote bar has an open, high, low, close and size for each side, and a side may be empty.
_LEAN_KINDS = {
    "trade": (r"\d{1,8}" + _NUMBERS, ("time", *_OHLCV)),
    "quote": (r"\d{1,8}(,[\d.]*){10}", ("time", "", "", "", "bid", "", "", "", "", "ask")),
}
_BINANCE = r"/(?P<instrument>[A-Z\d_]+)-\d+[smhd]-\d{4}-\d\d(-\d\d)?\.[^/]+$"
_BINANCE_TRADES = r"/(?P<instrument>[A-Z\d_]+)-(aggT|t)rades-\d{4}-\d\d(-\d\d)?\.[^/]+$"
_NINJATRADER = r"\d{8} \d{6}" + _NUMBERS


def _lean() -> Iterator[Vendor]:
    lean = functools.partial(Vendor, "QuantConnect Lean", bar_label="start", clock_is_ms=True)
    by_day: list[tuple[str, str | None, float | None]] = []
    for market, (zone, scale) in _LEAN_MARKETS.items():
        by_day += [(market + path, zone, scale) for path in (_LEAN_DAY, "/(minute|second)/[^/]+" + _LEAN_MEMBER)]
        hourly = r"\d{8} \d\d:\d\d" + _NUMBERS, ("datetime", *_OHLCV)
        yield lean(market + _LEAN_HOUR, *hourly, zone, price_scale=scale, clock_is_ms=False)
        ticks = r"[\d.]+,[\d.]+,[\d.]+(,.*)?", ("time", "close", "volume")
        yield lean(market + _LEAN_TICKS, *ticks, zone, price_scale=scale, has_trades=True)
    by_day += [("/future/(cme|cbot|comex|nymex)/.*" + _LEAN_CONTRACT, "UTC", 1), (_LEAN_CONTRACT, None, 1)]
    for path, timezone, price_scale in [*by_day, (_LEAN_MEMBER, None, None)]:
        for kind, layout in _LEAN_KINDS.items():
            yield lean(path.replace("KIND", kind), *layout, timezone, price_scale=price_scale)


def _binance_trades(n_before_time: int) -> Vendor:
    shape = rf"([\d.]+,){{{n_before_time}}}\d{{13,16}}(,true|,false)+"
    columns = ("", "close", "volume", *[""] * (n_before_time - 3), "datetime")
    return Vendor("Binance", _BINANCE_TRADES, shape, columns, "UTC", has_trades=True)


_VENDORS = (
    *_lean(),
    *map(_binance_trades, (4, 5)),
    Vendor("TDX", r"(?i)\.lc[15]$", ".*", (), "Asia/Shanghai", "end"),
    Vendor("Binance", _BINANCE, r"\d{13,16}(,[\d.]+){11}", ("datetime", *_OHLCV, "", "turnover"), "UTC", "start"),
    Vendor("Binance", _BINANCE, r"open_time,open,high,low,close,volume,close_time,.*", (), "UTC", "start"),
    Vendor("HistData", r"/DAT_[A-Z]+_(?P<instrument>[A-Z\d]+)_M1_\d+\.[^/]+$", r"\d{4}.*" + _NUMBERS),
    Vendor("NinjaTrader", r"/(?P<instrument>[^/]+)\.Last\.txt$", _NINJATRADER, (), "UTC", "end"),
    Vendor("NinjaTrader", r"/nt-(?P<instrument>[^/-]+)-minute[^/]*$", _NINJATRADER, (), "UTC", "end"),
    Vendor("NinjaTrader", r"(?i)ninja ?trader", _NINJATRADER, (), "UTC", "end"),
    Vendor(
        "Alpha Vantage",
        r"/(extended_)?intraday_\d+min_(?P<instrument>[A-Z\d-]+)(_[^/]*| \(\d+\))?\.csv[^/]*$",
        r"time(stamp)?,open,high,low,close,volume",
        timezone="America/New_York",
    ),
    Vendor(
        "TradingView",
        r"/[A-Z\d_]+_(?P<instrument>[^/_,]+), \d*[SDW]?[^/]*$",
        r"time,open,high,low,close.*",
        bar_label="start",
    ),
    Vendor("MetaTrader", r"/(?P<instrument>[^/]+?)_([MH]\d+|Daily)[^/]*$", r"<date>,.*<tickvol>.*", bar_label="start"),
    Vendor("Stooq", r"\.txt", r"<ticker>,<per>,<date>,<time>,.*"),
    Vendor("JoinQuant", r"/\d{6}\.XSH[GE][^/]*$", r".*,open,close,high,low,vol.*", (), "Asia/Shanghai", "end"),
    Vendor("Polygon", r"(?i)polygon|aggs", r".*(window_start|vwap),.*transactions.*", bar_label="start"),
    Vendor("Databento", r"ohlcv", r"ts_event,rtype,publisher_id,.*", (), "UTC", "start", price_scale=None),
    Vendor("Qlib", r"\.pkl\.backtest$", r".*\$close0.*"),
)
_PATTERNS = [(vendor, re.compile(vendor.shape), re.compile(vendor.path)) for vendor in _VENDORS]
_YFINANCE = Vendor("yfinance", "", "", bar_label="start")


def recognise(table: Table) -> tuple[Vendor | None, str | None]:
    """The table's vendor, and the instrument where the vendor's way of naming files gives it."""
    if table.path is None:
        return None, None
    if table.tickers and table.names[0] in ("Datetime", "Date") and {"Close", "Volume"} <= set(table.names):
        return _YFINANCE, None
    shape = ",".join(table.names if any(table.names) else next(iter(table.first_rows or []), [])).lower()
    path = table.path.as_posix()
    for vendor, shape_pattern, path_pattern in _PATTERNS:
        if len(shape) < 1000 and shape_pattern.fullmatch(shape) and (match := path_pattern.search(path)):
            instrument = match.groupdict().get("instrument")
            if contract := match.groupdict().get("contract"):
                instrument = f"{instrument}{contract}"
                table.path = table.path.with_name(table.path.name.replace(contract, ""))  # an expiry is not the date
            return vendor, instrument.upper() if instrument and instrument.islower() else instrument
    return None, None


def bar_files(files: list[Path]) -> list[Path]:
    """Without what vendors keep beside their bars: Lean's quote ticks and company files, Qlib's orders."""

    def is_other(path: Path) -> bool:
        lean = re.fullmatch(rf"\d{{8}}_(openinterest{'|quote' * ('tick' in path.parts)})", stem(path.name))
        return bool(lean) or path.parent.name in ("map_files", "factor_files") or path.name.endswith(".pkl.target")

    return without_qlib_extras([path for path in files if not is_other(path)] or files)
