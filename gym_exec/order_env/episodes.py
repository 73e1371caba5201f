"""The one layer under all three kinds of env: it draws orders, checks actions and pays a user's own reward."""

import copy
import math
import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
import psutil
from gymnasium import spaces
from gymnasium.utils import seeding
from numpy.typing import NDArray

from gym_exec._arguments import whole_number
from gym_exec._arrays import Flags, Floats, Ints
from gym_exec.errors import ArgumentError, UsageError, suggest
from gym_exec.market.orders.record import OrderCycle
from gym_exec.order_env.interface import Orders, Problem
from gym_exec.order_env.settings import Role
from gym_exec.order_env.user_functions import UserFunction, is_function

FACTS_VERSION = 2
EARLIER_FACTS_VERSION = 1  # of an env whose unset arguments are its settings' ``earlier_defaults``
_ENVS_THAT_ALWAYS_FIT = 1024


class Episodes:
    def __init__(self, problem: Problem, size: int, *, threads: int = 1, orders: Orders | None = None) -> None:
        size, threads = whole_number("The number of envs", size, least=1), whole_number("threads", threads, least=1)
        if orders is None:
            orders = problem.select(problem.settings.split)
            for warning in problem.warnings():
                warnings.warn(warning, stacklevel=3)
        reward = getattr(problem.settings, "reward", None)
        self._reward = UserFunction("reward", reward) if is_function(reward) else None
        self.problem = problem
        _require_memory(problem, size, orders)
        self.batch = problem.batch(size, orders, threads=threads, with_rewards=self._reward is None)
        self._cycle = self._new_cycle()
        self._own_streams: dict[int, tuple[OrderCycle, np.random.Generator]] = {}  # of slots with a seed of their own
        self.has_masks = isinstance(problem.action_space, spaces.Discrete)
        self.facts = training_facts(problem, orders)
        self.observation_space = stamped(problem.observation_space, self.facts)
        self.action_space = stamped(problem.action_space, self.facts)

    @classmethod
    def with_earlier_defaults(cls, kind: type[Problem], given: Mapping[str, Any], size: int, threads: int = 1) -> Self:
        episodes = cls(kind.from_kwargs(**{**kind.settings_type.earlier_defaults, **given}), size, threads=threads)
        episodes.facts["version"] = EARLIER_FACTS_VERSION
        return episodes

    def _new_cycle(self) -> OrderCycle:
        return OrderCycle(len(self.batch.orders), shuffled=self.problem.settings.sampling == "random")

    def restart(self) -> None:
        """All slots draw from one new pass over the orders."""
        self._cycle.restart()
        self._own_streams.clear()

    def seed_slot(self, slot: int, seed: int) -> None:
        """From now on it draws the orders that a single env would with this seed."""
        self._own_streams[slot] = self._new_cycle(), seeding.np_random(seed)[0]

    def _draw(self, slots: Ints, rng: np.random.Generator) -> Ints:
        if not self._own_streams:
            return self._cycle.draw(len(slots), rng)
        streams = (self._own_streams.get(slot, (self._cycle, rng)) for slot in slots.tolist())
        return np.concatenate([cycle.draw(1, own_rng) for cycle, own_rng in streams])

    def reset(self, slots: Ints, rng: np.random.Generator, options: Mapping[str, Any] | None = None) -> None:
        options = options or {}
        for name in options:
            if name != "order":
                raise ArgumentError(f"reset() has no option {name!r}. {suggest(name, ['order'])}")
        order = options.get("order")
        if order is None:
            self.batch.begin_own(slots, self._draw(slots, rng))
            return
        orders = list(order) if isinstance(order, list | tuple) else [order] * len(slots)
        if len(orders) != len(slots):
            raise ArgumentError(f"options['order'] lists {len(orders)} orders for {len(slots)} envs.")
        self.batch.begin(slots, self.problem.read_orders(orders))

    def step(self, actions: Floats) -> None:
        batch = self.batch
        if self._reward is None:
            batch.step(actions)
            return
        # A slot that waits for its reset did not move, so whatever the function makes of that does not count.
        before, waiting = batch.figures(), batch.done
        batch.step(actions)
        with np.errstate(all="ignore"):
            returned = self._reward(before, batch.figures())
        batch.rewards[:] = self._reward.numbers(returned, batch.size, "env", unused=waiting)

    def action_masks(self) -> Flags:
        if not self.has_masks:
            raise UsageError("The actions are continuous and have no masks. Make the env with action='discrete'.")
        return self.batch.action_masks()

    def order(self, slot: int, *, previous: bool = False) -> dict[str, Any]:
        return self.problem.spell_out(self.batch.episode(slot, previous=previous)[0])

    def fills(self, slot: int, *, previous: bool = False) -> pd.DataFrame:
        return self.problem.fills_table(*self.batch.episode(slot, previous=previous))

    def render(self, slot: int) -> NDArray[np.uint8]:
        from matplotlib.backends.backend_agg import FigureCanvasAgg  # slow to import, and most envs never draw

        canvas = FigureCanvasAgg(self.problem.draw(*self.batch.episode(slot)))
        canvas.draw()  # type: ignore[no-untyped-call]
        return np.array(canvas.buffer_rgba())[..., :3].copy()  # type: ignore[no-untyped-call]


def _require_memory(problem: Problem, size: int, orders: Orders) -> None:
    """The system hands out memory that it does not have, and kills the process once that is used."""
    if size < _ENVS_THAT_ALWAYS_FIT:
        return
    one, two = (problem.batch(count, orders[:1]).nbytes for count in (1, 2))
    needed, present = size * (two - one), psutil.virtual_memory().total
    if needed > present:
        raise ArgumentError(
            f"{size:,} envs would need {needed / 1e9:,.1f} GB of memory, and this machine has {present / 1e9:,.1f} GB. "
            f"Use well under {present // (two - one):,}."
        )


def training_facts(problem: Problem, orders: Orders) -> dict[str, Any]:
    """What a policy that learns from these orders was trained with. ``evaluation/trained_with.py`` reads it."""
    return {
        "version": FACTS_VERSION,
        "env": problem.settings.env_id,
        "settings": problem.settings.as_json(Role.INTERFACE, Role.COSTS),
        "data": problem.data_facts,
        "trained_on": problem.date_texts(orders),
    }


def stamped(space: Any, facts: dict[str, Any]) -> Any:
    """A saved Stable-Baselines3 model keeps nothing of its env but the two spaces, so they carry the facts."""
    space = copy.deepcopy(space)
    space.training_facts = facts
    return space


def checked_actions(actions: Any, count: int, space: spaces.Space[Any], policy: str | None = None) -> Floats:
    """A number for each env, or a row where an action has several. The kernels clip a Box action to its bounds."""
    width, source = math.prod(space.shape or ()), f" from {policy!r}" if policy else ""
    try:
        values = np.array(actions, dtype=np.float64).reshape((count,) if width == 1 else (count, width))
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"Expected {count} action(s) in {space}{source}, not {actions!r:.200}.") from error
    if isinstance(space, spaces.Discrete):
        is_valid = values == np.minimum(np.floor(np.abs(values)), float(space.n - 1))
    else:
        is_valid = np.isfinite(values)
    if not is_valid.all():
        place = int(is_valid.argmin())
        value = values.flat[place]
        if not policy and count > 1:
            source = f" of env {place // width}"
        message = f"The action {value:g}{source} is not in {space}, so no step was taken."
        if not policy and np.isnan(value):
            message += " A NaN usually means that training diverged: lower the learning rate."
        raise ArgumentError(message)
    return values


def check_render_mode(render_mode: str | None) -> str | None:
    if render_mode not in (None, "rgb_array"):
        raise ArgumentError(f"render_mode={render_mode!r} is not supported. Use 'rgb_array' or None.")
    return render_mode
