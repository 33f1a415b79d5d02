import dataclasses
import functools
import pickle

import equinox as eqx
import jax
import numpy as np
import pytest

from canter import PPO, Agent, ConfigError, EnvConfig, Linear, PolicyFileError, load_policy
from tests import modules, probes
from tests.algorithms.small import SMALL, suited
from tests.probes import Sampled, Target, run_python


@pytest.mark.parametrize(
    ("name", "role"),
    [("ppo", "encoder"), ("dqn", "network"), ("sac", "network"), ("td3", "encoder")],
)
def test_a_module_learns_and_its_policy_loads_again(name, role, tmp_path):
    module = {role: getattr(modules, role.title())}
    algorithm = dataclasses.replace(
        SMALL[name], learning_rate=Linear(3e-3), net_arch=None, **module
    )
    with Agent(algorithm, suited(algorithm, Target), n_envs=2, seed=0, backend="serial") as agent:
        agent.learn(3000).policy.save(path := tmp_path / "p.safetensors")
    observations = [[-0.5], [0.0], [0.5]]
    actions = load_policy(path, **module)(observations)
    assert (actions == agent.policy(observations)).all()
    assert (actions == pickle.loads(pickle.dumps(agent.policy))(observations)).all()
    forces = actions / 2 - 1 if name == "dqn" else actions[:, 0]
    assert forces == pytest.approx([-0.5, 0, 0.5], abs=0.12)
    with pytest.raises(PolicyFileError, match=f"your own {role}, {role.title()}, .* {role}=..."):
        load_policy(path)


def test_a_module_sees_the_nested_observation_as_floats():
    seen = {}

    class Looks(modules.Encoder):
        def __call__(self, observation):
            seen.update(observation)
            return observation["last"][0, 0]

    env = functools.partial(Sampled, probes.every_observation(), probes.every_action())
    with Agent(PPO(encoder=Looks), env) as agent:
        policy, observation = agent.policy, probes.every_observation().sample()
    assert (seen["last"].shape, seen["last"].dtype) == ((6, 5, 3), np.float32)
    assert (seen["nested"][0].shape, seen["nested"][1]["cell"].shape) == ((2, 2), (4,))
    leaves = tuple(np.array([x]) for x in policy.actor.preprocessor.layout.split(observation))
    encoded = policy.actor.network.encode(policy.weights, policy.actor.preprocessor({}, leaves))
    assert encoded[0] == pytest.approx(observation["last"][0, 0] / 255)


def test_another_module_is_not_taken_for_the_one_that_was_trained(tmp_path):
    with Agent(PPO(encoder=modules.Encoder), Target) as agent:
        agent.policy.save(path := tmp_path / "p.safetensors")
    with pytest.raises(PolicyFileError, match=r"does not fit the module given: its array .* is"):
        load_policy(path, encoder=functools.partial(modules.Encoder, width=5))


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"network": modules.Encoder}, r"Encoder\(space, outputs, key\) must give a module"),
        (
            {"network": lambda space, n, key: eqx.nn.Linear(1, 9, key=key)},
            r"vector of 1 .* not \(9,\)",
        ),
        ({"network": modules.Network, "net_arch": [8]}, "whole network, so net_arch cannot be"),
        ({"encoder": eqx.nn.Identity()}, "the module's class"),
        ({"encoder": "natur"}, "Did you mean 'nature'"),
    ],
)
def test_a_module_that_cannot_work_is_refused(settings, reason):
    with pytest.raises(ConfigError, match=reason):
        Agent(PPO(**settings), EnvConfig(Target))


def test_a_run_folder_names_the_module_and_a_policy_file_alone_imports_nothing(tmp_path):
    def command(*arguments):
        return run_python("-m", "canter", *arguments, cwd=tmp_path, check=False)

    algorithm = PPO(n_steps=8, n_epochs=1, encoder=modules.Encoder)
    with Agent(algorithm, "CartPole-v1", run_dir=tmp_path / "run") as agent:
        agent.learn(8).policy.save(tmp_path / "alone.safetensors")
    done = command("eval", "run", "--episodes", "1")
    assert (done.returncode, done.stderr) == (0, "Importing tests.modules for the encoder.\n")
    assert "--set encoder=my_module:Name" in command("eval", "alone.safetensors").stderr
    assert (
        command("eval", "alone.safetensors", "--set", "encoder=tests.modules:Encoder").returncode
        == 0
    )


def test_each_agent_has_the_module_as_it_is_when_the_agent_is_made():
    def maker(choice):
        return lambda space, outputs, key: eqx.nn.MLP(1, outputs, depth=1, key=key, **choice)

    def trained(network):
        algorithm = dataclasses.replace(SMALL["ppo"], net_arch=None, network=network)
        with Agent(algorithm, Target, n_envs=2, seed=0, backend="serial") as agent:
            return agent.learn(256).policy

    choice, observations = {"width_size": 4, "activation": jax.nn.relu}, [[-0.5], [0.5]]
    first = trained(reused := maker(choice))
    before = first(observations)
    for change in ({"activation": jax.nn.tanh}, {"width_size": 8}):
        choice.update(change)
        expected = trained(maker(dict(choice)))(observations)
        assert (trained(reused)(observations) == expected).all()
        assert (expected != before).all()
    assert (first(observations) == before).all()
