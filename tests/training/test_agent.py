import os
import signal

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.classic_control import PendulumEnv

import canter
from canter import PPO, Agent, ConfigError, EnvConfig, Linear
from canter.training.plan import make_plan
from tests.algorithms.small import SMALL, suited
from tests.envs.vector.test_foreign import Plain
from tests.probes import Configured, Counter, Target


def test_auto_takes_the_compiled_copy_and_says_so_and_evaluates_on_gymnasium(caplog, monkeypatch):
    reports = []
    with Agent(SMALL["ppo"], "Pendulum-v1", n_envs=2, eval_freq=10**6) as agent:
        monkeypatch.setattr(PendulumEnv, "step", lambda env, _: (env._get_obs(), 7, 0, 0, {}))
        agent.learn(448, reports.append)
    assert agent.backend == "compiled"
    assert "compiled copy of Pendulum-v1" in caplog.text
    assert reports[-1].mean_return < 0
    assert reports[-1].evaluation.mean == 1400


@pytest.mark.parametrize(
    "env",
    [
        EnvConfig("Pendulum-v1", kwargs={"g": 1.0}),
        EnvConfig("Pendulum-v1", wrappers=[gymnasium.Wrapper]),
        EnvConfig("Pendulum-v1", max_episode_steps=5),
        EnvConfig("Pendulum-v1", reward_scale=2),
        lambda: gymnasium.make("Pendulum-v1"),
        gymnasium.make("Pendulum-v1"),
    ],
)
def test_a_changed_env_is_never_replaced(env):
    assert make_plan("ppo", env, {}).compiled is None
    with pytest.raises(ConfigError, match="backend 'compiled' cannot run"):
        make_plan("ppo", env, {"backend": "compiled"})


def test_a_name_takes_the_preset_and_an_object_takes_exactly_its_settings():
    named, exact = (
        make_plan("ppo", "CartPole-v1", {"gamma": 0.5}),
        make_plan(PPO(), "CartPole-v1", {}),
    )
    assert (named.algorithm.n_steps, named.algorithm.gamma, named.run.n_envs) == (32, 0.5, 8)
    assert (exact.algorithm, exact.run.n_envs, exact.run.normalize.observations) == (
        PPO(),
        1,
        False,
    )


def test_an_env_with_no_preset_learns_with_the_defaults():
    with Agent("ppo", EnvConfig(Target, kwargs={"centre": 1000.0}), seed=0) as agent:
        agent.learn(20_000)
    assert agent.preset == "vectors"
    assert canter.evaluate(agent.policy, lambda: Target(1000.0), 50, seed=0).success_rate > 0.9


@pytest.mark.parametrize(
    ("name", "env", "threshold"), [("ppo", "CartPole-v1", 475), ("sac", "Pendulum-v1", -200)]
)
def test_presets_solve_their_tasks_and_write_nothing(name, env, threshold, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Agent(name, env, seed=0) as agent:
        assert canter.evaluate(agent.learn().policy, env, 100, seed=0).mean >= threshold
        with pytest.raises(ConfigError, match="the run is complete"):
            agent.learn()
    assert not list(tmp_path.iterdir())


def test_an_open_schedule_stretches_when_the_run_does():
    rates = []
    with Agent(SMALL["ppo"], Target, learning_rate=Linear(1e-3), log_freq=32) as agent:
        for _ in range(2):
            agent.learn(64, lambda report: rates.append(report.metrics["learning_rate"]))
    assert rates == pytest.approx([5e-4, 0, 2.5e-4, 0])


def test_a_policy_that_was_handed_out_stays_as_it_was():
    with Agent(SMALL["sac"], Target, seed=0) as agent:
        early = agent.learn(150).policy
        action = early([0.3])
        assert agent.learn(150).policy([0.3]) != action == early([0.3])


def test_a_callback_stops_training_by_returning_false():
    with Agent(SMALL["ppo"], Target, log_freq=100) as agent:
        assert (
            agent.learn(10_000, [lambda report: None, lambda report: report.steps < 300]).steps
            == 320
        )
        assert agent.learn(64).steps == 384


@pytest.mark.parametrize("name", SMALL)
def test_after_ctrl_c_training_goes_on_as_if_unbroken(name, tmp_path):
    class Interrupting(Target):
        count = 0

        def step(self, action):
            self.count += 1
            if self.count == 210:
                os.kill(os.getpid(), signal.SIGINT)
            return super().step(action)

    with Agent(
        SMALL[name],
        suited(SMALL[name], Interrupting),
        seed=0,
        steps=320,
        run_dir=tmp_path,
        eval_freq=0,
    ) as broken:
        with pytest.raises(KeyboardInterrupt):
            broken.learn()
        saved = canter.load_policy(tmp_path / "policy.safetensors").origin["steps"]
        assert saved == broken.steps == 210
        broken.learn()
    with Agent(SMALL[name], suited(SMALL[name], Target), seed=0) as whole:
        np.testing.assert_equal(broken.policy.weights, whole.learn(320).policy.weights)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_ready_made_env_is_never_evaluated_on(tmp_path, caplog):
    env = Target()
    with pytest.raises(ConfigError, match="an env of its own"):
        Agent("ppo", env, eval_env=gymnasium.Wrapper(env))
    with Agent(SMALL["ppo"], env, run_dir=tmp_path / "without") as agent:
        agent.learn(32)
    assert "no evaluations" in caplog.text
    with Agent(SMALL["ppo"], env, run_dir=tmp_path / "with", eval_env=Target()) as agent:
        agent.learn(32)
    assert [path.parent.name for path in tmp_path.glob("*/best.safetensors")] == ["with"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"algorithm": "pop"}, "unknown algorithm 'pop'"),
        ({"algorithm": PPO}, r"canter.PPO\(\)"),
        ({"env": 3}, "an env is an id"),
        ({"n_envs": 0}, "n_envs cannot be 0"),
        ({"n_steps": 10**9}, "above the limit"),
        ({"normalize": {"obs": True}}, "unknown setting 'obs'"),
        ({"normalize": {"rewards": False}}, "needs both"),
        ({"frame_stack": 4}, "a setting of the env"),
        ({"eval_env": "Pendulum-v1"}, "the policy observes"),
    ],
)
def test_bad_arguments_leave_no_folder(arguments, message, tmp_path):
    with pytest.raises(ConfigError, match=message):
        Agent(**{"algorithm": "ppo", "env": Target, "run_dir": tmp_path / "run"} | arguments)
    assert not list(tmp_path.iterdir())


def test_arrays_and_secrets_in_kwargs_reach_the_env_and_stay_out_of_the_policy_file(tmp_path):
    physics = {"map": np.eye(2), "token": "hunter2", "mass": 3}
    with Agent(SMALL["ppo"], EnvConfig(Configured, kwargs={"physics": physics})) as agent:
        agent.policy.save(tmp_path / "p.safetensors")
    assert b"hunter2" not in (tmp_path / "p.safetensors").read_bytes()
    assert agent.policy.origin["env"]["kwargs"]["physics"]["mass"] == 3


@pytest.mark.parametrize(
    "make",
    [
        Counter,
        lambda: canter.make_vec(Counter, 3, backend="serial"),
        lambda: gymnasium.vector.SyncVectorEnv([lambda: Plain(3)] * 3),
    ],
)
def test_evaluating_on_the_training_env_between_calls_corrupts_no_transition(make):
    env = make()
    with Agent(canter.SAC(buffer_size=24, net_arch=[4]), env, seed=0) as agent:
        for _ in range(6):
            canter.evaluate(agent.learn(2 * agent.n_envs).policy, env, 2)
        rows = agent.learn(24 - 4 * agent.n_envs)._run.collector.state.learned.stored.contents.rows
    assert np.asarray(rows.successor[0] - rows.observation[0]) == pytest.approx(1)
