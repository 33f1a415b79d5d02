"""A study from beginning to end."""

import contextlib
import dataclasses
import functools
import hashlib
import json
import os
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import optuna

from canter.algorithms import find_algorithm
from canter.algorithms.interface import Algorithm
from canter.envs.config import EnvConfig, without_text
from canter.errors import ConfigError, DivergedError, blaming
from canter.files import read_yaml
from canter.pools.make import open_pool
from canter.runs import BOOKKEEPING
from canter.signals import sigterm_raised
from canter.training.assembly import processes_that_fit, say_if_copied
from canter.training.convoy import default_width
from canter.training.devices import choose_device
from canter.training.plan import make_plan
from canter.training.runtime import prepare_jax
from canter.tuning import outputs, storage
from canter.tuning.default_space import default_space
from canter.tuning.heats import Heats
from canter.tuning.judges import FINISHED, Final, Finalist, Search, TrialReport
from canter.tuning.options import StudySettings
from canter.tuning.space import Space
from canter.tuning.start import Start
from canter.tuning.trainer import Trainer

_NO_EFFECT = {"backend", "device", "n_processes", "timeout", *BOOKKEEPING}


@dataclasses.dataclass(frozen=True, eq=False)
class Tuning:
    """What a study found. `Agent(algorithm, env, **settings)` trains with it."""

    algorithm: Algorithm
    env: EnvConfig
    settings: dict[str, Any]
    """Of the run, without a seed."""
    changes: dict[str, Any]
    """From the starting settings."""
    score: float
    """On fresh seeds, unless there were no finalists."""
    finalists: list[Finalist]
    """Best first."""
    trials: list[TrialReport] = dataclasses.field(repr=False)
    study: optuna.Study = dataclasses.field(repr=False)


class Study:
    """Everything is checked when it is made, and nothing is written until it is run."""

    def __init__(
        self,
        algorithm: str | Algorithm,
        env: Any,
        eval_env: Any,
        settings: Mapping[str, Any],
        held: Mapping[str, Any],
        space: Any,
        options: StudySettings,
        folder: Path | None = None,
    ) -> None:
        """`folder` is where it will be run, if that is known."""
        prepare_jax()
        self.options = options
        path = Path(space) if isinstance(space, str | os.PathLike) else None
        space = read_yaml(path) if path else space
        given = {**settings, "seed": settings.get("seed") or 0}
        if isinstance(algorithm, str):
            given = storage.earlier_preset(folder, find_algorithm(algorithm)) | given
        self.plan = plan = make_plan(algorithm, env, given, eval_env, evaluated=True)
        if plan.run.steps is None:
            raise ConfigError(
                "these settings have no length, so tuning needs steps for each trial."
            )
        for config in filter(None, (plan.env, plan.eval_env)):
            if config.is_instance:
                raise ConfigError(
                    f"{config.name} is ready-made, and every trial needs envs of its own. "
                    "Give an id, a class or a factory."
                )
        self.steps, self.seed = plan.run.steps, plan.run.seed or 0
        self.start = Start(plan.algorithm, plan.run, plan.env, plan.eval_env)
        with blaming(path):
            self.space = Space(self.start, default_space(plan), space, held)

    @functools.cached_property
    def definition(self) -> dict[str, Any]:
        """All that scores hang on. It may go to a shared database, so text in kwargs is hashed."""
        config = outputs.config_of(self.start)
        for key in ("env", "eval_env"):
            if section := config.setdefault(key, None):
                digest = hashlib.sha256(json.dumps(section).encode()).hexdigest()[:16]
                config[key] = without_text(section) | {"digest": digest}
        own = {"seed": self.seed, "seeds": self.options.seeds, "space": self.space.to_dict()}
        own |= {"evaluations": self.options.evaluations, "compiled": bool(self.plan.compiled)}
        own |= {} if self.options.target is None else {"target": self.options.target}
        kept = {k: v for k, v in config.items() if k not in {*_NO_EFFECT, "format", "versions"}}
        return json.loads(json.dumps(kept | own))

    def run(
        self,
        folder: Path | None,
        url: str | None,
        ray: str | None,
        on_trial: Callable[[TrialReport], Any],
        on_start: Callable[[list[TrialReport], int], Any] = lambda trials, workers: None,
    ) -> Tuning:
        """`on_start` is given the trials of earlier calls, and the number of workers."""
        options, name = self.options, f"{self.plan.algorithm.name()} {self.plan.env.name}"
        with _quiet_optuna(), sigterm_raised(), contextlib.ExitStack() as closing:
            if folder:
                closing.enter_context(storage.held(folder, self.definition))
            heats, workers = self._open_workers(ray, closing)
            study = storage.open_study(folder, url, self.definition, name)
            storage.equip(study, options, self.seed)
            self._search(study, heats, folder, bool(url), on_trial, lambda x: on_start(x, workers))
            trials = _reports(study)
            complete = [trial for trial in trials if trial.outcome == "complete"]
            complete.sort(key=lambda trial: -(trial.score or 0.0))
            seeds = options.fresh_seeds(self.seed)
            final = Final(study, complete[: options.finalists], seeds, self.steps)
            heats.run(final)
            return self._conclude(study, folder, trials, complete, final.ranking())

    def _open_workers(self, ray: str | None, closing: contextlib.ExitStack) -> tuple[Heats, int]:
        plan, options = self.plan, self.options
        device = choose_device(plan)
        width = (options.together or default_width(device)) if plan.compiled else 1
        if options.target is not None:  # Runs that train as one cannot be timed apart.
            width = 1
        if plan.compiled:
            say_if_copied(plan)
        local = (
            processes_that_fit(plan, max(width, options.seeds)) if device.platform == "cpu" else 1
        )
        inspection = plan.inspector.inspect(1)
        local = 1 if plan.spares_its_env else local
        useful = max(options.trials * options.seeds, options.finalists * options.final_seeds)
        make = functools.partial(
            Trainer,
            self.start,
            inspection,
            width,
            options.target,
            compiled=bool(plan.compiled),
            one_copy=plan.spares_its_env,
        )
        pool = open_pool(make, options.jobs, ray, useful=useful, local=local)
        closing.callback(pool.close)
        return Heats(pool, max(1, width // options.seeds)), pool.size

    def _search(
        self,
        study: optuna.Study,
        heats: Heats,
        folder: Path | None,
        shared: bool,
        on_trial: Callable[[TrialReport], Any],
        on_start: Callable[[list[TrialReport]], Any],
    ) -> None:
        written = 0.0

        def tell(trial: TrialReport) -> None:
            nonlocal written
            if folder and time.monotonic() - written > 1:
                outputs.write_trials(folder, _reports(study), self.start)
                written = time.monotonic()
            on_trial(trial)

        options = self.options
        place = f"{socket.gethostname()} {folder and folder.resolve()}"
        owner = hashlib.sha256(place.encode()).hexdigest()[:16] if shared else None
        seeds, marks = options.trial_seeds(self.seed), options.marks(self.steps)
        on_start([TrialReport.of(trial) for trial in study.get_trials(states=FINISHED)])
        search = Search(study, self.space, options.trials, seeds, marks, owner, tell)
        try:
            heats.run(search)
        except BaseException as error:
            how = f"ended with {type(error).__name__}" * isinstance(error, Exception)
            search.abandon(f"its study {how or 'was stopped'}")
            raise
        finally:
            if folder:
                outputs.write_trials(folder, _reports(study), self.start)

    def _conclude(
        self,
        study: optuna.Study,
        folder: Path | None,
        trials: list[TrialReport],
        complete: list[TrialReport],
        finalists: list[Finalist],
    ) -> Tuning:
        if not complete:
            last = next((trial.reason for trial in reversed(trials) if trial.reason), "")
            raise DivergedError(f"no trial ran to its end. The last to stop: {last}")
        if folder:
            outputs.write_trials(folder, trials, self.start, finalists)
            outputs.write_plots(folder, study, trials, finalists)
        winner = finalists[0] if finalists else Finalist(complete[0], complete[0].scores)
        if not winner.scores:
            raise DivergedError(
                "every finalist diverged on a fresh seed. Raise finalists or seeds."
            )
        best, changes = self.start.changed(winner.trial.changes), winner.trial.changes
        if folder:
            outputs.write_best(folder, best)
        settings = {name: value for name, value in vars(best.run).items() if name != "seed"}
        settings |= {"eval_env": best.eval_env} if best.eval_env else {}
        found = best.algorithm, best.env, settings, changes, winner.score
        return Tuning(*found, finalists, trials, study)


def _reports(study: optuna.Study) -> list[TrialReport]:
    trials = study.get_trials(deepcopy=False)
    return [TrialReport.of(trial) for trial in trials if trial.state.is_finished()]


@contextlib.contextmanager
def _quiet_optuna() -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)
