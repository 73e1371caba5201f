import gym_exec
from stable_baselines3 import PPO

env = gym_exec.make_sb3_env("ExecOrder-v0", 256)  # add bars="bars.csv" here and below for your own data
settings = {"n_steps": 26, "batch_size": 1664, "n_epochs": 4, "gamma": 1, "gae_lambda": 1, "learning_rate": 1e-3}
model = PPO("MlpPolicy", env, policy_kwargs={"log_std_init": -2}, seed=0, **settings).learn(300_000)

result = gym_exec.evaluate(model)  # on later dates, beside six baselines
print(result.summary[["cost_bps", "vs_twap_verdict", "vs_best_fixed_verdict"]].round(2))
