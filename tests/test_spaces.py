import json

import pytest
from gymnasium.spaces import Box, Dict, Discrete, Text
from gymnasium.utils.env_checker import data_equivalence
from hypothesis import given

from canter import ConfigError
from canter.spaces import Layout, describe, restore
from tests.strategies import spaces


@given(spaces)
def test_a_space_survives_strict_json(space):
    restored = restore(json.loads(json.dumps(describe(space), allow_nan=False)))
    assert restored == space
    assert Layout(restored) == Layout(space)
    assert hash(Layout(restored)) == hash(Layout(space))


@given(spaces)
def test_join_undoes_split(space):
    space.seed(0)
    layout, value = Layout(space), space.sample()
    assert data_equivalence(layout.join(layout.split(value)), value)


def test_layouts_with_other_bounds_differ_but_fit():
    narrow, wide = Layout(Box(-1, 1, (2,))), Layout(Box(-2, 2, (2,)))
    assert narrow != wide
    assert narrow.fits(wide)
    assert not narrow.fits(Layout(Box(-1, 1, (3,))))
    assert not Layout(Discrete(2)).fits(Layout(Discrete(2, start=1)))


def test_a_space_that_cannot_be_batched_is_named():
    with pytest.raises(ConfigError, match=r"Text space at \['mission'\].*filter_keys"):
        Layout(Dict(mission=Text(5), cell=Discrete(2)))
