import gymnasium as gym
import gym_exec

env = gym.make("ExecBook-v0")  # the built-in book; pass book="PATH" for yours
observation, info = env.reset(seed=0)
done = False
while not done:
    observation, reward, done, _, info = env.step(0)  # rest at the best price
print(f"{info['cost_bps']:.2f} bps, {info['passive']:.0%} filled at rest")
print(env.unwrapped.child_orders())
print(env.unwrapped.fills())

order = {
    "instrument": "BOOK_A",
    "date": "2024-01-10",
    "side": "sell",
    "amount": 2000,
    "start": "10:15:30",
    "end": "10:20",
}
observation, info = env.reset(options={"order": order})

from stable_baselines3 import PPO
from gym_exec.snapshots import write_snapshot

write_snapshot(PPO("MlpPolicy", gym_exec.make_sb3_env("ExecBook-v0", 8), n_steps=16).learn(128), "policy")

live = gym_exec.LivePlacement("policy", "synthetic", order)  # past days: anything that book= takes
book = {"bid_price_1": 10.00, "bid_size_1": 900, "ask_price_1": 10.01, "ask_size_1": 400}
live.update({"datetime": "2024-01-10 10:15:29", **book})
for instruction in live.advance(live.next_time):
    print(instruction)  # send it to your broker
    if instruction.type in ("ioc", "market"):
        live.fill(instruction.child_id, instruction.quantity)
print(live.remaining, live.next_time)
