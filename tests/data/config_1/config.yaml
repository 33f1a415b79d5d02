format: 1
algorithm: ppo
steps: 64
n_envs: 2
seed: 0
backend: serial
normalize:
  observations: true
  rewards: true
clip_observations: 10.0
clip_rewards: 10.0
action_masks: null
advisers: []
device: auto
eval_freq: null
eval_episodes: 10
log_freq: null
log_infos: []
checkpoint_freq: null
keep_checkpoints: 3
n_processes: null
timeout: null
net_arch:
- 8
activation_fn: tanh
layer_norm: false
heads: null
encoder: auto
network: null
gamma: 0.99
use_sde: false
sde_sample_freq: -1
use_expln: false
learning_rate:
  start: 0.001
  end: 0.0
  steps: null
n_steps: 16
gae_lambda: 0.9
vtrace: false
normalize_advantage: true
normalize_value: false
ent_coef: 0.0
vf_coef: 0.5
max_grad_norm: 0.5
lstm_hidden_size: null
enable_critic_lstm: true
ortho_init: true
log_std_init: -0.5
actor_starts: null
batch_size: 16
n_epochs: 1
clip_range: 0.2
clip_range_vf: null
target_kl: null
env:
  id: tests.own_project:Corridor
  kwargs:
    ends:
      python_tuple:
      - -3
      - 3
    plan:
      python_path: maps/a.txt
    table: train.csv
  eval_kwargs:
    ends:
      python_tuple:
      - -2
      - 2
  initializer: tests.own_project:prepare
  max_episode_steps: null
  wrappers:
  - tests.own_project:Doubled
  - tests.own_project:limited:
      steps: 12
  - gymnasium.wrappers.transform_reward:ClipReward:
      min_reward: -5
  - canter.tasks.constraints:Constraint:
      forbidden:
      - - L
        - L
        - L
      token: tests.own_project:direction
      penalize: true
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
  git: 3d26c9377a2c2286ac6fb9a9b9e2890f9336f1a0
