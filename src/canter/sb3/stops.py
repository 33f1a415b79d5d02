"""SB3's callbacks that end the training."""

import math

from canter.errors import ConfigError
from canter.sb3.callbacks import BaseCallback


class _Stop(BaseCallback):
    def _go_on(self, going: bool, reason: str) -> bool:
        if self.verbose and not going:
            print(f"Stopping at {self.num_timesteps:,} steps: {reason}.")
        return going

    def _best(self) -> float:
        if not hasattr(self.parent, "best_mean_reward"):
            raise ConfigError(f"{type(self).__name__} must be the child of an EvalCallback.")
        return self.parent.best_mean_reward

    def _calls_before_due(self) -> float:
        return 0


class StopTrainingOnRewardThreshold(_Stop):
    def __init__(self, reward_threshold: float, verbose: int = 0) -> None:
        super().__init__(verbose)
        self.reward_threshold = reward_threshold

    def _on_step(self) -> bool:
        best = self._best()
        return self._go_on(best < self.reward_threshold, f"the mean reward is {best:.2f}")


class StopTrainingOnNoModelImprovement(_Stop):
    """Stops at more than `max_no_improvement_evals` in a row, after the first `min_evals`."""

    def __init__(self, max_no_improvement_evals: int, min_evals: int = 0, verbose: int = 0) -> None:
        super().__init__(verbose)
        self.max_no_improvement_evals, self.min_evals = max_no_improvement_evals, min_evals
        self.last_best_mean_reward, self.no_improvement_evals = -math.inf, 0

    def _on_step(self) -> bool:
        before, self.last_best_mean_reward = self.last_best_mean_reward, self._best()
        stalled = self.n_calls > self.min_evals and self.last_best_mean_reward <= before
        count = self.no_improvement_evals = (self.no_improvement_evals + 1) * stalled
        return self._go_on(
            count <= self.max_no_improvement_evals, f"no new best in {count} evaluations"
        )


class StopTrainingOnMaxEpisodes(_Stop):
    """Stops when the envs have ended `max_episodes` each, on average."""

    def __init__(self, max_episodes: int, verbose: int = 0) -> None:
        super().__init__(verbose)
        self.max_episodes, self.n_episodes = max_episodes, 0

    def _on_step(self) -> bool:
        self.n_episodes += sum(self.locals["dones"].tolist())
        going = self.n_episodes < self.max_episodes * self.model.n_envs
        return self._go_on(going, f"{self.n_episodes:,} episodes have ended")
