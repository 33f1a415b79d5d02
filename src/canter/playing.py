"""Watching a policy act, in a window or as a video."""

import contextlib
import functools
import importlib
import inspect
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium

from canter.envs.build import Recipe
from canter.envs.config import EnvConfig
from canter.envs.inspection import Inspector
from canter.envs.registry import needs_extra
from canter.envs.wrappers import Env, StepResult, Wrapper
from canter.errors import ConfigError
from canter.evaluation import Evaluation, evaluate
from canter.policy import Policy
from canter.video import recording


def play(
    policy: Policy,
    env: Any,
    episodes: int = 1,
    *,
    video: str | os.PathLike[str] | None = None,
    seed: int | None = None,
    deterministic: bool = True,
    max_steps: int | None = None,
    options: Any = None,
) -> Evaluation:
    """As `evaluate`, shown in a window, or with `video` written to a .gif or .mp4 file."""
    config = EnvConfig.of(env)
    headless = sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
    if video is None and headless and "SDL_VIDEODRIVER" not in os.environ:
        raise ConfigError("there is no display for a window. Record with --video FILE.gif or .mp4.")
    quiet = {"PYGAME_HIDE_SUPPORT_PROMPT": "1", "SDL_AUDIODRIVER": "dummy"}
    unseen = {"SDL_VIDEODRIVER": "dummy", "MUJOCO_GL": "egl"} if headless else {}
    with contextlib.ExitStack() as closing:
        for name, value in (quiet | unseen).items():
            if name not in os.environ:
                os.environ[name] = value
                closing.callback(os.environ.pop, name)
        with needs_extra("Playing", "video"):
            importlib.import_module("pygame")  # Most of Gymnasium's envs draw with it.
        if video is None:
            config = _drawn(config, ["human", "rgb_array"], _in_a_window)
        else:
            write = closing.enter_context(recording(Path(video).absolute()))
            config = _drawn(config, ["rgb_array"], functools.partial(_Filmed, write=write))
        settings: Any = {"seed": seed, "deterministic": deterministic, "max_steps": max_steps}
        return evaluate(
            policy, config, episodes, n_envs=1, backend="serial", options=options, **settings
        )


def _drawn(config: EnvConfig, modes: list[str], wrapper: Callable[[Env], Env]) -> EnvConfig:
    """In the first of `modes` that the env has, and under the wrapper that shows it.

    The wrapper is innermost, so that every step is shown even if another skips some.
    """
    offered, current = _render_modes(config)
    mode = next((mode for mode in modes if mode == current or mode in offered), None)
    if mode is None:
        raise ConfigError(
            f"{config.name} cannot be drawn. It needs 'rgb_array' in metadata['render_modes'], "
            "a render_mode argument, and a render method."
        )
    changed = {} if mode == current else {"render_mode": mode}
    kwargs = {**config.eval_kwargs, **changed}
    return config.replace(eval_kwargs=kwargs, wrappers=(wrapper, *config.wrappers))


def _render_modes(config: EnvConfig) -> tuple[list[str], str | None]:
    """Those that the env offers, and the one that it is in. Its class may tell without a copy."""
    recipe = Recipe(config, evaluation=True)
    if not config.is_instance and isinstance(cls := recipe.code[0], type):
        offered = getattr(cls, "metadata", {}).get("render_modes")
        if offered and "render_mode" in inspect.signature(cls).parameters:
            return offered, None
    with Inspector(recipe) as inspector:
        return inspector.traits.metadata.get("render_modes") or [], inspector.traits.render_mode


def _in_a_window(env: Env) -> Env:
    return env if env.render_mode == "human" else gymnasium.wrappers.HumanRendering(env)


class _Filmed(Wrapper):
    def __init__(self, env: Env, write: Callable[[Any, float], None]) -> None:
        super().__init__(env)
        self._write = write

    def reset(self, **kwargs: Any) -> Any:
        result = self.env.reset(**kwargs)
        self._film()
        return result

    def step(self, action: Any) -> StepResult:
        result = self.env.step(action)
        self._film()
        return result

    def _film(self) -> None:
        self._write(self.env.render(), self.metadata.get("render_fps") or 30)
