"""One entry for each vendor: how its files are known, and what they settle without saying so."""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple

from gym_exec.market.read.files import stem


class BarLayout(NamedTuple):
    """One kind of file that gives bars. It is known by its path and its shape together."""

    path: str = ""
    """Searched for in the path. The groups ``instrument`` and ``contract`` (a future's expiry) give the name."""
    shape: str = ""
    """Must match the header in lower case or, if there is none, the first row; cells are joined by commas."""
    columns: Sequence[str] = ()
    """Our name for each column of a file with no header."""
    timezone: str | None = None
    bar_label: str | None = None
    price_scale: float | None = 1
    """None where whole-number prices are scaled in some of the vendor's files and not in others."""
    clock_is_ms: bool = False
    has_trades: bool = False


class BookLayout(NamedTuple):
    """A file of an order book that has no header."""

    kind: str
    """As in ``Feed``."""
    columns: Sequence[str]
    instrument: str | None
    timezone: str | None
    price_scale: float
    clock_us: int
    """The unit of the ``clock`` column, which counts from the midnight of the date in the path."""


@dataclass(frozen=True, eq=False)
class Vendor:
    name: str
    bars: Sequence[BarLayout] = ()
    """The first that fits a file holds."""
    is_beside_bars: Callable[[PurePath], bool] = lambda path: False
    """Whether a file is other data, which the vendor keeps in the same folders as its bars."""

    book_header: Sequence[str] = ()
    """Normalised names that, together, tell the header of one of its books."""
    book_layout: Callable[[PurePath, str, int], BookLayout | None] = lambda path, name, width: None
    """Knows a book with no header by its path, its name as it was downloaded, and its number of columns."""
    whole_price_scale: float = 1
    """What a book's prices were multiplied by, if they are all long whole numbers."""
    no_price: float = float("inf")
    """A price of this size or more stands for none."""
    is_sequenced: bool = False
    """Its rows are in the order of the feed, whatever the exchange's stamps say."""
    clears_its_book: bool = False
    """Its feed says when the book is cleared."""
    misses_cancels: bool = False
    quotes_one_side: bool = False
    """A row tells one side, and leaves the other as it was."""


NO_VENDOR = Vendor("")

_OHLCV = ("open", "high", "low", "close", "volume")
_NUMBERS = r"(,[\d.]+){5}"

_LEAN_EQUITY_SCALE = 10_000
_LEAN_EQUITY_ZONES = {"/equity/usa": "America/New_York", "/equity/india": "Asia/Kolkata"}
_LEAN_COMPANY_FOLDERS = {"map_files", "factor_files"}
LEAN_BESIDE_TICKS = {*_LEAN_COMPANY_FOLDERS, "daily", "hour", "minute", "second"}


def _lean_bars() -> Iterator[BarLayout]:
    layout = functools.partial(BarLayout, bar_label="start", clock_is_ms=True)
    day = r"/(minute|second)/(?P<instrument>[^/]+)/\d{8}_KIND\.zip/"
    member = r"/\d{8}_(?P<instrument>[^/_]+)_(minute|second)_KIND\.csv$"
    contract = r"/\d{8}_(?P<instrument>[^/_]+)_(minute|second)_KIND(?P<contract>_\d{6,8})\.csv$"
    hours = r"/(hour|daily)/(?P<instrument>[^/_]+)(_trade)?\.zip/"
    ticks = r"/tick/(?P<instrument>[^/]+)/\d{8}_trade\.zip/"
    hour_row = r"\d{8} \d\d:\d\d" + _NUMBERS, ("datetime", *_OHLCV)
    tick_row = r"[\d.]+,[\d.]+,[\d.]+(,.*)?", ("time", "close", "volume")
    markets = [(market, zone, _LEAN_EQUITY_SCALE) for market, zone in _LEAN_EQUITY_ZONES.items()]

    by_day: list[tuple[str, str | None, float | None]] = []  # the path, the zone and the scale
    for market, zone, scale in [*markets, ("/crypto/[^/]+", "UTC", 1)]:
        yield layout(market + hours, *hour_row, zone, price_scale=scale, clock_is_ms=False)
        yield layout(market + ticks, *tick_row, zone, price_scale=scale, has_trades=True)
        by_day += [(market + day, zone, scale), (market + "/(minute|second)/[^/]+" + member, zone, scale)]
    by_day += [("/future/(cme|cbot|comex|nymex)/.*" + contract, "UTC", 1), (contract, None, 1), (member, None, None)]
    kinds = {
        "trade": (r"\d{1,8}" + _NUMBERS, ("time", *_OHLCV)),
        # A quote bar has an open, high, low, close and size for each side, and a side may be empty.
        "quote": (r"\d{1,8}(,[\d.]*){10}", ("time", "", "", "", "bid", "", "", "", "", "ask")),
    }
    for path, timezone, price_scale in by_day:
        for kind, (shape, columns) in kinds.items():
            yield layout(path.replace("KIND", kind), shape, columns, timezone, price_scale=price_scale)


def _is_beside_lean_bars(path: PurePath) -> bool:
    kinds = "openinterest|quote" if "tick" in path.parts else "openinterest"
    return bool(re.fullmatch(rf"\d{{8}}_({kinds})", stem(path.name))) or path.parent.name in _LEAN_COMPANY_FOLDERS


def _lean_book(path: PurePath, name: str, width: int) -> BookLayout | None:
    match = re.fullmatch(r"(?i)\d{8}_(?:(?P<instrument>[^_]+)_)?(?:tick_)?(?P<kind>quote|trade)(_tick)?", name)
    if match is None:
        return None
    kind, needed = "trades", ["clock", "price", "size"]
    if match["kind"].lower() == "quote":
        kind, needed = "quotes", ["clock", "bid_price_1", "bid_size_1", "ask_price_1", "ask_size_1"]
    # Only equities have a venue, a condition and a flag, and only their prices are scaled.
    columns = [*needed, "venue", "condition", "suspicious"]
    if not len(needed) <= width <= len(columns):
        return None
    zone = next((zone for market, zone in _LEAN_EQUITY_ZONES.items() if f"{market}/" in path.as_posix().lower()), None)
    scale = _LEAN_EQUITY_SCALE if zone or width == len(columns) else 1
    folder = path.parent.parent if path.parent.suffix == ".zip" else path.parent
    return BookLayout(kind, columns[:width], (match["instrument"] or folder.name).upper(), zone, scale, clock_us=1000)


LEAN = Vendor("QuantConnect Lean", [*_lean_bars()], _is_beside_lean_bars, book_layout=_lean_book, quotes_one_side=True)


def _lobster_book(path: PurePath, name: str, width: int) -> BookLayout | None:
    match = re.fullmatch(r"(?i)(?:(?P<instrument>.+?)_\d{4}-\d\d-\d\d)?.*?(?P<kind>message|orderbook)(_\d+)?", name)
    if match is None:
        return None
    if match["kind"].lower() == "message" and width in (6, 7):
        kind, columns = "orders", ["clock", "action", "order_id", "size", "price", "side"]
    elif width % 4 == 0:
        fields = ("ask_price", "ask_size", "bid_price", "bid_size")
        kind, columns = "quotes", [f"{field}_{level + 1}" for level in range(width // 4) for field in fields]
    else:
        return None
    return BookLayout(kind, columns, match["instrument"], "America/New_York", price_scale=10_000, clock_us=1_000_000)


LOBSTER = Vendor("LOBSTER", book_layout=_lobster_book, no_price=9_999_999_999, misses_cancels=True)


def _binance_bars() -> Iterator[BarLayout]:
    path = r"/(?P<instrument>[A-Z\d_]+)-KIND-\d{4}-\d\d(-\d\d)?\.[^/]+$"
    trades, bars = path.replace("KIND", "(aggT|t)rades"), path.replace("KIND", r"\d+[smhd]")
    for before_time in (["", "close", "volume", ""], ["", "close", "volume", "", ""]):
        shape = rf"([\d.]+,){{{len(before_time)}}}\d{{13,16}}(,true|,false)+"
        yield BarLayout(trades, shape, (*before_time, "datetime"), "UTC", has_trades=True)
    yield BarLayout(bars, r"\d{13,16}(,[\d.]+){11}", ("datetime", *_OHLCV, "", "turnover"), "UTC", "start")
    yield BarLayout(bars, r"open_time,open,high,low,close,volume,close_time,.*", (), "UTC", "start")


DATABENTO = Vendor(
    "Databento",
    [BarLayout(r"ohlcv", r"ts_event,rtype,publisher_id,.*", (), "UTC", "start", price_scale=None)],
    book_header=("tsevent", "rtype"),
    whole_price_scale=1e9,
    no_price=9e18,
    is_sequenced=True,
    clears_its_book=True,
)
YFINANCE = Vendor("yfinance", [BarLayout(bar_label="start")])  # known by its header's row of tickers


def _of_bars(name: str, path: str, shape: str, timezone: str | None = None, bar_label: str | None = None) -> Vendor:
    return Vendor(name, [BarLayout(path, shape, (), timezone, bar_label)])


# The first that fits a file holds.
VENDORS = (
    LEAN,
    LOBSTER,
    _of_bars("TDX", r"(?i)\.lc[15]$", ".*", "Asia/Shanghai", "end"),
    Vendor("Binance", [*_binance_bars()]),
    _of_bars("HistData", r"/DAT_[A-Z]+_(?P<instrument>[A-Z\d]+)_M1_\d+\.[^/]+$", r"\d{4}.*" + _NUMBERS),
    Vendor(
        "NinjaTrader",
        [
            BarLayout(path, r"\d{8} \d{6}" + _NUMBERS, (), "UTC", "end")
            for path in (
                r"/(?P<instrument>[^/]+)\.Last\.txt$",
                r"/nt-(?P<instrument>[^/-]+)-minute[^/]*$",
                r"(?i)ninja ?trader",
            )
        ],
    ),
    _of_bars(
        "Alpha Vantage",
        r"/(extended_)?intraday_\d+min_(?P<instrument>[A-Z\d-]+)(_[^/]*| \(\d+\))?\.csv[^/]*$",
        r"time(stamp)?,open,high,low,close,volume",
        timezone="America/New_York",
    ),
    _of_bars(
        "TradingView",
        r"/[A-Z\d_]+_(?P<instrument>[^/_,]+), \d*[SDW]?[^/]*$",
        r"time,open,high,low,close.*",
        bar_label="start",
    ),
    _of_bars("MetaTrader", r"/(?P<instrument>[^/]+?)_([MH]\d+|Daily)[^/]*$", r"<date>,.*<tickvol>.*", None, "start"),
    _of_bars("Stooq", r"\.txt", r"<ticker>,<per>,<date>,<time>,.*"),
    _of_bars("JoinQuant", r"/\d{6}\.XSH[GE][^/]*$", r".*,open,close,high,low,vol.*", "Asia/Shanghai", "end"),
    _of_bars("Polygon", r"(?i)polygon|aggs", r".*(window_start|vwap),.*transactions.*", bar_label="start"),
    DATABENTO,
    Vendor("Tardis", book_header=("localtimestamp",), is_sequenced=True),
    Vendor("Qlib", [BarLayout(r"\.pkl\.backtest$", r".*\$close0.*")], lambda path: path.name.endswith(".pkl.target")),
)
