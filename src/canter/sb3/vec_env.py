"""SB3's vector env interface, on canter's vector envs."""

import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np

from canter.envs.build import Recipe
from canter.envs.config import ByIndex, EnvConfig
from canter.envs.monitor import Episode
from canter.envs.vector.blocks import BlockEnvs, Crew
from canter.envs.vector.infos import by_env, of_step
from canter.envs.vector.interface import Envs, Step, checked_actions
from canter.envs.vector.member import Start
from canter.envs.vector.placement import AUTO
from canter.errors import ConfigError
from canter.sb3.monitor import FilePerEnv, open_file
from canter.sb3.window import Window, tiled
from canter.seeds import fresh_seed
from canter.tables import rounded_score

if TYPE_CHECKING:
    from canter.sb3.vec_wrappers import VecNormalize

Indices = int | Iterable[int] | None


class VecEnv:
    """Steps give (observations, rewards, dones, infos), with one info dict for each env."""

    normalizer: "VecNormalize | None" = None

    def __init__(self, blocks: Envs, vector: Envs | None = None) -> None:
        assert isinstance(blocks, BlockEnvs)
        self.blocks, self.vector = blocks, vector or blocks
        """The envs, and what is made of them. An agent trains on `vector`."""
        drawable = "rgb_array" in (blocks.metadata.get("render_modes") or ())
        self.num_envs = blocks.num_envs
        self.render_mode = blocks.render_mode or ("rgb_array" if drawable else None)
        self.observation_space = self.vector.single_observation_space
        self.action_space, self.metadata = self.vector.single_action_space, blocks.metadata
        self.reset_infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        self.rng = np.random.default_rng()
        """Of the seeds of evaluations."""
        self._seeds: Sequence[int | None] = [None] * self.num_envs
        self._options: Any = None
        self._start, self._window = time.time(), Window()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """SB3 trains only on an instance of its own class, and importing that would load torch."""
        theirs = sys.modules.get("stable_baselines3.common.vec_env.base_vec_env")
        return getattr(theirs, "VecEnv", type(self)) if self.normalizer is None else type(self)

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        """For the next `reset`."""
        first = fresh_seed() if seed is None else int(seed)
        self._seeds, self.rng = (
            list(range(first, first + self.num_envs)),
            np.random.default_rng(first),
        )
        return self._seeds

    def set_options(self, options: Any = None) -> None:
        """For the next `reset`."""
        if isinstance(options, list):
            if any(each != options[0] for each in options):
                raise ConfigError(
                    "set_options takes one dict for all envs. Use env_method for each."
                )
            options = options[0]
        self._options = options

    def starts(self, count: int) -> list[Start]:
        """Of that many episodes. Each env's first uses up what `seed` and `set_options` gave."""
        first = [Start(seed, self._options) for seed in self._seeds]
        self._seeds, self._options = [None] * self.num_envs, None
        return [*first, *[Start()] * count][:count]

    def reset(self) -> Any:
        observation, infos = self.vector.reset(seed=self._seeds, options=self._options)  # type: ignore[arg-type]
        self._seeds, self._options = [None] * self.num_envs, None
        self.reset_infos = by_env(infos, self.num_envs)
        return observation

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        vector, n_envs = self.vector, self.num_envs
        leaves = checked_actions(vector.action_layout, vector.action_layout.split(actions), n_envs)
        return self.outcome(*vector.advance_with_infos(leaves))

    def outcome(
        self, step: Step, batched: dict[str, Any]
    ) -> tuple[Any, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        """A step of `vector` as `step` returns it."""
        dones, join = step.terminated | step.truncated, self.vector.observation_layout.join
        infos = of_step(batched, dones)
        self.describe(infos, join(step.successor), step.terminated, step.truncated, step.episodes)
        if "final_info" in batched:
            for env, info in enumerate(by_env(batched, self.num_envs)):
                self.reset_infos[env] = info if dones[env] else self.reset_infos[env]
        return join(step.observation), step.reward.astype(np.float32), dones, infos

    def describe(
        self,
        infos: list[dict[str, Any]],
        successor: Any,
        terminated: np.ndarray,
        truncated: np.ndarray,
        episodes: Iterable[Episode],
    ) -> None:
        """Add to a step's infos what SB3's vector envs and monitors do."""
        layout = self.vector.observation_layout
        flags = zip(infos, terminated.tolist(), truncated.tolist(), strict=True)
        for env, (info, ended, cut_short) in enumerate(flags):
            info["TimeLimit.truncated"] = cut_short and not ended
            if ended or cut_short:
                last = [leaf[env].copy() for leaf in layout.split(successor)]
                info["terminal_observation"] = layout.join(last)
        for episode in episodes:
            if not isinstance(infos[episode.env].get("episode"), dict):  # Unless a monitor did.
                infos[episode.env]["episode"] = self.summary(episode)

    def summary(self, episode: Episode) -> dict[str, Any]:
        seconds = round(time.time() - self._start, 6)
        return {
            **episode.info,
            "r": rounded_score(episode.score),
            "l": episode.length,
            "t": seconds,
        }

    def record_in(
        self, folder: Any, keys: Sequence[str], first: int = 0, override_existing: bool = True
    ) -> None:
        """Write a monitor file for each env."""
        paths = [Path(folder, f"{first + n}.monitor.csv") for n in range(self.num_envs)]
        files = [open_file(path, self.blocks.env_name, keys, override_existing) for path in paths]
        self.blocks.monitor = FilePerEnv(files)  # type: ignore[assignment]

    def step_async(self, actions: Any) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[Any, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        return self.step(self._actions)

    def get_attr(self, attr_name: str, indices: Indices = None) -> list[Any]:
        values = self.blocks.get_from(self._get_indices(indices), attr_name)
        return [self.render_mode] * len(values) if attr_name == "render_mode" else values

    def has_attr(self, attr_name: str) -> bool:
        return all(self.env_method("has_wrapper_attr", attr_name))

    def set_attr(self, attr_name: str, value: Any, indices: Indices = None) -> None:
        self.blocks.set_on(dict.fromkeys(self._get_indices(indices), value), attr_name)

    def env_method(
        self, method_name: str, *args: Any, indices: Indices = None, **kwargs: Any
    ) -> list[Any]:
        return self.blocks.get_from(self._get_indices(indices), method_name, (args, kwargs))

    def env_is_wrapped(self, wrapper_class: type, indices: Indices = None) -> list[bool]:
        """By the name of the class. Every env counts as having a `Monitor`."""
        names = self.blocks.layer_names()
        return [
            wrapper_class.__name__ in ("Monitor", *names[n]) for n in self._get_indices(indices)
        ]

    def _get_indices(self, indices: Any) -> list[int]:
        every = range(self.num_envs)
        chosen = every if indices is None else indices
        return [every[n] for n in (chosen if isinstance(chosen, Iterable) else [chosen])]

    @property
    def envs(self) -> list[Any]:
        if len(local := self.blocks.local_envs) < self.num_envs:
            raise AttributeError(
                "some of these envs are in other processes. Reach them with get_attr, set_attr and "
                "env_method, or give make_vec_env vec_env_cls=DummyVecEnv."
            )
        return local

    @property
    def unwrapped(self) -> "VecEnv":
        return self

    def get_images(self) -> list[Any]:
        """Envs are told that they are drawn only now. It halves the speed of some."""
        if self.blocks.render_mode != self.render_mode:
            self.set_attr("render_mode", self.render_mode)
        return self.env_method("render")

    def render(self, mode: str | None = None) -> np.ndarray | None:
        """All the envs as one picture. With `mode="human"`, it is shown in a window."""
        if self.render_mode != "rgb_array":
            self.env_method("render")
            return None
        picture = tiled(self.get_images())
        if mode != "human":
            return picture
        self._window.show(picture)
        return None

    def close(self) -> None:
        self._window.close()
        self.blocks.close()


class DummyVecEnv(VecEnv):
    """One env from each function, all in this process."""

    def __init__(self, env_fns: Sequence[Callable[[], Any]]) -> None:
        factories = _checked_factories(env_fns)
        self._alone = factories[0]() if len(factories) == 1 else None
        """Given as it is, so that resets by anything else that holds it are noticed."""
        source = ByIndex(factories) if self._alone is None else self._alone
        super().__init__(open_as_sb3(Recipe(EnvConfig(source)), len(factories), apart=False))

    def close(self) -> None:
        if self._alone is not None and not self.blocks.closed:
            self._alone.close()
        super().close()


class SubprocVecEnv(VecEnv):
    """One env from each function, each in a new process of its own."""

    def __init__(
        self, env_fns: Sequence[Callable[[], Any]], start_method: str | None = None
    ) -> None:
        factories = _checked_factories(env_fns)
        recipe = Recipe(EnvConfig(ByIndex(factories)))
        super().__init__(open_as_sb3(recipe, len(factories), apart=True))


def open_as_sb3(recipe: Recipe, n_envs: int, *, apart: bool) -> BlockEnvs:
    """Each env in a process of its own, or all in this one. No other copy is built."""
    crew = AUTO.one_each(n_envs, evaluation=False) if apart else Crew()
    return BlockEnvs(recipe, n_envs, crew)


def _checked_factories(env_fns: Any) -> tuple[Callable[[], Any], ...]:
    factories = tuple(env_fns) if isinstance(env_fns, Iterable) else ()
    if not (factories and all(map(callable, factories))):
        raise ConfigError(f"env_fns is a list of functions that each make an env, not {env_fns!r}.")
    return factories


def as_vec_env(env: Any) -> VecEnv:
    if issubclass(type(env), VecEnv):
        return env
    if not isinstance(env, gymnasium.Env):
        raise ConfigError(
            f"canter.sb3 takes a gymnasium.Env or one of its own vector envs, not {env!r}. "
            "Import make_vec_env, DummyVecEnv and the Vec wrappers from canter.sb3. Write a "
            "wrapper of your own as a gymnasium.Wrapper of each env."
        )
    wrapped = DummyVecEnv([lambda: env])
    wrapped.rng = np.random.default_rng(env.np_random.integers(2**31))
    return wrapped
