"""Atari games with DeepMind's preprocessing, which ale-py's vector env does in C++."""

from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import TimeLimit, TransformReward

from canter.envs.wrappers import Env, ResetResult, Score, StepResult, Wrapper
from canter.errors import unknown

_OPTIONS = (
    "repeat_action_probability",
    "full_action_space",
    "max_num_frames_per_episode",
    "frameskip",
    "maxpool",
    "noop_max",
    "use_fire_reset",
    "img_height",
    "img_width",
    "grayscale",
    "stack_num",
    "episodic_life",
    "reward_clipping",
)


def make_atari(spec: EnvSpec, kwargs: dict[str, Any], limit: int | None, evaluation: bool) -> Env:
    """For training, a lost life ends the episode and rewards are signs. Scores are whole games."""
    for name in kwargs:
        if name not in _OPTIONS:
            raise unknown("option", name, _OPTIONS, spec.id)
    options = {**spec.kwargs, "frameskip": 4, **kwargs}
    by_life = options.pop("episodic_life", True) and not evaluation
    clipped = options.pop("reward_clipping", True) and not evaluation
    limit = limit or options["max_num_frames_per_episode"] // options["frameskip"]
    env: Env = Score(TimeLimit(AtariGame(**options), limit))
    if by_life:
        env = EpisodicLife(env)
    return TransformReward(env, lambda reward: np.sign(float(reward))) if clipped else env


class AtariGame(Env):
    """ale-py's vector env with one game in it, so that games spread over blocks like any env.

    Its own `episodic_life` stays off, because that restarts the whole game at a lost life.
    """

    def __init__(self, **options: Any) -> None:
        from ale_py.vector_env import AtariVectorEnv

        self._games = AtariVectorEnv(
            num_envs=1, num_threads=1, episodic_life=False, reward_clipping=False, **options
        )
        self.observation_space = self._games.single_observation_space
        self.action_space = self._games.single_action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> ResetResult:
        super().reset(seed=seed)
        frames, info = self._games.reset(seed=int(self.np_random.integers(2**31)))
        return frames[0], {"lives": int(info["lives"][0])}

    def step(self, action: Any) -> StepResult:
        if action not in self.action_space:  # ale-py would wait for ever.
            raise ValueError(f"the action {action!r} is not in {self.action_space}")
        frames, reward, terminated, truncated, info = self._games.step(np.array([action], np.int32))
        lives = {"lives": int(info["lives"][0])}
        return frames[0], float(reward[0]), bool(terminated[0]), bool(truncated[0]), lives

    def close(self) -> None:
        self.__dict__.pop("_games", None)  # Its thread ends with it.


class EpisodicLife(Wrapper):
    """Ends the episode at each lost life. The next one carries on from that same frame."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._lives = 0
        self._carry_on_from: ResetResult | None = None

    def step(self, action: Any) -> StepResult:
        frames, reward, terminated, truncated, info = self.env.step(action)
        lost_life = 0 < info["lives"] < self._lives
        self._lives = info["lives"]
        game_goes_on = lost_life and not (terminated or truncated)
        self._carry_on_from = (frames, info) if game_goes_on else None
        return frames, reward, terminated or lost_life, truncated, info

    def reset(self, *, seed: int | None = None, options: Any = None) -> ResetResult:
        result, self._carry_on_from = self._carry_on_from, None
        if result is None or seed is not None:
            result = self.env.reset(seed=seed, options=options)
        self._lives = result[1]["lives"]
        return result
