"""Console games from stable-retro."""

from typing import Any

from canter.envs.registry import RETRO, check_arguments, needs_extra
from canter.envs.wrappers import Env, ResetResult, StepResult, Wrapper
from canter.errors import ConfigError, unknown
from canter.settings import Count, Fraction, checked


def make_retro(env_id: str, kwargs: dict[str, Any]) -> Env:
    """The game, behind a sticky frame skip set by `frameskip` and `repeat_action_probability`."""
    with needs_extra(env_id, RETRO.extra):
        import stable_retro

    game = env_id.removeprefix("retro/")
    games = stable_retro.data.list_games()
    if game not in games:
        raise unknown("game", game, games, "stable-retro")
    skip = checked("frameskip", kwargs.pop("frameskip", 4), Count)
    sticky = "repeat_action_probability"
    probability = checked(sticky, kwargs.pop(sticky, 0.25), Fraction)
    check_arguments(stable_retro.RetroEnv, kwargs, env_id)
    try:
        env = stable_retro.make(game, **{"render_mode": "rgb_array", **kwargs})
    except FileNotFoundError:
        raise ConfigError(
            f"stable-retro has no ROM of {game}. Add yours with: python -m stable_retro.import DIR"
        ) from None
    return StickyFrameSkip(env, skip, probability)


class StickyFrameSkip(Wrapper):
    """Holds each action for `skip` frames. With `probability`, the first keeps the one before."""

    def __init__(self, env: Env, skip: int, probability: float) -> None:
        super().__init__(env)
        self._skip, self._probability = skip, probability
        self._held: Any = None

    def reset(self, **kwargs: Any) -> ResetResult:
        self._held = None
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> StepResult:
        if self._held is None or self.np_random.random() >= self._probability:
            self._held = action
        total = 0.0
        for _ in range(self._skip):
            observation, reward, terminated, truncated, info = self.env.step(self._held)
            self._held = action
            total += float(reward)
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info
