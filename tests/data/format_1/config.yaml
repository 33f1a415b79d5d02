format: 1
algorithm: ppo
steps: 100000
n_envs: 8
seed: 0
backend: compiled
normalize:
  observations: false
  rewards: false
device: auto
eval_freq: null
eval_episodes: 10
log_freq: null
n_processes: null
timeout: null
gamma: 0.98
learning_rate:
  start: 0.001
  end: 0.0
  steps: null
n_steps: 32
batch_size: 256
n_epochs: 20
gae_lambda: 0.8
clip_range:
  start: 0.2
  end: 0.0
  steps: null
clip_range_vf: null
normalize_advantage: true
ent_coef: 0.0
vf_coef: 0.5
max_grad_norm: 0.5
target_kl: null
net_arch:
- 64
- 64
activation_fn: tanh
ortho_init: true
log_std_init: 0.0
env:
  id: CartPole-v1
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
versions:
  python: 3.11.7
  canter: 0.1.0
  jax: 0.10.2
  numpy: 2.4.6
  gymnasium: 1.4.0
