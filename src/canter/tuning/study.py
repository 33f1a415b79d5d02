"""A study from beginning to end."""

import contextlib
import dataclasses
import functools
import hashlib
import json
import logging
import os
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import optuna

from canter.algorithms.interface import Algorithm
from canter.envs.build import Recipe
from canter.envs.config import EnvConfig, without_text
from canter.errors import ConfigError, DivergedError, blaming
from canter.pools.make import open_pool
from canter.runs import BOOKKEEPING
from canter.seeds import fresh_seed
from canter.signals import sigterm_raised
from canter.storage.yaml_files import read_yaml
from canter.training.assembly import processes_that_fit, say_if_copied
from canter.training.convoy import default_width
from canter.training.devices import choose_device
from canter.training.memory import require_memory
from canter.training.plan import make_plan
from canter.training.runtime import prepare_jax
from canter.trust import Source
from canter.tuning import outputs, storage
from canter.tuning.database import Heartbeat
from canter.tuning.default_space import default_space
from canter.tuning.definition import Definition, EnvRecords, earlier_preset
from canter.tuning.env_record import record_env
from canter.tuning.heats import Heats
from canter.tuning.judges import FINISHED, Final, Finalist, Search, TrialReport
from canter.tuning.options import StudySettings
from canter.tuning.space import Space
from canter.tuning.start import Start
from canter.tuning.strategy import equip
from canter.tuning.trainer import Trainer

_NO_EFFECT = {"backend", "device", "n_processes", "timeout", *BOOKKEEPING}
_log = logging.getLogger("canter")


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
        self._space_file = Path(space) if isinstance(space, str | os.PathLike) else None
        self._given_space = read_yaml(self._space_file) if self._space_file else space
        self._given, self._held = {**settings, "seed": settings.get("seed") or 0}, held
        self._make_plan = functools.partial(
            make_plan, algorithm, env, eval_env=eval_env, evaluated=True
        )
        self._start_from({})
        self._keep_earlier_preset(storage.saved_definition(folder))

    def _start_from(self, preset: Mapping[str, Any]) -> None:
        """`preset` has the settings that take the place of the env's own preset."""
        self.plan = plan = self._make_plan({**preset, **self._given})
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
        with blaming(self._space_file):
            self.space = Space(self.start, default_space(plan), self._given_space, self._held)

    def _keep_earlier_preset(self, saved: Mapping[str, Any]) -> None:
        earlier = earlier_preset(saved, type(self.plan.algorithm)) if self.plan.preset else {}
        now = self._settings() if earlier else {}
        differing = [k for k, x in earlier.items() if k not in self._given and now.get(k, x) != x]
        if differing:
            _log.warning("This study keeps its own earlier values of %s.", ", ".join(differing))
            # Given, an n_envs of 1 would mean that only one copy of the env may exist.
            self._start_from({k: x for k, x in earlier.items() if k != "n_envs" or k in differing})

    @property
    def definition(self) -> Definition:
        return Definition(self._settings(), self._env_records, self.plan.preset, set(self._given))

    @functools.cached_property
    def _env_records(self) -> EnvRecords:
        plan = self.plan
        spared = "n_envs" in self._given and plan.run.n_envs == 1
        record = functools.partial(record_env, masks=plan.inspector.masks, spared=spared)
        placement, known = plan.run.placement, plan.inspector.inspect(1)
        records = {"env": record(Recipe(plan.env, seed=self.seed), placement, known)}
        if plan.eval_env or plan.env.eval_kwargs:
            scored = Recipe(plan.eval_env or plan.env, evaluation=True, seed=self.seed)
            records["eval_env"] = record(scored, placement, None)
        return records

    def _settings(self) -> dict[str, Any]:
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
        *,
        trust: bool = False,
    ) -> Tuning:
        """`on_start` is given the trials of earlier calls, and the number of workers."""
        source = Source(f"the study in {folder}" if folder else "the stored study", trust, folder)
        options, name = self.options, f"{self.plan.algorithm.name()} {self.plan.env.name}"
        with _quiet_optuna(), sigterm_raised(), contextlib.ExitStack() as closing:
            if folder:
                closing.enter_context(storage.held(folder))
            store = storage.Store(folder, url, name)
            self._keep_earlier_preset(store.saved)
            definition = self.definition if folder or url else Definition(self._settings())
            store.require(definition)
            heats, workers = self._open_workers(ray, closing)
            study, created = store.open(definition)
            # Of the commands that share a database, only one can have created the study.
            equip(study, options, fresh_seed() if url and not created else self.seed)
            heartbeat = Heartbeat(store.database, study) if store.database else None
            self._complete(_reports(study), source)
            with heartbeat.beating() if heartbeat else contextlib.nullcontext():
                self._search(
                    study, heats, folder, heartbeat, on_trial, lambda x: on_start(x, workers)
                )
            trials = _reports(study)
            complete = self._complete(trials, source)  # Another host may have added some.
            seeds = options.fresh_seeds(self.seed)
            final = Final(study, complete[: options.finalists], seeds, self.steps)
            heats.run(final)
            return self._conclude(study, folder, trials, complete, final.ranking())

    def _complete(self, trials: list[TrialReport], source: Source) -> list[TrialReport]:
        """The best first. These can become finalists, so their settings must be trusted."""
        complete = [trial for trial in trials if trial.outcome == "complete"]
        self.space.require_trusted_trials([trial.changes for trial in complete], source)
        return sorted(complete, key=lambda trial: -(trial.score or 0.0))

    def _open_workers(self, ray: str | None, closing: contextlib.ExitStack) -> tuple[Heats, int]:
        plan, options = self.plan, self.options
        if ray is None and options.evaluations > 1:  # A trial's seeds are then all open at once.
            require_memory(plan, options.seeds)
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
        heartbeat: Heartbeat | None,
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
        owner = hashlib.sha256(place.encode()).hexdigest()[:16] if heartbeat and folder else None
        seeds, marks = options.trial_seeds(self.seed), options.marks(self.steps)
        earlier = study.get_trials(states=FINISHED)
        on_start([TrialReport.of(trial) for trial in earlier])
        if len(earlier) >= options.trials:
            _log.warning(
                "This study already had its %d trials, so none is run now. For more, raise trials.",
                len(earlier),
            )
        search = Search(study, self.space, options.trials, seeds, marks, tell, heartbeat, owner)
        try:
            heats.run(search)
            while search.await_others():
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
