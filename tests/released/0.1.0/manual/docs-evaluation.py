import gym_exec


def hurry_in_busy_markets(observation):
    return 0.1 * observation[5]  # surprise_last


result = gym_exec.evaluate({"hurry": hurry_in_busy_markets}, spread_bps=2)
print(result)  # the tables, and the verdicts in words
print(result.summary[["cost_bps", "vs_vwap_low", "vs_vwap_high", "vs_vwap_verdict"]])
print(result.orders.head(), result.fills(0).head())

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
