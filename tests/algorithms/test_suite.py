"""What every algorithm must do."""

import dataclasses
import functools

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import canter
from canter import PPO, SAC, Agent, ConfigError, DivergedError, EnvConfig, Linear
from canter.training import host
from tests import probes
from tests.probes import Constant, Counter, Sampled, Target, run_python

SMALL = {
    "ppo": PPO(n_steps=32, batch_size=32, net_arch=[32, 32], learning_rate=3e-3),
    "sac": SAC(batch_size=32, net_arch=[32, 32], learning_rate=3e-3, buffer_size=5000, tau=0.05),
}


@pytest.fixture(params=SMALL)
def algorithm(request):
    return SMALL[request.param]


def weights(algorithm, env, steps=400, **options):
    with Agent(algorithm, env, **{"seed": 0, "n_envs": 2, "backend": "serial"} | options) as agent:
        return np.concatenate([x.ravel() for x in agent.learn(steps).policy.weights.values()])


def without_entropy(algorithm, **changes):
    return dataclasses.replace(algorithm, ent_coef=0.0, **changes)


@pytest.mark.parametrize(
    ("terminated", "truncated", "expected"),
    [(False, True, 10), (True, False, 1), (True, True, 1)],
)
@pytest.mark.parametrize("normalize", [False, True])
def test_value_bootstraps_through_a_time_limit_alone(
    algorithm, terminated, truncated, expected, normalize
):
    env = functools.partial(Constant, 1 if terminated else 5, terminated, truncated)
    algorithm = without_entropy(algorithm, gamma=0.9, learning_rate=Linear(3e-3))
    with Agent(algorithm, env, n_envs=2, seed=0, backend="serial", normalize=normalize) as agent:
        assert agent.learn(8000).value([1.0]) == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("truncate", [False, True])
def test_the_final_observation_is_bootstrapped_from_and_never_the_reset_one(algorithm, truncate):
    class Drift(Counter):
        """Starts in state 0 or 1, is paid that number, and ends in state 1."""

        def reset(self, **kwargs):
            super().reset(**kwargs)
            self.state = self.np_random.integers(2)
            return np.float64([self.state]), {}

        def step(self, action):
            reward, self.state = float(self.state), 1
            return np.ones(1), reward, *super().step(action)[2:4], {}

    algorithm = without_entropy(algorithm, gamma=0.5, learning_rate=Linear(3e-3))
    with Agent(
        algorithm, lambda: Drift(1, truncate=truncate), n_envs=2, seed=0, backend="serial"
    ) as agent:
        values = agent.learn(6000).value([[0.0], [1.0]])
    assert values == pytest.approx([1, 2] if truncate else [0, 1], abs=0.05)


def test_episodes_are_logged_with_their_raw_return_and_length(algorithm):
    env, episodes = EnvConfig(Counter, kwargs={"reward": 1}, reward_scale=5), []
    with Agent(algorithm, env, n_envs=2, seed=0, backend="serial", normalize=True) as agent:
        agent.learn(192, lambda report: episodes.extend(report.episodes))
    assert [(episode.score, episode.length) for episode in episodes] == [(3, 3)] * 64


def test_observations_near_1000_and_actions_from_100_to_200_survive_a_new_process(
    algorithm, tmp_path
):
    env = EnvConfig(Target, kwargs={"centre": 1000.0, "low": 100.0, "high": 200.0})
    with Agent(algorithm, env, n_envs=2, seed=0, backend="serial", normalize=True) as agent:
        agent.learn(6000).policy.save(tmp_path / "p.safetensors")
    observations = [[999.5], [1000.0], [1000.5]]
    actions = agent.policy(observations)
    assert actions[:, 0] == pytest.approx([125, 150, 175], abs=5)
    code = f"import canter; print(canter.load_policy('p.safetensors')({observations}).tolist())"
    assert run_python("-c", code, cwd=tmp_path).stdout.strip() == str(actions.tolist())


def test_the_same_seed_gives_the_same_weights_on_serial_and_process(algorithm):
    run = functools.partial(weights, algorithm, "Pendulum-v1", 600, normalize=True)
    assert (run() == run()).all()
    assert (run() == run(backend="process")).all()
    assert (run() != run(seed=1)).any()


@pytest.mark.parametrize("backend", ["serial", "compiled"])
def test_ten_short_calls_equal_one_long_one_schedule_included(algorithm, backend):
    algorithm = dataclasses.replace(algorithm, learning_rate=Linear(1e-3, 1e-4, steps=1000))
    runs = []
    for calls in ([1000], [100] * 10):
        rates = {}
        with Agent(
            algorithm, "Pendulum-v1", n_envs=2, seed=0, backend=backend, log_freq=128
        ) as agent:
            for steps in calls:
                agent.learn(
                    steps,
                    lambda r, rates=rates: rates.update({r.steps: r.metrics["learning_rate"]}),
                )
            runs.append((agent.steps, agent.policy.weights))
        assert [rates[256], rates[512]] == pytest.approx([7.696e-4, 5.392e-4])
    np.testing.assert_equal(*runs)


def test_evaluation_has_no_effect_on_the_weights_even_through_numpys_global_generator(algorithm):
    class Careless(Target):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            return observation, reward + np.random.random(), *rest

    runs = []
    for eval_freq in (0, 64):
        np.random.seed(0)
        runs.append(weights(algorithm, Careless, normalize=True, eval_freq=eval_freq))
    assert (runs[0] == runs[1]).all()


CHANGES = {
    "ppo": {
        "learning_rate": 1e-4, "n_epochs": 2, "gamma": 0.5, "gae_lambda": 0.5, "clip_range": 0.01,
        "ent_coef": 0.1, "vf_coef": 0.1, "max_grad_norm": 1e-4, "log_std_init": -1,
    },
    "sac": {
        "learning_rate": 1e-4, "learning_starts": 10, "tau": 0.5, "gamma": 0.5,
        "gradient_steps": -1, "target_update_interval": 3,
    },
}  # fmt: skip
RESHAPES = {
    "ppo": {
        "n_steps": 16, "batch_size": 24, "clip_range_vf": 0.01, "normalize_advantage": False,
        "target_kl": 1e-5, "net_arch": {"pi": [32, 32], "vf": [8]}, "activation_fn": "relu",
        "ortho_init": False,
    },
    "sac": {
        "buffer_size": 50, "batch_size": 16, "train_freq": 4, "ent_coef": "auto_0.1",
        "target_entropy": 5, "net_arch": {"pi": [32, 32], "qf": [8]}, "activation_fn": "elu",
        "n_critics": 1,
    },
}  # fmt: skip


def test_every_setting_has_an_effect_and_numbers_never_recompile(algorithm):
    name, base = algorithm.name(), weights(algorithm, "Pendulum-v1")
    assert {*CHANGES[name], *RESHAPES[name]} == set(algorithm.names())
    programs = host._learn._cache_size()
    for setting, value in (CHANGES[name] | RESHAPES[name]).items():
        changed = weights(dataclasses.replace(algorithm, **{setting: value}), "Pendulum-v1")
        assert np.isfinite(changed).all(), setting
        assert (changed != base).any(), setting
        assert setting in RESHAPES[name] or host._learn._cache_size() == programs, setting


def test_every_space_goes_through_workers_training_and_the_policy_file(algorithm, tmp_path):
    actions = probes.every_action() if algorithm.on_policy else probes.continuous_actions()
    env = EnvConfig(lambda: Sampled(probes.every_observation(), actions), frame_stack=2)
    with Agent(algorithm, env, n_envs=2, seed=0, backend="process", normalize=True) as agent:
        agent.learn(400).policy.save(tmp_path / "p.safetensors")
    after = canter.evaluate(canter.load_policy(tmp_path / "p.safetensors"), env, 5, seed=0)
    assert after.returns.tolist() == canter.evaluate(agent.policy, env, 5, seed=0).returns.tolist()
    assert np.isfinite(agent.value(agent.policy.observation_space.sample()))


@pytest.mark.parametrize("backend", ["serial", "compiled"])
def test_divergence_has_its_own_error_and_keeps_the_good_policy(algorithm, backend, tmp_path):
    algorithm = dataclasses.replace(algorithm, learning_rate=Linear(1e-3, 1e-4, steps=1000))
    with Agent(
        algorithm,
        "Pendulum-v1",
        n_envs=2,
        seed=0,
        backend=backend,
        run_dir=tmp_path,
        eval_episodes=1,
    ) as agent:
        agent.learn(256)
        good = {path: path.read_bytes() for path in tmp_path.rglob("*.safetensors")}
        collector = agent._loop.collector
        collector.traced_algorithm = collector.put(
            dataclasses.replace(algorithm, learning_rate=Linear(1e30, 1e30, 1))
        )
        with pytest.raises(DivergedError, match="Lower learning_rate"):
            agent.learn(2000)
    assert len(good) == 3
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.safetensors")} == good


@pytest.mark.parametrize("backend", ["serial", "compiled"])
def test_it_trains_where_the_user_has_turned_on_64_bit_jax(algorithm, backend):
    with jax.enable_x64():
        trained = weights(algorithm, "Pendulum-v1", backend=backend, normalize=True)
    assert trained.dtype == np.float32
    assert np.isfinite(trained).all()


def test_ppo_with_a_last_minibatch_of_one_makes_no_nan():
    assert np.isfinite(
        weights(PPO(n_steps=33, batch_size=32, net_arch=[4]), Target, n_envs=1)
    ).all()


def test_ppo_learns_each_part_of_a_mixed_action():
    class Mixed(Sampled):
        def step(self, action):
            probes.assert_exactly_in(action, self.action_space)
            reward = (action["gear"] == -1) + action["switches"][1, 1] - action["nested"][1][0, 1]
            reward += action["nested"][0][1, 0] / 50 - action["whole"][0] / 4
            return 0, reward, True, False, {}

    with Agent(
        SMALL["ppo"],
        lambda: Mixed(Discrete(1), probes.every_action()),
        n_envs=4,
        seed=0,
        backend="serial",
    ) as agent:
        action = agent.learn(4000).policy(0)
    assert (action["gear"], action["switches"][1, 1], action["nested"][1][0, 1]) == (-1, 1, 0)
    assert (action["nested"][0][1, 0], action["whole"][0]) == (200, 0)


@pytest.mark.parametrize(
    ("actions", "reason"),
    [
        (Discrete(2), r"needs continuous actions, but .* has Discrete\(2\)"),
        (Box(0, np.inf, (2,)), "finite bounds"),
    ],
)
def test_sac_refuses_actions_that_it_cannot_take(actions, reason):
    with pytest.raises(ConfigError, match=reason):
        Agent("sac", lambda: Sampled(Discrete(2), actions))
