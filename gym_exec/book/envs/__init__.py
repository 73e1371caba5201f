"""ExecBook-v0 in Python: its settings, its problem, a batch of episodes, and the envs."""
