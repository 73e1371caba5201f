"""What ``gym-exec data`` tells people about their bars and orders."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gym_exec.errors import DataError
from gym_exec.market.bars.load import build_in_memory, open_market
from gym_exec.market.bars.market import Market
from gym_exec.market.bars.options import MarketOptions
from gym_exec.market.bars.source import BarSource
from gym_exec.market.bars.store import build_bar_store
from gym_exec.market.hours import date_text
from gym_exec.market.loading import is_synthetic, summary_page
from gym_exec.market.orders.on_bars import DRAWN_SIZES, load_orders
from gym_exec.market.orders.record import SPLITS
from gym_exec.market.read.hints import ReadHints
from gym_exec.market.read.report import tally_notes
from gym_exec.market.store import BAR_STORE

_NAMES_SHOWN = 8
_IN_MEMORY_BYTES = 200 << 20


def store_bars(bars: str | list[str], given: dict[str, Any], out: Path, *, progress: bool) -> str:
    """Build a store, and return its summary."""
    options = MarketOptions.from_kwargs(**given)
    return _describe_market(build_bar_store(BarSource(bars, options.hints), out, options, progress=progress))


def check_bars(source: str | list[str], given: dict[str, Any], orders: str | None, *, progress: bool) -> Iterator[str]:
    """Pages on what was understood: also of bars that can be read, but are then refused."""
    options = MarketOptions.from_kwargs(**given)
    if is_synthetic(source) or BAR_STORE.find(source):
        market = open_market(source, options)
        market.verify()
    else:
        rows = BarSource(source, options.hints)
        try:
            market = _build_in_bounded_memory(rows, options, progress)
        except DataError:
            if rows.report.rows:
                yield summary_page(rows.describe(), rows.report.notes)
            raise
    yield _describe_market(market)
    if orders is not None:
        yield _describe_orders(market, orders, options.hints)


def _build_in_bounded_memory(source: BarSource, options: MarketOptions, progress: bool) -> Market:
    if source.bytes_total <= _IN_MEMORY_BYTES:
        return build_in_memory(source, options)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        return build_bar_store(source, Path(scratch) / "store", options, progress=progress)


def _describe_market(market: Market) -> str:
    names, dates = market.instruments, market.dates
    shown = names if len(names) <= _NAMES_SHOWN else (*names[:_NAMES_SHOWN], "...")
    facts = {
        **market.description,
        "instruments": f"{len(names):,}: {', '.join(shown)}",
        "days": f"{len(dates):,}, {date_text(dates[0])} to {date_text(dates[-1])}",
        "coverage": f"{len(market.days):,} of {len(names) * len(dates):,} instrument-days have bars",
    }
    notes = market.notes or ("Nothing was dropped or filled.",)
    return summary_page(facts, [*notes, *(f"WARNING: {text}" for text in market.warnings)])


def _describe_orders(market: Market, source: Any, hints: ReadHints) -> str:
    skipped: Counter[str] = Counter()
    orders = load_orders(market, source, DRAWN_SIZES, hints, skipped)
    buys = int((orders["side"] > 0).sum())
    facts = {
        "orders": f"{len(orders):,}: {buys:,} to buy, {len(orders) - buys:,} to sell",
        "splits": ", ".join(f"{name} {(orders['split'] == index).sum():,}" for index, name in enumerate(SPLITS)),
    }
    shares = orders["amount"] / market.days["trailing_volume"][orders["row"]]
    if len(known := shares[np.isfinite(shares)]):
        facts["sizes"] = f"{known.min():.2%} to {known.max():.2%} of trailing daily volume"
    return summary_page(facts, tally_notes(skipped))
