"""A batch of episodes: the one Python layer over the kernel, under the envs, the baselines and evaluation."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from gym_exec._arrays import Flags, Floats, Ints, Records
from gym_exec._jit import FixedTypes
from gym_exec.errors import UsageError
from gym_exec.execution.envs.observations import FolderGroup, Group
from gym_exec.execution.envs.scenario import Scenario
from gym_exec.execution.kernel.agent_view import (
    OBSERVATION_NAMES,
    PACE_MULTIPLES,
    QUARTER_SHARES,
    observe,
    step_quantity,
    write_masks,
)
from gym_exec.execution.kernel.episodes import begin_episodes, settle_fills, step_episodes, write_tables
from gym_exec.execution.kernel.records import (
    EPISODE,
    INFO_KEYS,
    OUTLOOK,
    PARENT_ORDER,
    PARTICIPATION,
    STEP,
    TERMS,
    ByBar,
    Slots,
    Tables,
)
from gym_exec.execution.kernel.rewards import ADVANTAGE, NO_REWARD
from gym_exec.order_env.interface import EpisodeBatch, Played, SlotThreads

CHOICES = {"discrete": np.array(PACE_MULTIPLES), "quarters": np.array(QUARTER_SHARES)}  # the discrete actions
# Orders come again and again, so their tables are kept, up to this much memory. Those beyond it are written anew.
KEPT_BYTES_PER_ENV = 2**20
MOST_KEPT_BYTES = 2**28
ORDER_BYTES = np.dtype((np.void, PARENT_ORDER.itemsize))
_FEWEST_WORTH_KEEPING = 10  # one order in so many
_TABLES_AT_ONCE = 256  # bounds the temporary arrays of the observation groups


class BarBatch(EpisodeBatch):
    """Each slot has a table of its own, and after those come the tables that are kept for ``orders``."""

    info_keys = INFO_KEYS

    def __init__(
        self,
        scenario: Scenario,
        size: int,
        orders: Records,
        *,
        threads: int = 1,
        with_rewards: bool = True,
        **rule_changes: Any,
    ) -> None:
        """With changed rules it is a baseline's, and has no opt-in observations."""
        self.scenario, self.size, self.orders = scenario, size, orders
        self.n_begun = 0  # while this stays, so do the running orders
        self.rules = scenario.kernel_rules.copy()
        for name, value in rule_changes.items():
            self.rules[name] = value
        if not with_rewards:
            self.rules["reward"] = NO_REWARD
        self._threads, self._step_episodes = SlotThreads(threads, size), FixedTypes(step_episodes)

        self._groups: list[tuple[Group, slice]] = []
        self._folders: list[tuple[FolderGroup, slice]] = []
        width = view_width = len(OBSERVATION_NAMES)
        groups = [] if rule_changes else scenario.groups
        for group in groups:
            columns = slice(width, width + len(group.names))
            width = columns.stop
            if isinstance(group, FolderGroup):
                self._folders.append((group, columns))
            else:
                self._groups.append((group, columns))
                view_width = width
        n_bars = scenario.market.n_bars
        table_bytes = sum(array.nbytes for array in _empty_tables(1, n_bars, self.rules, view_width))
        n_kept = min(len(orders), min(size * KEPT_BYTES_PER_ENV, MOST_KEPT_BYTES) // table_bytes)
        if n_kept * _FEWEST_WORTH_KEEPING < len(orders):
            n_kept = 0
        self.tables = _empty_tables(size + n_kept, n_bars, self.rules, view_width)
        self._is_written = np.zeros(n_kept, bool)
        self._begin_episodes: Callable[..., None] = FixedTypes(begin_episodes)
        self._write_tables: Callable[..., None] = FixedTypes(write_tables)
        self._write_masks = FixedTypes(write_masks)
        self.slots = Slots(
            episodes=np.zeros(size, EPISODE),
            spare=np.zeros(size, EPISODE),
            scratch=np.zeros((size, n_bars + 1)),
            path=np.zeros(self.tables.steps.shape[1], EPISODE),
            fills=np.zeros((size, 2, n_bars + 1)),
            done=np.ones(size, bool),
            observations=np.zeros((size, width), np.float32),
            rewards=np.zeros(size),
            infos=np.zeros((len(INFO_KEYS), size)),
        )
        walks = self.rules["has_flat_charge"][0] and self.rules["reward"][0] == ADVANTAGE
        self._trials = np.zeros(size, EPISODE) if walks else None
        self.observations, self.rewards, self.infos = self.slots.observations, self.slots.rewards, self.slots.infos
        self.slots.episodes["done"], self.slots.episodes["table"] = True, np.arange(size)
        # The episode before stays readable, since a vector env resets before its user can ask for the fills.
        self._previous_orders = np.zeros(size, PARENT_ORDER)

    @classmethod
    def of_each(cls, scenario: Scenario, orders: Records, weights: Floats | None = None, **changes: Any) -> "BarBatch":
        """A batch without rewards that has begun one order in each slot. ``weights`` slice a step, if given."""
        batch = cls(scenario, len(orders), orders[:0], with_rewards=False, **changes)  # it keeps no further tables
        batch.orders, slots = orders, np.arange(len(orders))
        # To fix their types takes many times as long as the one call that this batch makes.
        batch._begin_episodes, batch._write_tables = begin_episodes, write_tables
        batch._write(slots, orders, weights)
        batch._begin(slots, slots)
        return batch

    def resume_at(self, number: int, *, left: float, standing: float, rounded_off: float) -> None:
        """Move a batch of one to the start of a later step, to which fills that were made elsewhere have brought it.

        That sets what the agent sees and what its action means. The costs so far stay at 0.
        """
        tables, episode = self.tables, self.slots.episodes[0]
        row = episode["table"]
        step = tables.steps[row, number]
        episode["step"], episode["bar"] = number, step["start"]
        episode["left"], episode["standing"], episode["rounded_off"] = left, standing, rounded_off
        observe(tables.orders[row], step, tables.views[row, number], episode, self.observations[0])

    def quantity_asked(self, action: float) -> float:
        """The shares that an action would ask of the next step, in a batch of one."""
        episode = self.slots.episodes[0]
        row, number = episode["table"], episode["step"]
        return step_quantity(self.rules[0], self.tables.orders[row], self.tables.steps[row, number], episode, action)

    @property
    def done(self) -> Flags:
        return self.slots.done.copy()

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (*self.tables, *self.slots))

    @property
    def running_orders(self) -> Records:
        # As plain bytes, which NumPy copies many times as fast as fields.
        return self.tables.orders.view(ORDER_BYTES).take(self.slots.episodes["table"]).view(PARENT_ORDER)

    @property
    def next_steps(self) -> Records:
        return np.asarray(self.tables.steps[self.slots.episodes["table"], self.slots.episodes["step"]])

    @property
    def follows_volume(self) -> bool:
        return bool(self.rules["slicing"][0] == PARTICIPATION)

    @property
    def unsent(self) -> Floats:
        """The shares that no step has asked for yet."""
        episodes = self.slots.episodes
        return episodes["left"] if self.follows_volume else np.maximum(episodes["left"] - episodes["rounded_off"], 0)

    def begin(self, slots: Ints, orders: Records) -> None:
        self._keep_previous(slots)
        self._write(slots, orders, keeps=True)
        self._begin(slots, slots)

    def begin_own(self, slots: Ints, picks: Ints) -> None:
        self._keep_previous(slots)
        is_kept = picks < len(self._is_written)
        if not is_kept.all():
            self._write(slots[~is_kept], self.orders[picks[~is_kept]], keeps=True)
        kept = picks[is_kept]
        if len(new := kept[~self._is_written[kept]]):
            new = np.unique(new)
            self._write(self.size + new, self.orders[new])
            self._is_written[new] = True
        self._begin(slots, np.where(is_kept, self.size + picks, slots))

    def _keep_previous(self, slots: Ints) -> None:
        running = self.tables.orders.view(ORDER_BYTES).take(self.slots.episodes["table"][slots])
        self._previous_orders.view(ORDER_BYTES)[slots] = running

    def _write(self, rows: Ints, orders: Records, weights: Floats | None = None, *, keeps: bool = False) -> None:
        scenario = self.scenario
        scenario.market.verify(orders["row"])
        for first in range(0, len(rows), _TABLES_AT_ONCE):
            some = slice(first, first + _TABLES_AT_ONCE)
            part, factors = orders[some], scenario.impact_factors(orders[some])
            if self._groups:
                self.tables.views[rows[some], :, len(OBSERVATION_NAMES) :] = self._group_columns(part, keeps=keeps)
            slicing = scenario.bars.forecast[part["row"]] if weights is None else weights[some]
            by_bar = ByBar(np.array(slicing, float, order="C"), factors, scenario.is_locked(part))
            places = np.array(rows[some], np.int64)
            self.tables.orders.view(ORDER_BYTES)[places] = part.view(ORDER_BYTES)
            self.tables.orders["half_spread"][places] = scenario.half_spreads(part)
            self._write_tables(scenario.bars, self.rules, self.tables, self.slots, places, by_bar)

    def _group_columns(self, orders: Records, *, keeps: bool) -> NDArray[np.float32]:
        """By order, step and column. They take far longer to work out than the rest of a table."""

        def worked_out(places: list[int]) -> NDArray[np.float32]:
            part, n_steps = orders[places], self.tables.views.shape[1]
            starts = part["first_bar"][:, None] + np.arange(n_steps) * self.rules["bars_per_step"]
            starts = np.minimum(starts, part["end_bar"][:, None])
            shown = np.zeros((len(part), n_steps, self.tables.views.shape[2]), np.float32)
            for group, columns in self._groups:
                shown[..., columns] = group.by_step(part, starts)
            return shown[..., len(OBSERVATION_NAMES) :]

        if not keeps:
            return worked_out(list(range(len(orders))))
        return np.array(self.scenario.shown.each(orders.view(ORDER_BYTES).tolist(), worked_out))

    def _begin(self, slots: Ints, rows: Ints) -> None:
        self._begin_episodes(self.rules, self.tables, self.slots, *(np.array(each, np.int64) for each in (slots, rows)))
        self.n_begun += len(slots)
        self._observe_folders(slots)

    def step(self, actions: Floats) -> None:
        actions = np.ascontiguousarray(actions, np.float64).reshape(self.size)
        self._threads.run(self._step_episodes, self.rules, self.tables, self.slots, self._trials, actions)
        if self._folders:
            self._observe_folders(np.arange(self.size))

    def _observe_folders(self, slots: Ints) -> None:
        for folder, columns in self._folders:
            episodes = self.slots.episodes[slots]
            self.observations[slots, columns] = folder.read(self.tables.orders[episodes["table"]], episodes["bar"])

    def close(self) -> None:
        self._threads.close()

    def action_masks(self) -> Flags:
        masks = np.empty((self.size, len(CHOICES[self.scenario.settings.action])), bool)
        self._write_masks(self.rules, self.tables.orders, self.tables.steps, self.slots.episodes, masks)
        return masks

    def episode(self, slot: int, *, previous: bool = False) -> tuple[np.void, Floats]:
        """The fills are by bar of the day, and NaN in those that have not closed."""
        state = self.slots.episodes[slot]
        if previous:
            order, bank, bar = self._previous_orders[slot], 1 - state["bank"], state["previous_bar"]
        else:
            order, bank, bar = self.tables.orders[state["table"]], state["bank"], state["bar"]
        if order["amount"] == 0:
            raise UsageError("There is no such episode yet. Call reset() first.")
        fills = self.slots.fills[slot, bank].copy()
        fills[_end_of_fills(bar, order["end_bar"]) :] = np.nan
        return order.copy(), fills

    def final_fills(self) -> Floats:
        """By bar of the day."""
        orders, bars = self.running_orders, self.slots.episodes["bar"]
        fills = self.slots.fills[np.arange(self.size), self.slots.episodes["bank"]]
        return np.where(between(orders["first_bar"], _end_of_fills(bars, orders["end_bar"]), fills), fills, 0.0)


def action_space(action: str) -> spaces.Space[Any]:
    if action in CHOICES:
        return spaces.Discrete(len(CHOICES[action]))
    return spaces.Box(0.0 if action == "fraction" else -1.0, 1.0, (1,), np.float32)


def action_names(action: str) -> tuple[str, ...]:
    if action == "quarters":
        return tuple(f"{share:.0%}" for share in QUARTER_SHARES)
    if action == "discrete":
        return tuple(f"{multiple:g} × pace" if np.isfinite(multiple) else "all" for multiple in PACE_MULTIPLES)
    return (action,)


def price_fills(scenario: Scenario, orders: Records, fills: Floats) -> Played:
    """What given fills cost, whether or not the caps would allow them."""
    batch = BarBatch.of_each(scenario, orders, bars_per_step=scenario.market.n_bars)
    batch.slots.fills[:] = fills[:, None]
    settle_fills(batch.rules, batch.tables, batch.slots)
    return batch.played()


def between(first: Ints, end: Ints, matrix: NDArray[Any]) -> Flags:
    """For each row of a matrix, which of its bars lie in a range."""
    bars = np.arange(matrix.shape[1])
    return (bars >= first[:, None]) & (bars < end[:, None])


def _end_of_fills(next_bar: Ints, end_bar: Ints) -> Ints:
    """The auction's fill follows the order's last bar, and is made with it."""
    return np.where(next_bar == end_bar, next_bar + 1, next_bar)


def _empty_tables(count: int, n_bars: int, rules: Records, view_width: int) -> Tables:
    length = int(rules["bars_per_step"][0])
    n_steps = -(-n_bars // length) + 1  # one more stands for the deadline
    return Tables(
        orders=np.zeros(count, PARENT_ORDER),
        steps=np.zeros((count, n_steps), STEP),
        views=np.zeros((count, n_steps, view_width), np.float32),
        marks=np.zeros((count, n_steps)),
        terms=np.zeros((count, n_bars + 1), TERMS),
        outlooks=np.zeros((count, n_steps if rules["reward"][0] == ADVANTAGE else 0), OUTLOOK),
    )
