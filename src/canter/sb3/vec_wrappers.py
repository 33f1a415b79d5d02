"""SB3's wrappers of vector envs."""

import json
import os
from pathlib import Path
from typing import Any, Self

from canter.errors import ConfigError
from canter.sb3.mapped import Stacked, Standardized
from canter.sb3.monitor import monitor_path, open_file
from canter.sb3.statistics import Statistics, read_statistics
from canter.sb3.vec_env import VecEnv, as_vec_env
from canter.settings import Count, checked
from canter.storage.atomic import write_atomically
from canter.storage.formats import SB3_NORMALIZER
from canter.storage.limits import parse_json, read_bytes

_MAX_FILE_BYTES = 2**28
_FORMAT_KEY = "canter_vecnormalize"
_OPTIONS = "norm_obs", "norm_reward", "clip_obs", "clip_reward", "gamma", "norm_obs_keys"


class _Wrapper(VecEnv):
    def __init__(self, venv: Any, vector: Any = None) -> None:
        self.venv = venv = as_vec_env(venv)
        super().__init__(venv.blocks, vector or venv.vector)
        self.normalizer, self.rng, self._seeds = venv.normalizer, venv.rng, venv._seeds

    @property
    def unwrapped(self) -> VecEnv:
        return self.venv.unwrapped

    def close(self) -> None:
        self._window.close()
        self.venv.close()


class VecFrameStack(_Wrapper):
    def __init__(self, venv: VecEnv, n_stack: int, channels_order: Any = None) -> None:
        venv, count = as_vec_env(venv), checked("n_stack", n_stack, Count)
        super().__init__(venv, Stacked(venv.vector, count, channels_order))


class VecTransposeImage(_Wrapper):
    """It has nothing to do, since canter's networks read images in either order."""

    def __init__(self, venv: VecEnv, skip: bool = False) -> None:
        super().__init__(venv)


class VecMonitor(_Wrapper):
    """Episodes are always reported in the infos. This adds a file."""

    def __init__(self, venv: VecEnv, filename: str | None = None) -> None:
        super().__init__(venv)
        if filename is not None:
            if self.blocks.monitor:
                raise ConfigError("these envs have monitor files already, from monitor_dir.")
            self.blocks.monitor = open_file(monitor_path(filename), self.blocks.env_name, ())


class _KeptByTheModel:
    """Lets `eval_env.obs_rms = env.obs_rms` pass, and stops anything that reads the numbers."""

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"VecNormalize has no {name} here: the model keeps the statistics, and its predict "
            "takes raw observations."
        )


class VecNormalize(_Wrapper):
    """Has the model normalise. The env's own observations and rewards stay raw."""

    def __init__(
        self,
        venv: VecEnv,
        training: bool = True,
        norm_obs: bool = True,
        norm_reward: bool = True,
        clip_obs: float = 10.0,
        clip_reward: float = 10.0,
        gamma: float | None = None,
        epsilon: float = 1e-8,
        norm_obs_keys: list[str] | None = None,
    ) -> None:
        if epsilon != 1e-8:
            raise ConfigError(f"VecNormalize's epsilon is always 1e-8 in canter, not {epsilon!r}.")
        super().__init__(venv)
        self.normalizer, self.training = self, training
        self.norm_obs, self.norm_reward, self.norm_obs_keys = norm_obs, norm_reward, norm_obs_keys
        self.clip_obs, self.clip_reward, self.gamma = clip_obs, clip_reward, gamma
        self.obs_rms = self.ret_rms = _KeptByTheModel()
        self.statistics: Statistics | None = None
        """From a file of SB3's. The env then applies them, as SB3's agent expects."""

    def normalize_obs(self, obs: Any) -> Any:
        """What the model's `predict` takes."""
        return self.vector.standardize(obs) if self.statistics else obs  # type: ignore[attr-defined]

    def save(self, save_path: str | os.PathLike[str]) -> None:
        options = {name: getattr(self, name) for name in _OPTIONS}
        statistics = self.statistics and self.statistics.to_data()
        document = {
            _FORMAT_KEY: SB3_NORMALIZER.version,
            "options": options,
            "statistics": statistics,
        }
        write_atomically(Path(save_path), json.dumps(document, default=float).encode())

    @classmethod
    def load(cls, load_path: str | os.PathLike[str], venv: VecEnv) -> Self:
        """From what `save` wrote, or from SB3's pickle."""
        options, statistics = read_normalizer(Path(load_path))
        loaded = cls(venv, **options)
        if statistics and loaded.norm_obs:
            _Wrapper.__init__(loaded, venv, Standardized(loaded.vector, statistics))
            loaded.normalizer, loaded.statistics = loaded, statistics
        return loaded


def read_normalizer(path: Path) -> tuple[dict[str, Any], Statistics | None]:
    path.stat()  # As in SB3, a missing file is a FileNotFoundError.
    data = read_bytes(path, _MAX_FILE_BYTES, "a VecNormalize file")
    if not data.startswith(b"{"):
        return read_statistics(data, path)
    with SB3_NORMALIZER.reading(path):
        document = parse_json(data)
        document = SB3_NORMALIZER.read(document, document[_FORMAT_KEY], path)
        statistics = document["statistics"]
        options = {name: document["options"][name] for name in _OPTIONS}
        return options, None if statistics is None else Statistics.from_data(statistics)
