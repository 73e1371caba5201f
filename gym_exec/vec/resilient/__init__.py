"""``ResilientVecEnv``, in layers.

- ``vec_env`` is the Stable-Baselines3 face, and the only module here that imports it.
- ``supervisor`` holds the failure rules, ``pool`` the deadlines and ``check`` the start-up check.
- ``protocol`` says what a transport must do. ``local`` is the one for this machine, and ``remote`` the one for a Ray
  cluster. ``processes`` starts each local ``worker``, and ``wire`` is what the two ends agree on.
- ``host`` runs a worker's envs, whatever the transport.
"""
