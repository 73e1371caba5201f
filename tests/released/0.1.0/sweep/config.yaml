version: 1
experiment: null
env:
  name: ExecOrder-v0
  bars_per_step: 130
splits:
  train:
  - '2024-01-03'
  - '2024-01-12'
  valid:
  - '2024-01-16'
  - '2024-01-17'
  test:
  - '2024-01-18'
  - '2024-01-19'
wrappers: []
preprocessors: []
model: null
algorithm:
  name: ppo
  n_steps: 16
  batch_size: 64
  policy_kwargs:
    net_arch:
    - 4
callbacks: []
style: null
steps: 128
seed: 0
n_envs: 4
normalize: null
resilience: {}
snapshots: 1
onnx: false
episodes: 20
baselines:
- twap
- vwap
threads: 1
sweep:
  seeds: 1
  settings:
  - algorithm.learning_rate:
    - 0.001
    - 0.02
  windows: null
  files: []
  trial_timeout_s: 86400.0
