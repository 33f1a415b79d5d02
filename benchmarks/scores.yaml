# The rows of the score table. Each trains the env's preset, with `set` laid over it.
# `zoo` is RL Zoo's published return, and `own` marks settings that are not the Zoo's.
# `exactly` gives all the settings in place of the preset. `sb3` is how many seeds SB3 runs too,
# with `sb3_set` laid over the same settings, or with its own defaults for `sb3_steps`.
# `config` has settings of the env, and `seeds` and `episodes` replace 3 and 100.
rows:
  - {algorithm: a2c, env: CartPole-v1, zoo: 500}
  - algorithm: ppo
    env: CartPole-v1
    zoo: 500
    exactly: {
      steps: 100_000, n_envs: 8, n_steps: 32, batch_size: 256, n_epochs: 20, gamma: 0.98,
      gae_lambda: 0.8, learning_rate: {start: 1e-3}, clip_range: {start: 0.2},
    }
  - {algorithm: ppo, env: CartPole-v1, zoo: 500, own: true, label: preset}
  - {algorithm: dqn, env: CartPole-v1, zoo: 500}

  - {algorithm: a2c, env: Acrobot-v1, zoo: -83}
  - algorithm: ppo
    env: Acrobot-v1
    zoo: -74
    exactly: {
      steps: 1_000_000, n_envs: 16, normalize: true, n_steps: 256, n_epochs: 4, gae_lambda: 0.94,
    }
  - {algorithm: ppo, env: Acrobot-v1, zoo: -74, own: true, label: preset}
  - {algorithm: dqn, env: Acrobot-v1, zoo: -77}

  - {algorithm: a2c, env: MountainCar-v0, zoo: -111}
  - {algorithm: ppo, env: MountainCar-v0, zoo: -110}
  - {algorithm: dqn, env: MountainCar-v0, zoo: -101}

  - {algorithm: a2c, env: MountainCarContinuous-v0, zoo: 91}
  - algorithm: ppo
    env: MountainCarContinuous-v0
    zoo: 88
    exactly: {
      steps: 20_000, normalize: true, n_steps: 8, batch_size: 256, gamma: 0.9999, gae_lambda: 0.9,
      learning_rate: 7.77e-5, ent_coef: 0.00429, clip_range: 0.1, max_grad_norm: 5, vf_coef: 0.19,
      use_sde: true, log_std_init: -3.29, ortho_init: false,
    }
  - {algorithm: ppo, env: MountainCarContinuous-v0, zoo: 88, own: true, label: preset}
  - {algorithm: ddpg, env: MountainCarContinuous-v0, zoo: 94, own: true}
  - {algorithm: td3, env: MountainCarContinuous-v0, zoo: 93, own: true}
  - algorithm: sac
    env: MountainCarContinuous-v0
    zoo: 95
    set: &warm {steps: 50_000, buffer_size: 50_000, batch_size: 512, ent_coef: 0.1}
  - {algorithm: tqc, env: MountainCarContinuous-v0, zoo: 64, set: *warm}
  - {algorithm: tqc, env: MountainCarContinuous-v0, label: learned temperature, own: true}

  - {algorithm: a2c, env: Pendulum-v1, zoo: -163}
  - algorithm: ppo
    env: Pendulum-v1
    zoo: -172
    exactly: {
      steps: 100_000, n_envs: 4, n_steps: 1024, gamma: 0.9, learning_rate: 1e-3, use_sde: true,
      sde_sample_freq: 4, log_std_init: -0.693,
    }
  - {algorithm: ppo, env: Pendulum-v1, zoo: -172, own: true, label: preset}
  - {algorithm: ddpg, env: Pendulum-v1, zoo: -152, own: true}
  - {algorithm: td3, env: Pendulum-v1, zoo: -152, own: true}
  - {algorithm: sac, env: Pendulum-v1, zoo: -157, own: true}
  - {algorithm: tqc, env: Pendulum-v1, zoo: -151, own: true}

  - {algorithm: a2c, env: LunarLander-v3, zoo: 156, sb3: 1}
  - algorithm: ppo
    env: LunarLander-v3
    zoo: 242
    exactly: {
      steps: 1_000_000, n_envs: 16, n_steps: 1024, n_epochs: 4, gamma: 0.999, gae_lambda: 0.98,
      ent_coef: 0.01,
    }
  - {algorithm: ppo, env: LunarLander-v3, zoo: 242, own: true, label: preset}
  - {algorithm: dqn, env: LunarLander-v3, zoo: 154}

  - {algorithm: sac, env: LunarLanderContinuous-v3, zoo: 260, own: true}

  - {algorithm: ppo, env: Hopper-v5, zoo: 2410, own: true}
  - {algorithm: sac, env: Hopper-v5, zoo: 2326, own: true}
  - {algorithm: ppo, env: HalfCheetah-v5, zoo: 5819, own: true}
  - {algorithm: sac, env: HalfCheetah-v5, set: {steps: 100_000}, sb3: 1}
  - {algorithm: td3, env: HalfCheetah-v5, own: true, set: {steps: 100_000}, sb3: 1, sb3_set: {net_arch: [400, 300]}}

  - {algorithm: tqc, env: FetchReach-v4, zoo: -1.7}
  - {algorithm: sac, env: FetchReach-v4, zoo: -1.7, own: true}

  - algorithm: ppo
    env: benchmarks.envs:NoVelocity
    label: with an LSTM
    exactly: &hidden {
      steps: 100_000, n_envs: 8, normalize: true, n_steps: 32, batch_size: 256, n_epochs: 20,
      gamma: 0.98, gae_lambda: 0.8, learning_rate: {start: 1e-3}, clip_range: {start: 0.2},
      net_arch: [64], activation_fn: relu, ortho_init: false, lstm_hidden_size: 64,
    }
  - {algorithm: ppo, env: "benchmarks.envs:NoVelocity", exactly: {<<: *hidden, lstm_hidden_size: null}}

  - {algorithm: ppo, env: "benchmarks.envs:Catch", own: true, set: {steps: 100_000}}

  - algorithm: ppo
    env: PongNoFrameskip-v4
    label: at 42 by 42
    own: true
    seeds: 1
    episodes: 5
    config: {resize: [42, 42], frame_stack: 2, wrappers: ["benchmarks.envs:as_floats"]}
    set: {
      steps: 120_000, encoder: small, normalize: {observations: true, rewards: false}, gamma: 0.98,
      learning_rate: {start: 7e-4, end: 2e-4}, clip_range: 0.2,
    }

  # Envs that have no preset, and that the `vectors` presets were not chosen on.
  - &ppo {
      algorithm: ppo, env: InvertedPendulum-v5, label: defaults, episodes: 30,
      set: {steps: 100_000}, sb3: 1, sb3_steps: 100_000,
    }
  - {<<: *ppo, env: InvertedDoublePendulum-v5}
  - {<<: *ppo, env: Reacher-v5}
  - {<<: *ppo, env: Pusher-v5}
  - {<<: *ppo, env: FrozenLake-v1, episodes: 1000}
  - &sac {<<: *ppo, algorithm: sac, set: {steps: 24_000}, sb3_steps: 8000}
  - {<<: *sac, env: InvertedDoublePendulum-v5}
  - {<<: *sac, env: Reacher-v5}
  - {<<: *sac, env: Pusher-v5}
  - {<<: *sac, env: HopperBulletEnv-v0}
  - &td3 {<<: *sac, algorithm: td3}
  - {<<: *td3, env: InvertedDoublePendulum-v5}
  - {<<: *td3, env: Reacher-v5}
  - {<<: *td3, env: Pusher-v5}
  - {<<: *td3, env: HopperBulletEnv-v0}
  - &dqn {<<: *ppo, algorithm: dqn, env: FrozenLake-v1, episodes: 1000}
  - {<<: *dqn, env: Taxi-v4, episodes: 100}
