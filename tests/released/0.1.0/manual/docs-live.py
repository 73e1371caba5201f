from stable_baselines3 import PPO
import gym_exec
from gym_exec.snapshots import write_snapshot

model = PPO("MlpPolicy", gym_exec.make_sb3_env("ExecOrder-v0", 8, lot_size=100), n_steps=16).learn(128)
write_snapshot(model, "policy")

order = {"instrument": "SYN03", "date": "2024-06-18", "side": "buy", "amount": 20_000, "end": "12:00"}
live = gym_exec.LiveExecution("policy", "synthetic", order)  # past days: anything that bars= takes
while not live.done:
    # Send live.quantity during the bar that starts at live.next_bar. When it closes:
    bar, filled = {"open": 101.2, "close": 101.3, "volume": 9000}, live.quantity
    live.update(bar, filled)
print(live.remaining)
