"""After the trade: what a desk's orders really cost, and what the model makes of their schedules."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gym_exec._arguments import as_list
from gym_exec._arrays import Floats, Ints
from gym_exec._atomic import free_folder, new_folder
from gym_exec.desk.live.policy import Folder
from gym_exec.desk.planning import policy_and_settings
from gym_exec.desk.sharing import SharedProblem, play_together, totals
from gym_exec.desk.slippage import Measured, chosen_labels, measured_sections, measured_verdict
from gym_exec.evaluation.baselines import Baselines, describe
from gym_exec.evaluation.compare import Comparison
from gym_exec.evaluation.describe import differences_table, figures_table, verdict_on, with_margin
from gym_exec.evaluation.opening import AGENT, OpenedPolicy, warn_of_unused
from gym_exec.evaluation.play import Plays, play_all, public_columns
from gym_exec.evaluation.players import Wrapper
from gym_exec.evaluation.report import Report, Section, data_sentence
from gym_exec.execution.desk_fills import RecordedPlayer, orders_and_fills
from gym_exec.execution.envs.scenario import market_of
from gym_exec.execution.envs.settings import Settings
from gym_exec.execution.problem import ExecOrderProblem
from gym_exec.experiments.reports.page import write_page, write_tables
from gym_exec.experiments.reports.sections import differences, glossary, mean_schedules
from gym_exec.market.orders.on_bars import with_names
from gym_exec.market.orders.reports import as_traded
from gym_exec.order_env.interface import Player
from gym_exec.order_env.settings import Role

DESK = "desk"
_NOTABLE_EXCESS = 0.01  # of an average order, filled beyond the cap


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
        placed, table = with_names(placed, market), fills.table
        if table["price"].isna().all():
            notes.append("The fills have no prices, so nothing is measured. Add a price column.")
        else:
            fills = fills.noting(table["price"].isna().to_numpy(), "without a price count in the schedule alone")
        worked, traded = as_traded(placed, fills, market, are_rebuilt=settings.orders is None)
        problem = SharedProblem(settings, market, worked)
        orders = problem.select("all")
        desk = RecordedPlayer(orders, traded.table)
        notes = [*traded.notes, *notes, *desk.notes(orders)]
        players: dict[str, Player | str] = {DESK: desk}
        if policy is not None:
            agent, own_notes = policy.player(AGENT, problem, orders)
            players[agent if isinstance(agent, str) else AGENT] = agent
            notes += own_notes
        players |= {name: name for name in baselines or problem.standard_baselines}
        plays = play_all(problem, orders, players, Baselines.of(problem, orders), play=play_together)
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
    volume, all_fills = problem.market.columns["volume"][orders["row"]], totals(orders["row"], fills)
    part = np.divide(fills, all_fills, where=all_fills > 0, out=np.zeros_like(fills))
    caps = np.minimum(orders["cap"][:, None], part * (problem.settings.participation_cap or 1e9))
    excess = (np.maximum(fills - caps * volume, 0).sum(axis=1) / orders["amount"]).mean()
    if excess > _NOTABLE_EXCESS:
        yield (
            f"The desk filled {excess:.0%} of an average order beyond the cap on participation, which binds the "
            "other policies. Raise participation_cap to compare them fairly."
        )


def _modelled_verdict(comparison: Comparison) -> Iterator[str]:
    cost = comparison.summary["cost_bps"][DESK]
    yield f"Modelled, as are all comparisons with other policies: the desk's schedules cost {cost:.2f} bps."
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
