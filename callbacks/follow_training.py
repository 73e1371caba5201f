"""One process trains. Another, which never imports torch, plays each episode with the newest snapshot."""

import multiprocessing
import time

import gymnasium as gym

from gym_exec.snapshots import SnapshotFollower

FOLDER = "runs/followed"


def train():
    from stable_baselines3 import PPO

    from gym_exec.callbacks import SnapshotCallback

    model = PPO("MlpPolicy", "CartPole-v1", n_steps=512, seed=0)
    model.learn(2048, SnapshotCallback(FOLDER, every_steps=512))


def play(policy):
    env, steps, ended = gym.make("CartPole-v1"), 0, False
    observation, _ = env.reset(seed=0)
    while not ended:
        observation, _, terminated, truncated, _ = env.step(policy.predict(observation)[0])
        steps, ended = steps + 1, terminated or truncated
    print(f"The policy of timestep {policy.snapshot.timestep} held the pole for {steps} steps.")


if __name__ == "__main__":
    trainer = multiprocessing.get_context("spawn").Process(target=train, daemon=True)
    trainer.start()
    # With poll_s=None the policy changes only in refresh(), so never in the middle of an episode.
    follower = SnapshotFollower(FOLDER, poll_s=None, timeout_s=300)
    play(follower)
    training = True
    while training:
        time.sleep(0.2)
        training = trainer.is_alive()
        if follower.refresh():
            play(follower)
