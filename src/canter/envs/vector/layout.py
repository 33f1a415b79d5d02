"""From an inspected env to its copies, in a layout that gives the same results as any other."""

import contextlib
import logging
import os
import time
from collections.abc import Iterator
from typing import Any

from gymnasium.vector import VectorEnv

from canter.envs import registry
from canter.envs.inspection import Inspector, ready_made_error
from canter.envs.trial import Trial, repeats_in_worker
from canter.envs.vector.blocks import BlockEnvs, Briefing, Crew
from canter.envs.vector.interface import Envs
from canter.envs.vector.placement import AUTO, SERIAL, Job, best_processes
from canter.envs.vector.worker import TransferError
from canter.errors import ConfigError, CopyError, EnvError

MAX_PYTHON_ENVS, MAX_OWN_PROCESSES = 65_536, 256
_ONLY_ONE = "If only one copy may exist, set n_envs=1, or give the env ready-made."
_NO_EVALUATION = "If only one copy may exist, set n_envs=1 and eval_freq=0."


def open_envs(
    inspector: Inspector,
    n_envs: int | None,
    job: Job = Job(),
    *,
    beside: bool = False,
    **options: Any,
) -> Envs:
    """`n_envs` copies, or with None one, or all of a vector env. `options` are `BlockEnvs`'.

    They are `beside` others if they are for evaluation while the training envs are open.
    """
    config = inspector.recipe.config
    if isinstance(config.id, VectorEnv):
        if n_envs not in (None, config.id.num_envs):
            raise ConfigError(f"n_envs is {n_envs}, but the vector env holds {config.id.num_envs}.")
        return inspector.first
    n_envs = n_envs or 1
    if n_envs > MAX_PYTHON_ENVS:
        raise ConfigError(f"n_envs cannot be {n_envs:,}: the limit is {MAX_PYTHON_ENVS:,}.")
    if config.is_instance and n_envs > 1:
        raise ready_made_error(config.name)
    envs = _Opener(inspector, n_envs, beside, options).open(job)
    inspector.note_open(envs)
    return envs


class _Opener:
    def __init__(self, inspector: Inspector, n_envs: int, beside: bool, options: Any) -> None:
        self._inspector, self._n_envs, self._options = inspector, n_envs, options
        self._recipe, self._placement = inspector.recipe, inspector.placement
        self._name, self._beside = self._recipe.config.name, beside
        self._trial = Trial()

    def open(self, job: Job) -> BlockEnvs:
        inspector, placement, n_envs = self._inspector, self._placement, self._n_envs
        crew = placement.crew(n_envs, evaluation=self._recipe.evaluation)
        emulated = registry.family_of(self._recipe.config.id) is registry.RETRO
        in_company = bool(self._beside or inspector.occupant or (emulated and placement != SERIAL))
        sharing = n_envs > crew.n_workers + crew.local or (crew.local and in_company)
        if not sharing and crew.local and n_envs > 1:
            inspector.refuse_shared_instance()
        if not sharing or (inspector.standard and (placement != AUTO or n_envs == 1)):
            return self._start(crew)
        self._trial = trial = inspector.inspect(n_envs + in_company).trial or Trial()
        if trial.conflict:
            return self._apart(crew) or self._start(crew)
        return self._fastest(job) if placement == AUTO and n_envs > 1 else self._start(crew)

    def _apart(self, crew: Crew) -> BlockEnvs | None:
        """A process for each env. None if that is not to be had, and no conflict was seen."""
        trial, placement, n_envs = self._trial, self._placement, self._n_envs
        reason = f"{self._name}: {trial.conflict}"
        if trial.held and not (trial.proven or self._beside):
            self._say(f"{reason}. They share this process, as they share {trial.held[0]}.")
            return None
        obstacle = None
        if placement == SERIAL or (placement.n_processes or n_envs) < n_envs:
            obstacle = "Leave out backend='serial' and n_processes"
        elif n_envs > MAX_OWN_PROCESSES or os.name != "posix":
            obstacle = f"That takes Linux or macOS, and n_envs of at most {MAX_OWN_PROCESSES}"
        else:
            try:
                self._require_the_same_in_a_worker()
                envs = self._start(placement.one_each(n_envs, evaluation=self._recipe.evaluation))
            except TransferError as error:
                obstacle = f"But {error.cause}. Create that object inside the env"
            else:
                shared = [*trial.held, *sorted(trial.written)]
                own = f", with its own {shared[0]}" if shared else ""
                emulated = registry.family_of(self._recipe.config.id) is registry.RETRO
                if not (emulated or (self._beside and self._inspector.said)):
                    self._say(f"{reason}, so each gets a process{own}.")
                return envs
        if trial.proven:
            raise ConfigError(
                f"{reason}, so it needs one process for each env. {obstacle}, or set n_envs=1."
            )
        self._say(f"{reason}. They share a process, since they cannot each have one.")
        return None

    def _require_the_same_in_a_worker(self) -> None:
        """A worker's simulator has not been through whatever the program did to its own."""
        inspector, trial = self._inspector, self._trial
        if not (trial.proven and trial.trace) or inspector.agrees_with_workers:
            return
        inspector.close()
        with contextlib.closing(inspector.one_in_a_worker()) as envs:
            inspector.agrees_with_workers = envs.apply(
                repeats_in_worker, trial.trace, inspector.masks
            )
        if not inspector.agrees_with_workers:
            raise ConfigError(
                f"{self._name}: {trial.conflict}, and it behaves differently in a fresh process. "
                "If this program sets up its simulator, do that in the env or its initializer. "
                "Or set n_envs=1."
            )

    def _fastest(self, job: Job) -> BlockEnvs:
        """Workers only where they are faster, and see what this process sees."""
        trial, n_envs = self._trial, self._n_envs
        timing = n_envs, job, trial.step_seconds, trial.wait_seconds
        if best_processes(*timing) == 1:
            return self._start(Crew())
        briefing, start = self._inspector.briefing(), time.perf_counter()
        unwatchable = briefing.mirror.unwatchable if briefing.mirror is not None else []
        if shared := [*trial.held, *sorted(trial.written), *unwatchable]:
            return self._stay(f"it shares {shared[0]} with this program, which workers would not")
        if briefing.mirror:
            briefing.mirror.changes()
        if (blocks := best_processes(*timing, time.perf_counter() - start)) == 1:
            return self._start(Crew())
        try:
            envs = self._start(Crew(blocks - 1), briefing)
        except TransferError as error:
            return self._stay(error.cause, advise=False)
        except CopyError:
            return self._stay("it cannot be built in a fresh process", advise=False)
        with contextlib.ExitStack() as closing:
            closing.enter_context(envs)
            if envs.apply(repeats_in_worker, trial.trace, self._inspector.masks):
                closing.pop_all()
                return envs
        return self._stay("it behaves differently in a fresh process", advise=False)

    def _stay(self, reason: str, *, advise: bool = True) -> BlockEnvs:
        advice = " If that never changes, backend='process' is faster." if advise else ""
        envs = self._start(Crew())
        self._say(f"{self._name} runs serially, since {reason}.{advice}")
        return envs

    def _start(self, crew: Crew, briefing: Briefing | None = None) -> BlockEnvs:
        inspector, first = self._inspector, self._inspector.take_first()
        if isinstance(first, BlockEnvs):
            mode = self._options.get("mode", first.autoreset_mode)
            if (self._n_envs, crew, mode) == (1, first.crew, first.autoreset_mode):
                first.seed_first_reset(self._options.get("seed"))
                return first
            first.discard()
        if briefing is None:
            mirrored = crew.n_workers and (
                self._placement.backend == "auto" or self._trial.conflict
            )
            briefing = inspector.briefing() if mirrored else Briefing()
        with naming_the_purpose(inspector, self._n_envs, beside=self._beside):
            envs = BlockEnvs(self._recipe, self._n_envs, crew, briefing=briefing, **self._options)
        envs.advice = _purpose(self._name, self._n_envs, self._beside) if self._trial.single else ""
        return envs

    def _say(self, text: str) -> None:
        if not (self._inspector.quiet or text in self._inspector.said):
            self._inspector.said.add(text)
            logging.getLogger("canter").warning("%s", text)


@contextlib.contextmanager
def naming_the_purpose(inspector: Inspector, n_envs: int = 1, *, beside: bool) -> Iterator[None]:
    """If a further copy cannot be built, the error says what it was for, and how to do without."""
    try:
        yield
    except CopyError:
        raise
    except EnvError as error:
        if not (beside or (n_envs > 1 and inspector.has_built_one)):
            raise
        purpose = _purpose(inspector.recipe.config.name, n_envs, beside)
        raise CopyError(f"{error}\n{purpose}") from None


def _purpose(name: str, n_envs: int, beside: bool) -> str:
    if beside:
        return f"It is a further copy of {name}, for evaluation. {_NO_EVALUATION}"
    return f"It is one of {n_envs} copies of {name} that are stepped side by side. {_ONLY_ONE}"
