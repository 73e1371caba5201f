import gym_exec
from gym_exec.experiments import Pathwise

rules = {"slicing": "participation", "bars_per_step": 5}  # add bars="bars.csv" for your own data
model = Pathwise("MlpPolicy", gym_exec.make_sb3_env("ExecOrder-v0", 128, **rules), seed=0).learn(500_000)

result = gym_exec.evaluate(model, **rules)  # on later dates, beside a broker's algorithms
print(result.summary[["cost_bps", "vs_best_rule_bps", "vs_best_rule_verdict"]].round(2))
