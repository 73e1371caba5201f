"""Time one prediction of a snapshot against ``model.predict``, side by side, for each algorithm's default network.

    python benchmarks/snapshot_predict.py

Both sides run on one thread, which is torch's fastest for a single observation, and take turns so that a busy machine
slows both alike. Under VecNormalize the model's side includes ``normalize_obs``, since the snapshot does that work too.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import statistics
import tempfile
import timeit
from pathlib import Path

import gymnasium
import numpy as np
from sb3_contrib import QRDQN, TQC, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from gym_exec import load_snapshot
from gym_exec.snapshots import write_snapshot

ROUNDS = 15
CASES = [
    (PPO, "Pendulum-v1", False),
    (PPO, "Pendulum-v1", True),
    (PPO, "CartPole-v1", False),
    (A2C, "CartPole-v1", False),
    (MaskablePPO, "CartPole-v1", False),
    (RecurrentPPO, "Pendulum-v1", False),
    (SAC, "Pendulum-v1", False),
    (TQC, "Pendulum-v1", False),
    (TD3, "Pendulum-v1", False),
    (DQN, "CartPole-v1", False),
    (QRDQN, "CartPole-v1", False),
]


def measure(algorithm, env_id, normalize):
    """Median microseconds a call for the model and for its snapshot, and the median of their ratios."""
    env = DummyVecEnv([lambda: gymnasium.make(env_id)])
    env = VecNormalize(env) if normalize else env
    model = algorithm("MlpLstmPolicy" if algorithm is RecurrentPPO else "MlpPolicy", env, seed=0, device="cpu")
    with tempfile.TemporaryDirectory() as folder:
        snapshot = load_snapshot(write_snapshot(model, Path(folder) / "snapshot"))
    observation, _ = gymnasium.make(env_id).reset(seed=0)
    options = {"deterministic": True}
    if algorithm is MaskablePPO:
        options["action_masks"] = np.array([True, True])
    if algorithm is RecurrentPPO:
        options |= {"state": model.predict(observation)[1], "episode_start": np.array([False])}

    def with_model():
        return model.predict(env.normalize_obs(observation) if normalize else observation, **options)

    def with_snapshot():
        return snapshot.predict(observation, **options)

    np.testing.assert_allclose(with_snapshot()[0], with_model()[0], atol=1e-5)
    rounds = [
        (timeit.timeit(with_model, number=100) / 100 * 1e6, timeit.timeit(with_snapshot, number=1000) / 1000 * 1e6)
        for _ in range(ROUNDS)
    ]
    return [statistics.median(column) for column in (*zip(*rounds, strict=True), [a / b for a, b in rounds])]


def main():
    print(f"{'algorithm':<14}{'env':<28}{'model, µs':>11}{'snapshot, µs':>14}{'ratio':>8}")
    for algorithm, env_id, normalize in CASES:
        model_us, snapshot_us, ratio = measure(algorithm, env_id, normalize)
        env = env_id + " + VecNormalize" * normalize
        print(f"{algorithm.__name__:<14}{env:<28}{model_us:>11.1f}{snapshot_us:>14.1f}{ratio:>7.1f}×")


if __name__ == "__main__":
    main()
