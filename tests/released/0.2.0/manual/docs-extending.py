import gymnasium as gym
import numpy as np
import gym_exec


def impatient(before, after):
    return before["cost_bps"] - after["cost_bps"] - 0.1 * (1 - after["ffr"])


envs = gym.make_vec("ExecOrder-v0", 64, reward=impatient)
envs.reset(seed=0)
print(envs.step(np.zeros(64))[1].mean())

def against_vwap(bars):
    vwap = (bars["close"] * bars["volume"]).cumsum() / bars["volume"].cumsum()
    return {"against_vwap": 100 * (bars["close"] / vwap - 1).fillna(0)}


env = gym.make("ExecOrder-v0", observations=["volume", against_vwap])
print(env.unwrapped.observation_names[-1])

def dear_at_the_open(bars):
    return np.where(bars.index.hour < 10, 0.8, 0.4)


result = gym_exec.evaluate(["vwap", "hindsight"], impact=dear_at_the_open, impact_exponent=0.6)
print(result.summary["cost_bps"])

def house_rule(observation):
    return 0.1 * observation[5]  # hurry when the last step was busy


result = gym_exec.evaluate({"mine": lambda _: 0.05, "house": house_rule, "vwap": "vwap"}, against=["house"])
print(result.summary.loc["mine", ["vs_house_bps", "vs_house_verdict"]])
