"""A desk's fills as a policy: its schedule, priced by the env's cost model."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from gym_exec._arrays import Floats, Records
from gym_exec.errors import DataError, counted
from gym_exec.execution.desk_fills import match_orders, place_fills
from gym_exec.execution.envs.batch import between, price_fills
from gym_exec.execution.envs.scenario import Scenario
from gym_exec.order_env.interface import Played

_KEY = ["row", "first_bar", "end_bar", "side", "amount", "id_index"]
_SAME_AMOUNT = 1e-6


class RecordedPlayer:
    """``fills`` say by their ``order`` which of ``orders`` they belong to."""

    def __init__(self, orders: Records, fills: pd.DataFrame) -> None:
        self._index = {key: at for at, key in reversed(list(enumerate(orders[_KEY].tolist())))}
        self._fills = fills[["order", "bar", "in_auction", "quantity", "price"]].sort_values("order", kind="stable")
        self._starts = np.searchsorted(self._fills["order"], np.arange(len(orders) + 1))
        self._filled = np.bincount(fills["order"], fills["quantity"], len(orders))

    def _places(self, orders: Records) -> Any:
        return np.array([self._index[key] for key in orders[_KEY].tolist()])

    def by_bar(self, orders: Records, n_bars: int) -> tuple[Floats, Floats]:
        """The shares and their value, by order and bar. A separate auction's follow the order's last bar."""
        places = self._places(orders)
        starts, counts = self._starts[places], np.diff(self._starts)[places]
        slots = np.repeat(np.arange(len(orders)), counts)
        fills = self._fills.iloc[np.arange(len(slots)) + (starts - (counts.cumsum() - counts))[slots]]
        bars = np.clip(fills["bar"].to_numpy(), orders["first_bar"][slots], orders["end_bar"][slots] - 1)
        cells = slots * (n_bars + 1) + bars + (fills["in_auction"].to_numpy() & (orders["auction_volume"] > 0)[slots])
        shares, value = (
            np.bincount(cells, weights, len(orders) * (n_bars + 1)).astype(float).reshape(len(orders), -1)
            for weights in (fills["quantity"], fills["quantity"] * fills["price"])
        )
        return shares, value

    def __call__(self, scenario: Scenario, orders: Records) -> Played:
        shares, _ = self.by_bar(orders, scenario.market.n_bars)
        shares *= (orders["amount"] / np.maximum(shares.sum(axis=1), orders["amount"]))[:, None]
        return price_fills(scenario, orders, _out_of_empty_bars(shares, orders, scenario))

    def notes(self, orders: Records) -> Iterator[str]:
        filled = self._filled[self._places(orders)]
        if count := (filled == 0).sum():
            yield f"Orders without fills, which are charged as unfilled: {count:,} of {len(orders):,}."
        if count := (filled > orders["amount"] * (1 + _SAME_AMOUNT)).sum():
            yield f"{counted(count, 'order')} filled more than the amount. The model scales the fills down to it."


def _out_of_empty_bars(shares: Floats, orders: Records, scenario: Scenario) -> Floats:
    """A bar without volume has no impact, so its fills go to the window's next bar that traded, or else its last."""
    volume = np.pad(scenario.market.columns["volume"][orders["row"]], ((0, 0), (0, 1)))
    bars, inside = np.arange(shares.shape[1]), between(orders["first_bar"], orders["end_bar"], shares)
    traded = inside & (volume > 0)
    slots, empty = np.nonzero((shares > 0) & inside & ~traded & traded.any(axis=1, keepdims=True))
    if len(slots):
        following = np.minimum.accumulate(np.where(traded, bars, len(bars))[:, ::-1], axis=1)[:, ::-1]
        targets = np.minimum(following[slots, empty], (traded * bars).max(axis=1)[slots])
        np.add.at(shares, (slots, targets), shares[slots, empty])
        shares[slots, empty] = 0
    return shares


def player_of_fills(scenario: Scenario, source: Any, orders: Records, judged: Records) -> RecordedPlayer:
    """For ``evaluate``, which plays the ``judged`` ones of ``orders``."""
    fills = place_fills(source, scenario.market, scenario.settings.market_options, {})
    advice = "Give the fills' own orders as orders=, or let gym_exec.analyze rebuild them."
    try:
        fills = match_orders(fills, orders, np.array(list(scenario.order_ids), object)[orders["id_index"]])
    except DataError as error:
        raise DataError(f"{error} {advice}") from None
    player = RecordedPlayer(orders, fills.table)
    misfits = list(player.notes(judged))
    if misfits and scenario.settings.orders is None:
        raise DataError(f"These fills are not of the orders that were drawn: {misfits[0]} {advice}")
    for note in (*fills.notes, *misfits):
        warnings.warn(note, stacklevel=2)
    return player
