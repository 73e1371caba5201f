"""One episode as a picture: price, volume and fills."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from gym_exec.errors import ArgumentError
from gym_exec.execution.envs.batch import describe_order
from gym_exec.execution.kernel.records import Floats
from gym_exec.market.market import Market, clock_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def check_render_mode(render_mode: str | None) -> str | None:
    if render_mode not in (None, "rgb_array"):
        raise ArgumentError(f"render_mode={render_mode!r} is not supported. Use 'rgb_array' or None.")
    return render_mode


def draw_episode(market: Market, job: np.void, fills: Floats) -> "Figure":
    """Only the bars that ``fills`` covers are drawn."""
    from matplotlib.figure import Figure  # slow to import, and most envs never draw

    figure = Figure(figsize=(6.4, 4.8), dpi=100)
    price, volume, filled = figure.subplots(3, sharex=True, height_ratios=[2, 1, 1])
    figure.subplots_adjust(left=0.13, right=0.97, top=0.92, bottom=0.07, hspace=0.15)
    edges = job["first_bar"] + np.arange(len(fills) + 1)
    price.plot(edges[1:], market.fill_price[job["row"], edges[:-1]], color="#333333", linewidth=1)
    volume.stairs(market.columns["volume"][job["row"], edges[:-1]], edges, fill=True, color="#999999")
    filled.stairs(fills, edges, fill=True, color="#0072b2")
    for axes, label in ((price, "price"), (volume, "volume"), (filled, "fills")):
        axes.set_ylabel(label)
        axes.spines[["top", "right"]].set_visible(False)
    ticks = np.arange(job["first_bar"], job["end_bar"], max(1, (job["end_bar"] - job["first_bar"]) // 13 * 2))
    filled.set_xticks(ticks, [clock_text(start) for start in market.bar_starts[ticks]])
    filled.set_xlim(job["first_bar"], job["end_bar"])
    order = describe_order(market, job)
    title = "{side} {amount:,.0f} {instrument} on {date}".format(**order)
    price.set_title(f"{title}: {fills.sum() / job['amount']:.0%} filled", parse_math=False)
    return figure


def render_episode(market: Market, job: np.void, fills: Floats) -> NDArray[np.uint8]:
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    canvas = FigureCanvasAgg(draw_episode(market, job, fills))
    canvas.draw()  # type: ignore[no-untyped-call]
    return np.array(canvas.buffer_rgba())[..., :3].copy()  # type: ignore[no-untyped-call]
