"""Record a baseline's episodes, and a desk's, as Minari datasets. Needs `pip install '.[minari]'`."""

import gymnasium as gym
import minari
import numpy as np
import pandas as pd
from minari.data_collector import EpisodeBuffer

import gym_exec
from gym_exec.wrappers import load_demos


def play(env, act, **reset_arguments):
    """One episode. `act` is given the observation and the step's number."""
    observations, steps, done = [env.reset(**reset_arguments)[0]], [], False
    while not done:
        action = act(observations[-1], len(steps))
        observation, reward, terminated, truncated, _ = env.step(action)
        observations.append(observation)
        steps.append((action, reward, terminated, truncated))
        done = terminated or truncated
    columns = zip(("actions", "rewards", "terminations", "truncations"), zip(*steps, strict=True), strict=True)
    return EpisodeBuffer(observations=np.array(observations), infos={}, **{key: np.array(row) for key, row in columns})


def record_baseline(dataset_id, name, episodes=100, **env_arguments):
    env = gym.make("ExecOrder-v0", **env_arguments)
    policy = gym_exec.baseline(name, env)
    played = [play(env, lambda seen, _: policy.predict(seen)[0], seed=None if n else 0) for n in range(episodes)]
    return minari.create_dataset_from_buffers(dataset_id, played, env=env, algorithm_name=name)


def record_desk(dataset_id, fills, **env_arguments):
    """Each day's order is played again: at every step, it sends the share that the desk filled in that step."""
    env, played = gym.make("ExecOrder-v0", action="fraction", **env_arguments), []
    for (instrument, date, side), own in fills.groupby(["instrument", fills["datetime"].dt.date, "side"]):
        order = {"instrument": instrument, "date": str(date), "side": side, "amount": own["quantity"].sum()}
        # This opens the bars for each order, so give many orders a store: `gym-exec data build`.
        (schedule,) = load_demos(own, env=env, keep=["remaining"]).episodes
        shares = -np.diff(schedule, axis=0)
        played.append(play(env, lambda _, step, shares=shares: shares[step], options={"order": order}))
    return minari.create_dataset_from_buffers(dataset_id, played, env=env, algorithm_name="desk")


if __name__ == "__main__":
    times = pd.to_datetime(["2024-01-08 09:40", "2024-01-08 10:20", "2024-01-08 12:00"])
    desk = pd.DataFrame({"instrument": "SYN00", "datetime": times, "side": "buy", "quantity": [600, 300, 100]})
    for dataset in (record_baseline("gym_exec/vwap-v0", "vwap"), record_desk("gym_exec/desk-v0", desk)):
        print(f"{dataset.id}: {dataset.total_episodes} episodes, {dataset.total_steps} steps")
