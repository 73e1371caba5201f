"""One door for every kind of ``bars=``."""

import os
import warnings
import weakref
from pathlib import Path
from typing import Any

from gym_exec.market.bars.assemble import MemorySink
from gym_exec.market.bars.builder import MarketBuilder
from gym_exec.market.bars.market import Market
from gym_exec.market.bars.options import MarketOptions
from gym_exec.market.bars.source import BarSource
from gym_exec.market.bars.synthetic import is_synthetic, synthetic_market
from gym_exec.market.store import is_store, open_store

# Envs that are made one by one from the same unchanged files share one market.
_in_use: weakref.WeakValueDictionary[Any, Market] = weakref.WeakValueDictionary()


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
    if isinstance(bars, str | os.PathLike) and is_store(Path(bars).expanduser()):
        return open_store(Path(bars).expanduser(), options)
    source = BarSource(bars, options.hints)
    if not source.files or options.has_split_table:
        return build_in_memory(source, options)
    states = [(Path(file).absolute(), Path(file).stat()) for file in source.files]
    key = options, tuple((path, state.st_size, state.st_mtime_ns) for path, state in states)
    market = _in_use.get(key)
    if market is None:
        market = _in_use[key] = build_in_memory(source, options)
    return market


def build_in_memory(source: BarSource, options: MarketOptions) -> Market:
    rows = source.tidy(next(source.chunks(rows=None)))
    return MarketBuilder(source, options).build(lambda stage: [rows], MemorySink())
