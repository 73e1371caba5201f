version: 1
experiment: null
env:
  name: ExecBook-v0
  window_s: 1800
  step_s: 45
splits:
  train:
  - '2024-01-03'
  - '2024-01-03'
  valid:
  - '2024-01-04'
  - '2024-01-04'
  test:
  - '2024-01-05'
  - '2024-01-05'
wrappers: []
preprocessors: []
model: null
algorithm:
  name: ppo
  n_steps: 16
  batch_size: 64
  n_epochs: 2
  gamma: 1.0
  gae_lambda: 0.8
  ent_coef: 0.01
  learning_rate:
    from: 0.003
    to: 0.0
  policy_kwargs:
    activation_fn: ReLU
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
- market_twap
- peg
threads: 1
