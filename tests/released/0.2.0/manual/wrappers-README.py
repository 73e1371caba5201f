import gymnasium as gym

from gym_exec.wrappers import AutoRestart, CrashInjection

env = AutoRestart(CrashInjection(gym.make("CartPole-v1"), after_steps=3))
env.reset(seed=0)
for _ in range(4):
    observation, reward, terminated, truncated, info = env.step(0)
print(reward, truncated, info["restarted"], env.restarts)  # 0.0 True True 1

from gym_exec.wrappers import env_context


def make_env():
    context = env_context()
    print(context.worker_index, context.slot, context.restart_count)  # 3 3 0
    return gym.make("CartPole-v1")


env = AutoRestart(make_env, worker_index=3)

from functools import partial

import numpy as np


def flaky_env():
    return CrashInjection(gym.make("CartPole-v1"), p_step=0.01, workers=[0, 1])


envs = gym.vector.SyncVectorEnv([partial(AutoRestart, flaky_env, worker_index=index) for index in range(4)])
envs.reset(seed=0)
was_done = np.zeros(4, bool)
for _ in range(200):
    observations, rewards, terminated, truncated, info = envs.step(envs.action_space.sample())
    is_real = ~was_done & ~info["restarted"]  # Learn from these rows only.
    was_done = terminated | truncated  # By default, a vector env spends the next step on the reset.
envs.close()

from gym_exec.wrappers import VectorAutoRestart, VectorCrashInjection

envs = VectorAutoRestart(lambda: VectorCrashInjection(gym.make_vec("CartPole-v1", 3), after_steps=2))
envs.reset(seed=0)
for _ in range(3):
    observations, rewards, terminated, truncated, info = envs.step(envs.action_space.sample())
print(truncated, info["restarted"], envs.restarts)  # [ True  True  True] [ True  True  True] 1

from gym_exec.wrappers import AMPReward, record_demos

demos = record_demos(gym.make("Pendulum-v1"), lambda observation: np.sign(observation[2:]), episodes=5)
env = AMPReward(gym.make("Pendulum-v1"), demos, task_weight=0.1, style_weight=1)
env.reset(seed=0)
for _ in range(200):  # Your agent's rollout.
    observation, reward, terminated, truncated, info = env.step(env.action_space.sample())
print(info["task_reward"], info["style_reward"])  # Both unweighted.
print(env.update()["accuracy"])  # After each rollout.

env.discriminator.save("style.npz")
judged = AMPReward(gym.make("Pendulum-v1"), None, discriminator="style.npz", frozen=True)

env.reset()
stored_windows, stored_task = [], []
for _ in range(64):
    *_, info = env.step(env.action_space.sample())
    stored_windows.append(env.windows[0])  # It has a row for each env.
    stored_task.append(info["task_reward"])
env.update()
style = env.discriminator.reward(stored_windows)
rewards = env.task_weight * np.array(stored_task) + env.style_weight * style
