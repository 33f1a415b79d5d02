"""`canter.tune`."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from canter.algorithms.interface import Algorithm
from canter.envs.registry import needs_extra
from canter.runs import source_of
from canter.tuning.options import StudySettings

if TYPE_CHECKING:
    from canter.tuning.judges import TrialReport
    from canter.tuning.study import Tuning


def tune(
    algorithm: str | Algorithm,
    env: Any,
    *,
    space: Any = None,
    out: str | os.PathLike[str] | None = None,
    storage: str | None = None,
    ray: str | None = None,
    eval_env: Any = None,
    on_trial: "Callable[[TrialReport], Any] | None" = None,
    trust: bool = False,
    **settings: Any,
) -> "Tuning":
    """Search for settings, and choose among the best on fresh seeds.

    Args:
        algorithm: A name, whose preset is the first trial, or the settings of the first trial.
        env: An id, `module:Id`, a class, a factory or an `EnvConfig`.
        space: A mapping or a YAML file to lay over the default space, or in its place a function
            from an Optuna trial to settings.
        out: A folder for the study and its results. If it has this study, that is continued.
        storage: An Optuna storage URL, in place of a journal file in `out`.
        ray: The address of a Ray cluster to train on.
        eval_env: What to score on, in place of copies of `env`.
        on_trial: Is called with each trial that ends.
        trust: Let the space's file and the stored trials name any class or function.
        **settings: Those of the study, such as `trials`, `seeds` and `jobs`. Any other, such as
            `steps` or `gamma`, holds for every trial, and is not searched.
    """
    with needs_extra("Tuning", "tune"):
        from canter.tuning.study import Study
    own = {name: settings.pop(name) for name in StudySettings.names() if name in settings}
    folder = None if out is None else Path(out).absolute()
    study = Study(algorithm, env, eval_env, settings, settings, space, StudySettings(**own), folder)
    if isinstance(space, str | os.PathLike):
        study.space.require_trusted(source_of(Path(space), trust=trust))
    return study.run(folder, storage, ray, on_trial or (lambda _: None), trust=trust)
