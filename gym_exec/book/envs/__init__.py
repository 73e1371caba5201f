"""ExecBook-v0 in Python: its settings, a batch of episodes, and an episode's journal."""
