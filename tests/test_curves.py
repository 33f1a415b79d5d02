import json

import numpy as np
import pytest

from canter import ConfigError
from canter.curves import draw, find_runs, read_curves
from canter.intervals import mean_and_margin
from canter.storage.yaml_files import write_yaml


def run(folder, returns, seconds=1, **settings):
    folder.mkdir(parents=True)
    write_yaml(folder / "config.yaml", {"algorithm": "ppo", "env": {"id": "A"}} | settings)
    rows = [
        {"time/total_timesteps": 10 * n, "time/time_elapsed": seconds * n, "rollout/ep_rew_mean": x}
        for n, x in enumerate(returns, 1)
    ]
    (folder / "progress.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows) + "{")


def test_the_interval_is_students():
    assert mean_and_margin([1, 2, 3]) == pytest.approx((2, 4.302653 / 3**0.5))
    assert np.isnan(mean_and_margin([1])[1])


def test_seeds_make_one_curve_and_other_settings_make_their_own(tmp_path):
    run(tmp_path / "a/0", [None, 1, 2, 9], seed=0, gamma=0.9)
    run(tmp_path / "a/1", [0, 3, 4], 2, seed=1, gamma=0.9)
    run(tmp_path / "b", [5, 6], seed=0, gamma=0.5)
    folders = find_runs([tmp_path, tmp_path / "b"])
    pair, single = read_curves(folders)
    assert (pair.label, single.label) == ("PPO gamma=0.9, 2 runs", "PPO gamma=0.5")
    assert (pair.x.tolist(), pair.mean.tolist()) == ([20, 30], [2, 3])
    assert pair.margin == pytest.approx([12.7062] * 2)
    timed = read_curves(folders, "time")[0]
    assert (timed.x.tolist(), timed.mean.tolist()) == ([2, 3, 4], [0.5, 1.75, 6])


def test_users_text_stays_text(tmp_path):
    run(tmp_path / "a", [1, 2], env={"id": r"$\nonsense{$"})
    figure = draw(read_curves([tmp_path / "a"]), "steps", "rollout/ep_rew_mean")
    figure.savefig(tmp_path / "a.png")
    assert figure.axes[0].get_title() == r"$\nonsense{$"


def test_what_cannot_be_drawn_is_named(tmp_path):
    with pytest.raises(ConfigError, match="holds no run"):
        find_runs([tmp_path])
    run(tmp_path / "a", [None])
    with pytest.raises(ConfigError, match="no run has a value"):
        read_curves([tmp_path / "a"])
    with pytest.raises(ConfigError, match="Did you mean 'rollout/ep_rew_mean'"):
        read_curves([tmp_path / "a"], y="ep_rew_mean")
