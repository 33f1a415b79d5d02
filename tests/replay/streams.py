"""Made-up experience in which every observation says where it is from."""

import functools

import jax
import numpy as np
from gymnasium.spaces import Box, Dict

from canter.experience import Rollout
from canter.replay.buffer import Buffer
from canter.schedules import Clock
from canter.spaces import Layout

CLOCK = Clock(np.float32(0), np.float32(1))
PLACE = Box(0, 255, (3,))
"""An env, an episode of it, and a step of that."""


def form(capacity, n_envs, depth=0, **options):
    """With a `depth`, observations also hold that many past places as an image."""
    spaces = {"achieved_goal": PLACE, "desired_goal": PLACE}
    spaces |= {"frames": Box(0, 255, (depth, 1, 3), np.uint8)} if depth else {}
    return Buffer(capacity, n_envs, Layout(Dict(spaces)), 1, depth or 1, **options)


def observe(place, depth):
    frames = np.repeat(place[..., None, :], depth, axis=-2)
    frames[..., 2] = np.maximum(frames[..., 2] + np.arange(1 - depth, 1), 0)
    images = (np.uint8(frames[..., None, :]),) if depth else ()
    return np.float32(place), np.full(place.shape, 255, np.float32), *images


def stream(ends, depth=0, idles=False):
    """`ends` is (time, env): 1 for a time limit and 2 for a termination. Step t pays t + 1.

    If `idles`, an env spends the step after an ending on its reset.
    """
    ends = np.array(ends)
    place, valid = np.zeros((*ends.shape, 3), int), np.ones(ends.shape, bool)
    for env in range(ends.shape[1]):
        episode = step = 0
        for t in range(len(ends)):
            place[t, env] = env, episode, step
            if idles and t and ends[t - 1, env]:
                valid[t, env], ends[t, env] = False, 0
            else:
                episode, step = (episode + 1, 0) if ends[t, env] else (episode, step + 1)
    return Rollout(
        observe(place, depth),
        np.float32(place[..., 2:]),
        (),
        np.float32(place[..., 2] + 1),
        ends == 2,
        ends == 1,
        observe(place + np.array([0, 0, 1]), depth),
        place[..., 2] == 0,
        valid if idles else None,
    )


@functools.partial(jax.jit, static_argnums=1)
def _add(replay, buffer, contents, rollout):
    return replay.add(buffer, contents, rollout)


def filled(replay, buffer, rollout, cycle=1):
    contents = replay.empty(buffer)
    for t in range(0, len(rollout.reward), cycle):
        contents = _add(
            replay, buffer, contents, jax.tree.map(lambda x, t=t: x[t : t + cycle], rollout)
        )
    return contents


@functools.partial(jax.jit, static_argnums=1)
def _draw(replay, buffer, contents, bits):
    return replay.draw(buffer, contents, bits, CLOCK)


def draw(replay, buffer, contents, size=4000):
    bits = np.random.default_rng(0).integers(2**32, size=(2, size), dtype=np.uint32)
    return jax.tree.map(np.asarray, _draw(replay, buffer, contents, bits))


def places(leaf):
    return set(map(tuple, np.asarray(leaf, int).tolist()))
