import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from canter.envs.vector.infos import batch, to_columns

values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-9, 9)
    | st.sampled_from([0.5, np.float32(0.25), 2**70, "text", [1, 2], (3,)])
    | st.integers(1, 2).map(np.arange),
    lambda inner: st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=4,
)


def of_env(infos, env):
    return {
        key: of_env(value, env) if isinstance(value, dict) else value[env]
        for key, value in infos.items()
        if not key.startswith("_") and infos[f"_{key}"][env]
    }


@given(
    st.lists(st.dictionaries(st.sampled_from("xyz"), values), min_size=1, max_size=5),
    st.integers(0, 5),
)
def test_each_value_stays_with_its_env_however_the_blocks_are_cut(infos, cut):
    pairs = list(enumerate(infos))
    batched = batch([to_columns(pairs[:cut]), to_columns(pairs[cut:])], len(infos))
    np.testing.assert_equal([of_env(batched, env) for env in range(len(infos))], infos)


def test_an_integer_does_not_truncate_a_later_float_and_a_missing_value_is_masked():
    infos = batch([to_columns([(0, {"cost": 0})]), to_columns([(2, {"cost": 0.5})])], 3)
    assert infos["_cost"].tolist() == [True, False, True]
    assert infos["cost"][infos["_cost"]].tolist() == [0, 0.5]
