"""After the trade: what a desk's orders really cost, and what the model makes of their schedules."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gym_exec._arrays import Floats, Ints, Records
from gym_exec.desk.slippage import BENCHMARKS, Measured, cell, chosen_labels, slippage_table, with_margin
from gym_exec.errors import counted
from gym_exec.evaluation.baselines import Baselines, describe
from gym_exec.evaluation.comparison import Evaluation, data_sentence
from gym_exec.evaluation.statistics import CONFIDENCE, paired_difference
from gym_exec.evaluation.summary import differences_table, figures_table, references
from gym_exec.evaluation.verdict import verdicts
from gym_exec.execution.desk_fills import RecordedPlayer, orders_and_fills
from gym_exec.execution.envs.scenario import market_of
from gym_exec.execution.envs.settings import Settings
from gym_exec.execution.measures import SLIPPAGES
from gym_exec.execution.problem import ExecOrderProblem
from gym_exec.market.orders.on_bars import with_names
from gym_exec.order_env.interface import Player

DESK, AGENT = "desk", "agent"

# From the problem and the orders that it is to play; it adds to the list of notes.
PlayerMaker = Callable[[ExecOrderProblem, Records, list[str]], Player | str]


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
        make_agent: PlayerMaker | None,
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
        if make_agent is not None:
            agent = make_agent(problem, orders, notes)
            players[agent if isinstance(agent, str) else AGENT] = agent
        players |= {name: name for name in baselines or problem.standard_baselines}
        self._problem, self._orders = problem, orders
        self._modelled = Evaluation(problem, orders, players, Baselines.of(problem, orders), (), notes)
        self.summary = self._modelled.summary.rename(columns=lambda name: "modelled_" * ("slippage" in name) + name)
        self.notes = [*self._modelled.notes, *self._unfair(orders)]

        measured = Measured(problem, orders, table)
        self.orders = _with_measured(self._modelled.orders, measured.by_order(), labels, table["order"].to_numpy())
        self.slippage = measured.by_group(labels)
        self.verdict = [*self._measured_verdict(), *self._modelled_verdict()]

    def _unfair(self, orders: Records) -> Iterator[str]:
        """How the desk was freer than the policies that it is compared with."""
        if self._problem.settings.slicing != "participation":
            yield "The other policies, but for tracker, fix their shares before each bar. Real fills can follow it."
        fills, market = self._modelled._played[DESK].fills[:, :-1], self._problem.market
        room = np.minimum(orders["cap"], 1e9)[:, None] * market.columns["volume"][orders["row"]]
        if (share := (np.maximum(fills - room, 0).sum(axis=1) / orders["amount"]).mean()) > 0.01:
            yield (
                f"The desk filled {share:.0%} of an average order beyond the cap on participation, which binds the "
                "other policies. Raise participation_cap to compare them fairly."
            )

    def _measured_verdict(self) -> Iterator[str]:
        whole, dates = self.slippage.iloc[0], self.summary["dates"].iloc[0]
        if not np.isnan(whole[SLIPPAGES[0]]):
            figures = ", ".join(f"{cell(whole, column)} against {words}" for column, words in BENCHMARKS.items())
            yield (
                f"Measured: over {counted(whole['orders'], 'order')} on {counted(dates, 'date')}, the desk's mean "
                f"slippage in bps was {figures}. Positive is a cost."
            )

    def _modelled_verdict(self) -> Iterator[str]:
        yield f"Modelled, as is all that follows: the desk's schedules cost {self.summary['cost_bps'][DESK]:.2f} bps."
        others = tuple(f"vs_{name}_" for name in references(self.summary)[1:])  # the report's table has them all
        summary = self.summary[[column for column in self.summary if not str(column).startswith(others)]]
        for name in (name for name in (DESK, AGENT) if name in summary.index):
            yield from verdicts(self._modelled._rows, summary, ExecOrderProblem, name)
        if AGENT in self.summary.index:
            agent, desk = (self._modelled._played[name].figures["objective_bps"] for name in (AGENT, DESK))
            found = paired_difference(agent - desk, self._problem.dates(self._orders))
            yield f"{AGENT} against {DESK} is {with_margin(*found)} bps: {found.verdict}."

    def _costs_table(self) -> pd.DataFrame:
        """Without the modelled figures of prices, which would pass for measured ones."""
        shown = self.summary.drop(columns=["drift_bps", "shortfall_bps", "pa_bps", "glr"])
        return figures_table(shown, ExecOrderProblem)

    def __repr__(self) -> str:
        blocks = [data_sentence(self._problem.data_facts)]
        if self.slippage[SLIPPAGES[0]].notna().any():
            blocks.append(f"MEASURED: slippage of the real fills, in bps, with {CONFIDENCE:.0%} intervals.")
            ways = [name for name in self.slippage["by"].unique() if name != "instrument"]
            tables = pd.concat({name: slippage_table(self.slippage, name) for name in ways})
            blocks.append(tables.drop(columns="by value").to_string())
        blocks.append("MODELLED: each policy's schedule on the same orders, under the cost model, in bps.")
        table = self._costs_table()
        if references(self.summary):
            table = table.join(differences_table(self.summary).iloc[:, :1])
        blocks += [table.to_string(index_names=False), "\n".join(self.verdict)]
        return "\n\n".join([*blocks, "\n".join(f"Note: {note}" for note in self.notes)])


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
