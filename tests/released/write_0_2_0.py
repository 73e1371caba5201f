"""How ``manual``, ``minari`` and ``script`` in ``0.2.0/`` were made: this ran there, with the code of commit 3c17aed.

It is kept as a record. Never run it over a released folder.
"""

import json
import os
import re
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import torch
from minari.data_collector import EpisodeBuffer
from stable_baselines3 import PPO

import gym_exec
from gym_exec.callbacks import SnapshotCallback
from gym_exec.wrappers import CrashInjection

ORDER = {"instrument": "SYN03", "date": "2024-06-18", "side": "buy", "amount": 20_000, "end": "12:00"}
DATES = ["2024-06-03", "2024-06-04"]


def write_manual():
    """Each page's Python, with a tutorial's commands in between. A page that the last release had is left out."""
    root = Path(gym_exec.__file__).parents[1]
    shell = "__import__('subprocess').run(['bash', '-euo', 'pipefail', '-c', {!r}], check=True)"
    Path("manual").mkdir()
    for pattern in ("*.md", "docs/**/*.md", "[cw]*/README.md", "examples/*/*.md"):
        for page in root.glob(pattern):
            languages = "python|bash|sh" if page.parent.name == "tutorials" else "python"
            blocks = re.findall(rf"^```({languages})\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)
            text = "\n".join(code if language == "python" else shell.format(code) for language, code in blocks)
            name = "-".join(page.relative_to(root).with_suffix(".py").parts)
            earlier = Path("../0.1.0/manual", name)
            if text and not (earlier.exists() and earlier.read_text(encoding="utf-8") == text):
                Path("manual", name).write_text(text, encoding="utf-8")


def write_minari():
    """Two episodes, from the seeds 0 and 1."""
    os.environ["MINARI_DATASETS_PATH"] = str(Path("minari").absolute())
    env, rng, episodes = CrashInjection(gym.make("ExecOrder-v0")), np.random.default_rng(0), []
    for seed in range(2):
        observations, steps, done = [env.reset(seed=seed)[0]], [], False
        while not done:
            action = rng.normal(0, 0.1, 1).astype(np.float32)
            observation, reward, done, truncated, _ = env.step(action)
            observations.append(observation)
            steps.append((action, reward, done, truncated))
        names = ("actions", "rewards", "terminations", "truncations")
        columns = dict(zip(names, map(np.array, zip(*steps, strict=True)), strict=True))
        episodes.append(EpisodeBuffer(observations=np.array(observations), infos={}, **columns))
    minari.create_dataset_from_buffers("orders-v0", episodes, env=env, algorithm_name="noise")


def write_script():
    """What a user's script stored, with no argument given to the env: a model, its snapshot and a live order."""
    model = PPO("MlpPolicy", gym.make("ExecOrder-v0"), n_steps=64, policy_kwargs={"net_arch": [4]}, seed=0)
    with torch.no_grad():
        model.policy.action_net.weight *= 10  # so that what it sees moves its action
    model.learn(64, SnapshotCallback("script/snapshots", every_steps=1000, checkpoint=True))
    model.save("script/model.zip")
    live = gym_exec.LiveExecution("script/snapshots", "synthetic", ORDER)
    quantities = []
    for bar in range(80):
        if bar == 40:
            live.save("script/order.json")
        quantities.append(live.update({"open": 101.2, "close": 101.3, "volume": 9000 + 50 * bar}, live.quantity))
    expected = {
        "quantities": quantities[40:],
        "live_cost_bps": live.progress.cost_bps,
        "cost_bps": gym_exec.evaluate([model, "vwap"], split=DATES).summary["cost_bps"].to_dict(),
        "planned_bps": gym_exec.plan(ORDER, "synthetic", "script/snapshots").orders["cost_bps"][0],
    }
    Path("script/expected.json").write_text(json.dumps(expected, indent=2) + "\n")


if __name__ == "__main__":
    write_manual()
    write_minari()
    write_script()
