"""Every setting of a run, resolved and checked before anything starts."""

import contextlib
import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

from canter.algorithms import find_algorithm
from canter.algorithms.architecture import BUILT_IN_ONLY
from canter.algorithms.interface import Algorithm, Task
from canter.algorithms.off_policy import OffPolicy
from canter.compiled.classic_control import BUILT_IN, twin_of
from canter.compiled.protocol import CompiledEnv, CompiledJudge
from canter.compiled.snapshot import Snapshot
from canter.envs import registry
from canter.envs.build import Recipe
from canter.envs.config import EnvConfig
from canter.envs.goals import no_goal_reward, require_goals
from canter.envs.inspection import Inspection, Inspector
from canter.envs.vector.member import Start
from canter.envs.vector.placement import Placement
from canter.errors import ConfigError
from canter.networks.advisers import Adviser
from canter.policy import Policy, load_policy
from canter.presets import find_preset, read_presets
from canter.replay.hindsight import Hindsight
from canter.runs import adviser_name, config_of
from canter.seeds import Stream, env_seeds, fresh_seed
from canter.settings import checked
from canter.spaces import Layout
from canter.training.run_settings import RunSettings, split_settings
from canter.training.transfer import preset_for

MAX_ROLLOUT_STEPS = 2**27
_NO_EVALUATIONS = (
    "With n_envs=1, no second copy of %s is built, so this run has no evaluations and no best "
    "policy. Set eval_freq to have them."
)
_log = logging.getLogger("canter")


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
    inspector: Inspector
    spares_its_env: bool = False
    """Whether the user has asked for one env, and not for evaluations, which need another."""
    evaluations_left_out: bool = False
    """Whether `eval_freq` is 0 only for that reason."""

    def config(self) -> dict[str, Any]:
        return config_of(self.algorithm.name(), [self.run, self.algorithm], self.env, self.eval_env)

    def attachments(self) -> dict[str, Policy]:
        """What a run folder needs besides the config, by file name."""
        each = enumerate(self.task.advisers)
        return {adviser_name(n): Policy(x.actor, x.weights, {"env": None}) for n, x in each}

    def with_settings(self, **changes: Any) -> "Plan":
        """For settings of the run on which nothing else in the plan hangs."""
        return dataclasses.replace(self, run=dataclasses.replace(self.run, **changes))


def make_plan(
    algorithm: str | Algorithm,
    env: Any,
    settings: Mapping[str, Any],
    eval_env: Any = None,
    start_from: Policy | None = None,
    *,
    resources: contextlib.ExitStack | None = None,
    has_folder: bool = False,
    evaluated: bool = False,
    masked: bool | None = None,
    known: Inspection | None = None,
) -> Plan:
    """A name stands for the env's preset. `settings` are laid over the preset or the object.

    Args:
        resources: Keeps the copy that was inspected open, for the run to train on.
        has_folder: Whether the run has one, and so is evaluated by default.
        evaluated: Whether it will be scored whatever `eval_freq` is, as in tuning.
        masked: Whether the run has used action masks so far, if it is resumed.
        known: The inspection of the same env.
    """
    if isinstance(algorithm, Algorithm):
        cls, own = type(algorithm), {name: getattr(algorithm, name) for name in algorithm.names()}
    elif isinstance(algorithm, str):
        cls, own = find_algorithm(algorithm), None
    else:
        raise ConfigError(
            f"the algorithm is a name such as 'ppo', or canter.PPO(), not {algorithm!r}."
        )
    settings = (own or {}) | dict(settings)
    given = split_settings(cls, settings)[1]  # Bad settings fail before any env is built.
    seed = fresh_seed() if given.seed is None else given.seed
    advisers = [x if isinstance(x, Policy) else load_policy(x) for x in given.advisers]
    config, eval_config = EnvConfig.of(env), None if eval_env is None else EnvConfig.of(eval_env)
    masks = given.action_masks is not False and masked is not False
    inspector = Inspector(Recipe(config, seed=seed), given.placement, masks=masks, known=known)
    with contextlib.ExitStack() as own_resources:
        (resources or own_resources).enter_context(inspector)
        preset, defaults = (None, {}) if own else _preset(cls, inspector, seed)
        if start_from is not None:
            defaults = preset_for(start_from, cls, defaults)
        if settings.get("network") is not None:
            defaults = {name: x for name, x in defaults.items() if name not in BUILT_IN_ONLY}
        n_envs = getattr(config.id, "num_envs", 1) if config.is_instance else None
        n_envs = given.n_envs if "n_envs" in settings else n_envs or defaults.get("n_envs", 1)
        if n_envs != (before := defaults.get("n_envs", 1)) and preset:
            defaults |= split_settings(cls, defaults | settings)[0].rescaled(
                before, n_envs, settings
            )
        chosen, run = split_settings(cls, defaults | settings | {"n_envs": n_envs, "seed": seed})
        spares, left_out = _wants_one_copy(inspector, settings, eval_config), False
        if spares and has_folder and "eval_freq" not in settings:
            _log.warning(_NO_EVALUATIONS, config.name)
            run, left_out = dataclasses.replace(run, eval_freq=0), True
        by_default = has_folder and run.eval_freq is None
        evaluated = bool(run.eval_freq or by_default or (evaluated and not spares))
        compiled = compiled_form(config, run)
        inspection = inspector.inspect(1 if compiled else n_envs + (evaluated and not eval_config))
        if inspection.trial and inspection.trial.error:
            raise inspection.trial.error
        if masked is None:
            masked = uses_masks(inspector, run.action_masks, first_starts(inspector, seed))
        if compiled:
            inspector.close()
    chosen, task = _fit(chosen, run, inspection, config, compiled, advisers, masked=masked)
    return Plan(
        chosen, config, run, task, compiled, preset, eval_config, inspector, spares, left_out
    )


def _preset(
    algorithm: type[Algorithm], inspector: Inspector, seed: int
) -> tuple[str, dict[str, Any]]:
    """The units of a standard env with a preset of its own are known. Any other's are not."""
    traits, config = inspector.traits, inspector.recipe.config
    atari = registry.family_of(config.id) is registry.ATARI
    observations = Layout(traits.observation_space)
    name, settings = find_preset(algorithm.name(), traits.registered_id, observations, atari)
    if name in ("vectors", "images") and inspector.shows_codes(first_starts(inspector, seed)):
        name, settings = "vectors", read_presets(algorithm.name())["vectors"] | {"image_axes": 0}
    familiar = name not in ("vectors", "images") and inspector.standard
    return name, {"robust_normalize": not (familiar and config.reward_scale == 1)} | settings


def _wants_one_copy(inspector: Inspector, settings: Mapping[str, Any], eval_env: Any) -> bool:
    config = inspector.recipe.config
    alone = checked("n_envs", settings.get("n_envs", 0), int) == 1
    asked = checked("eval_freq", settings.get("eval_freq"), int | None) or eval_env
    return alone and not (asked or config.eval_kwargs or config.is_instance or inspector.standard)


def first_starts(inspector: Inspector, seed: int) -> list[Start]:
    """Of the episodes with which a run begins, in the envs that the inspector has."""
    count = getattr(inspector.recipe.config.id, "num_envs", 1)
    return list(map(Start, env_seeds(seed, Stream.TRAINING_ENVS, count, 0)))


def uses_masks(inspector: Inspector, setting: bool | None, starts: list[Start]) -> bool:
    masked = setting is not False and inspector.gives_masks(starts)
    if setting and not masked:
        raise ConfigError(
            f"action_masks is true, but {inspector.recipe.config.name} gives none. It needs "
            "discrete actions, and 'action_mask' in each info or observation, or an "
            "action_masks() method."
        )
    return masked


def _fit(
    chosen: Algorithm,
    run: RunSettings,
    inspection: Inspection,
    config: EnvConfig,
    compiled: CompiledEnv | None,
    policies: list[Policy],
    *,
    masked: bool,
) -> tuple[Algorithm, Task]:
    """The algorithm and the task, once they are known to suit each other."""
    traits = inspection.traits
    observations, actions = Layout(traits.observation_space), Layout(traits.action_space)
    chosen = chosen.fitted(traits.metadata)
    hindsight = uses_hindsight(chosen)
    if chosen.info_keys and (compiled or config.reward_scale != 1):
        raise ConfigError(
            f"these settings learn from info[{chosen.info_keys[0]!r}], which a compiled env does "
            "not have, and reward_scale does not reach."
        )
    pairs = zip(run.advisers, policies, strict=True)
    advisers = [_adviser(*pair, observations, masked, config.name) for pair in pairs]
    if hindsight:
        require_goals(observations, config.name)
    if hindsight and compiled and not hasattr(compiled, "compute_reward"):
        raise no_goal_reward(config.name)
    judge = CompiledJudge.of(compiled) if hindsight and compiled else None
    normalized, clips = run.normalize.observations, (run.clip_observations, run.clip_rewards)
    task = Task(
        observations,
        actions,
        run.n_envs,
        normalized,
        masked,
        traits.frame_stack,
        judge,
        *clips,
        tuple(advisers),
        run.robust_normalize,
        run.image_axes,
    )
    chosen.check(task, config.name)
    task = _with_module_digest(task, chosen)
    if run.n_envs * chosen.rollout_length > MAX_ROLLOUT_STEPS:
        raise ConfigError(
            f"{run.n_envs:,} envs of {chosen.rollout_length:,} steps each make a rollout "
            f"above the limit of {MAX_ROLLOUT_STEPS:,} steps."
        )
    return chosen, task


def _with_module_digest(task: Task, algorithm: Algorithm) -> Task:
    """A module's maker stays the same object when a global that it reads has changed."""
    _ = algorithm.actor(task).network
    if not (modules := task.preprocessor.modules.values()):
        return task
    traces = tuple(Snapshot(module.apply, *module.example) for module in modules)
    return dataclasses.replace(task, module_digest=hash(traces))


def uses_hindsight(algorithm: Algorithm) -> bool:
    return isinstance(algorithm, OffPolicy) and isinstance(algorithm.replay, Hindsight)


def _adviser(
    given: Policy | str, policy: Policy, observations: Layout, masked: bool, env_name: str
) -> Adviser:
    own = policy.actor.preprocessor.layout
    if policy.actor.critic is None:
        raise ConfigError(f"the adviser {given} has no critic. Take it from agent.freeze().")
    if not (own.fits(observations) and own.shapes == observations.shapes) or policy.masked > masked:
        masks = " with action masks" * policy.masked
        raise ConfigError(f"an adviser observes {own}{masks}, but {env_name} gives {observations}.")
    return Adviser(policy.actor, policy.weights)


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
