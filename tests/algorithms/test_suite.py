"""What every algorithm must do."""

import dataclasses
import functools

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete

import canter
from canter import PPO, Agent, ConfigError, DivergedError, EnvConfig, Linear
from canter.algorithms import ALGORITHMS
from tests import probes
from tests.algorithms.small import SMALL, classic, settling, suited, weights
from tests.probes import Constant, Counter, Sampled, Target, run_python


@pytest.fixture(params=ALGORITHMS)
def algorithm(request):
    return SMALL[request.param]


@pytest.mark.parametrize(
    ("terminated", "truncated", "normalize", "expected"),
    [
        (False, True, False, 10),
        (False, True, True, 10),
        (True, False, True, 1),
        (True, True, False, 1),
    ],
)
def test_value_bootstraps_through_a_time_limit_alone(
    algorithm, terminated, truncated, expected, normalize
):
    env = suited(
        algorithm, functools.partial(Constant, 1 if terminated else 5, terminated, truncated)
    )
    algorithm = settling(algorithm, gamma=0.9)
    with Agent(algorithm, env, n_envs=2, seed=0, backend="serial", normalize=normalize) as agent:
        agent.learn(2500 if terminated else 4000 if hasattr(algorithm, "tau") else 8000)
        assert agent.value([1.0]) == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("truncate", [False, True])
def test_the_final_observation_is_bootstrapped_from_and_never_the_reset_one(algorithm, truncate):
    class Drift(Counter):
        """Starts in state 0 or 1, is paid that number, and ends in state 1."""

        observation_space = Constant.observation_space

        def reset(self, **kwargs):
            super().reset(**kwargs)
            self.state = self.np_random.integers(2)
            return np.float64([self.state]), {}

        def step(self, action):
            reward, self.state = float(self.state), 1
            return np.ones(1), reward, *super().step(action)[2:4], {}

    algorithm = settling(algorithm, gamma=0.5)
    with Agent(
        algorithm,
        suited(algorithm, lambda: Drift(1, truncate=truncate)),
        n_envs=2,
        seed=0,
        backend="serial",
    ) as agent:
        values = agent.learn(4000).value([[0.0], [1.0]])
    assert values == pytest.approx([1, 2] if truncate else [0, 1], abs=0.05)


def test_episodes_are_logged_with_their_raw_return_and_length(algorithm):
    env, episodes = suited(algorithm, Constant, kwargs={"length": 3}, reward_scale=5), []
    algorithm = settling(algorithm)
    with Agent(algorithm, env, n_envs=2, seed=0, backend="serial", normalize=True) as agent:
        agent.learn(192, lambda report: episodes.extend(report.episodes))
    assert [(episode.score, episode.length) for episode in episodes] == [(3, 3)] * 64


def test_observations_near_1000_and_actions_from_100_to_200_survive_a_new_process(
    algorithm, tmp_path
):
    env = suited(algorithm, Target, kwargs={"centre": 1000.0, "low": 100.0, "high": 200.0})
    algorithm = dataclasses.replace(algorithm, learning_rate=Linear(3e-3))
    with Agent(algorithm, env, n_envs=2, seed=0, backend="serial", normalize=True) as agent:
        agent.learn(6000).policy.save(tmp_path / "p.safetensors")
    observations = [[999.5], [1000.0], [1000.5]]
    actions = agent.policy(observations)
    forces = 100 + 25 * actions if isinstance(algorithm, canter.DQN) else actions[:, 0]
    assert forces == pytest.approx([125, 150, 175], abs=5)
    code = f"import canter; print(canter.load_policy('p.safetensors')({observations}).tolist())"
    assert run_python("-c", code, cwd=tmp_path).stdout.strip() == str(actions.tolist())


def test_the_same_seed_gives_the_same_weights_on_serial_and_process(algorithm):
    run = functools.partial(weights, algorithm, classic(algorithm))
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
            algorithm,
            classic(algorithm),
            n_envs=2,
            seed=0,
            backend=backend,
            log_freq=128,
            steps=1000,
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

    runs, env = [], suited(algorithm, Careless)
    for eval_freq in (0, 64):
        np.random.seed(0)
        runs.append(weights(settling(algorithm), env, normalize=True, eval_freq=eval_freq))
    assert (runs[0] == runs[1]).all()


@pytest.mark.usefixtures("quick_compilation")
def test_every_space_goes_through_workers_training_and_the_policy_file(algorithm, tmp_path):
    actions = probes.continuous_actions()
    if isinstance(algorithm, canter.PPO | canter.A2C):
        actions = probes.every_action()
    elif isinstance(algorithm, canter.DQN):
        actions = Discrete(3, start=-1)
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
        classic(algorithm),
        n_envs=2,
        seed=0,
        backend=backend,
        run_dir=tmp_path,
        eval_episodes=1,
    ) as agent:
        agent.learn(256)
        good = {path: path.read_bytes() for path in tmp_path.rglob("*.safetensors")}
        collector = agent._run.collector
        collector.traced_algorithm = collector.put(
            dataclasses.replace(algorithm, learning_rate=Linear(1e38, 1e38, 1))
        )
        with pytest.raises(DivergedError, match="Lower learning_rate"):
            agent.learn(2000)
    assert len(good) == 5
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.safetensors")} == good


@pytest.mark.parametrize(
    ("name", "backend", "options"),
    [
        ("ppo", "serial", {"vtrace": True, "normalize_value": True, "lstm_hidden_size": 4}),
        ("a2c", "compiled", {"use_sde": True}),
        ("dqn", "compiled", {"n_quantiles": 3, "replay": "prioritized", "n_steps": 2}),
        ("td3", "compiled", {"action_noise": "ornstein_uhlenbeck", "train_freq": (1, "episode")}),
        ("tqc", "serial", {}),
    ],
)
@pytest.mark.usefixtures("quick_compilation")
def test_it_trains_where_the_user_has_turned_on_64_bit_jax(name, backend, options):
    with jax.enable_x64():
        trained = weights(
            SMALL[name], classic(SMALL[name]), backend=backend, normalize=True, **options
        )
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
    ("name", "actions", "reason"),
    [
        ("sac", Discrete(2), r"SAC needs continuous .* has Discrete\(2\). Use ppo, a2c or dqn"),
        ("td3", MultiDiscrete([2, 2]), "TD3 needs continuous actions, .* Use ppo or a2c"),
        ("tqc", Box(0, np.inf, (2,)), "finite bounds"),
        ("ddpg", Box(0, np.inf, (2,)), "finite bounds"),
        ("dqn", Box(0, 1, (2,)), "DQN needs one discrete action, .* Use sac"),
        ("dqn", MultiDiscrete([2, 2]), "DQN needs one discrete action, .* Use ppo or a2c"),
    ],
)
def test_actions_that_an_algorithm_cannot_take_are_refused(name, actions, reason):
    with pytest.raises(ConfigError, match=reason):
        Agent(name, lambda: Sampled(Discrete(2), actions))
