"""Random nested spaces."""

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

shapes = array_shapes(max_dims=3, max_side=3)
starts = st.integers(-5, 5)

leaves = st.one_of(
    st.builds(
        Box, st.just(-2), st.just(3), shapes, st.sampled_from([np.float32, np.float64, np.int16])
    ),
    st.builds(Box, st.just(-np.inf), st.just(np.inf), array_shapes(min_dims=0, max_side=3)),
    st.builds(Box, st.just(0), st.just(255), shapes, st.just(np.uint8)),
    st.builds(Discrete, st.integers(1, 5), start=starts),
    shapes.flatmap(
        lambda shape: st.builds(
            MultiDiscrete,
            arrays(np.int64, shape, elements=st.integers(1, 4)),
            start=arrays(np.int64, shape, elements=starts),
        )
    ),
    shapes.map(lambda shape: MultiBinary(shape[0] if len(shape) == 1 else shape)),
)

spaces = st.recursive(
    leaves,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(Tuple)
        | st.dictionaries(st.sampled_from("zyxa"), inner, min_size=1, max_size=3).map(
            lambda items: Dict(list(items.items()))
        )
    ),
    max_leaves=5,
)
