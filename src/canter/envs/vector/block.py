"""The one stepping loop. The main process and every worker each run it over a block of envs."""

import contextlib
import math
import os
import traceback
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import Space

from canter.arrays import Leaves, all_finite, detached
from canter.envs.build import Recipe, stacked_frames
from canter.envs.monitor import SUCCESS
from canter.envs.origins import Lasting, Origin
from canter.envs.vector.buffers import Buffers
from canter.envs.vector.infos import Columns, to_columns
from canter.envs.wrappers import OLD_API, BadOutputError, Env, layers, score_of, time_limit
from canter.errors import CanterError, ConfigError, EnvError, unknown
from canter.spaces import Layout

_PACKAGE, _GYMNASIUM = f"{Path(__file__).parents[2]}{os.sep}", gymnasium.__path__[0]
_OLD_API_SYMPTOMS = ("(expected 5, got 4)", "reset() got an unexpected keyword argument")

Outcome = tuple[list[int], list[tuple[Any, ...]], Any, Any]
"""Of a step: the envs whose episode ended, `Episode` fields, and any columns of infos and of
final infos."""


class Traits(NamedTuple):
    observation_space: Space[Any]
    action_space: Space[Any]
    time_limit: int | None
    registered_id: str | None
    metadata: dict[str, Any]
    render_mode: str | None
    frame_stack: int
    has_notes: bool


class Block:
    """The envs numbered `indices`, which read and write their own rows of the buffers."""

    def __init__(self, recipe: Recipe, indices: range) -> None:
        self.indices = indices
        self.envs: dict[int, Env] = {}
        self._owns_envs = not recipe.config.is_instance
        self._episode_keys = (SUCCESS, *recipe.config.monitor_keys)
        self._steps = 0
        self._ended: list[int] = []
        try:
            with self._blaming(indices.start, "in its initializer"):
                recipe.initialize()
            for index in indices:
                with self._blaming(index, "while it was built"):
                    self.envs[index] = recipe.build(index)
            if len({id(env.unwrapped) for env in self.envs.values()}) < len(indices):
                raise same_instance_error(recipe.config.name)
        except BaseException:
            with contextlib.suppress(Exception):
                self.close()
            raise
        self._scores = {index: score_of(env) for index, env in self.envs.items()}
        self._began = dict.fromkeys(indices, 0)
        self._lasting: dict[int, Lasting] = {}
        self._origins: dict[int, tuple[int | None, dict[str, Any]]] = {}
        self._running: list[tuple[int, int, Callable[[Any], Any]]] = []

    def traits(self) -> list[Traits]:
        return [
            Traits(
                env.observation_space,
                env.action_space,
                time_limit(env),
                getattr(env.unwrapped.spec, "id", None),
                dict(env.metadata),
                env.render_mode,
                stacked_frames(env),
                env.has_wrapper_attr("get_policy_notes"),
            )
            for env in self.envs.values()
        ]

    def attach(self, n_envs: int, descriptor: int) -> None:
        env = self.envs[self.indices.start]
        self._observations, self._actions = Layout(env.observation_space), Layout(env.action_space)
        self.buffers = buffers = Buffers(self._observations, self._actions, n_envs, descriptor)
        rows = slice(self.indices.start, self.indices.stop)
        self._write = _writer(self._observations, buffers.observation)
        self._write_final = _writer(self._observations, buffers.final_observation)
        self._action_rows = [array[rows] for array in buffers.action]
        layout = self._observations
        flat_shape = not layout.nested and layout.dtypes[0].kind == "f" and layout.shapes[0]
        self._flat = buffers.observation[0], flat_shape
        """The commonest observation, one array of floats, is written without a call."""
        self._float_rows = [
            [array[rows] for array in arrays if array.dtype.kind == "f"]
            for arrays in (buffers.observation, buffers.observation + buffers.final_observation)
        ]
        """What to check for NaNs: after a step without endings, and after one with them."""
        self._flags: Any = buffers.terminated.data, buffers.truncated.data
        self._rewards: Any = buffers.reward.data
        self._position = buffers.position(self.indices).data

    def reset(self, seeds: Mapping[int, int | None], options: dict[str, Any] | None) -> Columns:
        """Reset those of this block's envs that `seeds` names."""
        infos = []
        for index, env in self._each(seeds):
            with self._blaming(index, "on reset"):
                self._origins[index] = seeds[index], Lasting(env).get()
                observation, info = env.reset(seed=seeds[index], options=detached(options))
                self._lasting[index] = Lasting(env)  # A reset may make generators.
                self._write(index, observation)
                self._check_finite(index, self.buffers.observation)
            infos.append((index, detached(info)))
            self._scores[index].completed_score = None
            self._began[index] = self._steps
        self.rest(())
        return to_columns(infos)

    def step(self, with_infos: bool, with_episodes: bool) -> Outcome | None:
        """Step each env, and reset it if its episode ends. None means nothing to report.

        A light env steps in a few microseconds, so every call saved here shows.
        """
        if self._actions.nested:
            copies = [rows.copy() for rows in self._action_rows]
            actions: Any = list(map(self._actions.join, zip(*copies, strict=True)))
        else:
            actions = self._action_rows[0].copy()  # An env may keep its action.
        position, rewards, (flat, flat_shape) = self._position, self._rewards, self._flat
        terminations, truncations = self._flags
        for index in self._ended:
            terminations[index] = truncations[index] = False
        self._steps = position[1] = self._steps + 1
        ended = self._ended = []
        episodes: list[tuple[Any, ...]] = []
        infos, final_infos, total = [], [], 0.0
        try:
            for index, row, step in self._running:
                position[0] = index
                observation, reward, terminated, truncated, info = step(actions[row])
                rewards[index] = reward = float(reward)
                total += reward
                if terminated or truncated:
                    terminations[index], truncations[index] = terminated, truncated
                    ended.append(index)
                    if with_infos and info:
                        final_infos.append((index, detached(info)))
                    kept = self._kept(info) if with_episodes and info else {}
                    lasting = self._lasting[index].get() if with_episodes else {}
                    observation, info, result = self._next_episode(index, observation)
                    if with_episodes and result:
                        self._origins[index] = None, lasting
                        episodes.append((index, *result, kept))
                if getattr(observation, "shape", None) == flat_shape:
                    flat[index] = observation
                else:
                    self._write(index, observation)
                if info and with_infos:
                    infos.append((index, info.copy()))
            finite = math.isfinite(total)
            for rows in self._float_rows[bool(ended)]:
                finite = finite and all_finite(rows)
            for index in () if finite else self.indices:
                self._check_finite(index, self.buffers.final_observation)
                self._check_finite(index, self.buffers.observation)
                if not math.isfinite(rewards[index]):
                    raise BadOutputError(f"the reward is {rewards[index]}.")
        except (Exception, SystemExit) as error:
            raise _failure(index, f"at step {self._steps}", error) from error
        if not (ended or infos):
            return None
        return ended, episodes, infos and to_columns(infos), final_infos and to_columns(final_infos)

    def _kept(self, info: dict[str, Any]) -> dict[str, Any]:
        return {key: detached(info[key]) for key in self._episode_keys if key in info}

    def _next_episode(self, index: int, final: Any) -> tuple[Any, Any, tuple[float, int] | None]:
        """The first observation and info, with the score and length if a score is complete."""
        self._write_final(index, final)
        observation, info = self.envs[index].reset()
        score = self._scores[index]
        if score.completed_score is None:
            return observation, info, None
        result = score.completed_score, self._steps - self._began[index]
        score.completed_score, self._began[index] = None, self._steps
        return observation, info, result

    def _check_finite(self, index: int, arrays: Sequence[np.ndarray]) -> None:
        for leaf, array in enumerate(arrays):
            if array.dtype.kind == "f" and not all_finite(array[index]):
                label = self._observations.label(leaf, "observation")
                raise BadOutputError(f"the {label} holds NaN or infinity: {array[index]}")

    def rest(self, indices: Sequence[int]) -> None:
        running = sorted(self.envs.keys() - indices)
        self._running = [(i, i - self.indices.start, self.envs[i].step) for i in running]

    def scores_so_far(self) -> list[float]:
        return [score.score_so_far for score in self._scores.values()]

    def origins(self) -> list[Origin]:
        return [
            Origin(*self._origins[index], self._steps - self._began[index], score.score_so_far)
            for index, score in self._scores.items()
        ]

    def replay(self, origins: Sequence[Origin], actions: Leaves) -> bool:
        """Whether each env's episode ran again to the same score. An env that is not where it was
        may well fail on an action, so an error only means that it did not.
        """
        same = True
        for index, env in self._each():
            origin, score = origins[index], self._scores[index]
            try:
                self._lasting[index].set(origin.lasting)
                observation, _ = env.reset(seed=origin.seed)
                score.completed_score = None
                for time in range(len(actions[0]))[len(actions[0]) - origin.steps :]:
                    self._position[1] = time
                    action = self._actions.join([leaf[time, index].copy() for leaf in actions])
                    observation, _, terminated, truncated, _ = env.step(action)
                    if terminated or truncated:
                        observation, _ = env.reset()
                self._write(index, observation)
            except Exception:
                same = False
            same &= score.completed_score is None and score.score_so_far == origin.score
            self._origins[index], self._began[index] = origin[:2], self._steps - origin.steps
        return same

    def get(
        self, name: str, arguments: tuple[Any, Any] | None, only: Container[int] | None = None
    ) -> list[Any]:
        """An attribute of each env. With (args, kwargs), a method's result in its place."""
        results = []
        for index, env in self._each(only):
            if not env.has_wrapper_attr(name):
                known = [key for layer in layers(env) for key in dir(layer)]
                raise AttributeError(str(unknown("attribute", name, known, f"env {index}")))
            with self._blaming(index, f"in {name}"):
                value = env.get_wrapper_attr(name)
                if arguments is not None and callable(value):
                    value = value(*detached(arguments[0]), **detached(arguments[1]))
            results.append(detached(value))
        return results

    def layer_names(self) -> list[list[str]]:
        return [[type(layer).__name__ for layer in layers(env)] for env in self.envs.values()]

    def set(self, name: str, values: Mapping[int, Any]) -> None:
        """Set an attribute on the layer that has it. A new one goes to the innermost env."""
        for index, env in self._each(values):
            own = (x for x in layers(env) if hasattr(x, name) and not _passed_on(x, name))
            owner = next(own, env.unwrapped)
            with self._blaming(index, f"while {name} was set"):
                setattr(owner, name, detached(values[index]))

    def close(self) -> None:
        envs, self.envs = self.envs, {}
        with contextlib.ExitStack() as closing:
            for env in envs.values() if self._owns_envs else ():
                closing.callback(env.close)

    def _each(self, only: Container[int] | None = None) -> Iterator[tuple[int, Env]]:
        for index, env in self.envs.items():
            if only is None or index in only:
                self._position[0] = index
                yield index, env

    @staticmethod
    @contextlib.contextmanager
    def _blaming(index: int, when: str) -> Iterator[None]:
        try:
            yield
        except CanterError:
            raise
        except (Exception, SystemExit) as error:
            raise _failure(index, when, error) from error


def _passed_on(layer: Env, name: str) -> bool:
    """As every wrapper does with `render_mode`."""
    return getattr(getattr(type(layer), name, None), "fset", True) is None and hasattr(layer, "env")


def same_instance_error(name: str) -> ConfigError:
    return ConfigError(
        f"{name} gave the same env twice, so its copies would share one state. "
        "Give an id, a class, or a factory that makes a new env on each call."
    )


def _writer(layout: Layout, arrays: Sequence[np.ndarray]) -> Callable[[int, Any], None]:
    """A function that copies one env's observation into its row, never broadcast or truncated."""

    def leaf_writer(leaf: int) -> Callable[[int, Any], None]:
        array, shape = arrays[leaf], layout.shapes[leaf]

        def write_leaf(index: int, value: Any) -> None:
            if getattr(value, "shape", None) != shape:
                found = () if type(value) is int else np.shape(value)
                if found != shape:
                    label = layout.label(leaf, "observation")
                    raise BadOutputError(f"the {label} has shape {found}; its space says {shape}.")
            array[index] = value
            converted = type(value) is not int and getattr(value, "dtype", None) != array.dtype
            if converted and array.dtype.kind != "f" and (array[index] != value).any():
                label = layout.label(leaf, "observation")
                raise BadOutputError(f"the {label} does not fit its space's {array.dtype}: {value}")

        return write_leaf

    writers = [leaf_writer(leaf) for leaf in range(len(arrays))]

    def write_nested(index: int, observation: Any) -> None:
        try:
            values = layout.split(observation)
        except (LookupError, TypeError) as error:
            message = f"the observation is not nested as its space, {layout.space}, is: {error!r}"
            raise BadOutputError(message) from None
        for write, value in zip(writers, values, strict=True):
            write(index, value)

    return write_nested if layout.nested else writers[0]


def _failure(index: int, when: str, error: BaseException) -> EnvError:
    """An error that reads the same from any process, with the env's own part of the traceback."""
    heading = f"env {index} failed {when}:"
    if isinstance(error, BadOutputError):
        return EnvError(f"{heading} {error}")
    report = traceback.TracebackException.from_exception(error)
    raised_by_caller = report.stack[-1].filename.startswith((_PACKAGE, _GYMNASIUM))
    if raised_by_caller and any(symptom in str(error) for symptom in _OLD_API_SYMPTOMS):
        return EnvError(f"{heading} {error}. {OLD_API}")
    ours = (_PACKAGE, contextlib.__file__, "<frozen importlib")
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(ours)]
    return EnvError(f"{heading}\n{''.join(report.format()).rstrip()}")
