import functools

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, MultiDiscrete, Tuple
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper

import canter
from canter import Agent, ConfigError, EnvError, Linear
from canter.envs.build import Recipe
from canter.envs.inspection import Inspector
from canter.envs.vector.layout import open_envs
from canter.envs.vector.masks import MaskedEnvs
from tests.algorithms.small import SMALL
from tests.probes import Doors

MASKS = np.array([[1, 1, 0, 0], [0, 1, 0, 1]])


@pytest.mark.parametrize(
    ("name", "method", "backend"),
    [("ppo", False, "process"), ("a2c", True, "serial"), ("dqn", True, "process")],
)
def test_a_forbidden_action_is_never_taken_and_never_counted_on(name, method, backend, tmp_path):
    env = functools.partial(Doors, method)
    options = {"gamma": 0.5, "learning_rate": Linear(3e-3), "n_envs": 2, "seed": 0}
    with Agent(SMALL[name], env, backend=backend, run_dir=tmp_path, **options) as agent:
        values = agent.learn(5000).value([[0.0], [1.0]], action_mask=MASKS)
    assert values == pytest.approx([3, 5], abs=0.25)
    policy = canter.load_policy(tmp_path / "best.safetensors")
    assert policy([[0.0], [1.0]], action_mask=MASKS).tolist() == [1, 3]
    assert policy([1.0], action_mask=[True, False, False, False]) == 0
    assert policy.distribution([1.0], action_mask=MASKS[1]).probabilities[[0, 2]].tolist() == [0, 0]
    assert canter.evaluate(policy, env, 7, n_envs=3, deterministic=False).lengths.sum() == 21
    with canter.Sampler(env, agent, n_envs=2) as sampler:
        steps = sampler.segment(5)
    assert (steps.action_mask == MASKS[steps.observation[..., 0].astype(int)]).all()
    with pytest.raises(ConfigError, match="trained with action masks"):
        policy([0.0])


def vector(mode):
    return SyncVectorEnv([Doors] * 3, autoreset_mode=mode)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Doors,
        lambda: canter.make_vec(lambda: Doors(method=True), 3),
        lambda: VectorWrapper(vector(AutoresetMode.NEXT_STEP)),
        *(functools.partial(vector, mode) for mode in AutoresetMode),
    ],
)
def test_each_mask_stays_with_its_observation_also_at_a_time_limit(make):
    envs = MaskedEnvs(open_envs(Inspector(Recipe(canter.EnvConfig(make()))), 3), final=True)
    pairs = [envs.restart([1, 2, 3])]
    for _ in range(20):
        step = envs.advance((np.ones(3, int),))
        going_on = ~step.truncated if step.valid is not None else slice(None)
        pairs += [step.successor, [leaf[going_on] for leaf in step.observation]]
    for observation, mask in pairs:
        assert (mask == MASKS[observation[:, 0].astype(int)]).all()


def test_masks_of_several_elements_beside_a_continuous_one():
    class Panel(Doors):
        action_space = Tuple([MultiDiscrete([2, 3]), Box(-1, 1, (1,))])

        def observe(self):
            return np.float32([0]), {"action_mask": (np.int8([0, 1]), np.int8([1, 0, 1]))}

        def step(self, action):
            assert action[0].tolist() in ([1, 0], [1, 2])
            return np.float32([0]), -float(action[0][1]), True, False, {}

    with Agent(SMALL["ppo"], Panel, n_envs=2, seed=0, backend="serial") as agent:
        policy = agent.learn(1000).policy
    assert policy([0.0], action_mask=([0, 1], [1, 0, 1]))[0].tolist() == [1, 0]


@pytest.mark.parametrize(
    ("info", "reason"),
    [
        ({}, "gave no info"),
        ({"action_mask": np.zeros(4)}, "forbids every choice"),
        ({"action_mask": np.ones(3)}, "must be 4 ones and zeros"),
        ({"action_mask": [0, -np.inf, 0, 0]}, "must be 4 ones and zeros"),
        ({"action_mask": None}, "must be 4 ones and zeros"),
    ],
)
def test_a_bad_mask_is_an_error_that_names_the_env_and_step(info, reason):
    class Broken(Doors):
        def step(self, action):
            *result, good = super().step(action)
            return *result, info if self.t == 2 else good

    with (
        Agent("ppo", Broken, n_envs=1) as agent,
        pytest.raises(EnvError, match=f"env 0 failed at step 2.*{reason}"),
    ):
        agent.learn(10)


def test_masks_are_used_where_there_are_some_unless_they_are_turned_off():
    def masked(env, **options):
        with Agent("ppo", env, **options) as agent:
            return agent.policy.masked

    taxi = next(name for name in gymnasium.registry if name.startswith("Taxi"))
    assert masked(taxi) and masked(vector(AutoresetMode.SAME_STEP))
    assert not masked(taxi, action_masks=False) and not masked("FrozenLake-v1")
    with pytest.raises(ConfigError, match="FrozenLake-v1 gives none"):
        masked("FrozenLake-v1", action_masks=True)
    with pytest.raises(ConfigError, match="before their action_masks"):
        masked(SyncVectorEnv([lambda: Doors(method=True)]))
