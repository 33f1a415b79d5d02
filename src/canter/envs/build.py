"""The one pipeline from an `EnvConfig` to an env, for training and evaluation alike."""

import dataclasses
import os
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers
from gymnasium.envs.registration import EnvSpec, load_env_creator

from canter.arrays import clip, detached
from canter.envs import registry
from canter.envs.atari import AtariFrames, EpisodicLife, make_atari
from canter.envs.config import ByIndex, EnvConfig, refuse_several_agents
from canter.envs.forms import complete_reset
from canter.envs.retro import make_retro
from canter.envs.wrappers import (
    OLD_API,
    Env,
    MaskInInfo,
    ObservedMaskInInfo,
    Score,
    SeedEveryReset,
    TimeFeature,
    layers,
    time_limit,
    transform_images,
    with_exact_shapes,
)
from canter.errors import ConfigError, unknown
from canter.importing import find_callable
from canter.spaces import MASK

_STANDARD = "gymnasium.envs.", "ale_py.", "gymnasium_robotics."
_LEAVE_FRAMES_ALONE = (
    *(EpisodicLife, MaskInInfo, Score, TimeFeature),
    *(wrappers.ClipAction, wrappers.RescaleAction, wrappers.TransformAction),
    *(wrappers.ClipReward, wrappers.TransformReward),
    *(wrappers.RecordEpisodeStatistics, wrappers.TimeLimit),
)


@dataclasses.dataclass(frozen=True)
class Recipe:
    """A config and what it is built for. This is what a worker process is sent."""

    config: EnvConfig
    evaluation: bool = False
    seed: int | None = None
    """Fixes what constructors draw from the global generators."""
    directory: str = dataclasses.field(default_factory=os.getcwd)
    """Where workers start, even if an env has since changed this process's directory."""

    @property
    def is_standard(self) -> bool:
        """Whether it is an env of Gymnasium, ALE or Gymnasium-Robotics, or a compiled env, with
        none of the user's code. Their copies are known to be independent, and to start from a seed.
        """
        config = self.config
        if config.wrappers or config.initializer or config.is_instance:
            return False
        source = registry.find_env(config.id) if _is_single_env_id(config.id) else config.id
        if not isinstance(source, EnvSpec):
            return hasattr(source, "to_gymnasium")
        arguments = [
            *source.kwargs.values(),
            *config.arguments(evaluation=self.evaluation).values(),
        ]
        return str(source.entry_point).startswith(_STANDARD) and not (
            source.additional_wrappers or any(map(callable, arguments))
        )

    def builds_the_same_as(self, other: "Recipe") -> bool:
        def parts(recipe: Recipe) -> str:
            arguments = recipe.config.arguments(evaluation=recipe.evaluation)
            return repr(recipe.config.replace(kwargs=arguments, eval_kwargs={}))

        return parts(self) == parts(other)

    @property
    def code(self) -> list[Any]:
        """The classes and functions that building calls, and their arguments."""
        config, source = self.config, self.config.id
        source = registry.find_env(source) if _is_single_env_id(source) else source
        if isinstance(source, EnvSpec):
            creator = source.entry_point
            source = load_env_creator(creator) if isinstance(creator, str) else creator
        callables = [config.initializer, *(wrapper for wrapper, _ in config.wrappers)]
        arguments = config.kwargs, config.eval_kwargs, [kwargs for _, kwargs in config.wrappers]
        return [getattr(source, "factories", source), [*map(find_callable, callables)], arguments]

    def initialize(self) -> None:
        if self.config.initializer is not None:
            find_callable(self.config.initializer)()

    def build(self, index: int = 0) -> Env:
        config = self.config
        if isinstance(config.id, ByIndex):
            return Recipe(config.replace(id=config.id.factories[index]), self.evaluation).build()
        family = registry.family_of(config.id)
        if family is registry.ATARI:
            env = self._atari()
            config = config.replace(frame_stack=None, grayscale=False, resize=None)
        else:
            env = _with_complete_resets(self._base())
            env = Score(SeedEveryReset(env) if family is registry.MOTORS else env)
        try:
            env = _with_complete_resets(_apply_wrappers(env, config))
            env = _shape_actions_and_reward(_shape_observations(env, config), config)
            for layer in layers(env) if self.evaluation and not config.is_instance else ():
                if hasattr(layer, "begin_evaluation"):
                    layer.begin_evaluation()
            return MaskInInfo(env) if MaskInInfo.suits(env) else env
        except BaseException:
            if not config.is_instance:
                env.close()
            raise

    def _atari(self) -> Env:
        """Its preprocessing does the stacking, greying and resizing."""
        config = self.config
        kwargs = config.arguments(evaluation=self.evaluation)
        if config.frame_stack:
            kwargs["stack_num"] = config.frame_stack
        if config.resize:
            kwargs["img_height"], kwargs["img_width"] = config.resize
        spec = registry.find_env(config.id)
        assert isinstance(spec, EnvSpec)
        return make_atari(spec, kwargs, config.max_episode_steps, self.evaluation)

    def _base(self) -> Env:
        config, limit = self.config, self.config.max_episode_steps
        source, kwargs = config.id, config.arguments(evaluation=self.evaluation)
        if registry.family_of(source) is registry.RETRO:
            source, kwargs = make_retro(source, kwargs), {}
        elif isinstance(source, str):
            source = registry.find_env(source)
        if isinstance(source, EnvSpec):
            limit = kwargs.pop("max_episode_steps", limit)  # As gymnasium.make takes it.
            return registry.make_registered(source, kwargs, limit)
        if isinstance(source, type) or not hasattr(source, "step"):
            registry.check_arguments(source, kwargs, config.name)
            source = source(**kwargs)
        elif kwargs:
            raise ConfigError("kwargs cannot reach a ready-made env. Give its class or a factory.")
        env = source.to_gymnasium() if hasattr(source, "to_gymnasium") else source
        _require_gymnasium(env, config.name)
        return wrappers.TimeLimit(env, limit) if limit else env


def stacked_frames(env: Env) -> int:
    """How many frames an observation holds, if each step surely shifts them by one. Else 1."""
    for layer in layers(env):
        if type(layer) in (wrappers.FrameStackObservation, AtariFrames):
            return int(layer.get_wrapper_attr("stack_size"))
        if type(layer) not in _LEAVE_FRAMES_ALONE:
            break
    return 1


def _is_single_env_id(source: Any) -> bool:
    return isinstance(source, str) and registry.family_of(source) is not registry.RETRO


def _with_complete_resets(env: Env) -> Env:
    for layer in layers(env):
        complete_reset(layer)
    return env


def _require_gymnasium(env: Any, made_by: str) -> None:
    refuse_several_agents(env, made_by)
    if isinstance(env, gymnasium.vector.VectorEnv):
        raise ConfigError(f"{made_by} gave a vector env. Pass that itself, without a factory.")
    if not isinstance(env, gymnasium.Env):
        advice = OLD_API if hasattr(env, "step") else "Does it return the env?"
        raise ConfigError(f"{made_by} gave a {type(env).__name__}, not a gymnasium.Env. {advice}")
    for space in ("observation_space", "action_space"):
        if not isinstance(getattr(env, space, None), spaces.Space):
            raise ConfigError(f"{made_by} needs an {space} from gymnasium.spaces.")


def _apply_wrappers(env: Env, config: EnvConfig) -> Env:
    for target, kwargs in config.wrappers:
        wrapper = find_callable(target)
        name = getattr(wrapper, "__name__", str(target))
        registry.check_arguments(wrapper, kwargs, name)
        inner, env = env, wrapper(env, **detached(dict(kwargs)))
        _require_gymnasium(env, name)
        if env.unwrapped is not inner.unwrapped:
            raise ConfigError(f"{name} must return a gymnasium.Wrapper of the env it is given.")
    return env


def _shape_observations(env: Env, config: EnvConfig) -> Env:
    space, kept = env.observation_space, config.filter_keys
    loses_mask = config.flatten or (kept is not None and MASK not in kept)
    if loses_mask and isinstance(space, spaces.Dict) and MASK in space.spaces:
        env = ObservedMaskInInfo(env)
    if config.filter_keys is not None:
        _check_filter(env.observation_space, config)
        env = wrappers.FilterObservation(env, config.filter_keys)
    if config.frame_stack or config.time_feature:
        env = with_exact_shapes(env)
    if config.grayscale or config.resize:
        env = transform_images(env, grayscale=config.grayscale, size=config.resize)
    if config.flatten:
        env = wrappers.FlattenObservation(env)
    if config.frame_stack:
        env = wrappers.FrameStackObservation(env, config.frame_stack)
    if config.time_feature:
        limit = time_limit(env)
        if limit is None:
            raise ConfigError(f"time_feature needs max_episode_steps: {config.name} has no limit.")
        env = TimeFeature(env, limit)
    return env


def _check_filter(space: spaces.Space[Any], config: EnvConfig) -> None:
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        raise ConfigError(f"filter_keys needs a Dict or Tuple, but {config.name} observes {space}.")
    if not config.filter_keys:
        raise ConfigError("filter_keys is empty, which would leave nothing to observe.")
    known = list(space.keys() if isinstance(space, spaces.Dict) else range(len(space)))
    for key in config.filter_keys:
        if key not in known:
            raise unknown("observation key", key, known, config.name)


def _shape_actions_and_reward(env: Env, config: EnvConfig) -> Env:
    space = env.action_space
    if config.clip_actions or config.rescale_actions:
        if not isinstance(space, spaces.Box) or (config.rescale_actions and not space.is_bounded()):
            raise ConfigError(
                "clip_actions needs Box actions, and rescale_actions bounded ones, "
                f"but {config.name} has {space}."
            )
        if config.clip_actions:
            # Gymnasium's ClipAction declares infinite bounds, which SAC could not act in.
            env = wrappers.TransformAction(env, lambda a: clip(a, space.low, space.high), space)
        if config.rescale_actions:
            one = np.ones(space.shape, space.dtype)
            env = wrappers.RescaleAction(env, -one, one)
    if (scale := config.reward_scale) != 1:
        env = wrappers.TransformReward(env, lambda reward: scale * float(reward))
    return env
