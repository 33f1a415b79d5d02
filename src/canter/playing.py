"""Watching a policy act, in a window or as a video."""

import contextlib
import functools
import importlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium

from canter.envs.build import Recipe
from canter.envs.config import EnvConfig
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
            config = _in_a_window(config)
        else:
            write = closing.enter_context(recording(Path(video)))
            config = _wrapped(
                _drawing(config, "rgb_array"), functools.partial(_Filmed, write=write)
            )
        options: Any = {"seed": seed, "deterministic": deterministic, "max_steps": max_steps}
        return evaluate(policy, config, episodes, n_envs=1, backend="serial", **options)


def _drawing(config: EnvConfig, mode: str) -> EnvConfig:
    """With that render mode, unless the env takes none and is already in it."""
    env = Recipe(config, evaluation=True).build()
    current, modes = env.render_mode, env.metadata.get("render_modes") or []
    if not config.is_instance:
        env.close()
    if current != mode and mode not in modes:
        raise ConfigError(
            f"{config.name} cannot be drawn. It needs {mode!r} in metadata['render_modes'], "
            "a render_mode argument, and a render method."
        )
    changed = {**config.eval_kwargs, "render_mode": mode}
    return config if current == mode else config.replace(eval_kwargs=changed)


def _in_a_window(config: EnvConfig) -> EnvConfig:
    try:
        return _drawing(config, "human")
    except ConfigError:
        return _wrapped(_drawing(config, "rgb_array"), gymnasium.wrappers.HumanRendering)


def _wrapped(config: EnvConfig, wrapper: Callable[[Env], Env]) -> EnvConfig:
    """Innermost, so that every step is shown even if a wrapper skips some."""
    return config.replace(wrappers=(wrapper, *config.wrappers))


class _Filmed(Wrapper):
    """An episode's first frame waits for its first step, since the last episode is reset too."""

    def __init__(self, env: Env, write: Callable[[Any, float], None]) -> None:
        super().__init__(env)
        self._write, self._fresh = write, True

    def reset(self, **kwargs: Any) -> Any:
        self._fresh = True
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> StepResult:
        if self._fresh:
            self._film()
        result, self._fresh = self.env.step(action), False
        self._film()
        return result

    def _film(self) -> None:
        self._write(self.env.render(), self.metadata.get("render_fps") or 30)
