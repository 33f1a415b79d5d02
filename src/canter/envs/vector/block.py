"""The one stepping loop. The main process and every worker each run it over a block of envs."""

import contextlib
import functools
import math
import random
import time
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from canter.arrays import Leaves, all_finite, detached
from canter.envs.build import Recipe
from canter.envs.footprint import Footprint
from canter.envs.forms import BadOutputError, as_flag, observation_writer, one_number
from canter.envs.generators import current_bits, use_bits
from canter.envs.mirror import assign
from canter.envs.monitor import SUCCESS
from canter.envs.origins import Origin, attribute_digests
from canter.envs.vector.buffers import Buffers
from canter.envs.vector.failures import blaming_env, failure, same_instance_error
from canter.envs.vector.infos import Columns, to_columns
from canter.envs.vector.member import Member, Start, Traits
from canter.envs.wrappers import layers, observed_mask
from canter.errors import unknown
from canter.seeds import Stream, env_seeds
from canter.spaces import MASK, Layout, checked_mask, choices, describe_not_finite, is_allowed

_SAME_STEP, _NEXT_STEP = AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP
"""Looking up a member of an enum takes a tenth of a light env's step."""
_WATCHED_STEPS = 32
"""For this long, every step is watched for draws from Python's `random`."""

Outcome = tuple[list[int], list[tuple[Any, ...]], Any, Any]
"""Of a step: the envs whose episode ended, `Episode` fields, and any columns of infos and of
final infos."""


class Block:
    """The envs numbered `indices`, which read and write their own rows of the buffers."""

    def __init__(self, recipe: Recipe, indices: range) -> None:
        self.indices, self.recipe = indices, recipe
        self.members: dict[int, Member] = {}
        self._episode_keys = (SUCCESS, *recipe.config.monitor_keys)
        self._steps = 0
        self._ended: list[int] = []
        self._resting: set[int] = set()
        self._running: list[tuple[int, int, Callable[[Any], Any], Any]] = []
        """For each env that is stepped: its number, its row, its `step` and its NumPy bits."""
        self._swaps = False
        """Whether any of them has global generators of its own."""
        self._mode, self._whole_games = _SAME_STEP, True
        self._queued = False
        """Whether each env plays the episodes of its queue, and then rests."""
        start = time.perf_counter()
        try:
            self._build()
        except BaseException:
            with contextlib.suppress(Exception):
                self.close()
            raise
        self.build_seconds = time.perf_counter() - start

    def _build(self) -> None:
        recipe, first = self.recipe, self.indices.start
        with blaming_env(first, "in its initializer"):
            recipe.initialize()
        seeds = env_seeds(
            recipe.seed or 0, Stream.CONSTRUCTORS, self.indices.stop, recipe.evaluation
        )
        for index in self.indices:
            with blaming_env(index, "while it was built"):
                if index == first:
                    self._standard = recipe.is_standard
                seed = None if recipe.seed is None else seeds[index]
                self.members[index] = Member(recipe, index, seed, standard=self._standard)
        if len({id(member.env.unwrapped) for member in self.members.values()}) < len(self.indices):
            raise same_instance_error(recipe.config.name)
        self._watching = self._steps_use_random = not self._standard

    @functools.cached_property
    def footprint(self) -> Footprint:
        return Footprint(self.recipe.code, self.members[self.indices.start].env)

    def traits(self) -> list[Traits]:
        return [member.traits() for member in self.members.values()]

    def attach(self, n_envs: int, descriptor: int, mode: AutoresetMode) -> None:
        env, self._mode = self.members[self.indices.start].env, mode
        self._observations, self._actions = Layout(env.observation_space), Layout(env.action_space)
        self.buffers = buffers = Buffers(self._observations, self._actions, n_envs, descriptor)
        rows = slice(self.indices.start, self.indices.stop)
        self._write = observation_writer(self._observations, buffers.observation)
        self._write_final = observation_writer(self._observations, buffers.final_observation)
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
        self.position = buffers.position(self.indices).data

    def reset(self, starts: Mapping[int, Start], rest_others: bool) -> Columns:
        """Reset those of this block's envs that `starts` names."""
        infos = []
        for index, member in self._each(starts):
            with blaming_env(index, "on reset"):
                observation, info = self._begin(member, starts[index])
                self._write(index, observation)
                self._check_finite(index, self.buffers.observation)
            infos.append((index, detached(info)))
        self._queued = False
        self._resting = self.members.keys() - starts.keys() if rest_others else set()
        self._list_running()
        return to_columns(infos)

    def _begin(self, member: Member, start: Start) -> tuple[Any, Any]:
        if start != Start() or not member.carried:
            member.began = self._steps
        return member.begin(start)

    def enqueue(self, queues: Sequence[Sequence[Start]], whole_games: bool) -> None:
        """Until the next reset, each env plays only the episodes of its queue after this one."""
        self._queued, self._whole_games = True, whole_games
        for index, member in self.members.items():
            member.queue.clear()
            member.queue.extend(queues[index])

    def rest(self, indices: Sequence[int]) -> None:
        self._resting.update(indices)
        self._list_running()

    def _list_running(self) -> None:
        self._running = []
        for index, member in self.members.items():
            if index not in self._resting:
                step, own = member.env.step, member.generators
                if own and self._steps_use_random:
                    step = functools.partial(own.step, step)
                self._running.append((index, index - self.indices.start, step, own and own.bits))
        self._swaps = any(bits for *_, bits in self._running)

    def step(self, with_infos: bool, with_episodes: bool, own_mode: bool) -> Outcome | None:
        """Step each env, and see to those whose episode ends. None means nothing to report.

        With `own_mode`, they are reset as the vector env's autoreset mode says, and else at once.
        """
        mode = self._mode if own_mode else _SAME_STEP
        if not self._swaps:
            return self._step(with_infos, with_episodes, mode)
        bits, state = current_bits(), random.getstate() if self._steps_use_random else None
        try:
            return self._step(with_infos, with_episodes, mode)
        finally:
            use_bits(bits)
            if state:
                random.setstate(state)
            if self._steps >= _WATCHED_STEPS and self._watching:
                self._stop_watching()

    def _stop_watching(self) -> None:
        """From here on, Python's generator is swapped only where the env uses it."""
        self._watching = False
        generators = [member.generators for member in self.members.values() if member.generators]
        self._steps_use_random = self.footprint.steps_draw_from_random or any(
            each.steps_drew for each in generators
        )
        anywhere = self.footprint.draws_from_random or any(each.drew for each in generators)
        for member in self.members.values():
            member.resets_use_random = anywhere
        self._list_running()

    def _step(self, with_infos: bool, with_episodes: bool, mode: AutoresetMode) -> Outcome | None:
        """A light env steps in a few microseconds, so every call saved here shows."""
        if self._actions.nested:
            copies = [rows.copy() for rows in self._action_rows]
            actions: Any = list(map(self._actions.join, zip(*copies, strict=True)))
        else:
            actions = self._action_rows[0].copy()  # An env may keep its action.
        position, rewards, (flat, flat_shape) = self.position, self._rewards, self._flat
        (terminations, truncations), running = self._flags, self._running
        for index in self._ended:
            terminations[index] = truncations[index] = False
        self._steps = position[1] = self._steps + 1
        if self._ended and mode is _NEXT_STEP:
            running = [self._with_reset_if_due(*entry) for entry in running]
        ended = self._ended = []
        episodes: list[tuple[Any, ...]] = []
        infos, final_infos, total = [], [], 0.0
        try:
            for index, row, step, bits in running:
                position[0] = index
                if bits:
                    use_bits(bits)
                observation, reward, terminated, truncated, info = step(actions[row])
                try:
                    rewards[index] = reward = float(reward)
                except TypeError:
                    rewards[index] = reward = one_number(reward, "reward")
                total += reward
                if (terminated or truncated) and self._note_ending(index, terminated, truncated):
                    if with_infos and info and mode is _SAME_STEP:
                        final_infos.append((index, detached(info)))
                    kept = self._kept(info) if with_episodes and info else {}
                    self._write_final(index, observation)
                    if self._queued or mode is not _SAME_STEP:
                        following, result = self._end_without_autoreset(index, mode)
                    else:
                        following, result = self._autoreset(self.members[index], with_episodes)
                    observation, info = following or (observation, info)
                    if with_episodes and result:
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
            raise failure(index, f"at step {self._steps}", error) from error
        if not (ended or infos):
            return None
        return ended, episodes, infos and to_columns(infos), final_infos and to_columns(final_infos)

    def _note_ending(self, index: int, terminated: Any, truncated: Any) -> bool:
        """Whether there is one, which a flag such as `[False]` only seems to say."""
        flags = as_flag(terminated, "terminated flag"), as_flag(truncated, "truncated flag")
        self._flags[0][index], self._flags[1][index] = flags
        if True in flags:
            self._ended.append(index)
        return True in flags

    def _kept(self, info: dict[str, Any]) -> dict[str, Any]:
        return {key: detached(info[key]) for key in self._episode_keys if key in info}

    def _autoreset(self, member: Member, with_origin: bool) -> tuple[Any, tuple[float, int] | None]:
        """The first observation and info, with the score and length if a score is complete."""
        lasting = member.lasting() if with_origin else {}
        following, score = member.reset(), member.score
        if score.completed_score is None:
            return following, None
        result = score.completed_score, self._steps - member.began
        score.completed_score, member.began, member.origin = None, self._steps, (None, lasting)
        return following, result

    def _end_without_autoreset(self, index: int, mode: AutoresetMode) -> tuple[Any, Any]:
        """As `_autoreset`, but an env is reset only for an episode that will be played."""
        member, whole = self.members[index], self._whole_games or not self._queued
        carried = member.carry_on(truncated=self._flags[1][index]) if whole else None
        result = None if carried else (member.score.score_so_far, self._steps - member.began)
        if mode is not _SAME_STEP:
            member.awaits_reset, member.carried = True, carried
            return None, result
        if carried or member.queue:
            return carried or self._begin(member, member.queue.popleft()), result
        self.rest([index])
        return None, result

    def _with_reset_if_due(self, index: int, row: int, step: Any, bits: Any) -> Any:
        """In next-step mode, the step after an ending is a reset, and has no reward."""
        member = self.members[index]

        def reset(action: Any) -> Any:
            member.began += member.carried is not None
            observation, info = self._begin(member, Start())
            return observation, 0.0, False, False, info

        return index, row, reset if member.awaits_reset else step, bits

    def _check_finite(self, index: int, arrays: Sequence[np.ndarray]) -> None:
        for leaf, array in enumerate(arrays):
            if array.dtype.kind == "f" and not all_finite(array[index]):
                label = self._observations.label(leaf, "observation")
                raise BadOutputError(describe_not_finite(label, array[index]))

    def scores_so_far(self) -> list[float]:
        return [member.score.score_so_far for member in self.members.values()]

    def origins(self) -> list[Origin]:
        return [
            Origin(*member.origin, self._steps - member.began, member.score.score_so_far)
            for member in self.members.values()
        ]

    def attribute_digests(self) -> list[dict[str, int]]:
        return [attribute_digests(member.env) for member in self.members.values()]

    def replay(self, origins: Sequence[Origin], actions: Leaves, masked: bool) -> bool:
        """Whether each env's episode ran again to the same score. An env that is not where it was
        may well fail on an action, so an error only means that it did not.
        """
        same = True
        for index, member in self._each():
            origin = origins[index]
            try:
                member.bring_back(origin.lasting)
                own = [leaf[len(leaf) - origin.steps :, index] for leaf in actions]
                self._write(index, self._play_again(member, origin.seed, own, masked))
            except Exception:
                same = False
            score = member.score
            same &= score.completed_score is None and score.score_so_far == origin.score
            member.origin, member.began = origin[:2], self._steps - origin.steps
        self._resting = set()
        self._list_running()
        return same

    def _play_again(self, member: Member, seed: Any, actions: Sequence[Any], masked: bool) -> Any:
        observation, info = member.begin(Start(seed))
        counts = choices(self._actions)
        for step, action in enumerate(zip(*actions, strict=True)):
            self.position[1] = step
            if masked:
                mask = info.get(MASK)
                mask = (
                    observed_mask(self._observations, observation, counts) if mask is None else mask
                )
                if not is_allowed(self._actions, action, checked_mask([mask], counts, 1)[0]):
                    raise BadOutputError("the episode has taken another course.")
            joined = self._actions.join([leaf.copy() for leaf in action])
            observation, _, terminated, truncated, info = member.call(member.env.step, joined)
            if terminated or truncated:
                observation, info = member.reset()
        return observation

    def get(
        self, name: str, arguments: tuple[Any, Any] | None, only: Container[int] | None = None
    ) -> list[Any]:
        """An attribute of each env. With (args, kwargs), a method's result in its place."""
        results = []
        for index, member in self._each(only):
            if not member.env.has_wrapper_attr(name):
                known = [key for layer in layers(member.env) for key in dir(layer)]
                raise AttributeError(str(unknown("attribute", name, known, f"env {index}")))
            with blaming_env(index, f"in {name}"):
                value = member.env.get_wrapper_attr(name)
                if arguments is not None and callable(value):
                    value = member.call(value, *detached(arguments[0]), **detached(arguments[1]))
            results.append(detached(value))
        return results

    def layer_names(self) -> list[list[str]]:
        return [[type(x).__name__ for x in layers(member.env)] for member in self.members.values()]

    def set(self, name: str, values: Mapping[int, Any]) -> None:
        for index, member in self._each(values):
            with blaming_env(index, f"while {name} was set"):
                member.set_attribute(name, values[index])

    def mirror(self, values: Mapping[str, Any]) -> None:
        self.__dict__.pop("footprint", None)  # Unpickling may have renewed a script's functions.
        assign(self.footprint, values)

    def apply(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Run a function of this block, in the block's process."""
        return function(self, *arguments)

    def close(self) -> None:
        members, self.members = self.members, {}
        with contextlib.ExitStack() as closing:
            for member in () if self.recipe.config.is_instance else members.values():
                closing.callback(member.env.close)

    def _each(self, only: Container[int] | None = None) -> Iterator[tuple[int, Member]]:
        for index, member in self.members.items():
            if only is None or index in only:
                self.position[0] = index
                yield index, member
