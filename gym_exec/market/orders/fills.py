"""A desk's past fills: read, put on a market's clock and bars, checked, and matched to their orders."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from gym_exec._arrays import Flags, Floats, Ints, Records
from gym_exec.errors import DataError, counted
from gym_exec.market.bars.market import Market
from gym_exec.market.bars.options import MarketOptions
from gym_exec.market.hours import clock_text
from gym_exec.market.orders import bookings
from gym_exec.market.read.dates import SECOND_US
from gym_exec.market.read.hints import ReadHints
from gym_exec.market.read.names import AVERAGE_PRICE, FILLS, SAYS_UTC, Vocabulary, normalised
from gym_exec.market.read.rows import Rows, TableReader
from gym_exec.market.read.small_tables import Columns, Keep, read_whole, require_columns, settle_sides, sides_and_sizes
from gym_exec.market.read.source import TableSource
from gym_exec.market.read.stamps import Stamps, datetime_column

FILL_COLUMNS = ("instrument", "datetime", "side", "quantity", "price", "order_id", "where", "date", "clock", "row")
NO_ORDER = -1
SAME_AMOUNT = 1e-6
_SHARED_HINTS = ("timezone", "dayfirst", "yearfirst", "decimal", "encoding", "columns", "instrument")
_AUCTION_SECONDS = 900  # auctions and late reports are stamped a little outside the hours
_MOST_OUTSIDE = 0.1  # of the fills
_USUAL_DELAY_S = 60
_LARGEST_MISS = 0.2  # a fill this far from its bar's price is in other units, or across a split
_FAR_IN_VOLATILITIES = 0.3
_LEAST_FAR = 0.0025  # of the price
_USUAL_SHARE = 0.25  # of a bar's volume
_ZONE_STEP_S = 1800
_FEWEST_BARS = 20  # that can show a wrong zone
_FAR_BETTER = 0.3  # as a share of the miss
_FILLS_NAMED = 3  # in a note
_MAY_BE_LOCAL = "stamps may be local"  # only their form, which is FIX's, says that they are in UTC
_WRONG_ZONE = (
    "Fills without bars, outside the hours or far from their bar often mean a wrong time zone. Name the exchange's "
    "calendar, and give the fills' own zone, as in --set fills.timezone=UTC."
)


@dataclass(frozen=True)
class DeskFills:
    """``table`` has what ``load_fills`` gives, each fill's ``bar`` and ``in_auction``, and once known its ``order``."""

    table: pd.DataFrame
    labels: pd.DataFrame  # the user's further columns, as text
    notes: tuple[str, ...] = ()

    def noting(self, chosen: Flags, what: str) -> "DeskFills":
        """``what`` follows "3 fills"."""
        if not chosen.any():
            return self
        named = self.table.iloc[np.flatnonzero(chosen)[:_FILLS_NAMED]]
        examples = "; ".join(f"{fill.where} ({fill.instrument}, {fill.datetime})" for fill in named.itertuples())
        count = int(chosen.sum())
        if count == 1:
            what = what.replace(" were ", " was ")
        note = f"{counted(count, 'fill')} {what}{', such as' if count > _FILLS_NAMED else ':'} {examples}."
        return replace(self, notes=(*self.notes, note))

    def without(self, chosen: Flags, what: str) -> "DeskFills":
        noted = self.noting(chosen, f"{what} were left out")
        if chosen.all():
            raise DataError(f"No fill can be used. {' '.join(noted.notes)} Check that the bars are the fills' own.")
        return replace(noted, table=self.table[~chosen], labels=self.labels[~chosen]) if chosen.any() else self


def read_fills(source: Any, hints: ReadHints, *, keep: Keep = ()) -> pd.DataFrame:
    """Fills in the order given: ``instrument``, ``datetime``, ``side``, ``quantity`` and ``where``.

    ``price`` (NaN if unknown) and ``order_id`` (text, empty if unknown) are there if the table has them. Stamps are
    as written, except that FIX's are in UTC, and so are those with offsets, beside ``utc_offset_s``. Each fill counts
    once. ``keep`` adds further columns, as text.
    """
    tables = TableSource(source, Vocabulary(FILLS, hints))
    frame = read_whole(tables, _prepare, _convert, keep)
    if len(frame):
        frame = bookings.each_fill_once(settle_sides(frame, tables, "quantity"))
    if frame.empty:
        raise DataError(f"There are no fills in {tables.name}: every row is blank, bad, cancelled or for 0 shares.")
    if "order_id" in frame:
        frame["order_id"] = frame["order_id"].fillna("").astype(str)
    frame.attrs[_MAY_BE_LOCAL] = frame.pop(_MAY_BE_LOCAL).all()
    return frame


def _prepare(reader: TableReader) -> None:
    names = [normalised(name) for name in reader.table.names]
    # Beside a running quantity, an average price is of the order so far, and "price" is the fill's own.
    has_running_average = {"cumqty", "price"} <= set(names) and names[reader.columns["price"]] in AVERAGE_PRICE.split()
    if has_running_average and "price" not in (reader.source.hints.columns or {}):
        reader.columns["price"] = names.index("price")
    reader.choose_stamp_columns()
    if reader.has_fix_stamps("datetime"):
        reader.in_utc.add(reader.columns["datetime"])
    require_columns(reader, "time" if "time" in reader.columns else "datetime", "quantity")
    bookings.find_columns(reader)


def _convert(reader: TableReader, rows: Rows) -> Columns:
    stamps = rows.stamps()
    numbers = rows.numbers(["quantity", "price"])
    booked = bookings.read_columns(reader, rows, numbers)
    sides, sizes = sides_and_sizes(reader, rows, "quantity", numbers["quantity"], cancel_mark=bookings.CANCEL_MARK)
    when = datetime_column(np.where(stamps.bad, 0, stamps.us), stamps.zone)
    columns: Columns = {"datetime": when, "side": sides, "quantity": sizes}
    is_fix = reader.has_fix_stamps("datetime")
    columns[_MAY_BE_LOCAL] = is_fix and not SAYS_UTC.search(reader.table.names[reader.columns["datetime"]])
    if stamps.offset_s is not None:
        columns["utc_offset_s"] = stamps.offset_s
    if "price" in numbers:
        rows.refuse(numbers["price"] <= 0, "price", "is not positive")
        columns["price"] = numbers["price"]
    if "order_id" in rows:
        columns["order_id"] = rows.texts("order_id").to_pandas()
    return columns | booked


def load_fills(
    source: Any, market: Market, options: MarketOptions, own_hints: Mapping[str, Any], *, keep: Keep = ()
) -> pd.DataFrame:
    """All of ``FILL_COLUMNS``: ``date`` is the trading date, and ``row`` the market's, or -1 without bars."""
    hints = ReadHints.from_kwargs(**{key: getattr(options.hints, key) for key in _SHARED_HINTS} | dict(own_hints))
    fills = read_fills(source, hints, keep=keep)
    stamps, fills = Stamps.of(fills), fills.drop(columns="utc_offset_s", errors="ignore")
    fills = fills.assign(price=fills.get("price", np.nan), order_id=fills.get("order_id", ""))
    zone = market.timezone or options.hints.timezone
    # Some systems write local time in FIX's form. The fills' own hint settles that, or else the hours do.
    as_local = replace(stamps, zone=None) if fills.attrs[_MAY_BE_LOCAL] else None
    if as_local and own_hints.get("timezone"):
        stamps, as_local = as_local, None
    if (stamps.zone or hints.timezone) in ("UTC", "Etc/UTC", "GMT") and stamps.offset_s is None and not zone:
        raise DataError(
            "The fills are stamped in UTC, and the bars' zone is unknown. Name it with calendar= or timezone=, which "
            "may be 'UTC'."
        )
    opens, closes = market.bar_starts[0], market.bar_starts[-1] + market.bar_seconds

    def on_clock(stamps: Stamps) -> tuple[Ints, Ints, Flags]:
        dates, clock = market.hours.on_trading_clock(stamps.exchange_us(hints.timezone, zone) // SECOND_US)
        return dates, clock, (clock < opens - _AUCTION_SECONDS) | (clock > closes + _AUCTION_SECONDS)

    fills["date"], fills["clock"], is_outside = on_clock(stamps)
    if as_local:
        dates, clock, is_outside_if_local = on_clock(as_local)
        if is_outside_if_local.sum() < is_outside.sum():
            fills["date"], fills["clock"], is_outside = dates, clock, is_outside_if_local
        elif zone != "UTC" and not is_outside_if_local.any():
            message = "The fills have FIX stamps, which were read as UTC. If not, set fills.timezone."
            warnings.warn(message, stacklevel=2)
    if is_outside.mean() > _MOST_OUTSIDE:
        first = fills[is_outside].iloc[0]
        raise DataError(
            f"{first['where']}: this fill, at {clock_text(first['clock'])}, and {is_outside.mean():.0%} of all lie "
            f"outside the trading hours, {clock_text(opens)}-{clock_text(closes)}. Give each fill its time of day. If "
            "the stamps are in another zone, name the exchange's calendar, and give the fills a timezone hint."
        )
    fills["row"] = market.find_rows(fills["instrument"].to_numpy(), fills["date"].to_numpy())
    market.verify(fills["row"][fills["row"] >= 0].unique())
    return fills


def place_fills(
    source: Any, market: Market, options: MarketOptions, hints: Mapping[str, Any], *, keep: Keep = ()
) -> DeskFills:
    """Those that can be placed on the bars. The notes count and name the others."""
    table = load_fills(source, market, options, hints, keep=keep)
    if (table["row"] < 0).all():
        first = table.iloc[0]
        raise market.explain_missing(first["where"], first["instrument"], first["date"])
    table, labels = table[list(FILL_COLUMNS)], table.drop(columns=list(FILL_COLUMNS))

    rows, clock, ends = table["row"].to_numpy(), table["clock"].to_numpy(), market.hours.bar_ends
    opens, last = market.days["open_bar"][rows], market.days["close_bar"][rows] - 1
    bars = np.clip(np.searchsorted(market.bar_starts, clock, side="right") - 1, opens, last)
    following = np.minimum(bars + 1, last)
    bars = np.where(market.bar_starts[following] - clock < clock - ends[bars], following, bars)  # late in a break
    table = table.assign(
        bar=bars,
        in_auction=(bars == last) & (clock >= ends[last]),
        seconds_outside=np.maximum(market.bar_starts[bars] - clock, clock - ends[bars]),
    )
    fills = DeskFills(table, labels).without(rows < 0, "on days without bars")
    fills = fills.without(fills.table["seconds_outside"].to_numpy() > _AUCTION_SECONDS, "outside the hours")
    fills = fills.without(_misses(fills.table, market) > _LARGEST_MISS, "over 20% from the bar's price")
    if not hints.get("timezone"):
        _refuse_another_zone(fills.table, market)
    is_early_or_late = fills.table["seconds_outside"].to_numpy() > _USUAL_DELAY_S
    fills = fills.noting(is_early_or_late, "a few minutes outside the hours were put in the nearest bar")
    fills = fills.noting(_misses(fills.table, market) > _far(fills.table, market), "far from the bar's range were kept")
    return replace(fills, notes=(*fills.notes, _WRONG_ZONE)) if fills.notes else fills


def _refuse_another_zone(fills: pd.DataFrame, market: Market) -> None:
    """Fills whose prices follow those of the bars some hours away are stamped on another clock."""
    table = fills.dropna(subset="price").drop_duplicates(["row", "bar"])
    if len(table) < _FEWEST_BARS:
        return
    rows, clock, sides, prices = (table[name].to_numpy() for name in ("row", "clock", "side", "price"))

    def miss(shift_s: int) -> float:
        bars = np.searchsorted(market.bar_starts, clock + shift_s, side="right") - 1
        is_inside = (bars >= 0) & (clock + shift_s <= market.hours.bar_ends[bars])
        paid = sides * (prices / market.fill_price[rows, bars] - 1)
        return float(np.median(np.where(is_inside, np.abs(paid - np.median(paid)), np.inf)))  # beyond the usual markup

    steps = (market.hours.bar_ends[-1] - market.bar_starts[0]) // _ZONE_STEP_S
    shift_s = min(range(-steps * _ZONE_STEP_S, (steps + 1) * _ZONE_STEP_S, _ZONE_STEP_S), key=miss)
    # Prices that hardly vary fit some hour by chance.
    variation = (table.groupby("row")["price"].transform("median") / prices - 1).abs().median()
    if miss(shift_s) < min(_FAR_BETTER * miss(0), variation / 2) and abs(shift_s) >= market.bar_seconds * 2:
        raise DataError(
            f"The fills' prices are those of the bars {abs(shift_s) / 3600:g} h {'later' if shift_s > 0 else 'earlier'}"
            ", so the two are stamped in different zones. Name the exchange's calendar, and give the fills' own zone, "
            "as in --set fills.timezone=UTC."
        )


def _misses(table: pd.DataFrame, market: Market) -> Floats:
    """How far each price is outside its bar's range, as a share. The close before counts as part of that range."""
    rows, bars, price = (table[name].to_numpy() for name in ("row", "bar", "price"))
    seen = [market.columns[name][rows, bars] for name in ("open", "high", "low", "close") if name in market.columns]
    seen.append(market.columns["close"][rows, np.maximum(bars - 1, market.days["open_bar"][rows])])
    return np.asarray(np.maximum(price / np.fmax.reduce(seen), np.fmin.reduce(seen) / price) - 1)


def _far(table: pd.DataFrame, market: Market) -> Floats:
    """The miss that impact cannot explain. It is larger for a fill that is much of its bar."""
    rows, bars, quantity = (table[name].to_numpy() for name in ("row", "bar", "quantity"))
    volume = market.columns["volume"][rows, bars]
    size = np.divide(quantity, _USUAL_SHARE * volume, out=np.ones(len(table)), where=volume > 0).clip(1)
    return np.asarray(np.maximum(_FAR_IN_VOLATILITIES * market.days["volatility"][rows] * np.sqrt(size), _LEAST_FAR))


def find_owners(spans: pd.DataFrame, orders: Records) -> Ints:
    """For each fill or group of fills, the index of its order, or ``NO_ORDER``.

    That is the order with its id, or else the shortest of that day and side whose window holds it. ``spans`` has
    ``row``, ``side``, ``order_id``, and the ``earliest`` and the ``latest`` bar that filled.
    """
    known = _windows(orders).assign(order_id=pd.Series(orders["order_id"], dtype=str), order=range(len(orders)))
    spans = spans[["row", "side", "order_id", "earliest", "latest"]].reset_index(drop=True).reset_index(names="span")
    by_id = spans.merge(known[known["order_id"] != ""], on=["row", "side", "order_id"])
    rest = spans.drop(by_id["span"]).merge(known, on=["row", "side"], suffixes=("", "_known"))
    if len(by_id):  # so both tables use the same ids, and one that is not known is another order's
        rest = rest[(rest["order_id"] == "") | (rest["order_id_known"] == "")]
    # A fill may be reported in the bar after its order's end, but an order that is still open then comes first.
    by_time = rest[(rest["earliest"] >= rest["first_bar"]) & (rest["latest"] <= rest["end_bar"])]
    pairs = pd.concat([by_id, by_time])
    is_inside = (pairs["earliest"] >= pairs["first_bar"]) & (pairs["latest"] < pairs["end_bar"])
    best = pairs.iloc[np.lexsort([pairs["end_bar"] - pairs["first_bar"], ~is_inside])].drop_duplicates("span")
    owners = np.full(len(spans), NO_ORDER)
    owners[best["span"]] = best["order"]
    return owners


def _windows(orders: Records) -> pd.DataFrame:
    return pd.DataFrame({name: orders[name].astype(int) for name in ("row", "side", "first_bar", "end_bar")})


def _is_matched_by_time(table: pd.DataFrame, orders: Records) -> Flags:
    """Whether each fill got its order without an id."""
    ids = table["order_id"].to_numpy()
    return np.asarray((ids == "") | (ids != orders["order_id"][table["order"]]))


def _without_overfills(table: pd.DataFrame, orders: Records) -> Ints:
    """Each fill's order. One that was matched by time alone goes on to the next that holds it, once its own is full."""
    owners, bars, quantity = (table[name].to_numpy(copy=True) for name in ("order", "bar", "quantity"))
    most, in_time_order = orders["amount"] * (1 + SAME_AMOUNT), np.argsort(table["clock"].to_numpy(), kind="stable")
    is_by_time = _is_matched_by_time(table, orders)
    room = most - np.bincount(owners[~is_by_time], quantity[~is_by_time], len(orders))
    overfilled = orders[np.bincount(owners, quantity, len(orders)) > most]
    for row, side in set(overfilled[["row", "side"]].tolist()):
        rivals = np.flatnonzero((orders["row"] == row) & (orders["side"] == side))
        if len(rivals) == 1:
            continue
        rivals = rivals[np.argsort((orders["end_bar"] - orders["first_bar"])[rivals], kind="stable")]
        first, end = orders["first_bar"][rivals], orders["end_bar"][rivals]
        for at in in_time_order[(is_by_time & np.isin(owners, rivals))[in_time_order]]:
            holders = rivals[(first <= bars[at]) & (bars[at] < end)]
            just_ended = rivals[(bars[at] == end) & (room[rivals] >= quantity[at])]  # its last report may come now
            if len(just_ended):
                owners[at] = just_ended[0]
            elif room[owners[at]] < quantity[at] and len(holders):
                owners[at] = holders[np.minimum(room[holders], quantity[at]).argmax()]
            room[owners[at]] -= quantity[at]
    return owners


def _fits_several(table: pd.DataFrame, orders: Records) -> Flags:
    """Whether each fill was matched by time alone, and lies in more than one order's window."""
    by_time = table[["row", "side", "bar"]].assign(at=range(len(table)))[_is_matched_by_time(table, orders)]
    holders = by_time.merge(_windows(orders), on=["row", "side"]).query("first_bar <= bar < end_bar")
    return np.bincount(holders["at"], minlength=len(table)) > 1


def match_orders(fills: DeskFills, orders: Records) -> DeskFills:
    """Gives each fill its ``order``, and leaves out those that have none."""
    owners = find_owners(fills.table.assign(earliest=fills.table["bar"], latest=fills.table["bar"]), orders)
    if (owners == NO_ORDER).all():
        raise DataError(
            f"No fill belongs to any of the orders, starting with {fills.table['where'].iloc[0]}. A fill needs its "
            "order's instrument, day and side, and either its order_id or a time within its window."
        )
    fills = replace(fills, table=fills.table.assign(order=owners)).without(owners == NO_ORDER, "of no given order")
    fills = replace(fills, table=fills.table.assign(order=_without_overfills(fills.table, orders)))
    own, bars = orders[fills.table["order"]], fills.table["bar"].to_numpy()
    guess = "could belong to several orders, whose slippages are thus a guess until the fills have an order_id"
    fills = fills.noting(_fits_several(fills.table, orders), guess)
    is_outside = (bars < own["first_bar"]) | (bars > own["end_bar"])
    return fills.noting(is_outside, "outside the order's window were kept, and modelled at its edge")
