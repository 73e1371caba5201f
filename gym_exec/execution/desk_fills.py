"""A desk's own fills: their bars, their faults, and the parent orders that they belong to."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from gym_exec._arrays import Flags, Floats, Ints, Records
from gym_exec.errors import DataError, counted
from gym_exec.execution.envs.settings import Settings
from gym_exec.market.bars.market import Market
from gym_exec.market.bars.options import MarketOptions
from gym_exec.market.hours import date_text
from gym_exec.market.orders.desk_trades import load_fills
from gym_exec.market.orders.on_bars import blank_orders, place_orders, split_by_date
from gym_exec.market.orders.tables import read_orders
from gym_exec.market.read.report import tally_notes
from gym_exec.market.read.small_tables import Keep

_OWN_COLUMNS = ("instrument", "datetime", "side", "quantity", "price", "order_id", "where", "date", "clock", "row")
_AUCTION_SECONDS = 900  # auctions and late reports are stamped a little outside the hours
_USUAL_DELAY_S = 60
_LARGEST_MISS = 0.2  # a fill this far from its bar's price is in other units, or across a split
_FAR_IN_VOLATILITIES, _LEAST_FAR, _USUAL_SHARE = 0.3, 0.0025, 0.25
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
        named = self.table.iloc[np.flatnonzero(chosen)[:3]]
        examples = "; ".join(f"{fill.where} ({fill.instrument}, {fill.datetime})" for fill in named.itertuples())
        if (count := int(chosen.sum())) == 1:
            what = what.replace(" were ", " was ")
        note = f"{counted(count, 'fill')} {what}{', such as' if count > 3 else ':'} {examples}."
        return replace(self, notes=(*self.notes, note))

    def without(self, chosen: Flags, what: str) -> "DeskFills":
        noted = self.noting(chosen, f"{what} were left out")
        if chosen.all():
            raise DataError(f"No fill can be used. {' '.join(noted.notes)} Check that the bars are the fills' own.")
        return replace(noted, table=self.table[~chosen], labels=self.labels[~chosen]) if chosen.any() else self


def orders_and_fills(
    source: Any, market: Market, settings: Settings, hints: Mapping[str, Any], *, by: Sequence[str] | None = None
) -> tuple[Records, DeskFills]:
    """The given ``orders``, or else those that the fills imply. With ``by``, further columns become labels."""
    options = settings.market_options
    fills = place_fills(source, market, options, hints, keep=by is not None)
    if settings.orders is None:
        return _rebuild_orders(fills, market)
    own = {str(name).casefold() for name in (*fills.labels, *_OWN_COLUMNS, "size", "all")}
    wanted = [name for name in by or () if name.casefold() not in own]
    table = read_orders(settings.orders, options.hints, zone=market.timezone, keep=wanted)
    skipped = Counter[str]()
    labelled = table.assign(order_id=range(len(table)))  # to find each placed order's row again
    orders = place_orders(market, labelled, skipped)
    table = table.iloc[orders["order_id"].astype(int)]
    orders["order_id"] = table["order_id"].to_numpy(object)
    fills = match_orders(fills, orders, orders["order_id"])
    owners = fills.table["order"].to_numpy()
    ids = fills.table.groupby("order")["order_id"].agg(["first", "nunique"]).query("nunique == 1")["first"]
    is_unnamed = orders["order_id"][ids.index] == ""
    orders["order_id"][ids.index[is_unnamed]] = ids.to_numpy(object)[is_unnamed]
    labels = fills.labels.assign(**{name: table[name].to_numpy()[owners] for name in wanted})
    notes = [f"{note}." for note in tally_notes(skipped)]
    return orders, replace(fills, labels=labels, notes=(*fills.notes, *notes))


def place_fills(
    source: Any, market: Market, options: MarketOptions, hints: Mapping[str, Any], *, keep: Keep = ()
) -> DeskFills:
    """Those that can be placed on the bars. The notes count and name the others."""
    table = load_fills(source, market, options, hints, keep=keep)
    if (table["row"] < 0).all():
        first = table.iloc[0]
        raise market.explain_missing(first["where"], first["instrument"], first["date"])
    labels = table[[name for name in table if name not in _OWN_COLUMNS]]
    absent = {name: value for name, value in (("price", np.nan), ("order_id", "")) if name not in table}
    table = table[[name for name in _OWN_COLUMNS if name in table]].assign(**absent)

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
    is_early_or_late = fills.table["seconds_outside"].to_numpy() > _USUAL_DELAY_S
    fills = fills.noting(is_early_or_late, "a few minutes outside the hours were put in the nearest bar")
    fills = fills.noting(_misses(fills.table, market) > _far(fills.table, market), "far from the bar's range were kept")
    return replace(fills, notes=(*fills.notes, _WRONG_ZONE)) if fills.notes else fills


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


def _rebuild_orders(fills: DeskFills, market: Market) -> tuple[Records, DeskFills]:
    """An order for each day, side and id. It runs from the bar of its first fill to that of its last."""
    groups = fills.table.groupby(["date", "row", "side", "order_id"], sort=True)
    found = groups.agg(
        first_bar=("bar", "min"), last=("bar", "max"), amount=("quantity", "sum"), on_close=("in_auction", "all")
    ).reset_index()
    orders = blank_orders(len(found))
    for name in ("row", "side", "order_id", "first_bar", "amount", "on_close"):
        orders[name] = found[name]
    orders["end_bar"], orders["split"] = found["last"] + 1, split_by_date(found["date"].to_numpy())
    orders["on_close"] &= market.auction is not None
    notes = [
        "Orders were rebuilt from the fills, so each runs from its first fill to its last. The wait before the first "
        "is not counted, nor is what never filled. A table of the orders, as --orders, mends both."
    ]
    if (has_no_id := orders["order_id"] == "").any():
        notes.append("Fills without an order_id count as one order for each instrument, day and side.")
    if count := found["order_id"][~has_no_id & found["order_id"].duplicated()].nunique():
        notes.append(f"Order ids of several days, instruments or sides: {count:,}. Each part counts as an order.")
    table = fills.table.assign(order=groups.ngroup())
    return orders, replace(fills, table=table, notes=(*fills.notes, *notes))


def match_orders(fills: DeskFills, orders: Records, ids: Any) -> DeskFills:
    """By id, or else to the shortest order of that day and side whose window holds the fill."""
    columns = {name: orders[name].astype(int) for name in ("row", "side", "first_bar", "end_bar")}
    known = pd.DataFrame(columns).assign(order_id=pd.array(ids, fills.table["order_id"].dtype), order=range(len(ids)))
    table = fills.table[["row", "side", "order_id", "bar"]].reset_index(drop=True).reset_index(names="fill")
    by_id = table.merge(known[known["order_id"] != ""], on=["row", "side", "order_id"])
    rest = table.drop(by_id["fill"]).merge(known, on=["row", "side"], suffixes=("", "_known"))
    if len(by_id):  # so both tables use the same ids, and one that is not known is another order's
        rest = rest[(rest["order_id"] == "") | (rest["order_id_known"] == "")]
    pairs = pd.concat([by_id, rest[rest["bar"].between(rest["first_bar"], rest["end_bar"])]])
    is_inside = (pairs["bar"] >= pairs["first_bar"]) & (pairs["bar"] < pairs["end_bar"])
    pairs = pairs.iloc[np.lexsort([pairs["end_bar"] - pairs["first_bar"], ~is_inside])].drop_duplicates("fill")
    owners = np.full(len(table), -1)
    owners[pairs["fill"]] = pairs["order"]
    if (owners < 0).all():
        raise DataError(
            f"No fill belongs to any of the orders, starting with {fills.table['where'].iloc[0]}. A fill needs its "
            "order's instrument, day and side, and either its order_id or a time within its window."
        )
    fills = replace(fills, table=fills.table.assign(order=owners)).without(owners < 0, "of no given order")
    own, bars = orders[fills.table["order"]], fills.table["bar"].to_numpy()
    is_outside = (bars < own["first_bar"]) | (bars > own["end_bar"])
    return fills.noting(is_outside, "outside the order's window were kept, and modelled at its edge")


def totals(owners: Ints, fills: pd.DataFrame, count: int) -> tuple[Floats, Floats]:
    """Each owner's shares, and their average price as far as it is known."""
    quantity, price = fills["quantity"].to_numpy(), fills["price"].to_numpy()
    shares, priced, paid = (
        np.bincount(owners, weights, count).astype(float)
        for weights in (quantity, quantity * ~np.isnan(price), quantity * np.nan_to_num(price))
    )
    return shares, np.divide(paid, priced, out=np.full(count, np.nan), where=priced > 0)


def with_names(orders: Records, market: Market) -> Records:
    """An order without an id gets one that says what it is, and a number if another is like it."""
    days, orders = market.days[orders["row"]], orders.copy()
    seen: dict[str, int] = {}
    for at in np.flatnonzero(orders["order_id"] == ""):
        side = "buy" if orders["side"][at] > 0 else "sell"
        name = f"{market.instruments[days['instrument'][at]]} {date_text(days['date'][at])} {side}"
        seen[name] = seen.get(name, 0) + 1
        orders["order_id"][at] = name if seen[name] == 1 else f"{name} {seen[name]}"
    return orders
