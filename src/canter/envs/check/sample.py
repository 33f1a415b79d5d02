"""A run of random actions, with all that the findings need to know about it."""

import dataclasses
import time
from typing import Any

import numpy as np

from canter.arrays import Leaves
from canter.envs.monitor import Episode
from canter.envs.random_play import RandomPlay, digest, step_digest
from canter.envs.wrappers import Score, layers
from canter.errors import EnvError
from canter.spaces import Layout

STEPS, _MOST_STEPS, _KEPT_BYTES = 1000, 50_000, 2**26
"""A run goes on past `STEPS` only to see an episode end."""
_MT_UNUSED = 624
"""The position of a Mersenne Twister that has been seeded, and not drawn from."""


@dataclasses.dataclass
class Sample:
    digests: list[int] = dataclasses.field(default_factory=list)
    """Of the reset, and then of each step."""
    observations: list[Leaves] = dataclasses.field(default_factory=list)
    rewards: list[float] = dataclasses.field(default_factory=list)
    episodes: list[Episode] = dataclasses.field(default_factory=list)
    truncations: int = 0
    loose_forms: dict[str, str] = dataclasses.field(default_factory=dict)
    """By what has the form, a description of it."""
    generators: set[str] = dataclasses.field(default_factory=set)
    """The modules whose global generators it drew from."""
    reset_seconds: float = 0.0
    error: EnvError | None = None

    def take(self, play: RandomPlay, seconds: float, steps: int | None = None) -> None:
        """What has been seen stays, even if this is interrupted."""
        start = time.perf_counter()
        try:
            observation = play.begin(0)
            self.reset_seconds = time.perf_counter() - start
            self._note(play, digest(*observation), observation)
            while time.perf_counter() - start < seconds and not self._has_enough(steps):
                step = play.step()
                self.rewards.append(float(step.reward[0]))
                self.episodes += step.episodes
                self.truncations += bool(step.truncated[0])
                self._note(play, step_digest(step), step.successor)
        except EnvError as error:
            self.error = error

    def _has_enough(self, steps: int | None) -> bool:
        return len(self.rewards) >= (steps or (STEPS if self.episodes else _MOST_STEPS))

    def _note(self, play: RandomPlay, checksum: int, observation: Leaves) -> None:
        self.digests.append(checksum)
        if len(self.digests) > STEPS + 1:
            return
        if len(self.digests) * sum(leaf.nbytes for leaf in observation) < _KEPT_BYTES:
            self.observations.append(observation)
        assert play.envs.local
        if own := play.envs.local.members[0].generators:
            drew_numpy = own.bits and own.bits.state["state"]["pos"] != _MT_UNUSED
            self.generators |= {"numpy.random"} if drew_numpy else set()
            self.generators |= {"random"} if own.drew else set()
        if len(self.digests) == 2:
            self.loose_forms = _loose_forms(play.env)

    def leaf(self, index: int) -> np.ndarray:
        """As (step, ...)."""
        return np.concatenate([observation[index] for observation in self.observations])


def _loose_forms(env: Any) -> dict[str, str]:
    """In the step that the env has just taken, beneath canter's own wrappers."""
    forms = {
        f"{type(layer).__name__}.reset": "lacks the argument seed or options"
        for layer in layers(env)
        if "reset" in vars(layer)
    }
    score = [layer for layer in layers(env) if isinstance(layer, Score) and layer.last_step][-1:]
    for raw in score:
        observation, reward, *_ = raw.last_step
        layout = Layout(raw.observation_space)
        for index, (value, shape) in enumerate(
            zip(layout.split(observation), layout.shapes, strict=True)
        ):
            if np.shape(value) != shape:
                label = f"the {layout.label(index, 'observation')}"
                forms[label] = f"has shape {tuple(np.shape(value))}, and its space {shape}"
        if np.shape(reward):
            forms["the reward"] = f"has shape {tuple(np.shape(reward))}, and is no plain number"
    return forms
