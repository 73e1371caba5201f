"""One door for every kind of ``bars=``."""

import os
import warnings
import weakref
from pathlib import Path
from typing import Any

from gym_exec.market.build.assemble import MemorySink
from gym_exec.market.build.builder import MarketBuilder
from gym_exec.market.market import Market
from gym_exec.market.options import MarketOptions
from gym_exec.market.readers import BarSource
from gym_exec.market.store import is_store, open_store
from gym_exec.market.synthetic import is_synthetic, synthetic_market

# Envs that are made one by one from the same unchanged files share one market.
_in_use: weakref.WeakValueDictionary[Any, Market] = weakref.WeakValueDictionary()


def load_market(bars: Any, options: MarketOptions) -> Market:
    if isinstance(bars, Market):
        return bars
    if is_synthetic(bars):
        return synthetic_market(bars or "synthetic")
    if isinstance(bars, str | os.PathLike) and is_store(Path(bars).expanduser()):
        return open_store(Path(bars).expanduser(), options)
    source = BarSource(bars, options.hints)
    if not source.files or not (options.stock_splits is None or options.detects_splits):
        return build_in_memory(source, options)
    states = [(Path(file).absolute(), Path(file).stat()) for file in source.files]
    key = options, tuple((path, state.st_size, state.st_mtime_ns) for path, state in states)
    market = _in_use.get(key)
    if market is None:
        market = _in_use[key] = build_in_memory(source, options)
    return market


def build_in_memory(source: BarSource, options: MarketOptions, *, quiet: bool = False) -> Market:
    rows = next(source.chunks(rows=None))
    builder = MarketBuilder(source, options)
    market = builder.build(lambda: [rows], MemorySink())
    if builder.dropped_bad_rows and not quiet:
        warnings.warn(f"{source.label}: " + "; ".join(note for note in market.notes if "dropped" in note), stacklevel=2)
    return market
