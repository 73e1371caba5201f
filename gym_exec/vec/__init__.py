"""Stable-Baselines3 ``VecEnv``s."""
