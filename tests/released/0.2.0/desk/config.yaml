version: 1
experiment: null
env:
  name: ExecOrder-v0
  bars_per_step: 65
  spread_bps: 2
  impact: power
  impact_exponent: 0.6
  observations:
  - volume
  - market
  - clock
  - volatility
  slicing: participation
  auction: separate
  reward: objective
splits:
  train:
  - '2024-01-03'
  - '2024-01-04'
  valid:
  - '2024-01-05'
  - '2024-01-05'
  test:
  - '2024-01-08'
  - '2024-01-08'
wrappers: []
preprocessors: []
model: null
algorithm:
  name: pathwise
  learning_rate:
    from: 0.003
    to: 0.0
  orders_per_update: 4
  policy_kwargs:
    net_arch:
      pi:
      - 4
      vf: []
callbacks: []
style: null
steps: 96
seed: 0
n_envs: 4
normalize: false
resilience: {}
snapshots: 1
onnx: false
episodes: 20
baselines:
- on_schedule
- pov
- hindsight
threads: 1
