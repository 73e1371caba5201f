"""Keep episodes that a restart cut out of the statistics that other libraries gather.

Their monitors take every truncation for the end of an episode. They also sit outside what restarts envs, where
Stable-Baselines3 puts them unasked, and a wrapper is not told what wraps it. So they are found among the callers of
``reset``, and each gets a step that takes a cut episode back.
"""

import math
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from types import FrameType
from typing import Any

import numpy as np

from gym_exec._arrays import Array
from gym_exec.errors import UsageError

# Keys that sum up a finished episode. A cut one has no such summary.
EPISODE_KEYS = ("episode", "is_success")
_EVALUATION = "evaluate_policy"  # Stable-Baselines3's and sb3-contrib's
_TALLY_KEY = "episode_count_targets"  # One of its variables, which tells it from a user's function of that name.
MOST_CUTS_IN_A_ROW = 100


class CutInfo(dict[str, Any]):
    """The ``info`` of a cut step. It takes no summary, even from a monitor in another process."""

    def __setitem__(self, key: str, value: Any) -> None:
        if key not in EPISODE_KEYS:
            super().__setitem__(key, value)

    def copy(self) -> "CutInfo":
        return CutInfo(self)


def guard_callers() -> None:
    """Guard the monitors and the evaluation that this ``reset`` has come through."""
    for frame in callers("reset", _EVALUATION):
        if frame.f_code.co_name == "reset":
            guard(frame.f_locals.get("self"))
        elif _TALLY_KEY in frame.f_locals:
            batch = frame.f_locals["env"].unwrapped
            vars(batch).setdefault("step_wait", partial(_evaluation_step, batch, np.zeros(batch.num_envs, int)))


def guard(layer: object) -> None:
    """Make a stock monitor leave cut episodes out. Any other layer, and a subclass with its own step, is left alone."""
    kind: Any = type(layer)
    name = _method_to_guard(kind)
    if name is not None and name not in vars(layer):
        setattr(layer, name, partial(_GUARDED[_origin(getattr(kind, name))], layer))


@lru_cache
def _method_to_guard(kind: type) -> str | None:
    return next((name for name in ("step", "step_wait") if _origin(getattr(kind, name, None)) in _GUARDED), None)


def _origin(method: object) -> tuple[str, str]:
    return getattr(method, "__module__", ""), getattr(method, "__qualname__", "")


def is_awaited(slot: int) -> bool:
    """Whether a running ``evaluate_policy`` still wants an episode from this slot."""
    tally = _evaluation()
    return tally is not None and bool(tally["episode_counts"][slot] < tally["episode_count_targets"][slot])


def callers(*names: str) -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code.co_name in names:
            yield frame
        frame = frame.f_back


def _evaluation() -> Mapping[str, Any] | None:
    return next((frame.f_locals for frame in callers(_EVALUATION) if _TALLY_KEY in frame.f_locals), None)


def _is_cut(info: Mapping[str, Any], key: str = "episode") -> bool:
    """Of an episode that has ended. One that ends in NaN is about to be cut."""
    if info.get("restarted"):
        return True
    total = info[key]["r"]
    return not (math.isfinite(total) if isinstance(total, float) else np.isfinite(total).all())


def _write_if_whole(monitor: Any, info: dict[str, Any]) -> bool:
    if _is_cut(info):
        info.pop("episode", None)
        return False
    if monitor.results_writer is not None:
        monitor.results_writer.write_row(info["episode"])
    return True


def _monitor_step(monitor: Any, action: Any) -> Any:
    writer, monitor.results_writer = monitor.results_writer, None
    try:
        result = type(monitor).step(monitor, action)
    finally:
        monitor.results_writer = writer
    if monitor.needs_reset and not _write_if_whole(monitor, result[-1]):
        del monitor.episode_returns[-1], monitor.episode_lengths[-1], monitor.episode_times[-1]
    return result


def _vec_monitor_step(monitor: Any) -> Any:
    writer, monitor.results_writer = monitor.results_writer, None
    try:
        observations, rewards, dones, infos = type(monitor).step_wait(monitor)
    finally:
        monitor.results_writer = writer
    for slot in np.flatnonzero(dones):
        if not _write_if_whole(monitor, infos[slot]):
            monitor.episode_count -= 1
    return observations, rewards, dones, infos


def _unqueue(recorder: Any, are_cut: list[bool]) -> None:
    """``are_cut`` has a flag for each of the episodes that it has just queued."""
    recorder.episode_count -= sum(are_cut)
    for queue in (recorder.return_queue, recorder.length_queue, recorder.time_queue):
        for age, is_cut in zip(range(len(queue) - 1, -1, -1), reversed(are_cut), strict=False):
            if is_cut:
                del queue[age]


def _recorder_step(recorder: Any, action: Any) -> Any:
    observation, reward, terminated, truncated, info = type(recorder).step(recorder, action)
    if (terminated or truncated) and _is_cut(info, recorder._stats_key):
        info.pop(recorder._stats_key, None)
        _unqueue(recorder, [True])
    return observation, reward, terminated, truncated, info


def _vector_recorder_step(recorder: Any, actions: Any) -> Any:
    result = type(recorder).step(recorder, actions)
    infos, key = result[-1], recorder._stats_key
    if key in infos:
        ended = infos[f"_{key}"]
        restarted = infos.get("restarted", False) | infos.get("final_info", {}).get("restarted", False)
        cut = ended & (restarted | ~np.isfinite(infos[key]["r"]))
        _unqueue(recorder, cut[ended].tolist())
        infos[f"_{key}"] = ended & ~cut
        for column in infos[key].values():
            column[cut] = 0
        if not infos[f"_{key}"].any():
            del infos[key], infos[f"_{key}"]
    return result


def _evaluation_step(batch: Any, cuts_in_a_row: Array) -> Any:
    """The step of the ``VecEnv`` that ``evaluate_policy`` plays in, until that is over."""
    observations, rewards, dones, infos = type(batch).step_wait(batch)
    if (tally := _evaluation()) is None:
        del batch.step_wait
        return observations, rewards, dones, infos
    cut = [slot for slot in np.flatnonzero(dones).tolist() if infos[slot].get("restarted") and is_awaited(slot)]
    counts = cuts_in_a_row[cut] + (tally["current_lengths"][cut] > 0)  # An empty slot has no episodes to lose.
    cuts_in_a_row[dones] = 0
    cuts_in_a_row[cut] = counts
    if cuts_in_a_row.max() >= MOST_CUTS_IN_A_ROW:
        del batch.step_wait
        raise UsageError(f"A restart cut {MOST_CUTS_IN_A_ROW} episodes in a row. Evaluate in a steadier env.")
    if not tally["is_monitor_wrapped"]:
        _play_again(tally, cut)
    return observations, rewards, dones, infos


def _play_again(tally: Mapping[str, Any], cut: list[int]) -> None:
    """With no monitor, it records every end. A cut episode is given the length 0, and taken out a step later."""
    while 0 in tally["episode_lengths"]:
        position = tally["episode_lengths"].index(0)
        del tally["episode_rewards"][position], tally["episode_lengths"][position]
    tally["episode_count_targets"][cut] += 1
    tally["current_lengths"][cut] = -1  # It has yet to add this step.


# By name, so that nothing here loads Stable-Baselines3.
_GUARDED: dict[tuple[str, str], Callable[..., Any]] = {
    ("stable_baselines3.common.monitor", "Monitor.step"): _monitor_step,
    ("stable_baselines3.common.vec_env.vec_monitor", "VecMonitor.step_wait"): _vec_monitor_step,
    ("gymnasium.wrappers.common", "RecordEpisodeStatistics.step"): _recorder_step,
    ("gymnasium.wrappers.vector.common", "RecordEpisodeStatistics.step"): _vector_recorder_step,
}
