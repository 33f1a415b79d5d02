"""Gymnasium's five classic-control envs, in float32. Each state is laid out as Gymnasium's is."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.envs.registration import load_env_creator
from gymnasium.spaces import Box, Discrete

from canter.arrays import Array, Scalar
from canter.compiled.protocol import CompiledEnv


def _floats(values: Sequence[float]) -> np.ndarray:
    return np.array(values, np.float32)


def _symmetric(*high: float) -> Box:
    return Box(-_floats(high), _floats(high))


def _uniform(key: Array, low: list[float], high: list[float]) -> Array:
    return jax.random.uniform(key, (len(low),), jnp.float32, _floats(low), _floats(high))


def _wrap(angle: Array) -> Array:
    return angle - 2 * math.pi * jnp.round(angle / (2 * math.pi))


@dataclasses.dataclass(frozen=True)
class CartPole(CompiledEnv):
    """The state is the cart's position and velocity, then the pole's angle and its rate."""

    observation_space = _symmetric(4.8, math.inf, math.radians(24), math.inf)
    action_space = Discrete(2)
    max_episode_steps = 500

    def reset(self, key: Array) -> Array:
        return _uniform(key, [-0.05] * 4, [0.05] * 4)

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Scalar, Scalar]:
        pole_mass, total_mass, half_length = 0.1, 1.1, 0.5
        _, velocity, angle, spin = state
        sin, cos = jnp.sin(angle), jnp.cos(angle)
        push = jnp.where(action == 1, 10.0, -10.0) + pole_mass * half_length * spin**2 * sin
        inertia = half_length * (4 / 3 - pole_mass * cos**2 / total_mass)
        spin_rate = (9.8 * sin - cos * push / total_mass) / inertia
        acceleration = (push - pole_mass * half_length * spin_rate * cos) / total_mass
        state += 0.02 * jnp.stack([velocity, acceleration, spin, spin_rate])
        return state, 1.0, (jnp.abs(state[0]) > 2.4) | (jnp.abs(state[2]) > math.radians(12))

    def observe(self, state: Array) -> Array:
        return state


@dataclasses.dataclass(frozen=True)
class Pendulum(CompiledEnv):
    """The state is the angle from upright and its rate."""

    observation_space = _symmetric(1, 1, 8)
    action_space = _symmetric(2)
    max_episode_steps = 200

    def reset(self, key: Array) -> Array:
        return _uniform(key, [-math.pi, -1], [math.pi, 1])

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Scalar, Scalar]:
        angle, spin = state
        torque = jnp.clip(action[0], -2, 2)
        cost = _wrap(angle) ** 2 + 0.1 * spin**2 + 0.001 * torque**2
        spin = jnp.clip(spin + 0.05 * (15 * jnp.sin(angle) + 3 * torque), -8, 8)
        return jnp.stack([angle + 0.05 * spin, spin]), -cost, False

    def observe(self, state: Array) -> Array:
        return jnp.stack([jnp.cos(state[0]), jnp.sin(state[0]), state[1]])


@dataclasses.dataclass(frozen=True)
class Acrobot(CompiledEnv):
    """The state is the angles of the shoulder and the elbow, then their rates."""

    observation_space = _symmetric(1, 1, 1, 1, 4 * math.pi, 9 * math.pi)
    action_space = Discrete(3)
    max_episode_steps = 500

    def reset(self, key: Array) -> Array:
        return _uniform(key, [-0.1] * 4, [0.1] * 4)

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Scalar, Scalar]:
        def runge_kutta(rate: Array, reach: Scalar) -> tuple[Array, Array]:
            rate = self._rates(state + 0.2 * reach * rate, (action - 1).astype(state.dtype))
            return rate, rate

        _, k = jax.lax.scan(runge_kutta, jnp.zeros_like(state), _floats([0, 0.5, 0.5, 1]))
        moved = state + 0.2 / 6 * (k[0] + 2 * k[1] + 2 * k[2] + k[3])
        top_speed = _floats([4 * math.pi, 9 * math.pi])
        moved = jnp.concat([_wrap(moved[:2]), jnp.clip(moved[2:], -top_speed, top_speed)])
        swung_up = -jnp.cos(moved[0]) - jnp.cos(moved[0] + moved[1]) > 1
        return moved, jnp.where(swung_up, 0.0, -1.0), swung_up

    @staticmethod
    def _rates(state: Array, torque: Scalar) -> Array:
        """Sutton and Barto's equations, for two links of unit mass, length and inertia."""
        shoulder, elbow, shoulder_rate, elbow_rate = state
        sin, cos = jnp.sin(elbow), jnp.cos(elbow)
        inertia, coupling = 3.5 + cos, 1.25 + 0.5 * cos
        elbow_load = 4.9 * jnp.sin(shoulder + elbow)
        shoulder_load = 14.7 * jnp.sin(shoulder) + elbow_load
        shoulder_load -= sin * elbow_rate * (0.5 * elbow_rate + shoulder_rate)
        drive = torque + coupling / inertia * shoulder_load - 0.5 * shoulder_rate**2 * sin
        elbow_push = (drive - elbow_load) / (1.25 - coupling**2 / inertia)
        shoulder_push = -(coupling * elbow_push + shoulder_load) / inertia
        return jnp.stack([shoulder_rate, elbow_rate, shoulder_push, elbow_push])

    def observe(self, state: Array) -> Array:
        cos, sin = jnp.cos(state[:2]), jnp.sin(state[:2])
        return jnp.stack([cos[0], sin[0], cos[1], sin[1], state[2], state[3]])


class _Valley(CompiledEnv):
    """The state is the car's position and velocity."""

    observation_space = Box(_floats([-1.2, -0.07]), _floats([0.6, 0.07]))

    def reset(self, key: Array) -> Array:
        return _uniform(key, [-0.6, 0], [-0.4, 0])

    def observe(self, state: Array) -> Array:
        return state

    @staticmethod
    def _drive(state: Array, force: Scalar, goal: float) -> tuple[Array, Scalar]:
        position, velocity = state
        velocity = jnp.clip(velocity + force - 0.0025 * jnp.cos(3 * position), -0.07, 0.07)
        position = jnp.clip(position + velocity, -1.2, 0.6)
        velocity = jnp.where(position <= -1.2, jnp.maximum(velocity, 0), velocity)
        return jnp.stack([position, velocity]), (position >= goal) & (velocity >= 0)


@dataclasses.dataclass(frozen=True)
class MountainCar(_Valley):
    action_space = Discrete(3)
    max_episode_steps = 200

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Scalar, Scalar]:
        state, arrived = self._drive(state, 0.001 * (action - 1).astype(state.dtype), 0.5)
        return state, -1.0, arrived


@dataclasses.dataclass(frozen=True)
class MountainCarContinuous(_Valley):
    action_space = _symmetric(1)
    max_episode_steps = 999

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Scalar, Scalar]:
        state, arrived = self._drive(state, 0.0015 * jnp.clip(action[0], -1, 1), 0.45)
        return state, jnp.where(arrived, 100.0, 0.0) - 0.1 * action[0] ** 2, arrived


BUILT_IN: dict[str, tuple[str, CompiledEnv]] = {
    "CartPole-v1": ("cartpole:CartPoleEnv", CartPole()),
    "Pendulum-v1": ("pendulum:PendulumEnv", Pendulum()),
    "Acrobot-v1": ("acrobot:AcrobotEnv", Acrobot()),
    "MountainCar-v0": ("mountain_car:MountainCarEnv", MountainCar()),
    "MountainCarContinuous-v0": (
        "continuous_mountain_car:Continuous_MountainCarEnv",
        MountainCarContinuous(),
    ),
}


_ACROBOT_CONSTANTS = {
    **dict.fromkeys(["LINK_LENGTH_1", "LINK_MASS_1", "LINK_MASS_2", "LINK_MOI"], 1.0),
    **dict.fromkeys(["LINK_COM_POS_1", "LINK_COM_POS_2"], 0.5),
    "MAX_VEL_1": 4 * math.pi,
    "MAX_VEL_2": 9 * math.pi,
    "AVAIL_TORQUE": [-1, 0, 1],
    "dt": 0.2,
    "torque_noise_max": 0,
    "book_or_nips": "book",
}


def twin_of(env_id: str) -> CompiledEnv | None:
    """The built-in env for an id, while that id and its class are as Gymnasium ships them."""
    if env_id not in BUILT_IN or env_id not in gymnasium.registry:
        return None
    (entry_point, twin), spec = BUILT_IN[env_id], gymnasium.registry[env_id]
    unchanged = (
        spec.entry_point == f"gymnasium.envs.classic_control.{entry_point}"
        and spec.max_episode_steps == twin.max_episode_steps
        and not (spec.kwargs or spec.additional_wrappers)
    )
    return twin if unchanged and not _patched(load_env_creator(str(spec.entry_point))) else None


def _patched(cls: Any) -> bool:
    """Whether the program has replaced a method of the class, or one of Acrobot's constants."""
    methods = [member for member in vars(cls).values() if callable(member)]
    files = {getattr(getattr(method, "__code__", None), "co_filename", None) for method in methods}
    constants = [getattr(cls, name, value) == value for name, value in _ACROBOT_CONSTANTS.items()]
    return len(files) > 1 or not all(constants)
