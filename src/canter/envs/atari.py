"""Atari games with DeepMind's preprocessing (Mnih et al., 2015).

The frames are those of ale-py's vector env, against which they are tested. They are made here,
straight from its emulator, since that takes a fifth less time and lets games run in blocks, with
wrappers, like any other env.
"""

import dataclasses
import math
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box
from gymnasium.wrappers import TimeLimit, TransformReward

from canter.envs.wrappers import Env, ResetResult, Score, StepResult, Wrapper
from canter.errors import unknown
from canter.settings import Count, Natural, Settings

_EMULATOR_OPTIONS = (
    "repeat_action_probability",
    "full_action_space",
    "mode",
    "difficulty",
    "render_mode",
)


@dataclasses.dataclass(frozen=True)
class Preprocessing(Settings):
    """The names and defaults are those of ale-py's vector env, but for `episodic_life`."""

    frameskip: Count = 4
    maxpool: bool = True
    noop_max: Natural = 30
    use_fire_reset: bool = True
    img_height: Count = 84
    img_width: Count = 84
    grayscale: bool = True
    stack_num: Count = 4
    max_num_frames_per_episode: Count = 108_000
    episodic_life: bool = True
    reward_clipping: bool = True


def make_atari(spec: EnvSpec, kwargs: dict[str, Any], limit: int | None, evaluation: bool) -> Env:
    """For training, a lost life ends the episode and rewards are signs. Scores are whole games."""
    from ale_py import AtariEnv

    for name in kwargs:
        if name not in (known := [*_EMULATOR_OPTIONS, *Preprocessing.names()]):
            raise unknown("option", name, known, spec.id)
    emulator = {name: kwargs.pop(name) for name in _EMULATOR_OPTIONS if name in kwargs}
    emulator |= {"obs_type": "ram", "frameskip": 1, "max_num_frames_per_episode": None}
    options = Preprocessing(**kwargs)
    game = AtariEnv(**spec.kwargs | emulator)
    game.spec = spec
    limit = limit or max(1, options.max_num_frames_per_episode // options.frameskip)
    frames = AtariFrames(game, options)
    env: Env = Score(TimeLimit(frames, limit))
    if options.episodic_life:
        env = EpisodicLife(env, frames, ends_episodes=not evaluation)
    if options.reward_clipping and not evaluation:
        env = TransformReward(env, lambda reward: (float(reward) > 0) - (float(reward) < 0))
    return env


class AtariFrames(Wrapper):
    """Skips frames, pools the last two, shrinks them and stacks them. A game starts after up to
    `noop_max` idle frames, with zeros in place of the frames before it.
    """

    def __init__(self, env: Any, options: Preprocessing) -> None:
        super().__init__(env)
        ale = self._ale = env.ale
        self._options, self._actions = options, dict(enumerate(env._action_set))
        self._fire = next((action for action in env._action_set if action.name == "FIRE"), None)
        self._grab = ale.getScreenGrayscale if options.grayscale else ale.getScreenRGB
        (height, width), colours = ale.getScreenDims(), () if options.grayscale else (3,)
        self._screens = [np.zeros((height, width, *colours), np.uint8) for _ in range(2)]
        self._rows = _averages(height, options.img_height)
        self._columns = _averages(width, options.img_width).T.copy()
        shape = options.stack_num, options.img_height, options.img_width, *colours
        self.stack_size, self._frames = options.stack_num, np.zeros(shape, np.uint8)
        self.observation_space = Box(0, 255, shape, np.uint8)
        self.metadata = {**env.metadata, "render_fps": 60 / options.frameskip}

    def reset(self, *, seed: int | None = None, options: Any = None) -> ResetResult:
        self.env.reset(seed=seed, options=options)
        ale, idle = self._ale, int(self.np_random.integers(self._options.noop_max + 1))
        if self._options.use_fire_reset and self._fire is not None:
            ale.act(self._fire)
            idle -= 1
        for _ in range(idle):
            ale.act(0)
            if ale.game_over():
                ale.reset_game()
        self._frames = np.zeros_like(self._frames)
        self._grab(self._screens[0])
        return self._push(self._screens[0]), {"lives": ale.lives()}

    def step(self, action: Any) -> StepResult:
        if int(action) not in self._actions:
            raise ValueError(f"the action {action} is not in {self.action_space}")
        ale, action, (screen, before) = self._ale, self._actions[int(action)], self._screens
        reward, pooled = 0.0, False
        for frames_left in reversed(range(self._options.frameskip)):
            reward += ale.act(action)
            if over := ale.game_over():
                break
            if frames_left == 1 and (pooled := self._options.maxpool):
                self._grab(before)
        self._grab(screen)
        if pooled:
            np.maximum(screen, before, out=screen)
        return self._push(screen), reward, over, False, {"lives": ale.lives()}

    @property
    def after_a_lost_life(self) -> list[int]:
        """The actions of SB3 and Baselines: a no-op, and FIRE and the next if the game has FIRE."""
        fires = self._options.use_fire_reset and self._fire == self._actions.get(1)
        return [0, 1, 2] if fires and len(self._actions) > 2 else [0]

    def newest_frame_alone(self) -> np.ndarray:
        """Start a new stack, with zeros in place of the frames before."""
        newest, self._frames = self._frames[-1], np.zeros_like(self._frames)
        self._frames[-1] = newest
        return self._frames

    def get_lasting_state(self) -> np.ndarray:
        """The emulator has generators of its own, such as for sticky actions."""
        return np.frombuffer(self._ale.cloneState(include_rng=True).serialize(), np.uint8)

    def set_lasting_state(self, state: np.ndarray) -> None:
        from ale_py import ALEState

        self._ale.restoreState(ALEState(state.tobytes()))

    def _push(self, screen: np.ndarray) -> np.ndarray:
        """Shrink the screen by area, as two small matrix products, and put it on a new stack."""
        planes = (screen if screen.ndim == 2 else screen.transpose(2, 0, 1)).astype(np.float32, "C")
        rows = self._rows @ planes.reshape(-1, self._rows.shape[1], screen.shape[1])
        small = rows.reshape(-1, len(self._columns)).dot(self._columns)
        small += 0.5
        frames = np.empty_like(self._frames)
        frames[:-1] = self._frames[1:]
        small = small.reshape(*screen.shape[2:], *frames.shape[1:3])
        frames[-1] = small if screen.ndim == 2 else small.transpose(1, 2, 0)
        self._frames = frames
        return frames


def _averages(before: int, after: int) -> np.ndarray:
    """The matrix that takes the shortest repeating run of `before` pixels to its new pixels."""
    repeats = math.gcd(before, after)
    old, new = before // repeats, after // repeats
    return np.eye(old, dtype=np.float32).repeat(new, axis=0).reshape(new, old, old).mean(axis=1)


class EpisodicLife(Wrapper):
    """Starts each life as an episode, since many games wait for FIRE then.

    In training a lost life ends the episode, and the reset that follows goes on with the game.
    """

    def __init__(self, env: Env, frames: AtariFrames, *, ends_episodes: bool) -> None:
        super().__init__(env)
        self._frames, self._ends_episodes = frames, ends_episodes
        self._lives, self._goes_on = 0, False

    def step(self, action: Any) -> StepResult:
        frames, reward, terminated, truncated, info = self.env.step(action)
        lost_life = 0 < info["lives"] < self._lives
        self._lives, self._goes_on = info["lives"], lost_life and not (terminated or truncated)
        if self._ends_episodes:
            return frames, reward, terminated or lost_life, truncated, info
        if self._goes_on:
            frames, more, terminated, truncated, info = self._start_life()
            reward = float(reward) + float(more)
        return frames, reward, terminated, truncated, info

    def reset(self, *, seed: int | None = None, options: Any = None) -> ResetResult:
        if self._goes_on and seed is None:
            frames, _, terminated, truncated, info = self._start_life()
            if not (terminated or truncated):
                return frames, info
        frames, info = self.env.reset(seed=seed, options=options)
        self._lives, self._goes_on = info["lives"], False
        return frames, info

    def _start_life(self) -> StepResult:
        total = 0.0
        for action in self._frames.after_a_lost_life:
            _, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            if terminated or truncated:
                break
        self._lives, self._goes_on = info["lives"], False
        return self._frames.newest_frame_alone(), total, terminated, truncated, info
