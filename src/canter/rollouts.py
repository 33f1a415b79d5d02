"""Collecting experience with any way of acting."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from canter.acting import action_leaves, call_on_batch
from canter.arrays import Leaves
from canter.envs.build import Recipe
from canter.envs.config import EnvConfig
from canter.envs.inspection import Inspector
from canter.envs.vector.interface import Envs, Step
from canter.envs.vector.layout import open_envs
from canter.envs.vector.make import release
from canter.envs.vector.masks import MaskedEnvs, gives_masks
from canter.envs.vector.member import Start
from canter.envs.vector.placement import Placement
from canter.episodes import DEFAULT_MAX_STEPS, Episodes, Situation
from canter.errors import ConfigError, EnvError
from canter.policy import Policy
from canter.seeds import Stream, env_seeds, fresh_seed, generator
from canter.settings import Count, Natural, checked
from canter.spaces import Layout, random_allowed
from canter.trajectories import Trajectory


class Decision(NamedTuple):
    """What a function returns in place of a bare action, to have its log-probability kept."""

    action: Any
    log_prob: Any


class _Choice(NamedTuple):
    action: Leaves
    sample: np.ndarray | None = None
    log_prob: np.ndarray | None = None


class Sampler:
    """Steps envs with an actor, and returns what happened.

    Args:
        env: Anything that `make_vec` takes.
        actor: A `Policy`, which samples; an `Agent`, whose newest policy and values are used; a
            function from an observation to an action or a `Decision`; or None for random actions
            that any action mask allows.
        n_envs: Envs stepped side by side.
        seed: Fixes the envs, and the actions of a policy or a random actor.
        value: A function from a batch of observations to their values.
        batched: Whether the function `actor` takes all envs' observations at once.
        backend: As in `make_vec`.
        timeout: Likewise.
    """

    def __init__(
        self,
        env: Any,
        actor: Any = None,
        *,
        n_envs: int | None = None,
        seed: int | None = None,
        value: Callable[[Any], Any] | None = None,
        batched: bool = False,
        backend: str = "auto",
        timeout: float | None = None,
    ) -> None:
        self.actor, self._value, self._batched = actor, value, batched
        self._seed = fresh_seed() if seed is None else checked("seed", seed, Natural)
        self._config, n_envs = EnvConfig.of(env), checked("n_envs", n_envs, Count | None)
        placement = Placement(backend, timeout=timeout)  # type: ignore[arg-type]
        with Inspector(Recipe(self._config, seed=self._seed), placement) as inspector:
            self.envs = open_envs(inspector, n_envs)
        self._rng = generator(self._seed, Stream.EXPLORATION)
        self.envs.action_space.seed(int(self._rng.integers(2**31)))
        self._restarts = self._resets = 0
        self._gives_masks: bool | None = None
        self._observation: Leaves | None = None
        self._stepped: Envs = self.envs
        """The envs, with their action masks if the actor needs those."""
        self._memory: np.ndarray | None = None

    def segment(self, length: int) -> Trajectory:
        """The next `length` steps of every env, as (time, env). Episodes roll on between calls."""
        act = self._acting()
        if self._observation is None or self._resets != self.envs.resets:
            self._restart()
        return self._assemble([self._step(act) for _ in range(checked("length", length, Count))])

    def trajectories(self, count: int, *, max_steps: int | None = None) -> list[Trajectory]:
        """`count` whole episodes, each from its start. Short ones are not favoured.

        An episode that passes `max_steps` (by default its time limit, or else 10,000) is an error.
        """
        count, max_steps = (
            checked("count", count, Count),
            checked("max_steps", max_steps, Count | None),
        )
        act, n_envs = self._acting(), self.envs.num_envs
        cap = max_steps or self.envs.time_limit or DEFAULT_MAX_STEPS
        rounds = range(self._restarts, self._restarts + -(-count // n_envs))
        starts = [start for number in rounds for start in self._starts(number)][:count]
        self._restarts, self._observation, self._memory = rounds.stop, None, None
        choices: list[_Choice] = []

        def choose(situation: Situation) -> Leaves:
            if self._memory is not None and situation.first is not None:
                self._memory = self._memory * ~situation.first[:, None]
            choices.append(act(situation.observation))
            return choices[-1].action

        taken, playing = [], []
        moves = Episodes(starts, cap, whole_games=False).moves(self._stepped, choose)
        with contextlib.closing(moves):
            for move in moves:
                if move.capped:
                    raise EnvError(
                        f"an episode had not ended after {cap:,} steps. "
                        "Set max_episode_steps on the env, or raise max_steps."
                    )
                taken.append((move.situation.observation, choices.pop(), move.step))
                playing.append(move.situation.playing)
        segment, lengths = self._assemble(taken), (np.array(playing) >= 0).sum(axis=0).tolist()
        by_env = [segment.of_env(env)[:length].split() for env, length in enumerate(lengths)]
        return [by_env[number % n_envs][number // n_envs] for number in range(count)]

    def _starts(self, number: int) -> list[Start]:
        seeds = env_seeds(self._seed, Stream.TRAINING_ENVS, self.envs.num_envs, number)
        return list(map(Start, seeds))

    def _restart(self) -> None:
        self._observation = self._stepped.begin(self._starts(self._restarts))[0]
        self._restarts, self._resets, self._memory = self._restarts + 1, self.envs.resets, None

    def _step(self, act: Callable[[Leaves], _Choice]) -> tuple[Leaves, _Choice, Step]:
        observation = self._observation
        assert observation is not None
        choice = act(observation)
        step = self._stepped.advance(choice.action)
        if self._memory is not None:
            self._memory = self._memory * ~step.restarted[:, None]
        self._observation = step.observation
        return observation, choice, step

    def _acting(self) -> Callable[[Leaves], _Choice]:
        envs, actor = self.envs, getattr(self.actor, "policy", None)
        actor = actor if isinstance(actor, Policy) else self.actor

        def at_random(observation: Leaves) -> _Choice:
            action = envs.action_layout.split(envs.action_space.sample())
            if self._gives_masks:
                action = random_allowed(envs.action_layout, action, observation[-1], self._rng)
            return _Choice(action)

        def by_policy(observation: Leaves) -> _Choice:
            (output, self._memory), network = actor.output(observation, self._memory), actor.actor
            drawn = actor.weights, output, network.noise.draw_numpy(self._rng, envs.num_envs)
            sample = network.sample(*drawn)
            return _Choice(network.decoder(sample), sample, network.sample_log_prob(*drawn))

        def by_function(observation: Leaves) -> _Choice:
            answers = call_on_batch(
                actor, envs.observation_layout, observation, batched=self._batched
            )
            log_prob = None
            if isinstance(answers[0], Decision):
                log_prob = np.array([answer.log_prob for answer in answers], float).reshape(
                    envs.num_envs
                )
                answers = [answer.action for answer in answers]
            action = action_leaves(
                envs.action_layout, answers, envs.num_envs, batched=self._batched
            )
            return _Choice(tuple(leaf.copy() for leaf in action), None, log_prob)

        if actor is None and self._gives_masks is None:
            self._gives_masks = gives_masks(envs, self._starts(self._restarts))
        masked = actor.masked if isinstance(actor, Policy) else actor is None and self._gives_masks
        if bool(masked) != isinstance(self._stepped, MaskedEnvs):
            final = actor is not None and masked and actor.actor.values_by_mask
            self._stepped = MaskedEnvs(envs, final=bool(final)) if masked else envs
            self._observation = None
        if isinstance(actor, Policy):
            actor.check_fits(envs.observation_layout, envs.action_layout, self._config.name)
            return by_policy
        if actor is not None and not callable(actor):
            raise ConfigError(
                f"the actor is a policy, an agent, a function or None, not {actor!r}."
            )
        return at_random if actor is None else by_function

    def _assemble(self, taken: Sequence[tuple[Leaves, _Choice, Step]]) -> Trajectory:
        observations, choices, steps = zip(*taken, strict=True)
        layout = self.envs.observation_layout
        observation = _stack(layout, observations)
        successor = _stack(layout, [step.successor for step in steps])

        def column(rows: Sequence[Any], name: str) -> Any:
            values = [getattr(row, name) for row in rows]
            return None if values[0] is None else np.array(values)

        return Trajectory(
            observation=layout.join(observation),
            action_mask=observation[-1] if isinstance(self._stepped, MaskedEnvs) else None,
            successor=layout.join(successor),
            action=self.envs.action_layout.join(
                _stack(self.envs.action_layout, [choice.action for choice in choices])
            ),
            value=self._values(observation),
            next_value=self._values(successor),
            **{name: column(choices, name) for name in ("sample", "log_prob")},
            **{
                name: column(steps, name) for name in ("reward", "terminated", "truncated", "valid")
            },
        )

    def _values(self, observation: Leaves) -> np.ndarray | None:
        policy, value = getattr(self.actor, "policy", None), self._value
        rows = [leaf.reshape(-1, *leaf.shape[2:]).copy() for leaf in observation]
        if value is None:
            if not isinstance(policy, Policy) or policy.recurrent:
                return None
            value = functools.partial(
                self.actor.value, action_mask=rows[-1] if policy.masked else None
            )
        values = np.array(value(self.envs.observation_layout.join(rows)), float)
        if values.size != len(rows[0]):
            raise ConfigError(f"value gave {values.size} numbers for {len(rows[0])} observations.")
        return values.reshape(observation[0].shape[:2])

    def close(self) -> None:
        release(self.envs, self._config)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def _stack(layout: Layout, batches: Sequence[Leaves]) -> Leaves:
    """With any action mask, which follows the layout's leaves."""
    return tuple(map(np.array, zip(*batches, strict=True), (*layout.dtypes, np.dtype(bool))))
