"""A batch of episodes: the one Python layer over the kernel."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_exec._arrays import Flags, Floats, Ints, Records
from gym_exec._jit import FixedTypes
from gym_exec.book.envs.venue import Venue, blank_slots
from gym_exec.book.kernel.episodes import begin_episodes, step_episodes
from gym_exec.book.kernel.records import NOTHING
from gym_exec.errors import UsageError
from gym_exec.order_env.interface import EpisodeBatch, Orders, SlotThreads


class History(NamedTuple):
    """All that is kept of an episode. Its child orders and fills come from playing these actions again."""

    is_discrete: bool
    steps: NDArray[np.float32]  # by step: the action, and then the share of the order filled by its end


@dataclass(frozen=True)
class _OrderList:
    orders: Orders
    records: Records  # the same, for the kernel


class BookBatch(EpisodeBatch):
    def __init__(
        self, venue: Venue, size: int, orders: Orders, *, is_discrete: bool, threads: int = 1, n_entries: int = 0
    ) -> None:
        """With ``n_entries``, each slot keeps a journal of that length."""
        self.size, self.orders, self._venue = size, orders, venue
        self._rules = venue.settings.kernel_rules()
        self._rules["is_discrete"] = self.is_discrete = is_discrete
        self._threads = SlotThreads(threads, size)
        self._begin_episodes, self._step_episodes = FixedTypes(begin_episodes), FixedTypes(step_episodes)
        self.slots = blank_slots(size, n_entries=n_entries, depth=venue.feed.levels.shape[2])
        self.observations, self.rewards, self.infos = self.slots.observations, self.slots.rewards, self.slots.infos
        # By slot and bank: the list that the episode's order came from, and its place there.
        self._lists, self._picks = np.full((size, 2), None, object), np.zeros((size, 2), np.int64)

    @property
    def done(self) -> Flags:
        done: Flags = self.slots.episodes["awaits"] == NOTHING
        return done

    @cached_property
    def _own(self) -> _OrderList:
        return self._prepared(self.orders)

    def _prepared(self, orders: Orders) -> _OrderList:
        records = self._venue.kernel_orders(orders)
        if (missing := records["n_steps"].max(initial=0) - self.slots.histories.shape[2]) > 0:
            longer = np.pad(self.slots.histories, [(0, 0), (0, 0), (0, missing), (0, 0)])
            self.slots = self.slots._replace(histories=longer)
        return _OrderList(orders, records)

    def begin(self, slots: Ints, orders: Orders) -> None:
        self._begin(slots, self._prepared(orders), np.arange(len(orders)))

    def begin_own(self, slots: Ints, picks: Ints) -> None:
        self._begin(slots, self._own, picks)

    def _begin(self, indices: Ints, orders: _OrderList, picks: Ints) -> None:
        picks, indices = np.array(picks, np.int64), np.array(indices, np.int64)
        self._begin_episodes(self._venue.feed, self._rules, self.slots, orders.records, picks, indices)
        banks = self.slots.banks[indices]
        self._lists[indices, banks], self._picks[indices, banks] = orders, picks

    def step(self, actions: Floats) -> None:
        actions = np.array(actions, np.float64, order="C").reshape(self.size, -1)
        self._threads.run(self._step_episodes, self._venue.feed, self._rules, self.slots, actions)

    def close(self) -> None:
        self._threads.close()

    def action_masks(self) -> Flags:
        return self.slots.masks.copy()

    def episode(self, slot: int, *, previous: bool = False) -> tuple[np.void, History]:
        bank = self.slots.banks[slot] ^ previous
        if self._lists[slot, bank] is None:
            raise UsageError("There is no such episode yet. Call reset() first.")
        return self._lists[slot, bank].orders[self._picks[slot, bank]].copy(), self._history(slot, bank)

    def _history(self, slot: int, bank: int) -> History:
        return History(self.is_discrete, self.slots.histories[slot, bank, : self.slots.bank_steps[slot, bank]].copy())

    def final_fills(self) -> NDArray[Any]:
        return np.fromiter(map(self._history, range(self.size), self.slots.banks.tolist()), object, self.size)
