import gym_exec

order = {"instrument": "SYN03", "date": "2024-06-18", "side": "buy", "amount": 20_000, "end": "12:00"}
plan = gym_exec.plan(order, "synthetic", "vwap", lot_size=100)  # out="plan" writes the files
print(plan)
print(plan.schedule.head())
