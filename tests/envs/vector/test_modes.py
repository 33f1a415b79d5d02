import functools

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode

import canter


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_each_autoreset_mode_is_gymnasiums(mode, placement):
    make = functools.partial(gymnasium.make, "CartPole-v1", max_episode_steps=12)
    theirs = gymnasium.vector.SyncVectorEnv([make] * 3, autoreset_mode=mode)
    rng, endings = np.random.default_rng(0), 0
    with canter.make_vec(make, 3, autoreset_mode=mode, **placement) as ours:
        assert ours.metadata["autoreset_mode"] is mode
        assert data_equivalence(ours.reset(seed=0), theirs.reset(seed=0))
        for actions in rng.integers(2, size=(60, 3)):
            result = ours.step(actions)
            assert data_equivalence(result, theirs.step(actions), exact=True)
            ended = result[2] | result[3]
            endings += ended.sum()
            if mode is AutoresetMode.DISABLED and ended.any():
                first, second = (x.reset(options={"reset_mask": ended}) for x in (ours, theirs))
                assert data_equivalence(first, second, exact=True)
    assert endings > 10


def test_gymnasiums_observation_wrappers_take_it_and_scores_stay_whole(tmp_path):
    envs = canter.make_vec("Pendulum-v1", 2, autoreset_mode="NextStep", monitor_dir=tmp_path)
    wrapped = gymnasium.wrappers.vector.TransformObservation(envs, lambda x: 0 * x)
    result = canter.evaluate(lambda x: x[:1], wrapped, 4, seed=0)
    assert result.lengths.tolist() == [200] * 4
    rows = np.loadtxt(tmp_path / "0.monitor.csv", delimiter=",", skiprows=2)
    assert rows[:, 1].tolist() == [200] * 4
    assert rows[:, 0] == pytest.approx(result.returns)


def test_with_autoreset_disabled_an_ended_env_is_not_stepped():
    envs = canter.make_vec(
        canter.EnvConfig("CartPole-v1", max_episode_steps=1), autoreset_mode="disabled"
    )
    envs.reset(), envs.step([0])
    with pytest.raises(canter.EnvError, match=r"env 0 has ended.*reset_mask"):
        envs.step([0])


def test_an_unknown_mode_is_refused():
    with pytest.raises(canter.ConfigError, match=r"unknown autoreset_mode 'next'.*next_step"):
        canter.make_vec("CartPole-v1", autoreset_mode="next")
