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
  n_epochs: 4
  gamma: 1.0
  gae_lambda: 1.0
  learning_rate:
    from: 0.001
    to: 0.0
  policy_kwargs:
    log_std_init: -2.0
    net_arch:
    - 4
callbacks: []
style: null
steps: 128
seed: 0
n_envs: 4
normalize: false
resilience: {}
snapshots: 1
onnx: false
episodes: 20
baselines:
- twap
- vwap
threads: 1
