# Order execution. `gym-exec train` makes one run of this, and `gym-exec sweep` the trials under `sweep`.
experiment: .  # paths start from this file's folder
env:
  name: ExecOrder-v0
  bars: synthetic  # or your own file, folder, glob or store
  spread_bps: 2
algorithm: cautious_ppo
steps: 100000

sweep:
  seeds: 2
  settings:
    algorithm.gae_lambda: [0.3, 0.9]
  windows: {train: 60, valid: 20, test: 20}  # in trading dates
