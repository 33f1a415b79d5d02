"""From a vector of parameters to the mean return of the policy that has them."""

import contextlib
import dataclasses
import math
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from canter.algorithms.architecture import Width
from canter.algorithms.interface import Task
from canter.envs.build import Recipe
from canter.envs.config import EnvConfig, without_text
from canter.envs.inspection import Inspector
from canter.envs.monitor import Episode
from canter.envs.vector.interface import Envs
from canter.envs.vector.layout import open_envs
from canter.envs.vector.make import release
from canter.envs.vector.member import Start
from canter.errors import ConfigError
from canter.networks.actors import Actor, Deterministic
from canter.networks.gaussian import LOG_STD, GaussianCategorical
from canter.networks.graph import GraphForm
from canter.networks.mlp import Activation
from canter.networks.network import Architecture
from canter.networks.preprocessor import Offsets, without_offsets
from canter.networks.weights import Weights
from canter.normalizer import Normalizer, find_offsets
from canter.policy import Policy
from canter.search.rollouts import CompiledRollouts, HostRollouts, Rollouts
from canter.seeds import Stream, env_seeds, fresh_seed, generator
from canter.settings import Count, Natural, Positive, Settings
from canter.spaces import Layout
from canter.training.plan import compiled_form, uses_masks
from canter.training.run_settings import RunSettings

MAX_DIMS = 1_000_000
_MOST_ENVS, _SCOUTS = 32, 8
_NO_SPREAD = -20.0
"""The log of the spread of a policy that was never meant to sample."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class ObjectiveSettings(Settings):
    episodes: Count = 3
    """Episodes whose mean return is a candidate's score."""
    net_arch: tuple[Width, ...] = ()
    """Hidden widths. With none, the policy is linear."""
    activation_fn: Activation = "tanh"
    """Of the hidden layers."""
    bias: bool = False
    """Whether the layers have biases."""
    squash: bool = False
    """Bring continuous actions within their bounds by tanh, in place of clipping."""
    normalize: bool = True
    """Standardise observations, by what eight random policies see. ARS goes on updating that."""
    robust_normalize: bool = True
    """As in training."""
    bound: Positive = 1.0
    """Each parameter lies within this, for the methods that search a box."""
    seed: Natural | None = None
    """The root of all randomness."""
    n_envs: Count | None = None
    """Episodes run side by side. By default those of a round, up to 32."""
    backend: Literal["auto", "serial", "process", "compiled", "ray"] = "auto"
    """Where envs run."""
    action_masks: bool | None = None
    """As in training."""
    n_processes: Count | None = None
    """As in `make_vec`."""
    timeout: Positive | None = None
    """As in `make_vec`."""


class Batch(NamedTuple):
    """Candidates, as weights whose arrays have a row for each."""

    weights: Weights
    graph: GraphForm | None = None

    @property
    def size(self) -> int:
        return len(next(iter(self.weights.values())))

    def rows(self, which: Any) -> "Batch":
        return self._replace(weights={name: x[which] for name, x in self.weights.items()})


class Scores(NamedTuple):
    returns: np.ndarray
    """Of shape (candidate, episode), as are the lengths."""
    lengths: np.ndarray
    episodes: list[Episode]


class Objective:
    """`objective(x)` is the mean return of one vector, or of each row of a batch.

    It takes any env that `Agent` takes, and the settings of `ObjectiveSettings`.
    """

    def __init__(self, env: Any, **settings: Any) -> None:
        given, self.env = ObjectiveSettings(**settings), EnvConfig.of(env)
        self.seed = fresh_seed() if given.seed is None else given.seed
        self.settings = given
        self._run = RunSettings(
            backend=given.backend, n_processes=given.n_processes, timeout=given.timeout
        )
        self._compiled, self._resources = compiled_form(self.env, self._run), contextlib.ExitStack()
        recipe, masks = Recipe(self.env, seed=self.seed), given.action_masks is not False
        self.inspector = Inspector(recipe, self._run.placement, masks=masks)
        with contextlib.ExitStack() as on_error:
            on_error.enter_context(self.inspector)
            self.task = self._inspect()
            on_error.pop_all()
        self.offsets: Offsets = {}
        self.envs: Envs | None = None
        self._rollouts: Rollouts | None = None
        self._normalizer: Normalizer | None = None
        self.backend: str = "compiled" if self._compiled else given.backend
        self.shapes = {
            name: shape
            for name, shape in self.actor().network.shapes.items()
            if given.bias or not name.endswith(".bias")
        }
        self.dims = sum(map(math.prod, self.shapes.values()))
        if self.dims > MAX_DIMS:
            raise ConfigError(
                f"the policy has {self.dims:,} parameters. The limit is {MAX_DIMS:,}."
            )
        self.lower, self.upper = np.full(self.dims, -given.bound), np.full(self.dims, given.bound)

    def _inspect(self) -> Task:
        settings = self.settings
        alone = bool(self._compiled) or settings.n_envs == 1
        inspection = self.inspector.inspect(1 if alone else 2)
        trial, traits = inspection.trial, inspection.traits
        if trial and trial.error:
            raise trial.error
        self._in_order = bool(trial and trial.unseeded and not trial.single)
        """Whether a copy's episodes go by their order, and not by their seeds."""
        spaces = Layout(traits.observation_space), Layout(traits.action_space)
        task = Task(*spaces, 1, settings.normalize, robust_normalize=settings.robust_normalize)
        first = self._scout_seeds() if task.preprocessor.normalized else self._seeds(0)
        masked = uses_masks(self.inspector, settings.action_masks, [Start(first[0])])
        return dataclasses.replace(task, masked=masked)

    def _scout_seeds(self) -> list[int]:
        return env_seeds(self.seed, Stream.SEARCH, _SCOUTS)

    def _seeds(self, round: int) -> list[int]:
        return env_seeds(self.seed, Stream.TRAINING_ENVS, self.settings.episodes, round)

    def __call__(self, x: Any, round: int = 0) -> Any:
        """Every candidate of one `round` meets the same episodes."""
        means = self.score(self.batch(x), round).returns.mean(axis=1)
        return float(means[0]) if np.ndim(x) == 1 else means

    def policy(self, x: Any) -> Policy:
        return self.policy_of(self.batch(x))

    def actor(self, graph: GraphForm | None = None) -> Actor:
        settings, task = self.settings, self.task
        if (
            settings.squash
            and task.decoder.n_continuous
            and not (task.decoder.bounded and not task.decoder.choices)
        ):
            raise ConfigError(f"squash needs bounded continuous actions, not {task.actions}.")
        kind = (
            Deterministic if settings.squash and task.decoder.n_continuous else GaussianCategorical
        )
        architecture = Architecture(settings.net_arch, settings.activation_fn, graph=graph)
        return kind(
            task.preprocessor.with_offsets(self.offsets) if self.offsets else task.preprocessor,
            task.decoder,
            architecture,
        )

    def batch(self, x: Any) -> Batch:
        vectors = np.atleast_2d(np.asarray(x, np.float32))
        if vectors.shape[1:] != (self.dims,) or not (len(vectors) and np.isfinite(vectors).all()):
            raise ConfigError(
                f"a candidate is {self.dims} finite numbers, and this has the shape {np.shape(x)}."
            )
        parts = np.split(vectors, np.cumsum([*map(math.prod, self.shapes.values())]), axis=1)
        pairs = zip(self.shapes.items(), parts, strict=False)
        return Batch({name: part.reshape(-1, *shape) for (name, shape), part in pairs})

    def policy_of(self, batch: Batch, **origin: Any) -> Policy:
        """Of its first candidate, with the statistics as they are now."""
        actor = self.actor(batch.graph)
        weights = self._shared(actor, self.normalizer) | batch.rows(0).weights
        return Policy(
            actor,
            weights,
            {"algorithm": "search", "env": without_text(self.env.to_dict()), "steps": 0} | origin,
        )

    def _shared(self, actor: Actor, normalizer: Normalizer) -> Weights:
        """The weights that are not searched."""
        fixed = {
            name: np.full(shape, _NO_SPREAD * (name == LOG_STD), np.float32)
            for name, shape in actor.shapes.items()
        }
        return fixed | normalizer.weights(actor.preprocessor)

    @property
    def normalizer(self) -> Normalizer:
        if self._normalizer is None:
            self._normalizer = Normalizer.empty(self.task.preprocessor, 1, rewards=False)
            if self._normalizer.observations:
                scouts = generator(self.seed, Stream.WEIGHTS).uniform(
                    self.lower, self.upper, (_SCOUTS, self.dims)
                )
                self._episodes(self.batch(scouts), np.array(self._scout_seeds()), True, scouts=True)
                if self._in_order:  # Only some of the copies have played.
                    self._close_envs()
        return self._normalizer

    @normalizer.setter
    def normalizer(self, normalizer: Normalizer) -> None:
        self._normalizer = normalizer

    def score(self, batch: Batch, round: int, *, absorb: bool = False) -> Scores:
        """With `absorb`, the statistics then take in what was seen."""
        count = self.settings.episodes
        seeds, rows = np.tile(self._seeds(round), batch.size), np.arange(batch.size).repeat(count)
        self.prepare(len(seeds))
        order = np.arange(len(seeds))
        if self._in_order:  # Each candidate gets a copy of its own, so all meet the same items.
            order = order.reshape(-1, count).T.ravel()
        played = self._episodes(batch.rows(rows[order]), seeds[order], absorb)
        episodes = [played[place] for place in order.argsort()]
        returns, lengths = (np.reshape([x[n] for x in episodes], (-1, count)) for n in (1, 2))
        return Scores(returns, lengths, episodes)

    def _episodes(
        self, batch: Batch, seeds: np.ndarray, absorb: bool, *, scouts: bool = False
    ) -> list[Episode]:
        normalizer, actor = self.normalizer, self.actor(batch.graph)
        shared, absorb = self._shared(actor, normalizer), absorb and bool(normalizer.observations)
        episodes, seen = self.prepare(len(seeds))(actor, batch.weights, shared, seeds, absorb)
        if scouts and not self._compiled:
            self.offsets = find_offsets(self.task.preprocessor, seen)
        if absorb:
            with np.errstate(over="ignore"):
                seen = without_offsets(seen, self.offsets)
                self._normalizer = normalizer.absorb(seen, None, None, None)
        return episodes

    def prepare(self, episodes: int) -> Rollouts:
        """Open the envs for rounds of that many episodes, unless they are open."""
        if self._rollouts is None and self._compiled:
            self._rollouts = CompiledRollouts(self._compiled, self.task)
        elif self._rollouts is None:
            even = math.ceil(episodes / math.ceil(episodes / _MOST_ENVS))
            even = math.ceil(episodes / self.settings.episodes) if self._in_order else even
            n_envs = self.settings.n_envs or (None if self.env.is_instance else even)
            self.envs = envs = open_envs(self.inspector, n_envs)
            self._resources.callback(release, envs, self.env)
            self._rollouts, self.backend = HostRollouts(envs, self.task), envs.backend
        return self._rollouts

    def _close_envs(self) -> None:
        self._rollouts = None
        self._resources.close()

    def close(self) -> None:
        self._resources.close()
        self.inspector.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
