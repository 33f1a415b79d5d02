"""The statistics in SB3's vecnormalize.pkl."""

from typing import Any, NamedTuple

import numpy as np

from canter.errors import ConfigError
from canter.sb3 import pickles
from canter.spaces import Layout
from canter.storage.pickled import Record
from canter.storage.sizes import SPARE_ELEMENTS

_USED = "norm_obs", "norm_reward", "clip_obs", "clip_reward", "epsilon", "obs_rms"


class Statistics(NamedTuple):
    moments: dict[Any, tuple[np.ndarray, np.ndarray]]
    """The mean and the factor of each key of a Dict observation, or under None of the whole."""
    clip: float

    def by_leaf(self, layout: Layout) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        found = {}
        for key, (mean, scale) in self.moments.items():
            path = () if key is None else (key,)
            if path not in layout.paths or layout.shapes[layout.paths.index(path)] != mean.shape:
                raise ConfigError(
                    f"the statistics are of {'observations' if key is None else repr(key)} of "
                    f"shape {mean.shape}, which do not fit {layout}."
                )
            found[layout.paths.index(path)] = mean, scale
        return found

    def stacked(self, count: int) -> "Statistics":
        """For frames that were normalised and then joined along their last axis."""
        if count * sum(mean.size for mean, _ in self.moments.values()) > SPARE_ELEMENTS:
            raise ConfigError(
                f"frame_stack is {count:,}, and normalised frames may have {SPARE_ELEMENTS:,} "
                "numbers in all."
            )
        moments = {k: (np.tile(m, count), np.tile(s, count)) for k, (m, s) in self.moments.items()}
        return self._replace(moments=moments)

    def to_data(self) -> dict[str, Any]:
        rows = [[key, mean.tolist(), scale.tolist()] for key, (mean, scale) in self.moments.items()]
        return {"moments": rows, "clip": self.clip}

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Statistics":
        rows = data["moments"]
        moments = {
            key: (np.array(mean, float), np.array(scale, float)) for key, mean, scale in rows
        }
        return cls(moments, float(data["clip"])).checked()

    def checked(self) -> "Statistics":
        for mean, scale in self.moments.values():
            if mean.shape != scale.shape or not np.isfinite([mean, scale]).all():
                raise ValueError("its means and variances are not finite numbers of one shape")
        if not self.clip > 0:
            raise ValueError(f"it clips observations at {self.clip}")
        return self


def read_statistics(data: bytes, source: object) -> tuple[dict[str, Any], Statistics | None]:
    """`VecNormalize`'s options, and its statistics if it normalised observations."""
    with pickles.blamed(source):
        state = pickles.loads(data, _used)
        options = {name: bool(state[name]) for name in ("norm_obs", "norm_reward")}
        numbers = {name: float(pickles.array(state[name])) for name in ("clip_obs", "clip_reward")}
        if not options["norm_obs"]:
            return options | numbers, None
        kept, epsilon, moments = state["obs_rms"], float(pickles.array(state["epsilon"])), {}
        for key, each in kept.items() if isinstance(kept, dict) else [(None, kept)]:
            mean, variance = (pickles.array(each.state[name]) for name in ("mean", "var"))
            moments[key] = mean, (variance + epsilon) ** -0.5
        return options | numbers, Statistics(moments, numbers["clip_obs"]).checked()


def _used(wrapper: Record) -> dict[str, Any]:
    """It also holds the env's last infos and its metadata, which may be anything."""
    pickles.require_allowed(wrapper)
    return {name: wrapper.state[name] for name in _USED if name in wrapper.state}
