# This folder's own env, seen through its preprocessor and its model.
experiment: .
env:
  name: Inventory-v0
  n_steps: 5
preprocessors: [centred]
model:
  name: small_net
  width: 32
algorithm: ppo
steps: 20000
snapshots: 4

sweep:
  seeds: 2
  settings:
    model.width: [8, 32]
