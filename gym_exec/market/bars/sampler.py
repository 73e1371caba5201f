"""Daily samples for people who write their own env: an order, with its day's bars and features."""

import datetime
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_exec._arguments import as_list, whole_number
from gym_exec.errors import ArgumentError
from gym_exec.market.bars.features import load_feature_folder
from gym_exec.market.bars.load import load_market
from gym_exec.market.bars.options import MarketOptions
from gym_exec.market.orders.on_bars import DRAWN_SIZES, Orders, load_orders
from gym_exec.market.orders.record import default_split, select_split
from gym_exec.market.read.report import tally_notes


@dataclass(frozen=True, slots=True, eq=False)
class DailySample:
    """One order and its whole day. The arrays are read-only, and hold the future as well as the past."""

    instrument: str
    date: datetime.date
    side: str
    """``"buy"`` or ``"sell"``."""
    amount: float
    window: slice
    """The bars that the order may trade in."""
    bars: Mapping[str, NDArray[Any]] = field(repr=False)
    """``datetime`` (each bar's start), ``close``, ``volume`` and whatever else the bars have, a value a bar."""
    features: tuple[NDArray[np.float32], ...] = field(repr=False)
    """The day's row from each feature folder, unmasked."""
    _visible_from: tuple[NDArray[np.int64] | None, ...] = field(repr=False)

    def visible_features(self, closed_bars: int) -> tuple[NDArray[np.float32], ...]:
        """``features`` with zeros for today's bars from ``closed_bars`` on, and for all of a row of unknown layout."""
        whole_number("closed_bars", closed_bars)
        return tuple(
            np.zeros_like(row) if visible_from is None else np.where(visible_from <= closed_bars, row, np.float32(0))
            for row, visible_from in zip(self.features, self._visible_from, strict=True)
        )


class DailySampler:
    """Loads bars, orders and features once, and hands out a ``DailySample`` for each order.

    Args:
        bars: As in ExecOrder-v0: files, a Qlib folder, a store or a DataFrame. ``None`` is the synthetic market.
        orders: A table, or a folder of ``.pkl.target`` files. Orders of 0 are skipped. ``None`` draws them.
        features: A Qlib feature folder, or a list of them.
        **hints: ``calendar``, ``hours``, ``stock_splits`` and the hints of ``read_bars``.

    Raises:
        DataError: A file cannot be read, or an order falls on a day without bars.
    """

    def __init__(self, bars: Any = None, orders: Any = None, features: Any = None, **hints: Any) -> None:
        options = MarketOptions.from_kwargs(**hints)
        self._hints, self._market = options.hints, load_market(bars, options)
        self._orders, self._orders_are_given = self._load(orders), orders is not None
        self._folders = tuple(load_feature_folder(self._market, folder, self._hints) for folder in as_list(features))

    def stream(self, seed: int, *, split: Any = None, shard: int = 0, n_shards: int = 1) -> Iterator[DailySample]:
        """Samples without end, for training: pass after pass over the orders, each newly shuffled.

        Workers that share a ``seed`` and each take a ``shard`` deal the same passes out among themselves. ``split`` is
        as in the env; by default all given orders, or the training split of drawn ones.
        """
        whole_number("seed", seed)
        _check_shard(shard, n_shards)
        orders = self._select(
            self._orders, default_split(split, orders_are_given=self._orders_are_given, drawn="train")
        )

        def passes(rng: np.random.Generator, first: int) -> Iterator[DailySample]:
            while True:
                yield from self._samples(orders[rng.permutation(len(orders))[first::n_shards]])
                first = (first - len(orders)) % n_shards

        return passes(np.random.default_rng(seed), shard)

    def once(
        self, orders: Any = None, *, split: Any = None, shard: int = 0, n_shards: int = 1
    ) -> Iterator[DailySample]:
        """Every order exactly once over all the shards, in a fixed order, for backtests.

        ``orders`` points this pass at other orders, on the bars and features already loaded. ``split`` is as in the
        env; by default all given orders, or the test split of drawn ones.
        """
        _check_shard(shard, n_shards)
        split = default_split(split, orders_are_given=orders is not None or self._orders_are_given, drawn="test")
        chosen = self._select(self._orders if orders is None else self._load(orders), split)
        return self._samples(chosen[shard::n_shards])

    def _load(self, source: Any) -> Orders:
        skipped: Counter[str] = Counter()
        orders = load_orders(self._market, source, DRAWN_SIZES, self._hints, skipped)
        for note in tally_notes(skipped):
            warnings.warn(f"{note}.", stacklevel=3)
        return orders

    def _select(self, orders: Orders, split: Any) -> Orders:
        chosen = select_split(self._market, orders, split)
        for folder in self._folders:
            folder.rows(self._market, chosen["row"])  # a missing day is refused now, and not hours into training
        return chosen

    def _samples(self, orders: Orders) -> Iterator[DailySample]:
        market, folders = self._market, self._folders
        columns = [(name, matrix) for name, matrix in market.columns.items() if name != "forecast"]
        visible_from = tuple(folder.visible_from(market.n_bars) for folder in folders)
        codes, dates = market.days["instrument"], market.days["date"].view("datetime64[D]")
        for order in orders[["row", "first_bar", "end_bar", "side", "amount"]]:
            row, first_bar, end_bar, side, amount = order.item()
            market.verify(np.array([row]))
            yield DailySample(
                market.instruments[codes[row]],
                dates[row].item(),
                "buy" if side > 0 else "sell",
                amount,
                slice(first_bar, end_bar),
                {"datetime": market.stamps(row), **{name: matrix[row] for name, matrix in columns}},
                tuple(folder.matrix[folder.index[row]] for folder in folders),
                visible_from,
            )


def _check_shard(shard: int, n_shards: int) -> None:
    if whole_number("shard", shard) >= whole_number("n_shards", n_shards, least=1):
        raise ArgumentError(f"shard={shard!r} must be a whole number from 0 to one less than n_shards={n_shards!r}.")
