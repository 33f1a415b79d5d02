"""Optuna's sampler and pruner for a study."""

import warnings

import optuna

from canter.tuning.options import StudySettings


def equip(study: optuna.Study, options: StudySettings, seed: int) -> None:
    """The sampler's seed moves on with the study, or a continued one would repeat its draws."""
    seed = (seed + 1_000_003 * len(study.trials)) % 2**32
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        study.sampler = (
            optuna.samplers.RandomSampler(seed)
            if options.sampler == "random"
            else optuna.samplers.TPESampler(
                seed=seed, multivariate=True, group=True, constant_liar=True
            )
        )
    study.pruner = {
        "median": optuna.pruners.MedianPruner(n_startup_trials=5, n_warmup_steps=0),
        "halving": optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=2),
        "none": optuna.pruners.NopPruner(),
    }[options.pruner]
