version: 1
experiment: null
env:
  name: ExecOrder-v0
splits:
  train: train
  valid: valid
  test: test
wrappers: []
preprocessors: []
model: null
algorithm:
  name: ppo
  n_steps: 26
  batch_size: 1664
  n_epochs: 4
  gamma: 1.0
  gae_lambda: 1.0
  learning_rate:
    from: 0.002
    to: 0.0
  policy_kwargs:
    log_std_init: -2.0
    net_arch:
    - 4
callbacks: []
style: null
steps: 7000
seed: 0
n_envs: 256
normalize: false
resilience: {}
snapshots: 1
onnx: false
episodes: 20
baselines:
- twap
- vwap
threads: 1
