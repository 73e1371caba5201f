import gymnasium as gym
import pandas as pd

import gym_exec

minutes = pd.date_range("2024-03-04", "2024-03-16", freq="min", tz="UTC")
bars = pd.DataFrame({"instrument": "ACME", "datetime": minutes, "close": 50.0, "volume": 1000})
env = gym.make("ExecOrder-v0", bars=bars, calendar="XNYS")  # keeps New York's hours, on either side of a clock change
env.reset(seed=0)
print(env.unwrapped.order)

orders = pd.DataFrame({"instrument": "ACME", "date": ["2024-03-05", "2024-03-12"], "side": "buy", "amount": 5000})
sampler = gym_exec.DailySampler(bars, orders, calendar="XNYS")

training = sampler.stream(seed=0)
sample = next(training)
print(sample.instrument, sample.date, sample.side, sample.amount, sample.bars["close"].shape)

for sample in sampler.once(shard=0, n_shards=2):
    print(sample.date, sample.bars["volume"][sample.window].sum())
