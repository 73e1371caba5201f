"""The compiled code of ExecOrder-v0: records, fills, impact, rewards and what the agent sees."""
