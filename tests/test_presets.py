import pytest

from canter.algorithms import ALGORITHMS
from canter.errors import MissingExtraError
from canter.presets import read_presets
from canter.training.plan import make_plan
from canter.training.run_settings import split_settings


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_preset_is_valid_and_is_found_for_its_env(algorithm):
    for name, settings in read_presets(algorithm).items():
        assert split_settings(ALGORITHMS[algorithm], settings)[1].steps
        if name not in ("vectors", "images"):
            try:
                plan = make_plan(algorithm, "ALE/Pong-v5" if name == "atari" else name, {})
            except MissingExtraError:
                continue
            assert plan.preset == name
