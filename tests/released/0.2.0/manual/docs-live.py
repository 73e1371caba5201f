from stable_baselines3 import PPO
import gym_exec
from gym_exec.snapshots import write_snapshot

model = PPO("MlpPolicy", gym_exec.make_sb3_env("ExecOrder-v0", 8, lot_size=100), n_steps=16).learn(128)
write_snapshot(model, "policy")

order = {"instrument": "SYN03", "date": "2024-06-18", "side": "buy", "amount": 20_000, "end": "12:00"}
live = gym_exec.LiveExecution("policy", "synthetic", order)  # past days: anything that bars= takes
for _ in range(60):
    # Send live.quantity during the bar that starts at live.next_bar. When that bar closes:
    bar = {"datetime": live.next_bar, "open": 101.2, "close": 101.3, "volume": 9000}
    live.update(bar, filled=live.quantity, price=101.32)
    live.save("order.json")
print(live.remaining, live.progress)

live.amend(amount=30_000, end="13:00", limit_price=102.0)  # amount is the new total
live.amend(max_child=500)  # the largest child order; also an argument of LiveExecution
live.pause()  # go on feeding bars
live.resume()

live.save("order.json")
live = gym_exec.LiveExecution.restore("order.json", "policy", "synthetic")
