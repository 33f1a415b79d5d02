format: 1
algorithm: dqn
steps: 128
n_envs: 8
normalize:
  observations: true
  rewards: false
clip_observations: 10.0
clip_rewards: 10.0
action_masks: null
advisers: []
eval_episodes: 2
net_arch:
- 128
- 128
activation_fn: relu
layer_norm: false
heads: null
encoder: auto
network: null
gamma: 0.99
learning_rate:
  start: 0.001
  end: 0.0001
  steps: null
buffer_size: 100000
learning_starts: 1000
batch_size: 128
tau: 1.0
train_freq: 4
gradient_steps: 8
n_steps: 3
replay:
  kind: uniform
target_update_interval: 500
exploration_fraction: 0.2
exploration_initial_eps: 1.0
exploration_final_eps: 0.05
max_grad_norm: 10.0
adam_eps: 1e-08
initial_value: 0.0
double: true
dueling: false
n_quantiles: null
env:
  id: tests.probes:Paying
  kwargs: {}
  eval_kwargs: {}
  initializer: null
  max_episode_steps: null
  wrappers:
  - tests.algorithms.small:FiveLevels
  filter_keys: null
  grayscale: false
  resize: null
  flatten: false
  frame_stack: null
  time_feature: false
  clip_actions: false
  rescale_actions: false
  reward_scale: 1.0
  monitor_keys: []
  digest: 7f349f7284f46078
eval_env: null
seed: 0
seeds: 1
space:
  env.kwargs.pay:
    low: 0.0
    high: 1.0
    log: false
evaluations: 2
compiled: false
