"""Before the trade: an order's schedule and cost, from replaying it on its instrument's recent days."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from gym_exec._arrays import Floats, Ints, Records
from gym_exec.desk.analysis import AGENT, PlayerMaker
from gym_exec.desk.live.open_day import OpenDay
from gym_exec.errors import DataError
from gym_exec.evaluation.baselines import BEST_RULE, Baselines, play
from gym_exec.evaluation.comparison import data_sentence
from gym_exec.execution.desk_fills import with_names
from gym_exec.execution.envs.batch import between, price_fills
from gym_exec.execution.envs.scenario import market_of
from gym_exec.execution.envs.settings import Settings
from gym_exec.execution.kernel.records import ROUNDING
from gym_exec.execution.problem import ExecOrderProblem
from gym_exec.market.bars.figures import scaled_returns
from gym_exec.market.bars.market import Market
from gym_exec.market.hours import clock_text, date_text
from gym_exec.market.orders.on_bars import draw_orders, order_table, place_orders, split_by_date
from gym_exec.market.orders.tables import read_orders
from gym_exec.order_env.interface import Player

RANGE = 0.8
REPLAYED_DAYS = 40
_DAYS_FOR_A_RANGE = 9  # one more day falls between the ends of so many with the chance RANGE
_SURPRISE_THAT_LASTS = 0.5
_WINDOW_LENGTHS = (0.25, 0.5, 0.75, 1.0, 1.5, 2.0)  # as multiples of the order's own
_FINISHED = 0.99
_LIKELY = 0.8
_AMPLE_ROOM = 0.25  # of the cap
_ORDERS_PRINTED = 20


class _Coming(NamedTuple):
    """An order on its coming day."""

    placed: Records  # alone, on the grid of ``today``
    today: Market
    rows: Ints  # the past days to replay it on

    @property
    def day(self) -> np.void:
        day: np.void = self.today.days[self.placed["row"][0]]
        return day


class Plan:
    """What ``plan`` returns. Printing it gives the expected costs as a table and in words.

    Attributes:
        orders: A row for each order: ``cost_bps``, its 80% range ``cost_low_bps`` to ``cost_high_bps``, and more.
        schedule: The ``quantity`` that each order is expected to fill in each bar.
        windows: The figures of ``orders`` for other deadlines, with a row for each order and ``end``.
        policy: The name of the baseline that was replayed, or ``"agent"``.
        warnings: A sentence for each order that may well not finish.
        notes: What else a reader of the figures should know.
    """

    def __init__(self, settings: Settings, make_player: PlayerMaker, days: int) -> None:
        market, self.notes = market_of(settings), list[str]()
        coming = self._coming_orders(market, settings, days)
        first_date = min(order.day["date"] for order in coming)
        drawn = draw_orders(market, settings.order_size)
        drawn = drawn[market.days["date"][drawn["row"]] < first_date]
        drawn["split"] = split_by_date(market.days["date"][drawn["row"]])
        problem = self._problem = ExecOrderProblem(settings, market, drawn)
        replays = np.concatenate([self._replays(order, order.placed["end_bar"][0]) for order in coming])
        player, self.policy = make_player(problem, replays, self.notes), AGENT
        if isinstance(player, str):
            trained_on = problem.select("train")
            chosen_on = problem.select("all")[len(trained_on) :]
            baselines = Baselines(problem, trained_on, chosen_on if len(chosen_on) else trained_on)
            self.policy, player = baselines.best_rule if player == BEST_RULE else player, baselines[player]

        self.warnings: list[str] = []
        self._by_order = [self._plan_one(order, player) for order in coming]
        self.orders, self.schedule, self.windows = (
            pd.concat(parts, ignore_index=True) for parts in zip(*self._by_order, strict=True)
        )
        self.notes += self._notes(coming, replays)

    def _coming_orders(self, market: Market, settings: Settings, days: int) -> list[_Coming]:
        options = settings.market_options
        table = read_orders(settings.orders, options.hints, zone=market.timezone).assign(split="")
        dates, coming = table["date"].to_numpy("datetime64[D]").astype(np.int64), {}
        for date in np.unique(dates).tolist():
            part = table[dates == date]
            for where, name in part.drop_duplicates("instrument")[["where", "instrument"]].to_numpy():
                if name not in market.instruments:
                    raise market.explain_missing(where, name, date)
            day = OpenDay(market, date, list(part["instrument"].unique()), options)
            self.notes += [sentence for sentence in day.warnings() if sentence not in self.notes]
            placed = with_names(place_orders(day.market, part), day.market)
            for at, (index, where, name) in enumerate(part[["where", "instrument"]].itertuples()):
                rows = _recent_rows(market, name, date, placed[at])[-days:]
                if not len(rows):
                    raise DataError(
                        f"{where}: there is no day to replay this order on. Give at least two days of {name} before "
                        f"{date_text(date)}, and better {REPLAYED_DAYS}."
                    )
                coming[index] = _Coming(placed[at : at + 1], day.market, rows)
        return [coming[index] for index in sorted(coming)]

    def _replays(self, order: _Coming, end_bar: int) -> Records:
        """The same share of the expected volume, and a limit as far from the last close. That also bridges a split."""
        days, placed = self._problem.market.days[order.rows], order.placed.repeat(len(order.rows))
        placed["row"], placed["end_bar"] = order.rows, np.minimum(end_bar, days["close_bar"])
        expected = _expected_volume(self._problem.market, order.rows)
        placed["amount"] *= expected / _expected_volume(order.today, order.placed["row"])
        placed["limit_price"] *= days["prior_close"] / order.day["prior_close"]
        if order.placed["on_close"][0]:
            placed["first_bar"], placed["end_bar"] = days["close_bar"] - 1, days["close_bar"]
        return self._problem.parent_orders(placed)

    def _plan_one(self, order: _Coming, player: Player) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
        problem, hours, placed = self._problem, order.today.hours, order.placed[0]
        first, own_end, count = placed["first_bar"], placed["end_bar"], len(order.rows)
        ends = first + np.ceil(np.array(_WINDOW_LENGTHS) * (own_end - first)).astype(int)
        ends = np.unique(np.append(ends, order.day["close_bar"]).clip(max=order.day["close_bar"]))
        replays = np.concatenate([self._replays(order, end) for end in ends])
        fills = play(player, problem, replays).fills
        # Impact is in proportion to the volatility. That of the coming day is known, and so is its spread.
        scale = order.day["volatility"] / replays["cost_volatility"]
        for name in ("cost_volatility", "temporary", "fading", "permanent"):
            replays[name] *= scale
        replays["half_spread"][np.isnan(replays["half_spread"])] = order.today.known["spread"][placed["row"]] / 2
        figures = price_fills(problem, replays, fills).figures
        shares = fills / replays["amount"][:, None]
        by_day = figures | {"variance": _variances(problem.market, order, replays, shares)}

        windows = pd.DataFrame(
            {"order_id": placed["order_id"], "end": clock_text(hours.bar_ends[end - 1])}
            | {"minutes": (hours.bar_ends - hours.bar_starts)[first:end].sum() / 60, "is_planned": end == own_end}
            | _summary({name: values[at * count :][:count] for name, values in by_day.items()})
            for at, end in enumerate(ends)
        )
        own = slice(start := int(np.searchsorted(ends, own_end)) * count, start + count)
        planned = windows[windows["is_planned"]].drop(columns=["order_id", "minutes", "is_planned"])
        row = order_table(order.today, order.placed)
        row.insert(0, "order_id", row.pop("order_id"))
        row = row.assign(start=clock_text(hours.bar_starts[first]), end=planned.pop("end").iloc[0], policy=self.policy)
        row = row.assign(
            **planned.iloc[0],
            size=placed["amount"] / order.day["trailing_volume"],
            value=placed["amount"] * order.day["prior_close"],
            days=count,
        )
        if row["finish_chance"].iloc[0] < _LIKELY:
            self.warnings.append(_why_unfinished(problem.market, row.iloc[0], replays[own], windows))
        return row, _schedule(order, row.iloc[0], replays[own], shares[own]), windows

    def _notes(self, coming: list[_Coming], replays: Records) -> Iterator[str]:
        market = self._problem.market
        if (count := sum(len(order.rows) < _DAYS_FOR_A_RANGE for order in coming)) > 0:
            yield f"Orders whose range is rough, for want of {_DAYS_FOR_A_RANGE} days to be replayed on: {count:,}."
        if (total := self.schedule["quantity"].sum()) < (amount := self.orders["amount"].sum()) * (1 - ROUNDING):
            yield (
                f"The schedule has {total:,.{0 if total >= 100 else 4}f} of {amount:,.10g} shares, which is what the "
                'median day filled. The share shown as "filled" is the mean of all days.'
            )
        if any(order.day["date"] <= market.dates[-1] for order in coming):
            yield "The bars go on to an order's date. Each order is planned from the days before its own."
        if any(order.day["close_bar"] < np.median(market.days["close_bar"][order.rows]) for order in coming):
            yield "A day is short, and is replayed on the same hours of full days, which lack its closing volume."
        if self.orders.duplicated(["instrument", "date"]).any():
            yield "Some orders share an instrument and a day. Each is planned as if it were alone."
        if replays["on_close"].any() and not replays["auction_volume"].any():
            yield "There is no separate auction, so orders for the close are planned for the last bar."
        yield from self._problem.notes(replays[:1])
        yield from self._problem.warnings()

    def _verdict(self) -> list[str]:
        orders, described = self.orders, "The trained policy" if self.policy == AGENT else self.policy
        cost = np.average(orders["cost_bps"], weights=orders["value"])
        worth = f"{cost * orders['value'].sum() / 1e4:,.0f} on a value of {orders['value'].sum():,.0f}"
        what = "this order" if len(orders) == 1 else f"these {len(orders):,} orders"
        return [f"{described} is expected to cost {cost:.2f} bps on {what}, or {worth}.", *self.warnings]

    def __repr__(self) -> str:
        tables = [
            f"Modelled, in bps. The range holds the cost on {RANGE:.0%} of days. Risk is one standard deviation of the "
            "cost with the price's own move.",
            costs_table(self.orders).head(_ORDERS_PRINTED).to_string(),
        ]
        if len(self.orders) == 1:
            tables.append(costs_table(self.windows).to_string())
        notes = "\n".join(f"Note: {note}" for note in self.notes)
        return "\n\n".join([data_sentence(self._problem.data_facts), *tables, "\n".join(self._verdict()), notes])


def costs_table(rows: pd.DataFrame) -> pd.DataFrame:
    """Rows of a plan's ``orders`` or ``windows`` as text."""
    cells = {}
    for at, row in enumerate(rows.to_dict("records")):
        if "minutes" in row:
            name, terms = f"until {row['end']}{' (planned)' * row['is_planned']}", {"minutes": f"{row['minutes']:g}"}
        else:
            name, terms = row["order_id"], {"order": f"{row['side']} {row['amount']:,.10g} {row['instrument']}"}
            terms |= {"window": f"{row['start']}-{row['end']}", "size": f"{row['size']:.1%}"}
        cells[at, name] = terms | {
            "cost": f"{row['cost_bps']:.2f}",
            "range": f"{row['cost_low_bps']:.2f} to {row['cost_high_bps']:.2f}",
            "risk": f"{row['shortfall_std_bps']:.0f}",
            "filled": f"{row['ffr']:.1%}",
            "finishes": f"{row['finish_chance']:.0%}",
        }
    return pd.DataFrame(cells.values(), index=[name for _, name in cells])


def _recent_rows(market: Market, instrument: str, date: int, order: np.void) -> Ints:
    """The instrument's days before the date that traded, have history, and were open for the whole window."""
    rows = np.flatnonzero(market.days["instrument"] == market.instruments.index(instrument))
    days = market.days[rows]
    holds_it = order["on_close"] | ((days["open_bar"] <= order["first_bar"]) & (days["close_bar"] >= order["end_bar"]))
    return rows.compress((days["date"] < date) & (days["volume"] > 0) & (days["trailing_volume"] > 0) & holds_it)


def _expected_volume(market: Market, rows: Ints) -> Floats:
    """The trailing volume, moved by the surprise of the day before, since a quiet day tends to follow a quiet one."""
    before = market.days[rows - 1]
    usual = before["trailing_volume"] * (before["close_bar"] - before["open_bar"]) / market.n_bars
    surprise = np.divide(before["volume"], usual, out=np.ones(len(rows)), where=(usual > 0) & (before["volume"] > 0))
    return np.asarray(market.days["trailing_volume"][rows] * surprise.clip(1 / 3, 3) ** _SURPRISE_THAT_LASTS)


def _variances(market: Market, order: _Coming, replays: Records, shares: Floats) -> Floats:
    """Of each replay's drift, in bps². A few days' own drifts would be too noisy, so they give only the day's shape."""
    by_bar = (scaled_returns(market, order.rows) ** 2).mean(axis=0) + 1e-12
    still_open = (1 - shares.cumsum(axis=1) + shares)[:, :-1]
    exposure = still_open**2 * between(replays["first_bar"], replays["end_bar"], still_open) @ by_bar / by_bar.sum()
    return np.asarray((1e4 * order.day["volatility"]) ** 2 * exposure)


def _summary(by_day: dict[str, Floats]) -> dict[str, Any]:
    """Weibull's quantiles are those that one more day falls between with the stated chance."""
    costs = by_day["cost_bps"]
    low, high = np.quantile(costs, [(1 - RANGE) / 2, (1 + RANGE) / 2], method="weibull")
    if 1 < (count := len(costs)) < _DAYS_FOR_A_RANGE and costs.min() > 0:  # too few for that, so assume a log-normal
        logs = np.log(costs)
        margin = stdtrit(count - 1, (1 + RANGE) / 2) * logs.std(ddof=1) * np.sqrt(1 + 1 / count)
        low, high = min(low, np.exp(logs.mean() - margin)), max(high, np.exp(logs.mean() + margin))
    return {
        "cost_bps": costs.mean(),
        "cost_low_bps": low,
        "cost_high_bps": high,
        "unfilled_bps": by_day["unfilled_bps"].mean(),
        "shortfall_std_bps": np.sqrt(by_day["variance"].mean() + costs.var()),
        "ffr": by_day["ffr"].mean(),
        "finish_chance": (by_day["ffr"] >= _FINISHED).mean(),
    }


def _schedule(order: _Coming, row: "pd.Series[Any]", replays: Records, shares: Floats) -> pd.DataFrame:
    """The replays' mean, scaled to what the median day filled, in whole lots."""
    first, end, hours = order.placed["first_bar"][0], order.placed["end_bar"][0], order.today.hours
    mean = np.take_along_axis(shares, replays["first_bar"][:, None] + np.arange(end - first + 1), axis=1).mean(axis=0)
    total = np.median(shares.sum(axis=1))
    total = row["amount"] * (1.0 if total >= _FINISHED else total)
    done = mean.cumsum() * total / max(mean.sum(), 1e-300)
    if lot := replays["lot"][0]:
        is_all = (done >= row["amount"] * (1 - 1e-9)) & (total == row["amount"])
        done = np.where(is_all, total, np.minimum(np.round(done / lot) * lot, row["amount"]))
    stamps = order.today.stamps(order.placed["row"][0])[first:end]
    close = stamps[-1] + np.timedelta64(int(hours.bar_ends[end - 1] - hours.bar_starts[end - 1]), "s")
    columns = {"datetime": np.append(stamps, close), "quantity": np.diff(done, prepend=0)}
    table = pd.DataFrame({name: row[name] for name in ("order_id", "instrument", "side")} | columns)
    return table.assign(is_auction=table["datetime"] == close)[table["quantity"] > 0]


def _why_unfinished(market: Market, row: "pd.Series[Any]", replays: Records, windows: pd.DataFrame) -> str:
    volume = market.columns["volume"][replays["row"]]
    traded = (volume * between(replays["first_bar"], replays["end_bar"], volume)).sum(axis=1)
    traded -= replays["auction_volume"] * (replays["cutoff_bar"] < 0)
    needed, cap = np.median(replays["amount"] / traded.clip(1e-9)), replays["cap"][0]
    cause = "Bars without trades stop it"
    if np.isfinite(cap) and needed < cap * _AMPLE_ROOM and "limit_price" not in row:
        cause = f"It needs only {needed:.0%} of the window's usual volume, but the policy falls behind on quiet days"
    elif np.isfinite(cap):
        cause = f"It needs {min(needed, 99):.0%} of the window's usual volume, and may take at most {cap:.0%} of a bar"
        cause += ", which leaves too little slack for quiet bars and days" * bool(needed < cap + 0.005)
    if "limit_price" in row:
        cause = f"{cause}. Its limit price may stop it too" if np.isfinite(cap) else "Its limit price may stop it"
    later = windows[(windows["finish_chance"] >= _LIKELY) & (windows["is_planned"].cumsum() > 0)]
    advice = f"Ending at {later['end'].iloc[0]} would do" if len(later) else "Make it smaller, or loosen its terms"
    return (
        f"The order {row['order_id']} is {'unlikely' if row['finish_chance'] < 0.5 else 'not sure'} to finish: it did "
        f"on {round(row['finish_chance'] * row['days'])} of {row['days']} days, and filled {row['ffr']:.0%} on "
        f"average. {cause}. {advice}."
    )
