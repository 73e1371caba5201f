"""The compiled code of ExecBook-v0: records, the exchange's fill rules, what the agent sees and does, and episodes."""
