"""All that training, evaluation and reports know of an order env."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from gymnasium import spaces
from numpy.typing import NDArray

from gym_exec._arrays import Flags, Floats, Ints, Records
from gym_exec.errors import ArgumentError
from gym_exec.market.orders.terms import AIMS
from gym_exec.order_env.settings import OrderSettings

if TYPE_CHECKING:
    from matplotlib.figure import Figure


Orders = Records  # parent orders, in a record of the env's own
_ORDERS_AT_ONCE = 1024  # bounds the memory of a batch's tables


class Played(NamedTuple):
    """How a list of orders went, with a row for each."""

    figures: dict[str, Floats]  # the last ``info``
    fills: NDArray[Any]  # in a form of the env's own, which only its ``Problem`` reads
    actions: Floats | None = None  # by order and step, NaN once an order has ended; a baseline has none


# A baseline or a policy. It is given the problem each time, so that it can be tried under other rules.
Player = Callable[[Any, Orders], Played]


class Fitting(NamedTuple):
    """What a baseline may learn from."""

    problem: Any
    training: Orders
    validation: Orders
    baseline: Callable[[str], Player]  # another one, which is fitted only once


class Baseline(NamedTuple):
    description: str  # a few words for a report, which may show the {parameter}
    make: Callable[..., Player]  # from a ``Fitting``, and the parameter if there is one
    is_fitted: bool = False
    parameter: float | None = None  # its default; a name such as "pov:0.05" sets another
    largest_parameter: float = 1.0


class EpisodeBatch(ABC):
    """Runs ``size`` episodes side by side, one parent order each.

    The arrays are overwritten in place, so callers copy them.
    """

    info_keys: ClassVar[tuple[str, ...]]
    size: int
    orders: Orders
    observations: NDArray[np.float32]  # by slot and column
    rewards: Floats  # 0 after ``begin``
    infos: Floats  # by key and slot

    @property
    @abstractmethod
    def done(self) -> Flags:
        """A new array. A slot that has not begun is done."""

    @property
    @abstractmethod
    def nbytes(self) -> int:
        """What its arrays take."""

    @abstractmethod
    def begin(self, slots: Ints, orders: Orders) -> None: ...

    def begin_own(self, slots: Ints, picks: Ints) -> None:
        """Begin ``self.orders[picks]``. These come again and again, so a batch may keep what it works out for them."""
        self.begin(slots, self.orders[picks])

    @abstractmethod
    def step(self, actions: Floats) -> None:
        """Take a number for each slot, or a row if an action has several. A slot that is done stays as it is."""

    @abstractmethod
    def action_masks(self) -> Flags:
        """Asked only where the actions are discrete."""

    @abstractmethod
    def episode(self, slot: int, *, previous: bool = False) -> tuple[np.void, Any]:
        """A slot's order and a copy of its fills so far, or those of the episode before. ``UsageError`` if none."""

    @abstractmethod
    def final_fills(self) -> NDArray[Any]:
        """``Played.fills``, once all slots are done."""

    def figures(self) -> dict[str, Floats]:
        """A copy of ``infos``, by key."""
        return dict(zip(self.info_keys, self.infos.copy(), strict=True))

    def played(self) -> Played:
        return Played(self.figures(), self.final_fills())

    def close(self) -> None:  # noqa: B027
        """Free any threads."""


class SlotThreads:
    """Shares a batch's slots out over threads, for a kernel that releases the GIL."""

    def __init__(self, threads: int, size: int) -> None:
        threads = min(threads, size)
        self._own, *self._others = pairwise(size * part // threads for part in range(threads + 1))
        self._pool: tuple[int, ThreadPoolExecutor] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pool": None}

    def run(self, kernel: Callable[..., None], *arguments: Any) -> None:
        """Calls ``kernel(*arguments, first, stop)`` for each range of slots."""
        if not self._others:
            kernel(*arguments, *self._own)
            return
        if self._pool is None or self._pool[0] != os.getpid():  # a forked child inherits the pool but not its threads
            self._pool = os.getpid(), ThreadPoolExecutor(len(self._others))
        futures = [self._pool[1].submit(kernel, *arguments, *bounds) for bounds in self._others]
        kernel(*arguments, *self._own)
        for future in futures:
            future.result()

    def close(self) -> None:
        if self._pool is not None:
            self._pool[1].shutdown()
            self._pool = None


class Problem(ABC):
    """An env's data, orders and rules."""

    settings_type: ClassVar[type[OrderSettings]]
    info_keys: ClassVar[tuple[str, ...]]
    objective: ClassVar[str]  # the key of ``info`` that policies are judged by; lower is better
    cost_parts: ClassVar[Mapping[str, str]] = {}  # columns that add up to the cost, and what a verdict calls each
    means: ClassVar[tuple[str, ...]]  # the columns of ``info`` and ``measures`` whose means the summary gives
    caption: ClassVar[str]  # explains those columns to the reader of a report
    baselines: ClassVar[Mapping[str, Baseline]]  # ``best_rule`` is added to these
    standard_baselines: ClassVar[tuple[str, ...]]  # played unless others are named
    references: ClassVar[tuple[str, ...]]  # beside ``best_rule``, those that every policy is compared with
    benchmark: ClassVar[str]  # a baseline without fitting; a validation score is the saving against it

    settings: Any
    observation_names: tuple[str, ...]
    observation_space: spaces.Box
    action_space: spaces.Space[Any]
    action_names: tuple[str, ...]  # of each discrete action, or of each number of a continuous one
    sees_the_future: bool = False

    @abstractmethod
    def __init__(self, settings: Any) -> None: ...

    @classmethod
    def from_kwargs(cls, **kwargs: Any) -> Any:
        return cls(cls.settings_type.from_kwargs(**kwargs))

    def __deepcopy__(self, memo: Any) -> "Problem":
        return self

    # The orders.

    @abstractmethod
    def select(self, split: Any, *, drawn: str = "train") -> Orders:
        """A split's orders; ``DataError`` if there are none. ``drawn`` is as in ``default_split``."""

    @abstractmethod
    def read_orders(self, orders: Sequence[Mapping[str, Any]]) -> Orders:
        """Those that a user gave to ``reset``."""

    @abstractmethod
    def spell_out(self, order: np.void) -> dict[str, Any]:
        """In the form that ``read_orders`` takes."""

    @abstractmethod
    def describe(self, orders: Orders) -> pd.DataFrame:
        """``instrument``, ``date``, ``side``, ``amount``, and whatever else sets these orders apart."""

    @abstractmethod
    def dates(self, orders: Orders) -> Ints:
        """Days since 1970."""

    def date_texts(self, orders: Orders) -> list[str]:
        """Each date once, in order, as YYYY-MM-DD."""
        return [str(date) for date in np.unique(self.dates(orders)).astype("datetime64[D]")]

    @abstractmethod
    def steps_per_episode(self, orders: Orders) -> float:
        """Typically."""

    def orders_fingerprint(self) -> str:
        """Tells these orders from others."""
        table = self.describe(self.select("all")).filter(["instrument", "date", "side", "amount", *AIMS])
        table = table.round({"amount": 2})
        return hashlib.sha256(table.to_csv(index=False, lineterminator="\n").encode()).hexdigest()[:16]

    # Playing them.

    @abstractmethod
    def batch(self, size: int, orders: Orders, *, threads: int = 1, with_rewards: bool = True) -> EpisodeBatch: ...

    @abstractmethod
    def fills_table(self, order: np.void, fills: Any) -> pd.DataFrame: ...

    @abstractmethod
    def draw(self, order: np.void, fills: Any) -> "Figure": ...

    # Judging how they went.

    @property
    @abstractmethod
    def data_facts(self) -> dict[str, Any]:
        """JSON: the data's ``fingerprint``, its ``source`` in words, whether it ``is_built_in``, and anything more."""

    @property
    @abstractmethod
    def rules(self) -> Sequence[str]:
        """The baselines that could really be run under these settings. ``best_rule`` is the best of them."""

    @abstractmethod
    def measures(self, orders: Orders, played: Played) -> dict[str, Floats]:
        """Further columns: each order's ``value``, its ``size`` as a share of the usual volume, and any more."""

    @abstractmethod
    def share_done(self, orders: Orders, played: Played, points: int) -> Floats:
        """How much of each order was filled, at even points from the start of its window to the end."""

    @abstractmethod
    def stress_tests(self, orders: Orders, player: Player, played: Played) -> dict[str, Floats]:
        """The objectives under other assumptions, each named to follow "under", as in "linear impact"."""

    def warnings(self) -> Iterable[str]:
        """What an env must say when it is made. Evaluation makes notes of these too."""
        return ()

    def notes(self, orders: Orders) -> Iterable[str]:
        """What a reader of the results should know."""
        return ()

    @classmethod
    def remarks(cls, summary: pd.DataFrame, policy: str) -> Iterable[str]:
        """Sentences that belong to the verdict on a policy. A sweep asks for them without the data at hand."""
        return ()

    def player_of_fills(self, source: Any) -> Player:
        """Plays a table of fills as if it were a policy."""
        raise ArgumentError(f"{self.settings.env_id} cannot take a table of fills as a policy.")


def in_chunks(orders: Orders) -> Iterator[slice]:
    return (slice(start, start + _ORDERS_AT_ONCE) for start in range(0, len(orders), _ORDERS_AT_ONCE))


def play_to_the_end(problem: Problem, batch: EpisodeBatch, act: Callable[[int], Any]) -> Played:
    """``act`` gives every slot's action for a step's number. Those of finished slots are ignored."""
    step = 0
    while not batch.done.all():
        batch.step(np.ascontiguousarray(act(step), dtype=np.float64))
        step += 1
    return batch.played()
