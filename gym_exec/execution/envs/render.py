"""One episode as a picture: price, volume and fills."""

from typing import TYPE_CHECKING, Any

import numpy as np

from gym_exec._arrays import Floats
from gym_exec.market.bars.market import Market
from gym_exec.market.hours import clock_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def draw_episode(market: Market, order: np.void, spelled_out: dict[str, Any], day_fills: Floats) -> "Figure":
    """Only the bars that have closed are drawn. The auction counts as part of the last."""
    from matplotlib.figure import Figure  # slow to import, and most envs never draw

    fills = day_fills[order["first_bar"] : order["end_bar"]].copy()
    fills[-1] += day_fills[order["end_bar"]]
    fills = fills[~np.isnan(fills)]
    figure = Figure(figsize=(6.4, 4.8), dpi=100)
    price, volume, filled = figure.subplots(3, sharex=True, height_ratios=[2, 1, 1])
    figure.subplots_adjust(left=0.13, right=0.97, top=0.92, bottom=0.07, hspace=0.15)
    edges = order["first_bar"] + np.arange(len(fills) + 1)
    price.plot(edges[1:], market.fill_price[order["row"], edges[:-1]], color="#333333", linewidth=1)
    volume.stairs(market.columns["volume"][order["row"], edges[:-1]], edges, fill=True, color="#999999")
    filled.stairs(fills, edges, fill=True, color="#0072b2")
    for axes, label in ((price, "price"), (volume, "volume"), (filled, "fills")):
        axes.set_ylabel(label)
        axes.spines[["top", "right"]].set_visible(False)
    ticks = np.arange(order["first_bar"], order["end_bar"], max(1, (order["end_bar"] - order["first_bar"]) // 13 * 2))
    filled.set_xticks(ticks, [clock_text(start) for start in market.bar_starts[ticks]])
    filled.set_xlim(order["first_bar"], order["end_bar"])
    title = "{side} {amount:,.0f} {instrument} on {date}".format(**spelled_out)
    price.set_title(f"{title}: {fills.sum() / order['amount']:.0%} filled", parse_math=False)
    return figure
