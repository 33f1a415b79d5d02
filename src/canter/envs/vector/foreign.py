"""Vector envs made elsewhere, converted once to canter's episode convention."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from canter.arrays import Leaves, all_finite, detached
from canter.envs.monitor import SUCCESS, Episode
from canter.envs.vector.interface import Envs, Step
from canter.envs.vector.member import Start, Traits
from canter.errors import ConfigError, EnvError
from canter.signals import interruptible
from canter.spaces import same_but_for_ones


class ForeignEnvs(Envs):
    """A `gymnasium.vector.VectorEnv` in any autoreset mode.

    Where single envs can be reset, an ending is followed by a reset at once. Elsewhere, in
    next-step mode, the step after an ending is marked as not valid, and nothing learns from it.
    """

    backend, can_rest = "external", False

    def __init__(self, envs: VectorEnv[Any, Any, Any], monitor_keys: Sequence[str]) -> None:
        self.envs = envs
        self.first_seed: int | None = None
        self._ready_made = envs.unwrapped
        self._episode_keys = (SUCCESS, *monitor_keys)
        self.metadata, self.render_mode = dict(envs.metadata), envs.render_mode
        self._set_spaces(envs.num_envs, envs.single_observation_space, envs.single_action_space)
        self.traits = Traits(self.single_observation_space, self.single_action_space)
        self.traits = self.traits._replace(metadata=self.metadata, render_mode=self.render_mode)
        # The attribute comes first: some vector envs share one metadata dict between instances.
        mode = getattr(envs.unwrapped, "autoreset_mode", None) or envs.metadata.get(
            "autoreset_mode"
        )
        mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        can_reset_one = isinstance(envs, SyncVectorEnv | AsyncVectorEnv)
        self.idles = mode is AutoresetMode.NEXT_STEP and not can_reset_one
        self._needs_resets = mode is not AutoresetMode.SAME_STEP and not self.idles
        self._scores, self._lengths = np.zeros(self.num_envs), np.zeros(self.num_envs, int)
        self._ended = np.zeros(self.num_envs, bool)
        self._steps = 0

    @interruptible
    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        seed, self.first_seed = self.first_seed if seed is None else seed, None
        chosen = (options or {}).get("reset_mask", slice(None))
        self._scores[chosen] = self._lengths[chosen] = self._ended[chosen] = 0
        self._count_reset()
        observation, info = self.envs.reset(seed=seed, options=detached(options))
        return self.observation_layout.join(self._leaves(observation)), detached(info)

    def _begin(self, starts: Sequence[Start]) -> tuple[Leaves, dict[str, Any]]:
        """Not every vector env takes a list of seeds, so the first stands for all."""
        if any(start.options is not starts[0].options for start in starts):
            raise ConfigError(
                "a vector env made elsewhere resets all its envs with the same options. For "
                "options of each episode's own, give an id, a class or a factory."
            )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "EnvPool seeds are fixed")
            observation, info = self.reset(seed=starts[0].seed, options=starts[0].options)
        return self.observation_layout.split(observation), info

    def advance_with_infos(self, actions: Leaves) -> tuple[Step, dict[str, Any]]:
        layout = self.action_layout
        typed = [leaf.astype(dtype) for leaf, dtype in zip(actions, layout.dtypes, strict=True)]
        return self._step(layout.join(typed))

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        step, info = self._step(actions)
        join, ended = self.observation_layout.join, step.terminated | step.truncated
        info = detached(info)
        if ended.any():
            info["final_obs"] = np.empty(self.num_envs, object)
            for env in np.flatnonzero(ended):
                info["final_obs"][env] = join([leaf[env] for leaf in step.successor])
            info["_final_obs"] = ended
        return join(step.observation), step.reward, step.terminated, step.truncated, info

    @interruptible
    def _step(self, actions: Any) -> tuple[Step, dict[str, Any]]:
        self._steps += 1
        observation, reward, terminated, truncated, info = self.envs.step(actions)
        successor = observation = self._leaves(observation)
        reward = np.array(reward, float).reshape(self.num_envs)
        terminated, truncated = np.array([terminated, truncated], bool).reshape(2, self.num_envs)
        valid = ~self._ended if self.idles else None
        self._ended = ended = terminated | truncated
        self._scores += reward if valid is None else reward * valid
        self._lengths += 1 if valid is None else valid
        episodes = []
        if ended.any():
            if self._needs_resets:
                final_info = _only(detached(info), ended)
                fresh, reset_info = self.envs.reset(options={"reset_mask": ended.copy()})
                observation = self._leaves(fresh)
                info = _overlaid(_only(info, ~ended), reset_info)
                info |= {"final_info": final_info, "_final_info": ended.copy()}
            elif not self.idles:
                successor = self._with_final(observation, info, ended)
            episodes = self._finish(ended, info.get("final_info", info))
        self._check_finite("reward", [reward])
        self._check_finite("observation", [*observation, *successor])
        return Step(observation, successor, reward, terminated, truncated, episodes, valid), info

    def _with_final(self, observation: Leaves, info: dict[str, Any], ended: np.ndarray) -> Leaves:
        if "final_obs" not in info:
            raise EnvError("the vector env is in same-step mode, but gave no info['final_obs'].")
        successor = tuple(leaf.copy() for leaf in observation)
        for env in np.flatnonzero(ended):
            final = self.observation_layout.split(info["final_obs"][env])
            for leaf, value in zip(successor, final, strict=True):
                leaf[env] = np.reshape(value, leaf.shape[1:])
        self._check_discrete(successor)
        return successor

    def _finish(self, ended: np.ndarray, info: dict[str, Any]) -> list[Episode]:
        keys = [key for key in self._episode_keys if key in info]
        episodes = []
        for env in np.flatnonzero(ended).tolist():
            kept = {key: info[key][env] for key in keys if info.get(f"_{key}", ended)[env]}
            episodes.append(Episode(env, float(self._scores[env]), int(self._lengths[env]), kept))
        self._scores[ended] = self._lengths[ended] = 0
        if self.monitor:
            self.monitor.record(episodes)
        return episodes

    def _leaves(self, observation: Any) -> Leaves:
        layout = self.observation_layout
        leaves = tuple(map(np.array, layout.split(observation), layout.dtypes))
        shapes = [(self.num_envs, *shape) for shape in layout.shapes]
        for leaf, shape in zip(leaves, shapes, strict=True):
            if not same_but_for_ones(leaf.shape, shape):
                raise EnvError(
                    f"the vector env gave observations of shape {leaf.shape} at step "
                    f"{self._steps}; its spaces say {shape}."
                )
        leaves = tuple(map(np.reshape, leaves, shapes))
        self._check_discrete(leaves)
        return leaves

    def _check_discrete(self, leaves: Leaves) -> None:
        layout = self.observation_layout
        for leaf in layout.ranges:
            if outlier := layout.describe_outlier(leaf, leaves[leaf], "observation"):
                raise EnvError(f"the vector env failed at step {self._steps}: {outlier}")

    def _check_finite(self, what: str, arrays: Sequence[np.ndarray]) -> None:
        for array in arrays:
            if array.dtype.kind == "f" and not all_finite(array):
                env = np.argwhere(~np.isfinite(array))[0, 0]
                raise EnvError(
                    f"env {env} failed at step {self._steps}: the {what} holds NaN or infinity."
                )

    def scores_so_far(self) -> Sequence[float]:
        return self._scores.tolist()

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        return self._method("call")(name, *args, **kwargs)

    def get_attr(self, name: str) -> Any:
        return self._method("get_attr")(name)

    def set_attr(self, name: str, values: Any) -> None:
        self._method("set_attr")(name, values)

    def render(self) -> Any:
        return self.envs.render()

    def _method(self, name: str) -> Any:
        if not hasattr(self.envs.unwrapped, name):
            raise ConfigError(f"{type(self.envs.unwrapped).__name__} has no {name} method.")
        return getattr(self.envs.unwrapped, name)

    def close_extras(self, **kwargs: Any) -> None:
        super().close_extras()
        self.envs.close()


def _only(info: dict[str, Any], envs: np.ndarray) -> dict[str, Any]:
    """Batched infos, with the masks narrowed to `envs` and keys that none of them gave left out."""
    kept = {}
    for key, value in info.items():
        if f"_{key}" in info and (mask := info[f"_{key}"] & envs).any():
            kept[key] = _only(value, envs) if isinstance(value, dict) else value
            kept[f"_{key}"] = mask
    return kept


def _overlaid(info: dict[str, Any], other: dict[str, Any]) -> dict[str, Any]:
    """The batched infos of two separate sets of envs, as one."""
    both = {**info, **other}
    for key in info:
        if f"_{key}" in info and f"_{key}" in other:
            mask = other[f"_{key}"]
            if isinstance(info[key], dict):
                both[key] = _overlaid(info[key], other[key])
            else:
                both[key] = np.where(mask, other[key].T, info[key].T).T
            both[f"_{key}"] = info[f"_{key}"] | mask
    return both
