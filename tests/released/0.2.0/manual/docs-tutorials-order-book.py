import gym_exec

table = gym_exec.read_book("synthetic").query("instrument == 'BOOK_B' and datetime < '2024-01-16'")
table.to_parquet("book.parquet")
print(table.iloc[:5, 1:8].to_string(index=False))

__import__('subprocess').run(['bash', '-euo', 'pipefail', '-c', 'gym-exec data check book.parquet\n'], check=True)
import gymnasium as gym

env = gym.make("ExecBook-v0", book="book.parquet")
for action in (6, 0):
    env.reset(seed=0)
    done = False
    while not done:
        _, _, done, _, info = env.step(action)
    print(f"action {action}: {info['cost_bps']:.2f} bps, {info['passive']:.0%} filled at rest")
print(env.unwrapped.fills())

__import__('subprocess').run(['bash', '-euo', 'pipefail', '-c', 'gym-exec train --book book.parquet --steps 200000 --out runs/placement\n'], check=True)
imbalance = env.unwrapped.observation_names.index("imbalance")


def take_when_heavy(observation):
    return 5 if observation[imbalance] > 0.5 else 0


result = gym_exec.evaluate(
    {"mine": take_when_heavy, "peg": "peg"}, env="ExecBook-v0", book="book.parquet", split="valid"
)
print(result.summary[["cost_bps", "passive"]])
