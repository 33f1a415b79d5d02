"""SB3's callbacks that evaluate and save."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from canter.sb3.callbacks import BaseCallback, EventCallback
from canter.sb3.evaluation import run_episodes
from canter.sb3.vec_env import as_vec_env
from canter.training.evaluator import History


def _calls_before_multiple(n_calls: int, frequency: float) -> float:
    return math.ceil(frequency - n_calls % frequency) - 1 if frequency > 0 else math.inf


class CheckpointCallback(BaseCallback):
    """Saves the model every `save_freq` vector steps."""

    def __init__(
        self,
        save_freq: int,
        save_path: str,
        name_prefix: str = "rl_model",
        save_replay_buffer: bool = False,
        save_vecnormalize: bool = False,
        verbose: int = 0,
    ) -> None:
        super().__init__(verbose)
        self.save_freq, self.save_path, self.name_prefix = save_freq, save_path, name_prefix
        self._directory = Path.cwd()  # An env may change it.
        self.save_replay_buffer, self.save_vecnormalize = save_replay_buffer, save_vecnormalize

    def _checkpoint_path(self, checkpoint_type: str = "", extension: str = "") -> str:
        name = f"{self.name_prefix}_{checkpoint_type}{self.num_timesteps}_steps.{extension}"
        return str(Path(self._directory, self.save_path, name))

    def _on_step(self) -> bool:
        if self.n_calls % self.save_freq:
            return True
        self.model.save(path := self._checkpoint_path(extension="zip"))
        if self.save_replay_buffer and hasattr(self.model, "buffer_size"):
            self.model.save_replay_buffer(self._checkpoint_path("replay_buffer_", "pkl"))
        if self.save_vecnormalize and (normalizer := self.model.get_vec_normalize_env()):
            normalizer.save(self._checkpoint_path("vecnormalize_", "pkl"))
        if self.verbose > 1:
            print(f"Saved {path}")
        return True

    def _calls_before_due(self) -> float:
        return _calls_before_multiple(self.n_calls, self.save_freq)


class EvalCallback(EventCallback):
    """Evaluates every `eval_freq` vector steps, and keeps the best model."""

    def __init__(
        self,
        eval_env: Any,
        callback_on_new_best: Any = None,
        callback_after_eval: Any = None,
        n_eval_episodes: int = 5,
        eval_freq: int = 10000,
        log_path: str | None = None,
        best_model_save_path: str | None = None,
        deterministic: bool = True,
        render: bool = False,
        verbose: int = 1,
        warn: bool = True,
    ) -> None:
        super().__init__(callback_after_eval, verbose)
        self._directory = Path.cwd()  # An env may change it.
        self.callback_on_new_best = self._adopted(callback_on_new_best)
        self.eval_env, self.n_eval_episodes = as_vec_env(eval_env), n_eval_episodes
        self.eval_freq, self.deterministic, self.render = eval_freq, deterministic, render
        self.log_path = None if log_path is None else str(Path(log_path, "evaluations"))
        self.best_model_save_path = best_model_save_path
        self.best_mean_reward = self.last_mean_reward = -math.inf
        self._history = History()
        self.evaluations_timesteps, self.evaluations_results, self.evaluations_length, _ = (
            self._history.columns.values()
        )

    @property
    def _children(self) -> list[BaseCallback]:
        return [child for child in (self.callback_on_new_best, self.callback) if child]

    def _on_step(self) -> bool:
        if self.eval_freq <= 0 or self.n_calls % self.eval_freq:
            return True
        options = self.n_eval_episodes, self.deterministic, self.render
        result, going = run_episodes(self.model, self.eval_env, *options), True
        self._history.add(self.num_timesteps, result)
        if self.log_path:
            (self._directory / self.log_path).parent.mkdir(parents=True, exist_ok=True)
            self._history.write(self._directory / f"{self.log_path}.npz")
        self.last_mean_reward, best = result.mean, result.mean > self.best_mean_reward
        if self.verbose:
            print(f"Evaluation at {self.num_timesteps:,} steps: {result}{', a new best' * best}")
        self.logger.record("eval/mean_reward", result.mean)
        self.logger.record("eval/mean_ep_length", np.mean(result.lengths))
        if result.success_rate is not None:
            self.logger.record("eval/success_rate", result.success_rate)
        self.logger.record("time/total_timesteps", self.num_timesteps)
        self.logger.dump(self.num_timesteps)
        if best:
            self.best_mean_reward = result.mean
            if self.best_model_save_path is not None:
                self.model.save(Path(self._directory, self.best_model_save_path, "best_model"))
            going = self.callback_on_new_best.on_step() if self.callback_on_new_best else True
        return going and self._on_event()

    def _calls_before_due(self) -> float:
        return _calls_before_multiple(self.n_calls, self.eval_freq)
