"""After the trade: what a desk's orders really cost, and what the model makes of their schedules."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gym_exec._arrays import Floats, Ints, Records
from gym_exec._atomic import free_folder, new_folder
from gym_exec.desk.planning import Folder, policy_and_settings
from gym_exec.errors import DataError, counted, suggest
from gym_exec.evaluation.baselines import Baselines, describe
from gym_exec.evaluation.compare import CONFIDENCE, Comparison, Difference, paired_difference
from gym_exec.evaluation.describe import differences_table, figures_table, verdict_on, with_margin
from gym_exec.evaluation.opening import AGENT, OpenedPolicy, warn_of_unused
from gym_exec.evaluation.play import Plays, play_all, public_columns
from gym_exec.evaluation.players import Wrapper
from gym_exec.evaluation.report import Report, Section, data_sentence
from gym_exec.execution.desk_fills import orders_and_fills, totals, with_names
from gym_exec.execution.envs.scenario import Scenario, market_of
from gym_exec.execution.envs.settings import Settings
from gym_exec.execution.measures import SLIPPAGES, benchmark_prices, slippages
from gym_exec.execution.problem import ExecOrderProblem
from gym_exec.execution.recorded import RecordedPlayer
from gym_exec.experiments.reports.page import write_page, write_tables
from gym_exec.experiments.reports.sections import differences, glossary, mean_schedules
from gym_exec.order_env.interface import Player
from gym_exec.order_env.settings import Role, as_list

DESK = "desk"
_NOTABLE_EXCESS = 0.01  # of an average order, filled beyond the cap
BENCHMARKS = dict(zip(SLIPPAGES, ("arrival", "VWAP", "the close"), strict=True))
GROUPS_SHOWN = 20
_ALWAYS_BY = ("all", "side", "size", "instrument")
_SIZE_EDGES = (0.005, 0.02, 0.05, 0.1)
_SIZE_NAMES = ("under 0.5%", "0.5% to 2%", "2% to 5%", "5% to 10%", "over 10%", "no history")


class Analysis:
    """What ``analyze`` returns. Printing it gives the results as tables and in words.

    Attributes:
        orders: A row for each policy and order. Where ``prices`` is ``"measured"``, as in the desk's rows,
            ``avg_price`` and the slippages are of the real fills. All else is modelled.
        slippage: Measured. A row for each group of orders, with means and intervals.
        summary: Modelled. A row for each policy, as ``evaluate`` gives it.
        verdict: The results in sentences.
        notes: What a reader of the figures should know, such as the fills that were left out.
    """

    def __init__(
        self,
        source: Any,
        settings: Settings,
        fill_hints: Mapping[str, Any],
        by: Sequence[str],
        baselines: Sequence[str],
        policy: OpenedPolicy | None,
    ) -> None:
        for name in baselines:
            describe(ExecOrderProblem, name)
        market = market_of(settings)
        placed, fills = orders_and_fills(source, market, settings, fill_hints, by=by)
        labels, notes = chosen_labels(fills.labels, by)
        problem = ExecOrderProblem(settings, market, with_names(placed, market))
        orders, table = problem.select("all"), fills.table
        desk = RecordedPlayer(orders, table)
        if table["price"].isna().all():
            notes.append("The fills have no prices, so nothing is measured. Add a price column.")
        else:
            fills = fills.noting(table["price"].isna().to_numpy(), "without a price count in the schedule alone")
        notes = [*fills.notes, *notes, *desk.notes(orders)]
        players: dict[str, Player | str] = {DESK: desk}
        if policy is not None:
            agent, own_notes = policy.player(AGENT, problem, orders)
            players[agent if isinstance(agent, str) else AGENT] = agent
            notes += own_notes
        players |= {name: name for name in baselines or problem.standard_baselines}
        plays = play_all(problem, orders, players, Baselines.of(problem, orders))
        comparison = Comparison(plays.rows, ExecOrderProblem)
        measured = Measured(problem, orders, table)

        self.orders = _with_measured(public_columns(plays.rows), measured.by_order(), labels, table["order"].to_numpy())
        self.slippage = measured.by_group(labels)
        modelled_names = {name: f"modelled_{name}" for name in comparison.summary if "slippage" in str(name)}
        self.summary = comparison.summary.rename(columns=modelled_names)
        self.verdict = [*measured_verdict(self.slippage, comparison.n_dates), *_modelled_verdict(comparison)]
        self.notes = [*notes, *plays.notes, *_freedoms_of_the_desk(problem, plays)]
        self._plays, self._comparison = plays, comparison

    def _report(self) -> Report:
        problem, modelled = self._plays.problem, _modelled_sections(self._plays, self._comparison)
        sections = [*measured_sections(self.slippage), *modelled, glossary(self._comparison)]
        rules = {"env": problem.settings.as_json(Role.INTERFACE, Role.COSTS)}
        return Report("Cost analysis", [data_sentence(problem.data_facts)], self.verdict, self.notes, sections, rules)

    def __repr__(self) -> str:
        return self._report().as_text()


def analyze(
    fills: Any,
    bars: Any,
    policy: Any = None,
    *,
    orders: Any = None,
    by: str | Sequence[str] = (),
    baselines: str | Sequence[str] = (),
    fill_hints: Mapping[str, Any] | None = None,
    wrappers: Sequence[Wrapper] = (),
    out: Folder = None,
    **env_kwargs: Any,
) -> Analysis:
    """Measure what a desk's orders really cost, and compare its schedules with others under the cost model.

    Args:
        fills: A table of ``instrument``, ``datetime``, ``side``, ``quantity``, ``price`` and, if known, ``order_id``.
        bars: The fills' days and some before, in any form that the env takes.
        policy: One to play on the same orders: a run's folder, or any policy that ``evaluate`` takes.
        orders: The parent orders. Without them, they are rebuilt from the fills.
        by: Columns of the fills or the orders to group by. By default, those of the fills with up to 20 values.
        baselines: Their names. By default, the standard ones.
        fill_hints: Hints for reading the fills alone, such as ``{"timezone": "UTC"}``.
        wrappers: Those that a model was trained through, as in ``evaluate``.
        out: A new folder, for ``orders.csv``, ``slippage.csv``, ``summary.csv`` and ``report.html``.
        **env_kwargs: Arguments of ExecOrder-v0, such as its costs and ``calendar``.
    """
    warn_of_unused(env_kwargs, ["order_size"], "an analysis")
    folder = None if out is None else free_folder(out)
    opened, settings = policy_and_settings(policy, wrappers, {"bars": bars, "orders": orders} | env_kwargs)
    columns, names = [str(name) for name in as_list(by)], [str(name) for name in as_list(baselines)]
    result = Analysis(fills, settings, fill_hints or {}, columns, names, None if policy is None else opened)
    if folder is not None:
        with new_folder(folder) as partial:
            write_tables(partial, orders=result.orders, slippage=result.slippage, summary=result.summary.reset_index())
            write_page(partial, result._report())
    return result


def _freedoms_of_the_desk(problem: ExecOrderProblem, plays: Plays) -> Iterator[str]:
    """How the desk was freer than the policies that it is compared with."""
    if problem.settings.slicing != "participation":
        yield "The other policies, but for tracker, fix their shares before each bar. Real fills can follow it."
    orders, fills = plays.orders, plays.played[DESK].fills[:, :-1]  # the last column is the auction's
    room = np.minimum(orders["cap"], 1e9)[:, None] * problem.market.columns["volume"][orders["row"]]
    excess = (np.maximum(fills - room, 0).sum(axis=1) / orders["amount"]).mean()
    if excess > _NOTABLE_EXCESS:
        yield (
            f"The desk filled {excess:.0%} of an average order beyond the cap on participation, which binds the "
            "other policies. Raise participation_cap to compare them fairly."
        )


def _modelled_verdict(comparison: Comparison) -> Iterator[str]:
    yield f"Modelled, as is the rest of this: the desk's schedules cost {comparison.summary['cost_bps'][DESK]:.2f} bps."
    foremost = comparison.references[:1]  # the page's table has them all
    yield from verdict_on(DESK, comparison, foremost)
    if AGENT in comparison.policies:
        yield from verdict_on(AGENT, comparison, foremost)
        difference = comparison.difference(AGENT, DESK)
        yield f"{AGENT} against {DESK} is {with_margin(difference)} bps: {difference.verdict}."


def _modelled_sections(plays: Plays, comparison: Comparison) -> list[Section]:
    caption = "MODELLED: each policy's schedule on the same orders, under the cost model, in bps."
    details = (
        "From here on, no fill's real price is used, not even the desk's. Cost is the sum of the parts beside it, and "
        "FFR is the share filled."
    )
    # Modelled figures of prices would pass for measured ones.
    shown = comparison.summary.drop(columns=["drift_bps", "shortfall_bps", "pa_bps", "glr"])
    table = figures_table(shown, ExecOrderProblem)
    printed = table.join(differences_table(comparison, comparison.references[:1]))
    sections = [Section("Costs", caption, table, printed, details), *differences(comparison), mean_schedules(plays)]
    return [replace(section, title=f"Modelled: {section.title.lower()}") for section in sections]


def _with_measured(
    modelled: pd.DataFrame, measured: Mapping[str, Floats], labels: pd.DataFrame, owners: Ints
) -> pd.DataFrame:
    """The desk's rows come first."""
    table, count = modelled.copy(), len(measured["filled"])
    for name, values in measured.items():
        table.loc[: count - 1, name] = values
    table.insert(1, "order_id", table.pop("order_id"))
    table.insert(2, "prices", np.where(table["policy"] == DESK, "measured", "modelled"))
    for label in labels:
        pairs = pd.DataFrame({"order": owners, "label": labels[label].array}).drop_duplicates()
        own = np.full(count, "", object)
        own[pairs["order"]] = pairs["label"].mask(pairs["order"].duplicated(keep=False), "several")
        table[f"fills_{label}" if label in table else label] = np.tile(own, len(table) // count)
    return table


class Measured:
    """What the fills really paid, with no cost model. They say by their ``order`` which one they belong to."""

    def __init__(self, scenario: Scenario, orders: Records, fills: pd.DataFrame) -> None:
        self._market, self._orders, self._fills = scenario.market, orders, fills
        self._days, self._owners = scenario.market.days[orders["row"]], fills["order"].to_numpy()
        self._benchmarks = benchmark_prices(scenario, orders)

    def by_order(self) -> dict[str, Floats]:
        filled, price = totals(self._owners, self._fills, len(self._orders))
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
        """An order whose fills are in several groups counts in each, with those fills."""
        count = len(self._orders)
        parts, keys = pd.factorize(groups.codes.astype(np.int64) * count + self._owners, sort=True)
        (codes, orders), (shares, price) = np.divmod(keys, count), totals(parts, self._fills, len(keys))
        benchmarks = {column: prices[orders] for column, prices in self._benchmarks.items()}
        measured, values = slippages(benchmarks, self._orders["side"][orders], price), shares * benchmarks[SLIPPAGES[0]]
        for members in np.split(np.arange(len(keys)), np.flatnonzero(np.diff(codes)) + 1):
            row = {"by": name, "group": groups.categories[codes[members[0]]], "orders": len(members)}
            row["value"] = values[members].sum()
            for column, figures in measured.items():
                names = (*_with_ends(column), f"weighted_{column}")
                row |= dict.fromkeys(names, np.nan)
                if len(known := members[~np.isnan(figures[members])]):
                    interval = paired_difference(figures[known], self._days["date"][orders[known]])
                    row |= zip(names, (*interval, np.average(figures[known], weights=values[known])), strict=True)
            yield row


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
    return Section(title, caption, table, printed, details)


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
