"""One door for every kind of ``bars=``."""

import warnings
from typing import Any

from gym_exec.market.bars.assemble import MemorySink
from gym_exec.market.bars.builder import MarketBuilder
from gym_exec.market.bars.market import Market
from gym_exec.market.bars.options import MarketOptions
from gym_exec.market.bars.source import BarSource
from gym_exec.market.bars.store import open_bar_store
from gym_exec.market.bars.synthetic import synthetic_market
from gym_exec.market.loading import build_once, is_synthetic
from gym_exec.market.store import BAR_STORE


def load_market(bars: Any, options: MarketOptions) -> Market:
    """The market that ``bars=`` stands for. Warns of whatever in it may make results wrong."""
    if isinstance(bars, Market):
        return bars
    market = open_market(bars, options)
    for sentence in market.warnings:
        warnings.warn(sentence, stacklevel=1)  # from one line, so that Python shows each only once
    return market


def open_market(bars: Any, options: MarketOptions) -> Market:
    if is_synthetic(bars):
        if unused := options.unmet_by({}):
            names = ", ".join(f"{name}=" for name in unused)
            warnings.warn(
                f"The built-in market is not changed by {names}. To use your own data, give bars=.", stacklevel=1
            )
        return synthetic_market(bars or "synthetic")
    if path := BAR_STORE.find(bars):
        return open_bar_store(path, options)
    source = BarSource(bars, options.hints)
    if options.has_split_table:  # which may have changed since the last time
        return build_in_memory(source, options)
    return build_once(source.files, options, lambda: build_in_memory(source, options))


def build_in_memory(source: BarSource, options: MarketOptions) -> Market:
    rows = source.all_rows()
    return MarketBuilder(source, options).build(lambda stage: [rows], MemorySink())
