"""A run that was saved in a folder, and what it takes to go on with it."""

import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from canter import runs
from canter.algorithms import find_algorithm
from canter.envs.config import EnvConfig
from canter.envs.names import names_in_env
from canter.errors import CheckpointError, ConfigError, blaming
from canter.networks.network import MODULE_ROLES
from canter.spaces import describe
from canter.training.checkpoint_file import CheckpointFile
from canter.training.plan import Plan, make_plan
from canter.training.run_settings import split_settings
from canter.trust import Source, require_trusted


def require_run(folder: Path) -> None:
    if not (folder / runs.CONFIG).is_file():
        raise ConfigError(f"{folder} is not a run folder: it has no {runs.CONFIG}.")


def newest_checkpoint(folder: Path) -> CheckpointFile | None:
    """None if the run has not yet done anything that starting it over would replace."""
    if found := runs.checkpoints(folder):
        return CheckpointFile(found[-1])
    if (folder / runs.POLICY).exists() or runs.read_progress(folder):
        raise CheckpointError(
            f"{folder} has no checkpoint to resume from. "
            f"To repeat the run, train with --config {folder / runs.CONFIG}."
        )
    return None


def saved_plan(
    folder: Path,
    env: Any,
    eval_env: Any,
    changes: Mapping[str, Any],
    *,
    trust: bool,
    **options: Any,
) -> Plan:
    """No preset applies: the config has every setting. `options` are those of `make_plan`."""
    path = folder / runs.CONFIG
    settings, given = runs.read_config(path), {**changes, "env": env, "eval_env": eval_env}
    copies = [folder / runs.adviser_name(n) for n in range(len(settings.get("advisers") or ()))]
    settings |= {"advisers": copies} if all(map(Path.is_file, copies)) else {}
    with blaming(path):
        cls = find_algorithm(str(settings.pop("algorithm", None)))
        env = saved_env(settings.pop("env", None), env)
        eval_section = settings.pop("eval_env", None)
        if eval_section is not None or eval_env is not None:
            eval_env = saved_env(eval_section, eval_env)
        split_settings(cls, {name: x for name, x in settings.items() if name not in changes})
    algorithm, run = split_settings(cls, settings | dict(changes))
    if not trust:
        require_trusted_run(folder, vars(algorithm), [env, eval_env], given)
    runs.announce_imports(env, eval_env)
    runs.network_modules(vars(algorithm))
    if run.action_masks is not None:
        options["masked"] = None
    return make_plan(algorithm, env, vars(run), eval_env, **options)


def require_trusted_run(
    folder: Path,
    settings: Mapping[str, Any],
    envs: Iterable[EnvConfig | None],
    given: Mapping[str, Any],
) -> None:
    """`given` has what the caller named in code. All else comes from the folder's config."""
    names = [name for env in envs if env for name in names_in_env(env)]
    own = {key: x.to_dict() if isinstance(x, EnvConfig) else x for key, x in given.items()}
    saved, code = Source(folder / runs.CONFIG, folder=folder), Source("code", trusted=True)
    require_trusted([*names, *runs.names_in_settings(settings)], [(saved, {}), (code, own)])


def saved_env(section: Any, given: Any) -> EnvConfig:
    """Any env but a whole `EnvConfig` replaces only the id, and keeps what was done to it."""
    if isinstance(given, EnvConfig):
        return given
    section = section if isinstance(section, Mapping) else {"id": section}
    return EnvConfig.from_dict({**section, **({} if given is None else {"id": given})})


def fixed_facts(plan: Plan) -> dict[str, Any]:
    """What a run cannot change halfway: all of the algorithm's settings but its plain numbers."""
    algorithm, run, task = plan.algorithm, plan.run.to_dict(), plan.task
    settings = algorithm.to_dict()
    facts = {
        "algorithm": algorithm.name(),
        "backend": "compiled" if plan.compiled else "serial or process",
        "the observation space": describe(task.observations.space),
        "the action space": describe(task.actions.space),
        "action_masks": task.masked,
        "the checksums of the advisers": [adviser.checksum for adviser in task.advisers],
    }
    fixed = "n_envs", "seed", "normalize", "robust_normalize", "image_axes", "eval_episodes"
    facts |= {name: run[name] for name in fixed}
    for field in dataclasses.fields(algorithm):
        value = settings[field.name]
        if field.name not in MODULE_ROLES and (
            field.metadata.get("static") or type(value) in (bool, str)
        ):
            facts[field.name] = value
    return facts


def require_same_facts(checkpoint: CheckpointFile, facts: Mapping[str, Any]) -> None:
    saved = checkpoint.notes["facts"]
    for name, value in facts.items():
        if saved.get(name, value) != value:
            raise CheckpointError(
                f"{name} cannot change in the course of a run. It is {value!r} here, "
                f"and {saved[name]!r} in {checkpoint.path}."
            )
