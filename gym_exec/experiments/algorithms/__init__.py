"""The algorithms and models that this package adds to Stable-Baselines3."""
