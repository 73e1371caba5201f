"""An order's schedule and cost on a day still to come, from replaying it on its instrument's recent days."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from gym_exec._arrays import Floats, Ints, Records
from gym_exec.desk.live.open_day import OpenDay
from gym_exec.desk.live.policy import fitted_on
from gym_exec.desk.sharing import SharedProblem, fill_together, price_together
from gym_exec.errors import DataError, counted
from gym_exec.evaluation.baselines import BEST_RULE
from gym_exec.evaluation.opening import AGENT, OpenedPolicy
from gym_exec.execution.baselines import TAILORED
from gym_exec.execution.envs.batch import between
from gym_exec.execution.envs.scenario import market_of
from gym_exec.execution.envs.settings import Settings
from gym_exec.execution.kernel.records import ROUNDING
from gym_exec.market.bars.figures import scaled_returns
from gym_exec.market.bars.market import Market
from gym_exec.market.hours import clock_text, date_text
from gym_exec.market.orders.mix import with_drawn_terms
from gym_exec.market.orders.on_bars import draw_orders, place_orders, window_texts, with_names
from gym_exec.market.orders.record import order_table, split_by_date
from gym_exec.market.orders.tables import read_orders
from gym_exec.market.orders.terms import has_aims
from gym_exec.order_env.interface import Player

RANGE = 0.8
REPLAYED_DAYS = 40
_DAYS_FOR_A_RANGE = 9  # one more day falls between the ends of so many with the chance RANGE
_SURPRISE_THAT_LASTS = 0.5
_WINDOW_LENGTHS = (0.25, 0.5, 0.75, 1.0, 1.5, 2.0, np.inf)  # as multiples of the order's own
_FINISHED = 0.99
_LIKELY = 0.8
_AMPLE_ROOM = 0.25  # of the cap


class _Coming(NamedTuple):
    """An order on its coming day."""

    placed: Records  # alone, on the grid of ``today``
    today: Market
    rows: Ints  # the past days to replay it on
    company: int  # how many other orders share its instrument and day

    @property
    def day(self) -> np.void:
        day: np.void = self.today.days[self.placed["row"][0]]
        return day


class OrderPlan(NamedTuple):
    row: pd.DataFrame  # the order and its figures
    schedule: pd.DataFrame
    windows: pd.DataFrame  # its figures for other deadlines
    warning: str  # if it may well not finish


class Replay:
    """Replays the settings' orders. ``plans`` has the result for each, and ``policy`` names what played them."""

    def __init__(self, settings: Settings, policy: OpenedPolicy, days: int) -> None:
        self.notes: list[str] = []
        market = market_of(settings)
        coming = self._coming_orders(market, settings, days)
        drawn = _drawn_before(coming, market, settings)
        self.problem = SharedProblem(settings, market, drawn)
        replays = np.concatenate([self._replays(order, order.placed["end_bar"][0]) for order in coming])
        player, notes = policy.player(AGENT, self.problem, replays)
        self.policy = AGENT
        if isinstance(player, str):
            if player == BEST_RULE and has_aims(replays).any():
                player = TAILORED
            self.policy, player = self._baseline(player, drawn)
        days_orders = defaultdict[tuple[int, int], list[int]](list)
        for at, order in enumerate(coming):
            days_orders[order.day["date"], order.rows[0]].append(at)
        plans: dict[int, OrderPlan] = {}
        for together in days_orders.values():
            plans |= zip(together, self._plan_together([coming[at] for at in together], player), strict=True)
        self.plans = [plans[at] for at in range(len(coming))]
        self.warnings = [plan.warning for plan in self.plans if plan.warning]
        self.notes += [*notes, *self._notes(coming, replays)]

    def _baseline(self, name: str, drawn: Records) -> tuple[str, Player]:
        mix = "mixed" if name == TAILORED else None
        orders = self.problem.parent_orders(with_drawn_terms(self.problem.market, drawn, mix))
        baselines = fitted_on(self.problem, orders)
        return baselines.best_rule if name == BEST_RULE else name, baselines[name]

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
            placed = with_names(place_orders(day.market, part, cutoff_s=settings.cutoff_s), day.market)
            for at, (index, where, name) in enumerate(part[["where", "instrument"]].itertuples()):
                together = placed[placed["row"] == placed["row"][at]]
                rows = _recent_rows(market, name, date, together)[-days:]
                if not len(rows):
                    raise DataError(
                        f"{where}: there is no day to replay this order on. Give at least two days of {name} before "
                        f"{date_text(date)}, and better {REPLAYED_DAYS}."
                    )
                coming[index] = _Coming(placed[at : at + 1], day.market, rows, len(together) - 1)
        return [coming[index] for index in sorted(coming)]

    def _replays(self, order: _Coming, end_bar: int) -> Records:
        """The same share of the expected volume, and a limit as far from the last close. That also bridges a split."""
        days, placed = self.problem.market.days[order.rows], order.placed.repeat(len(order.rows))
        placed["row"], placed["end_bar"] = order.rows, np.minimum(end_bar, days["close_bar"])
        expected = _expected_volume(self.problem.market, order.rows)
        placed["amount"] *= expected / _expected_volume(order.today, order.placed["row"])
        placed["limit_price"] *= days["prior_close"] / order.day["prior_close"]
        if order.placed["on_close"][0]:
            placed["first_bar"], placed["end_bar"] = days["close_bar"] - 1, days["close_bar"]
        return self.problem.parent_orders(placed)

    def _plan_together(self, orders: list[_Coming], player: Player) -> Iterator[OrderPlan]:
        """The orders of one instrument and day. All their deadlines are played at once, each on every past day."""
        tries = np.unique([_deadlines(order) for order in orders], axis=1)
        planned = (tries == [order.placed["end_bar"] for order in orders]).all(axis=0).argmax()
        replays = np.concatenate(
            [self._replays(order, end) for order, ends in zip(orders, tries, strict=True) for end in ends]
        )
        places = np.arange(len(replays)).reshape(*tries.shape, -1)  # by order, try and past day
        shares, figures = self._play(orders[0], player, replays, np.tile(places[0].ravel(), len(orders)))
        for order, ends, own in zip(orders, tries, places, strict=True):
            of_deadline = dict(zip(ends, own, strict=True)) | {ends[planned]: own[planned]}
            summaries = {
                end: _summary({name: values[days] for name, values in figures.items()})
                for end, days in of_deadline.items()
            }
            yield self._plan_one(order, summaries, replays[own[planned]], shares[own[planned]])

    def _plan_one(
        self, order: _Coming, summaries: dict[int, dict[str, Any]], replays: Records, shares: Floats
    ) -> OrderPlan:
        """``summaries`` are by deadline, and the rest is of the order's own."""
        hours, placed, rows = order.today.hours, order.placed[0], []
        for end, summary in summaries.items():
            minutes = (hours.bar_ends - hours.bar_starts)[placed["first_bar"] : end].sum() / 60
            terms = {"order_id": placed["order_id"], "end": clock_text(hours.bar_ends[end - 1]), "minutes": minutes}
            rows.append(terms | {"is_planned": end == placed["end_bar"]} | summary)
        windows, row = pd.DataFrame(rows), order_table(order.today, order.placed)
        row.insert(0, "order_id", row.pop("order_id"))
        row = row.assign(
            **window_texts(order.today, placed),
            policy=self.policy,
            **summaries[placed["end_bar"]],
            size=placed["amount"] / order.day["trailing_volume"],
            value=placed["amount"] * order.day["prior_close"],
            days=len(replays),
        )
        warning = ""
        if row["finish_chance"].iloc[0] < _LIKELY:
            warning = _why_unfinished(self.problem.market, row.iloc[0], replays, windows, order.company)
        return OrderPlan(row, _schedule(order, row.iloc[0], replays, shares), windows, warning)

    def _play(self, order: _Coming, player: Player, replays: Records, days: Ints) -> tuple[Floats, dict[str, Floats]]:
        """The share of each replay that fills in each bar, and its figures as the order's day would price them."""
        fills = fill_together(player, self.problem, replays, days)
        # Impact is in proportion to the volatility. That of the coming day is known, and so is its spread.
        scale = order.day["volatility"] / replays["cost_volatility"]
        for name in ("cost_volatility", "temporary", "fading", "permanent"):
            replays[name] *= scale
        spread = order.today.known["spread"][order.placed["row"][0]]
        replays["half_spread"][np.isnan(replays["half_spread"])] = spread / 2
        figures = price_together(self.problem, replays, fills, days).figures
        shares = fills / replays["amount"][:, None]
        return shares, figures | {"variance": _variances(self.problem.market, order, replays, shares)}

    def _notes(self, coming: list[_Coming], replays: Records) -> Iterator[str]:
        market = self.problem.market
        if (count := sum(len(order.rows) < _DAYS_FOR_A_RANGE for order in coming)) > 0:
            yield f"Orders whose range is rough, for want of {_DAYS_FOR_A_RANGE} days to be replayed on: {count:,}."
        orders = pd.concat([plan.row for plan in self.plans])
        total, amount = sum(plan.schedule["quantity"].sum() for plan in self.plans), orders["amount"].sum()
        if total < amount * (1 - ROUNDING):
            yield (
                f"The schedule has {total:,.{0 if total >= 100 else 4}f} of {amount:,.10g} shares, which is what the "
                'median day filled. The share shown as "filled" is the mean of all days.'
            )
        if any(order.day["date"] <= market.dates[-1] for order in coming):
            yield "The bars go on to an order's date. Each order is planned from the days before its own."
        if any(order.day["close_bar"] < np.median(market.days["close_bar"][order.rows]) for order in coming):
            yield "A day is short, and is replayed on the same hours of full days, which lack its closing volume."
        if count := sum(order.company > 0 for order in coming):
            yield (
                f"{count:,} orders share an instrument and a day, and so its cap and, on one side, their impact. Their "
                "other deadlines are tried together, each window by the same factor."
            )
        if replays["on_close"].any() and not replays["auction_volume"].any():
            yield "There is no separate auction, so orders for the close are planned for the last bar."
        yield from self.problem.notes(replays[:1])
        yield from self.problem.warnings()


def _deadlines(order: _Coming) -> Ints:
    """For each of ``_WINDOW_LENGTHS``."""
    first, end = order.placed["first_bar"][0], order.placed["end_bar"][0]
    ends = first + np.ceil(np.array(_WINDOW_LENGTHS) * (end - first))
    return np.asarray(ends.clip(max=order.day["close_bar"]), int)


def _drawn_before(coming: list[_Coming], market: Market, settings: Settings) -> Records:
    """Orders on the days before the first that is planned, for baselines to be fitted and chosen on."""
    drawn: Records = draw_orders(market, settings.order_size)
    drawn = drawn.compress(market.days["date"][drawn["row"]] < min(order.day["date"] for order in coming))
    drawn["split"] = split_by_date(market.days["date"][drawn["row"]])
    return drawn


def _recent_rows(market: Market, instrument: str, date: int, orders: Records) -> Ints:
    """The instrument's days before the date that traded, have history, and were open for all the orders' windows."""
    rows = np.flatnonzero(market.days["instrument"] == market.instruments.index(instrument))
    days = market.days[rows]
    timed = orders[~orders["on_close"]]
    first, end = timed["first_bar"].min(initial=market.n_bars), timed["end_bar"].max(initial=0)
    holds_them = (days["open_bar"] <= first) & (days["close_bar"] >= end)
    return rows.compress((days["date"] < date) & (days["volume"] > 0) & (days["trailing_volume"] > 0) & holds_them)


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
        **{name: by_day[name].mean() for name in ("unfilled_bps", "alpha_cost_bps", "risk_bps")},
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
    seconds = (hours.bar_ends - hours.bar_starts)[first:end]
    close = stamps[-1] + np.timedelta64(int(seconds[-1]), "s")
    columns = {"datetime": np.append(stamps, close), "quantity": np.diff(done, prepend=0)}
    table = pd.DataFrame({name: row[name] for name in ("order_id", "instrument", "side")} | columns)
    table = table.assign(is_auction=table["datetime"] == close, bar_seconds=np.append(seconds, 0))
    return table[table["quantity"] > 0]


def _why_unfinished(
    market: Market, row: "pd.Series[Any]", replays: Records, windows: pd.DataFrame, company: int
) -> str:
    volume = market.columns["volume"][replays["row"]]
    traded = (volume * between(replays["first_bar"], replays["end_bar"], volume)).sum(axis=1)
    traded -= replays["auction_volume"] * (replays["cutoff_bar"] < 0)
    needed, cap = np.median(replays["amount"] / traded.clip(1e-9)), replays["cap"][0]
    cause = "Bars without trades stop it"
    if np.isfinite(cap) and company:
        others = counted(company, "other order")
        cause = f"It needs {min(needed, 99):.0%} of the window's usual volume, and shares the cap with {others}"
    elif np.isfinite(cap) and needed < cap * _AMPLE_ROOM and "limit_price" not in row:
        cause = f"It needs only {needed:.0%} of the window's usual volume, but the policy falls behind on quiet days"
    elif np.isfinite(cap):
        cause = f"It needs {min(needed, 99):.0%} of the window's usual volume, and may take at most {cap:.0%} of a bar"
        if needed < cap + 0.005:  # so it does not look too large, as these are rounded
            cause += ", which leaves too little slack for quiet bars and days"
    if "limit_price" in row:
        cause = f"{cause}. Its limit price may stop it too" if np.isfinite(cap) else "Its limit price may stop it"
    later = windows[(windows["finish_chance"] >= _LIKELY) & (windows["is_planned"].cumsum() > 0)]
    advice = f"Ending at {later['end'].iloc[0]} would do" if len(later) else "Make it smaller, or loosen its terms"
    if len(later) and company:
        advice += ", if the others' windows grow alike"
    return (
        f"The order {row['order_id']} is {'unlikely' if row['finish_chance'] < 0.5 else 'not sure'} to finish: it did "
        f"on {round(row['finish_chance'] * row['days'])} of {row['days']} days, and filled {row['ffr']:.0%} on "
        f"average. {cause}. {advice}."
    )
