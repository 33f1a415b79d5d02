"""One call of a model's `learn`, as a canter callback that serves SB3's callbacks and logger."""

import math
import statistics
import time
from typing import Any

import numpy as np

from canter.envs.monitor import SUCCESS, Episode
from canter.sb3.callbacks import BaseCallback
from canter.training.callbacks import Callback
from canter.training.logs import row_of
from canter.training.reports import Report, StepReport, crossed


class Locals(dict[str, Any]):
    def __missing__(self, key: str) -> Any:
        raise KeyError(
            f"locals has no {key!r} in canter, only {', '.join(self)}. For values and "
            "log-probabilities, use model.agent.value and model.policy.distribution."
        )


class Bridge(Callback):
    def __init__(self, model: Any, callback: BaseCallback, variables: dict[str, Any]) -> None:
        self._model, self._callback, self._locals = model, callback, Locals(variables)
        self._interval, self._on_policy = (
            variables["log_interval"],
            not hasattr(model, "buffer_size"),
        )
        self._cycle = model.n_envs * model.agent.algorithm.rollout_length
        self._logging = bool(self._interval and (model.verbose or model.tensorboard_log))
        self._rollouts = callback._watches_rollouts()
        if self._rollouts or (self._logging and self._on_policy):
            self.frequency = self._cycle * (1 if self._rollouts else self._interval)
        self._counted: set[int] = set()
        """The episodes of the next report that have been seen at their step."""
        self._stopped = False

    def on_start(self) -> None:
        self._called_at = self._reported_at = self._began_at = self.agent.steps
        self._start, self._episodes = time.perf_counter(), 0
        self._callback.init_callback(self._model)
        self._callback.on_training_start(self._locals, {})
        self._callback.on_rollout_start()
        self._look_ahead()

    def _look_ahead(self) -> None:
        idle = min(self._callback._idle_calls(), 2**40)
        self.next_step = self._called_at + (int(idle) + 1) * self.agent.n_envs

    def _catch_up(self, steps: int) -> None:
        if steps > self._called_at:
            self._callback._count_idle((steps - self._called_at) // self.agent.n_envs)
            self._called_at = steps

    def on_step(self, step: StepReport) -> bool:
        if step.steps < self.next_step:
            return True
        n_envs, callback = self.agent.n_envs, self._callback
        self._catch_up(step.steps - n_envs)
        self._called_at, infos = step.steps, step.infos
        ends = step.terminated, step.truncated
        self._model.env.describe(infos, step.next_observations, *ends, step.episodes)
        self._model._last_obs = step.observations
        callback.update_locals(
            {
                "new_obs": step.new_observations,
                "actions": step.actions,
                "clipped_actions": step.actions,
                "rewards": step.rewards.astype(np.float32),
                "dones": step.terminated | step.truncated,
                "infos": infos,
                "n_steps": (step.steps - n_envs) % self._cycle // n_envs,
            }
        )
        self._stopped = not callback.on_step()
        for episode in step.episodes:
            self._note(episode)
            self._counted.add(id(episode))
        if step.steps % self._cycle == 0 and not self._stopped:
            callback.on_rollout_end()
        self._look_ahead()
        return not self._stopped

    def _note(self, episode: Episode) -> None:
        self._model.ep_info_buffer.append(self._model.env.summary(episode))
        if (success := episode.info.get(SUCCESS)) is not None:
            self._model.ep_success_buffer.append(success)

    def on_report(self, report: Report) -> None:
        for episode in report.episodes:
            if id(episode) not in self._counted:
                self._note(episode)
        self._counted.clear()
        self._catch_up(report.steps)
        self._model.exploration_rate = report.metrics.get("exploration_rate", 0.0)
        for key, value in row_of(report).items():
            if key.startswith("train/") and value is not None and math.isfinite(value):
                self._model.logger.record(key, value)
        before = self._reported_at, self._episodes
        self._reported_at, self._episodes = report.steps, self._episodes + len(report.episodes)
        if self._logging and (
            crossed(before[0], report.steps, self._interval * self._cycle)
            if self._on_policy
            else crossed(before[1], self._episodes, self._interval)
        ):
            self._dump(report.steps - self._began_at)
        if self._rollouts and not (report.last or self._stopped):
            self._callback.on_rollout_start()

    def _dump(self, taken: int) -> None:
        model, seconds = self._model, time.perf_counter() - self._start
        row = {"time/fps": int(taken / seconds), "time/time_elapsed": int(seconds)}
        row["time/total_timesteps"] = model.num_timesteps
        row |= (
            {"time/iterations": taken // self._cycle}
            if self._on_policy
            else {"time/episodes": self._episodes}
        )
        means = {
            "ep_rew_mean": [episode["r"] for episode in model.ep_info_buffer],
            "ep_len_mean": [episode["l"] for episode in model.ep_info_buffer],
            "success_rate": list(map(bool, model.ep_success_buffer)),
            "exploration_rate": [model.exploration_rate] * hasattr(model, "exploration_fraction"),
        }
        means = {f"rollout/{key}": statistics.fmean(each) for key, each in means.items() if each}  # type: ignore[misc]
        for key, value in (row | means).items():
            model.logger.record(key, value)
        model.logger.dump(model.num_timesteps)
