"""Every setting of a run, resolved and checked before anything starts."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple

from gymnasium.vector import VectorEnv
from msgspec import Meta

from canter.algorithms import find_algorithm
from canter.algorithms.architecture import BUILT_IN_ONLY
from canter.algorithms.interface import Algorithm, Task
from canter.algorithms.off_policy import OffPolicy
from canter.compiled.classic_control import BUILT_IN, twin_of
from canter.compiled.protocol import CompiledEnv, CompiledJudge
from canter.envs import registry
from canter.envs.build import Recipe
from canter.envs.config import EnvConfig
from canter.envs.goals import no_goal_reward, require_goals
from canter.envs.vector.interface import Envs
from canter.envs.vector.make import Placement
from canter.envs.vector.masks import vector_gives_masks
from canter.envs.vector.probe import probe
from canter.errors import ConfigError, unknown
from canter.networks.advisers import Adviser
from canter.networks.preprocessor import CLIP
from canter.policy import Policy, load_policy
from canter.presets import find_preset
from canter.replay.hindsight import Hindsight
from canter.runs import adviser_name, config_of
from canter.seeds import fresh_seed
from canter.settings import Count, Natural, Positive, Settings, checked
from canter.spaces import Layout
from canter.training.transfer import preset_for

MAX_ROLLOUT_STEPS = 2**27


@dataclasses.dataclass(frozen=True)
class Normalize(Settings):
    observations: bool = False
    rewards: bool = False


def _parse_normalize(name: str, value: Any) -> Normalize:
    if isinstance(value, Normalize):
        return value
    if isinstance(value, Mapping):
        parsed = Normalize(**{str(key): item for key, item in value.items()})
        if len(value) < 2:  # The other could be meant as false, or as the preset has it.
            raise ConfigError(f"{name} needs both 'observations' and 'rewards', not {value!r}.")
        return parsed
    both = checked(name, value, bool)
    return Normalize(both, both)


def _parse_keys(name: str, value: Any) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else checked(name, value or (), tuple[str, ...])


def _parse_advisers(name: str, value: Any) -> tuple[Any, ...]:
    given = value if isinstance(value, list | tuple) else [value] * (value is not None)
    for each in given:
        if not isinstance(each, Policy | str | os.PathLike):
            raise ConfigError(
                f"{name} takes policies from agent.freeze(), or their files, not {each!r}."
            )
    return tuple(each if isinstance(each, Policy) else os.fspath(each) for each in given)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunSettings(Settings):
    """The settings that every algorithm has."""

    steps: Count | None = None
    """The length of the run: what `learn()` runs, and what open-ended schedules span."""
    n_envs: Annotated[int, Meta(ge=1, le=2**20)] = 1
    """Envs stepped side by side."""
    seed: Natural | None = None
    """The root of all randomness. Without one, a seed is drawn and recorded."""
    backend: Literal["auto", "serial", "process", "compiled", "ray"] = "auto"
    """Where envs run."""
    normalize: Any = dataclasses.field(default=False, metadata={"parse": _parse_normalize})
    """`true`, `false`, or `{observations: ..., rewards: ...}`."""
    clip_observations: Positive = CLIP
    """Normalised observations are kept within this."""
    clip_rewards: Positive = CLIP
    """And so are normalised rewards."""
    action_masks: bool | None = None
    """Whether to keep to the actions that the env's masks allow. By default, if it gives any."""
    advisers: Any = dataclasses.field(default=(), metadata={"parse": _parse_advisers})
    """Policies from `Agent.freeze`, or their files, whose outputs the networks also read."""
    device: Literal["auto", "cpu", "gpu"] = "auto"
    """Where learning runs."""
    eval_freq: Natural | None = None
    """Env steps between evaluations, or 0 for none. With a run folder: a quarter of the run, but
    between 10,000 and 100,000, or a tenth of the run if that is more."""
    eval_episodes: Count = 10
    """Episodes in each evaluation."""
    log_freq: Count | None = None
    """Env steps between rows of the logs. By default a hundredth of the run."""
    log_infos: Any = dataclasses.field(default=(), metadata={"parse": _parse_keys})
    """Keys of the env's infos to log, each as its mean over the steps since the row before."""
    checkpoint_freq: Natural | None = None
    """Env steps between checkpoints, or 0 for none at all. By default every 30 seconds, or less
    often if they would take over 2% of the time."""
    keep_checkpoints: Count = 3
    """How many of the newest checkpoints stay."""
    n_processes: Count | None = None
    """As in `make_vec`."""
    timeout: Positive | None = None
    """As in `make_vec`."""

    @property
    def placement(self) -> Placement:
        backend = "auto" if self.backend == "compiled" else self.backend
        return Placement(backend, self.n_processes, self.timeout)

    @property
    def steps_between_rows(self) -> int:
        return self.log_freq or max(1, (self.steps or 0) // 100)

    @property
    def steps_between_evaluations(self) -> int:
        steps = self.steps or 0
        return self.eval_freq or max(steps // 10, min(steps // 4, 100_000), 10_000)


@dataclasses.dataclass(frozen=True)
class Plan:
    algorithm: Algorithm
    env: EnvConfig
    run: RunSettings
    task: Task
    compiled: CompiledEnv | None
    """What is trained on, if the backend is `compiled`."""
    preset: str | None
    eval_env: EnvConfig | None

    def config(self) -> dict[str, Any]:
        return config_of(self.algorithm.name(), [self.run, self.algorithm], self.env, self.eval_env)

    def attachments(self) -> dict[str, Policy]:
        """What a run folder needs besides the config, by file name."""
        each = enumerate(self.task.advisers)
        return {adviser_name(n): Policy(x.actor, x.weights, {"env": None}) for n, x in each}

    def with_settings(self, **changes: Any) -> "Plan":
        """For settings of the run on which nothing else in the plan hangs."""
        return dataclasses.replace(self, run=dataclasses.replace(self.run, **changes))


def split_settings(
    algorithm: type[Algorithm], settings: Mapping[str, Any]
) -> tuple[Algorithm, RunSettings]:
    """One flat mapping as the algorithm's settings and the run's, both checked."""
    for name in settings:
        if name not in algorithm.names() + RunSettings.names():
            if name in EnvConfig.names():
                raise ConfigError(f"{name!r} is a setting of the env: write it as env.{name}.")
            raise unknown(
                "setting", name, algorithm.names() + RunSettings.names(), algorithm.name()
            )
    own, run = (
        {name: value for name, value in settings.items() if name in cls.names()}
        for cls in (algorithm, RunSettings)
    )
    return algorithm(**own), RunSettings(**run)


def make_plan(
    algorithm: str | Algorithm,
    env: Any,
    settings: Mapping[str, Any],
    eval_env: Any = None,
    start_from: Policy | None = None,
) -> Plan:
    """A name stands for the env's preset. `settings` are laid over the preset or the object."""
    if isinstance(algorithm, Algorithm):
        cls = type(algorithm)
        settings = {name: getattr(algorithm, name) for name in cls.names()} | dict(settings)
    elif isinstance(algorithm, str):
        cls = find_algorithm(algorithm)
    else:
        raise ConfigError(
            f"the algorithm is a name such as 'ppo', or canter.PPO(), not {algorithm!r}."
        )
    given = split_settings(cls, settings)[1]  # Bad settings fail before any env is built.
    given.placement  # noqa: B018

    config, preset = EnvConfig.of(env), None
    defaults: dict[str, Any] = {}
    observations, actions, env_id, frame_stack, masked, metadata = survey(
        config, given.action_masks
    )
    if isinstance(algorithm, str):
        preset, defaults = find_preset(
            cls.name(), env_id, observations, registry.family_of(config.id) is registry.ATARI
        )
    if start_from is not None:
        defaults = preset_for(start_from, cls, defaults)
    if settings.get("network") is not None:
        defaults = {name: value for name, value in defaults.items() if name not in BUILT_IN_ONLY}
    if config.is_instance:
        defaults["n_envs"] = getattr(config.id, "num_envs", 1)
    chosen, run = split_settings(cls, {**defaults, **settings})

    chosen = chosen.fitted(metadata)
    compiled, hindsight = compiled_form(config, run), uses_hindsight(chosen)
    if chosen.info_keys and (compiled or config.reward_scale != 1):
        raise ConfigError(
            f"these settings learn from info[{chosen.info_keys[0]!r}], which a compiled env does "
            "not have, and reward_scale does not reach."
        )
    advisers = [_adviser(each, observations, masked, config.name) for each in run.advisers]
    if hindsight:
        require_goals(observations, config.name)
    if hindsight and compiled and not hasattr(compiled, "compute_reward"):
        raise no_goal_reward(config.name)
    judge = CompiledJudge(compiled) if hindsight and compiled else None
    normalized, clips = run.normalize.observations, (run.clip_observations, run.clip_rewards)
    task = Task(
        observations,
        actions,
        run.n_envs,
        normalized,
        masked,
        frame_stack,
        judge,
        *clips,
        tuple(advisers),
    )
    chosen.check(task, config.name)
    if run.n_envs * chosen.rollout_length > MAX_ROLLOUT_STEPS:
        raise ConfigError(
            f"{run.n_envs:,} envs of {chosen.rollout_length:,} steps each make a rollout "
            f"above the limit of {MAX_ROLLOUT_STEPS:,} steps."
        )
    run = dataclasses.replace(run, seed=fresh_seed() if run.seed is None else run.seed)
    eval_config = None if eval_env is None else EnvConfig.of(eval_env)
    return Plan(chosen, config, run, task, compiled, preset, eval_config)


def uses_hindsight(algorithm: Algorithm) -> bool:
    return isinstance(algorithm, OffPolicy) and isinstance(algorithm.replay, Hindsight)


def _adviser(given: Policy | str, observations: Layout, masked: bool, env_name: str) -> Adviser:
    policy = given if isinstance(given, Policy) else load_policy(given)
    own = policy.actor.preprocessor.layout
    if policy.actor.critic is None:
        raise ConfigError(f"the adviser {given} has no critic. Take it from agent.freeze().")
    if not (own.fits(observations) and own.shapes == observations.shapes) or policy.masked > masked:
        masks = " with action masks" * policy.masked
        raise ConfigError(f"an adviser observes {own}{masks}, but {env_name} gives {observations}.")
    return Adviser(policy.actor, policy.weights)


class Survey(NamedTuple):
    observations: Layout
    actions: Layout
    registered_id: str | None
    frame_stack: int
    masked: bool
    metadata: Mapping[str, Any]


def survey(config: EnvConfig, masks: bool | None) -> Survey:
    if isinstance(env := config.id, VectorEnv):
        spaces, env_id = (env.single_observation_space, env.single_action_space), None
        frame_stack = env.frame_stack if isinstance(env, Envs) else 1
        masked, metadata = masks is not False and vector_gives_masks(env), env.metadata
    else:
        seen = probe(Recipe(config), masks=masks is not False)
        spaces, env_id = seen.traits[:2], seen.traits.registered_id
        frame_stack, masked, metadata = seen.traits.frame_stack, seen.masked, seen.traits.metadata
    if masks and not masked:
        raise ConfigError(
            f"action_masks is true, but {config.name} gives none. It needs discrete actions, and "
            "info['action_mask'] or an action_masks() method."
        )
    return Survey(Layout(spaces[0]), Layout(spaces[1]), env_id, frame_stack, masked, metadata)


def compiled_form(config: EnvConfig, run: RunSettings) -> CompiledEnv | None:
    """The env as JAX code, if it has that form, nothing is done to it, and the backend allows."""
    if run.placement != Placement() or run.log_infos:
        if run.backend == "compiled":
            raise ConfigError(
                "timeout, n_processes and log_infos need Python envs, not 'compiled'."
            )
        return None
    source, found = config.id, None
    plain = config.changes <= {"kwargs", "eval_kwargs", "monitor_keys"}
    if plain and isinstance(source, str):
        found = None if config.kwargs else twin_of(source)
        source = registry.find_env(source) if ":" in source else None
    if plain and isinstance(source, CompiledEnv):
        found = source
    elif plain and isinstance(source, type) and issubclass(source, CompiledEnv):
        found = source(**config.arguments(evaluation=False))
    if found is None and run.backend == "compiled":
        raise ConfigError(
            f"backend 'compiled' cannot run {config.name} as it is configured. It takes a "
            f"canter.CompiledEnv or one of {', '.join(BUILT_IN)}, with nothing changed or wrapped."
        )
    return found
