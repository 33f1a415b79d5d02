format: 1
algorithm: ppo
steps: 128
n_envs: 2
normalize:
  observations: false
  rewards: false
action_masks: null
eval_episodes: 2
net_arch:
- 32
- 32
activation_fn: tanh
layer_norm: false
encoder: auto
network: null
gamma: 0.99
use_sde: false
sde_sample_freq: -1
use_expln: false
learning_rate:
  start: 0.003
  end: 0.003
  steps: 1
n_steps: 32
gae_lambda: 0.95
vtrace: false
normalize_advantage: true
normalize_value: false
ent_coef: 0.0
vf_coef: 0.5
max_grad_norm: 0.5
lstm_hidden_size: null
ortho_init: true
log_std_init: 0.0
batch_size: 32
n_epochs: 10
clip_range: 0.2
clip_range_vf: null
target_kl: null
env:
  id: tests.probes:Paying
  kwargs: {}
  eval_kwargs: {}
  initializer: null
  max_episode_steps: null
  wrappers: []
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
  digest: e8f282a7c8296194
eval_env: null
seed: 0
seeds: 2
space:
  env.kwargs.pay:
    low: 0.0
    high: 1.0
    log: false
evaluations: 2
compiled: false
