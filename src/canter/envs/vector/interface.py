"""What learners need of a vector env: one episode convention, on flat arrays."""

import abc
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from canter.arrays import Leaves
from canter.envs.monitor import Episode, Monitor
from canter.envs.origins import Origin
from canter.envs.vector.member import Start, Traits
from canter.errors import ConfigError, brief
from canter.spaces import Layout


class Step(NamedTuple):
    """One step of every env. Its arrays belong to whoever receives it."""

    observation: Leaves
    """What to act on next: after an ending, the first observation of the next episode."""
    successor: Leaves
    """Where the action really led."""
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    episodes: Sequence[Episode]
    valid: np.ndarray | None = None
    """False where an env spent the step on a reset, as some vector envs made elsewhere do."""

    @property
    def restarted(self) -> np.ndarray:
        """Which envs' `observation` does not go on from the one before in the same episode."""
        ended = self.terminated | self.truncated
        return ended if self.valid is None else ended | ~self.valid


class Envs(VectorEnv[Any, Any, Any], abc.ABC):
    """A Gymnasium vector env in same-step autoreset mode, with a leaner way in for learners."""

    backend: str
    traits: Traits
    can_rest: bool = True
    """Whether an env can wait, unstepped and without a reset, while the others go on."""
    env_name: str | None = None
    time_limit: int | None = None
    monitor: Monitor | None = None
    _ready_made: Any = None
    """The user's own env or vector env, which other `Envs` may be stepping too."""
    _peeked: Any = None

    def __del__(self) -> None:
        """Gymnasium 1.2 closes envs here, which hangs at exit and reaches envs still in use."""

    @property
    def resets(self) -> int:
        """Changes when anything resets these envs, such as an evaluation between two `learn`s."""
        return vars(self._keeper).get("_canter_resets", 0)

    @property
    def _keeper(self) -> Any:
        return self if self._ready_made is None else self._ready_made

    def _count_reset(self) -> None:
        vars(self._keeper)["_canter_resets"] = self.resets + 1

    def _set_spaces(self, n_envs: int, observations: Space[Any], actions: Space[Any]) -> None:
        self.num_envs = n_envs
        self.observation_layout, self.action_layout = Layout(observations), Layout(actions)
        self.single_observation_space, self.single_action_space = observations, actions
        self.observation_space = batch_space(observations, n_envs)
        self.action_space = batch_space(actions, n_envs)
        self.metadata = {**self.metadata, "autoreset_mode": AutoresetMode.SAME_STEP}

    def restart(self, seeds: Sequence[int]) -> Leaves:
        """Start a new episode in every env, each from its own seed."""
        return self.begin(list(map(Start, seeds)))[0]

    def begin(self, starts: Sequence[Start]) -> tuple[Leaves, dict[str, Any]]:
        """Start an episode in each of the first envs, with batched infos. Any others rest."""
        peeked, self._peeked = self._peeked, None
        if peeked and peeked[:2] == (list(starts), self.resets):
            return peeked[2]
        return self._begin(starts)

    def peek(self, starts: Sequence[Start]) -> tuple[Leaves, dict[str, Any]]:
        """The result of a `begin` that is about to come, which then resets nothing again."""
        result = self.begin(starts)
        self._peeked = list(starts), self.resets, result
        return result

    @abc.abstractmethod
    def _begin(self, starts: Sequence[Start]) -> tuple[Leaves, dict[str, Any]]: ...

    def enqueue(self, queues: Sequence[Sequence[Start]], *, whole_games: bool) -> None:
        """Say which episodes each env plays after the one just begun. If it can, it then rests.

        With `whole_games`, an ending that only a wrapper makes, as at a lost life, does not count.
        """

    def release(self) -> None:
        """The episodes of `enqueue` are over. Whoever steps the envs next starts new ones."""

    def advance(self, actions: Leaves) -> Step:
        """`step`, where possible without the cost of batching infos."""
        return self.advance_with_infos(actions)[0]

    @abc.abstractmethod
    def advance_with_infos(self, actions: Leaves) -> tuple[Step, dict[str, Any]]:
        """The infos are batched as in Gymnasium, with those of last steps under `final_info`."""

    @abc.abstractmethod
    def scores_so_far(self) -> Sequence[float]:
        """The raw return of each env's unfinished episode."""

    def policy_notes(self) -> dict[str, Any]:
        """The mean over the envs of the numbers that their `get_policy_notes` gives, if any."""
        return {}

    def origins(self) -> list[Origin] | None:
        """Of each env's episode, if they are known."""
        return None

    def attribute_digests(self) -> Sequence[dict[str, int]]:
        """For each env, digests by which to tell whether a replay has brought back all of it."""
        return ()

    def replay(
        self, origins: Sequence[Origin], actions: Leaves, observation: Leaves, *, masked: bool
    ) -> bool:
        """Run each episode again with the last of `actions`, as (time, env), that it has taken.

        The result is whether every env then has its score and `observation` again.
        """
        return False

    def rest(self, envs: Sequence[int]) -> None:
        """Say which envs need no stepping until they next begin an episode."""

    @abc.abstractmethod
    def call(self, name: str, /, *args: Any, **kwargs: Any) -> Any: ...

    @abc.abstractmethod
    def get_attr(self, name: str) -> Any: ...

    @abc.abstractmethod
    def set_attr(self, name: str, values: Any) -> None: ...

    def close_extras(self, **kwargs: Any) -> None:
        if self.monitor:
            self.monitor.close()

    def __enter__(self) -> "Envs":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


class EnvsWrapper(Envs):
    """Other envs, seen with other observations."""

    def __init__(self, envs: Envs, observations: Space[Any]) -> None:
        self._envs, self._ready_made = envs, envs._keeper
        self.backend, self.time_limit, self.env_name = envs.backend, envs.time_limit, envs.env_name
        self.can_rest = envs.can_rest
        self.traits = envs.traits._replace(observation_space=observations)
        self._set_spaces(envs.num_envs, observations, envs.single_action_space)

    def enqueue(self, queues: Sequence[Sequence[Start]], *, whole_games: bool) -> None:
        self._envs.enqueue(queues, whole_games=whole_games)

    def release(self) -> None:
        self._envs.release()

    def rest(self, envs: Sequence[int]) -> None:
        self._envs.rest(envs)

    def scores_so_far(self) -> Sequence[float]:
        return self._envs.scores_so_far()

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        return self._envs.call(name, *args, **kwargs)

    def get_attr(self, name: str) -> Any:
        return self._envs.get_attr(name)

    def set_attr(self, name: str, values: Any) -> None:
        self._envs.set_attr(name, values)


def checked_actions(layout: Layout, leaves: Sequence[Any], n_envs: int) -> Leaves:
    """The leaves of a user's batch of actions, in the dtypes of their space."""
    actions: list[np.ndarray] = []
    for leaf in leaves:
        index, given = len(actions), np.asarray(leaf)
        shape, dtype = (n_envs, *layout.shapes[index]), layout.dtypes[index]
        if given.shape != shape:
            label = layout.label(index, "actions")
            raise ConfigError(f"the {label} must have the shape {shape}, not {given.shape}.")
        action = given if given.dtype == dtype else given.astype(dtype)
        if action is not given and dtype.kind != "f" and (action != given).any():
            label = layout.label(index, "actions")
            raise ConfigError(f"the {label} must be {dtype} integers, not {brief(given)}.")
        actions.append(action)
    return tuple(actions)
