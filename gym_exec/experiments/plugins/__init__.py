"""Users' own envs, models and algorithms, loaded from an experiment's folder."""
