import gym_exec


def hurry_in_busy_markets(observation):
    return 0.1 * observation[5]  # surprise_last


result = gym_exec.evaluate({"hurry": hurry_in_busy_markets}, spread_bps=2)
print(result)  # the tables, and the verdict in words
print(result.best_rule, result.summary[["cost_bps", "vs_best_rule_bps", "vs_best_rule_verdict"]])
print(result.orders.head(), result.fills(0).head())

env = gym_exec.make_sb3_env("ExecOrder-v0", 8, slicing="participation")
teacher, observations, pairs = gym_exec.baseline("on_schedule", env), env.reset(), []
for _ in range(26):
    actions, _ = teacher.predict(observations)
    pairs.append((observations, actions))
    observations, *_ = env.step(actions)

class Smoothed:
    def reset(self):
        self.level = 0.0

    def act(self, observation):
        self.level += 0.5 * (observation[5] - self.level)
        return 0.1 * self.level


print(gym_exec.evaluate([Smoothed(), "vwap"]).summary["cost_bps"])

from gym_exec.execution import almgren_chriss

best = almgren_chriss(n_bars=13, size=0.05, volatility=0.02, impact_coef=0.5, risk_aversion=0.002)
result = gym_exec.evaluate(
    lambda observation: best.shares[round(observation[0] * 13)],
    bars="synthetic:almgren_chriss",
    order_size=0.05,
    bars_per_step=1,
    action="fraction",
    impact="linear",
    risk_aversion=0.002,
    participation_cap=None,
)
assert abs(result.summary.loc["agent", "objective_bps"] - best.objective_bps) < 1e-6
