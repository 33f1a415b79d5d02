"""What the first release wrote opens whole. Other tests cover its policies, runs and studies."""

import shutil

import numpy as np
import pytest
import safetensors.numpy

from canter import load_policy, sb3
from canter.search import Search
from tests.probes import ROOT

DATA = ROOT / "tests/data"


def pendulums():
    return sb3.make_vec_env("Pendulum-v1", 2, vec_env_cls=sb3.DummyVecEnv, seed=0)


@pytest.mark.parametrize("method", ["ars", "cma", "neat"])
def test_a_search_goes_on_from_its_best_guess(method, tmp_path):
    pytest.importorskip("neat")
    folder = shutil.copytree(DATA / "searches_1" / method, tmp_path / "run")
    saved = load_policy(folder / "policy.safetensors")
    with Search.resume(folder) as search:
        for name, array in saved.weights.items():
            np.testing.assert_allclose(search.policy.weights[name], array, rtol=1e-5, atol=1e-6)
        assert (search.candidates, search.run().candidates) == (12, 24)


@pytest.mark.usefixtures("quick_compilation")
def test_an_sb3_model_learns_on_with_its_replay_buffer():
    model = sb3.SAC.load(DATA / "sb3_1/sac.zip", pendulums())
    assert model.predict([1.0, 0.0, 0.5], deterministic=True)[0] == pytest.approx(0.332198, 1e-5)
    model.load_replay_buffer(DATA / "sb3_1/replay.pkl")
    state = model.agent.get_state(replay=True)
    for name, array in safetensors.numpy.load_file(DATA / "sb3_1/replay.pkl").items():
        np.testing.assert_equal(state[name], array)
    assert model.learn(8, reset_num_timesteps=False).num_timesteps == 32
    assert model.agent.get_state(replay=True)["learned.stored.contents.written"].sum() == 32


def test_a_vecnormalize_file_keeps_its_statistics():
    """It has the means 1, 2 and 3 and the variances 4, 0.25 and 1, and clips at 5."""
    env = sb3.VecNormalize.load(DATA / "sb3_1/statistics.pkl", pendulums())
    assert env.normalize_obs(np.float32([[3, 1, 9]])).tolist() == [[1, -2, 5]]
