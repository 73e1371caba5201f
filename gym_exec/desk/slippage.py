"""What a desk's fills really paid against each benchmark, by order and by group. No cost model enters here."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gym_exec._arrays import Floats, Ints, Records
from gym_exec.errors import DataError, counted, suggest
from gym_exec.evaluation.compare import CONFIDENCE, Difference, paired_difference
from gym_exec.evaluation.describe import with_margin
from gym_exec.evaluation.report import Section
from gym_exec.execution.envs.scenario import Scenario
from gym_exec.execution.measures import SLIPPAGES, benchmark_prices, slippages
from gym_exec.experiments.reports.sections import BLUE, GREY, new_chart

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BENCHMARKS = dict(zip(SLIPPAGES, ("arrival", "VWAP", "the close"), strict=True))
GROUPS_SHOWN = 20
_ALWAYS_BY = ("all", "side", "size", "instrument")
_SIZE_EDGES = (0.005, 0.02, 0.05, 0.1)
_SIZE_NAMES = ("under 0.5%", "0.5% to 2%", "2% to 5%", "5% to 10%", "over 10%", "no history")


class Measured:
    """``fills`` say by their ``order`` which of ``orders`` they belong to."""

    def __init__(self, scenario: Scenario, orders: Records, fills: pd.DataFrame) -> None:
        self._market, self._orders, self._fills = scenario.market, orders, fills
        self._days, self._owners = scenario.market.days[orders["row"]], fills["order"].to_numpy()
        self._benchmarks = benchmark_prices(scenario, orders)

    def by_order(self) -> dict[str, Floats]:
        filled, price = _totals(self._owners, self._fills, len(self._orders))
        return {"filled": filled, "avg_price": price} | slippages(self._benchmarks, self._orders["side"], price)

    def by_group(self, labels: pd.DataFrame) -> pd.DataFrame:
        """``labels`` have a row for each fill."""
        return pd.DataFrame([row for name, groups in self._groupings(labels) for row in self._rows(name, groups)])

    def _groupings(self, labels: pd.DataFrame) -> Iterator[tuple[str, Any]]:
        """Each way to group, with every fill's group."""
        sizes = self._orders["amount"] / self._days["trailing_volume"]
        size_codes = np.where(np.isfinite(sizes), np.searchsorted(_SIZE_EDGES, sizes), len(_SIZE_NAMES) - 1)

        def by_fill(codes: Any, names: Sequence[str]) -> Any:
            return pd.Categorical.from_codes(codes.astype(int)[self._owners], pd.Index(names))

        yield "all", by_fill(np.zeros(len(sizes)), ["all"])
        yield "side", by_fill(self._orders["side"] < 0, ["buy", "sell"])
        yield "size", by_fill(size_codes, _SIZE_NAMES)
        for name in map(str, labels):
            yield f"fills_{name}" if name in _ALWAYS_BY else name, pd.Categorical(labels[name].replace("", "(blank)"))
        yield "instrument", by_fill(self._days["instrument"], self._market.instruments)

    def _rows(self, name: str, groups: Any) -> Iterator[dict[str, Any]]:
        """An order whose fills are in several groups counts in each, with those fills. Each such set is a part."""
        n_orders = len(self._orders)
        parts, keys = pd.factorize(groups.codes.astype(np.int64) * n_orders + self._owners, sort=True)
        codes, orders = np.divmod(keys, n_orders)
        shares, price = _totals(parts, self._fills, len(keys))
        benchmarks = {column: prices[orders] for column, prices in self._benchmarks.items()}
        measured = slippages(benchmarks, self._orders["side"][orders], price)
        values, dates = shares * benchmarks["slippage_arrival_bps"], self._days["date"][orders]
        for members in np.split(np.arange(len(keys)), np.flatnonzero(np.diff(codes)) + 1):
            row = {"by": name, "group": groups.categories[codes[members[0]]], "orders": len(members)}
            row["value"] = values[members].sum()
            for column, figures in measured.items():
                known = members[~np.isnan(figures[members])]
                interval = paired_difference(figures[known], dates[known]) if len(known) else [np.nan] * 3
                row |= zip(_with_ends(column), interval, strict=True)
                row[f"weighted_{column}"] = np.average(figures[known], weights=values[known]) if len(known) else np.nan
            yield row


def _totals(owners: Ints, fills: pd.DataFrame, count: int) -> tuple[Floats, Floats]:
    """Each owner's shares, and their average price as far as it is known."""
    quantity, price = fills["quantity"].to_numpy(), fills["price"].to_numpy()
    shares = np.bincount(owners, quantity, count).astype(float)
    priced = np.bincount(owners, np.where(np.isnan(price), 0, quantity), count)
    paid = np.bincount(owners, quantity * np.nan_to_num(price), count)
    return shares, np.divide(paid, priced, out=np.full(count, np.nan), where=priced > 0)


def chosen_labels(labels: pd.DataFrame, by: Sequence[str]) -> tuple[pd.DataFrame, list[str]]:
    """Those asked for, or else all that have few enough values to show; and a note on the rest."""
    names = {str(name).casefold(): name for name in labels}
    for name in by:
        if name.casefold() not in (*names, *_ALWAYS_BY):
            advice = suggest(name, [*map(str, labels), *_ALWAYS_BY[1:]])
            raise DataError(f"by names {name!r}, which is no column to group the fills by. {advice}")
    chosen = [names[name] for name in dict.fromkeys(map(str.casefold, by)) if name in names]
    if not by:
        chosen = [name for name in labels if labels[name].nunique() <= GROUPS_SHOWN and labels[name].ne("").any()]
    unused = ", ".join(repr(name) for name in labels if name not in chosen)
    return labels[chosen], [f"Columns of the fills that were not used: {unused}. --by groups by one."] if unused else []


def measured_verdict(slippage: pd.DataFrame, n_dates: int) -> Iterator[str]:
    whole = slippage.iloc[0]
    if not np.isnan(whole[SLIPPAGES[0]]):
        figures = ", ".join(f"{_cell(whole, column)} against {words}" for column, words in BENCHMARKS.items())
        yield (
            f"Measured: over {counted(whole['orders'], 'order')} on {counted(n_dates, 'date')}, the desk's mean "
            f"slippage in bps was {figures}. Positive is a cost."
        )


def measured_sections(slippage: pd.DataFrame) -> list[Section]:
    """One for each way to group, or none if the fills have no prices."""
    if slippage[SLIPPAGES[0]].isna().all():
        return []
    return [_section(str(by), groups) for by, groups in slippage.groupby("by", sort=False)]


def _section(by: str, groups: pd.DataFrame) -> Section:
    title, caption, details = f"Measured: slippage by {by}", f"By {by}.", ""
    if by == "all":
        title = "Measured: slippage"
        caption = f"MEASURED: slippage of the real fills, in bps, with {CONFIDENCE:.0%} intervals."
        details = (
            "The intervals are clustered by date, and positive is a cost. No cost model enters these tables. The last "
            "column has the same three means, weighted by value. Arrival and the close hold the price's own move, so "
            "they are far noisier than VWAP."
        )
    elif by == "size":
        caption = "By size, as a share of a usual day's volume."
    if len(groups) > GROUPS_SHOWN:
        details = f"These are the {GROUPS_SHOWN} of {len(groups):,} with the most value. slippage.csv has all."
        groups = groups.nlargest(GROUPS_SHOWN, "value")
    table = pd.DataFrame([_as_text(row) for _, row in groups.iterrows()], index=list(groups["group"]))
    printed = None if by == "instrument" else table.drop(columns="by value")
    drawn = ("arrival", "vwap") if by == "size" and len(groups) > 1 else ()
    return Section(title, caption, table, printed, details, lambda: [_intervals(groups, name) for name in drawn])


def _as_text(row: "pd.Series[Any]") -> dict[str, str]:
    cells = {"orders": f"{row['orders']:,}", "value": f"{row['value']:,.0f}"}
    cells |= {f"against {words}": _cell(row, column) for column, words in BENCHMARKS.items()}
    weighted = (with_margin(Difference(row[f"weighted_{column}"])) for column in BENCHMARKS)
    return cells | {"by value": " / ".join(weighted)}


def _with_ends(column: str) -> tuple[str, str, str]:
    stem = column.removesuffix("_bps")
    return column, f"{stem}_low", f"{stem}_high"


def _cell(row: "pd.Series[Any]", column: str) -> str:
    return with_margin(Difference(*(row[name] for name in _with_ends(column))))


def _intervals(rows: pd.DataFrame, benchmark: str) -> "Figure":
    label = f"bps against {benchmark.replace('vwap', 'VWAP')}"
    figure, axes = new_chart(f"Measured slippage by size, in {label}", "size of the order", label, wide=False)
    mean = rows[f"slippage_{benchmark}_bps"]
    axes.axhline(0, color=GREY, linewidth=1)
    axes.errorbar(np.arange(len(rows)), mean, rows[f"slippage_{benchmark}_high"] - mean, fmt="o", color=BLUE)
    axes.set_xticks(np.arange(len(rows)), list(rows["group"]))
    axes.set_xlim(-0.5, len(rows) - 0.5)
    return figure
