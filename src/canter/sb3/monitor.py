"""SB3's monitor of one env, and its files."""

import os
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from canter.envs import monitor
from canter.envs.wrappers import Env, ResetResult, StepResult, TaskScore
from canter.errors import ConfigError

_ENDING = "monitor.csv"


def monitor_path(filename: str | os.PathLike[str]) -> Path:
    name = os.fspath(filename)
    if name.endswith(_ENDING):
        return Path(name)
    return Path(name, _ENDING) if Path(name).is_dir() else Path(f"{name}.{_ENDING}")


def open_file(
    path: Path, env_name: str | None, keys: Sequence[str], override_existing: bool = True
) -> monitor.Monitor:
    return monitor.Monitor(path, env_name, keys, "w" if override_existing else "a")


class FilePerEnv:
    """Stands in for the one monitor file of a vector env."""

    def __init__(self, files: Sequence[monitor.Monitor]) -> None:
        self._files = files

    def record(self, episodes: Iterable[monitor.Episode]) -> None:
        for episode in episodes:
            self._files[episode.env].record([episode])

    def close(self) -> None:
        for file in self._files:
            file.close()


class Monitor(TaskScore):
    """Reports each episode in `info["episode"]` and in a file. Scores are the rewards it sees."""

    def __init__(
        self,
        env: Env,
        filename: str | os.PathLike[str] | None = None,
        allow_early_resets: bool = True,
        reset_keywords: Sequence[str] = (),
        info_keywords: Sequence[str] = (),
        override_existing: bool = True,
    ) -> None:
        if reset_keywords or not allow_early_resets:
            raise ConfigError(
                "Monitor takes no reset_keywords, and always allows early resets. "
                "Put such values in the last step's info, and name them in info_keywords."
            )
        super().__init__(env)
        self.info_keywords, self.t_start, self.total_steps = info_keywords, time.time(), 0
        self.episode_returns: list[float] = []
        self.episode_lengths: list[int] = []
        self.episode_times: list[float] = []
        self._length, self._file = 0, None
        if filename is not None:
            name = getattr(env.spec, "id", None)
            self._file = open_file(monitor_path(filename), name, info_keywords, override_existing)

    def reset(self, *, seed: int | None = None, options: Any = None) -> ResetResult:
        self._length = 0
        return super().reset(seed=seed, options=options)

    def step(self, action: Any) -> StepResult:
        observation, reward, terminated, truncated, info = super().step(action)
        self._length, self.total_steps = self._length + 1, self.total_steps + 1
        if terminated or truncated:
            score, seconds = self.score_so_far, time.time() - self.t_start
            self.episode_returns.append(score)
            self.episode_lengths.append(self._length)
            self.episode_times.append(seconds)
            kept = {key: info[key] for key in self.info_keywords}
            summary = {"r": round(score, 6), "l": self._length, "t": round(seconds, 6)}
            info = {**info, "episode": summary | kept}
            if self._file:
                self._file.record([monitor.Episode(0, score, self._length, kept)])
        return observation, reward, terminated, truncated, info

    def get_total_steps(self) -> int:
        return self.total_steps

    def get_episode_rewards(self) -> list[float]:
        return self.episode_returns

    def get_episode_lengths(self) -> list[int]:
        return self.episode_lengths

    def get_episode_times(self) -> list[float]:
        return self.episode_times

    def close(self) -> None:
        if self._file:
            self._file.close()
        super().close()
