"""The one pipeline from an `EnvConfig` to an env, for training and evaluation alike."""

import dataclasses
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers
from gymnasium.envs.registration import EnvSpec

from canter.arrays import clip, detached
from canter.envs import registry
from canter.envs.atari import AtariFrames, EpisodicLife, make_atari
from canter.envs.config import ByIndex, EnvConfig
from canter.envs.retro import make_retro
from canter.envs.wrappers import (
    OLD_API,
    Env,
    MaskInInfo,
    Score,
    SeedEveryReset,
    TimeFeature,
    layers,
    time_limit,
    transform_images,
)
from canter.errors import ConfigError, unknown
from canter.importing import find_callable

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
            env = self._base()
            env = Score(SeedEveryReset(env) if family is registry.MOTORS else env)
        try:
            env = _apply_wrappers(env, config)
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


def _require_gymnasium(env: Any, made_by: str) -> None:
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
    if config.filter_keys is not None:
        _check_filter(env.observation_space, config)
        env = wrappers.FilterObservation(env, config.filter_keys)
    if config.grayscale or config.resize:
        env = transform_images(env, grayscale=config.grayscale, size=config.resize)
    if config.flatten:
        env = wrappers.FlattenObservation(env)
    if config.frame_stack:
        # The stack keeps what it is given, and an env may write the next frame over it.
        env = wrappers.TransformObservation(env, detached, env.observation_space)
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
