"""Looking at an env once, for the presets, the backend, evaluation and `check` alike."""

import contextlib
import dataclasses
import functools
import weakref
from collections.abc import Sequence
from typing import Self

from gymnasium.vector import VectorEnv

from canter.envs import registry, trial
from canter.envs.build import Recipe
from canter.envs.footprint import Footprint
from canter.envs.mirror import Mirror
from canter.envs.trial import Trial
from canter.envs.vector import worker
from canter.envs.vector.blocks import BlockEnvs, Briefing, Crew
from canter.envs.vector.failures import blaming_env, same_instance_error
from canter.envs.vector.foreign import ForeignEnvs
from canter.envs.vector.interface import Envs
from canter.envs.vector.masks import gives_masks
from canter.envs.vector.member import Start, Traits
from canter.envs.vector.placement import AUTO, SERIAL, Placement
from canter.errors import ConfigError, EnvError
from canter.importing import is_importable
from canter.spaces import Layout, holds_codes, is_large_image

_ONE_EMULATOR = Trial(conflict="a process can hold only one emulator", proven=True, masked=False)


@dataclasses.dataclass(frozen=True)
class Inspection:
    """All that canter knows of an env before it runs."""

    traits: Traits
    standard: bool
    """See `Recipe.is_standard`."""
    trial: Trial | None = None
    """None if only one copy is wanted. Then no other is built, and that one is not stepped."""


class Inspector:
    """Builds a first copy of an env, and keeps it for the run unless a trial has to use it up.

    Args:
        recipe: Of the env.
        placement: With a timeout or on Ray, no copy is built in this process.
        masks: False to take no notice of action masks.
        known: What an inspector of the same env has found.
    """

    def __init__(
        self,
        recipe: Recipe,
        placement: Placement = AUTO,
        *,
        masks: bool = True,
        known: Inspection | None = None,
    ) -> None:
        self.recipe, self.placement, self.masks = recipe, placement, masks
        self._known, self.has_built_one = known, known is not None
        self._first: Envs | None = None
        self._packed: worker.Packed | None = None
        self.quiet = self.agrees_with_workers = False
        self.said: set[str] = set()
        """The reasons for a layout that have been logged."""
        config = recipe.config
        if isinstance(config.id, VectorEnv) and (
            placement != AUTO or config.changes - {"monitor_keys"}
        ):
            raise ConfigError(
                "a vector env is used as it is: it takes no backend, kwargs or wrappers."
            )
        if config.is_instance and placement not in (AUTO, SERIAL):
            raise ready_made_error(config.name)

    def sibling(self, recipe: Recipe) -> "Inspector":
        """For another recipe that builds the same env."""
        other = Inspector(recipe, self.placement, masks=self.masks, known=self._known)
        other.quiet, other.said, other._packed = self.quiet, self.said, self._packed
        other.agrees_with_workers = self.agrees_with_workers
        return other

    @functools.cached_property
    def standard(self) -> bool:
        with blaming_env(0, "while it was built"):
            return self.recipe.is_standard

    @functools.cached_property
    def footprint(self) -> Footprint:
        """Of the code that can be found without building the env."""
        config = self.recipe.config
        if self.standard or config.is_instance:
            return Footprint([type(config.id.unwrapped)] if config.is_instance else [])
        with blaming_env(0, "while it was built"):
            return Footprint(self.recipe.code)

    @property
    def traits(self) -> Traits:
        return self._known.traits if self._known else self.first.traits

    @property
    def first(self) -> Envs:
        if self._first is None or self._first.closed:
            self._first = self._open_first()
            self.has_built_one = True
        return self._first

    def take_first(self) -> Envs | None:
        """Hand over the first copy, if it is still there. The caller closes it."""
        first, self._first = self._first, None
        return None if first is None or first.closed else first

    def _open_first(self) -> Envs:
        config = self.recipe.config
        if isinstance(config.id, VectorEnv):
            given = config.id
            return given if isinstance(given, Envs) else ForeignEnvs(given, config.monitor_keys)
        self._before = Mirror(self.footprint)
        if self.footprint.written or self.footprint.has_iterators:
            with contextlib.suppress(worker.TransferError):
                self._packed = self._packed or worker.pack(self.recipe.config)
        demanded = self.placement.timeout or self.placement.backend == "ray"
        if (demanded and not self.standard) or self.occupant:
            with contextlib.suppress(*() if demanded else (worker.TransferError,)):
                return self.one_in_a_worker()
        return BlockEnvs(self.recipe, 1, Crew())

    def one_in_a_worker(self) -> BlockEnvs:
        crew = self.placement.one_each(1, evaluation=self.recipe.evaluation)
        return BlockEnvs(self.recipe, 1, crew, briefing=self.briefing())

    @property
    def occupant(self) -> "Inspector | None":
        """Of envs that are open in this process, and that a copy of this one might disturb."""
        config, classes = self.recipe.config, set(self.footprint.classes)
        if self.standard or config.is_instance or self.placement == SERIAL:
            return None
        for envs, other in list(_open_here.items()):
            if other is not self and not (envs.closed or other._tolerates(self.recipe)):
                theirs = {type(envs.local_envs[0].unwrapped), *other.footprint.classes}
                if classes & theirs or other.recipe.config.id is config.id:
                    return other
        return None

    def _tolerates(self, recipe: Recipe) -> bool:
        """Whether this env has been shown to share a process with that one."""
        found = self._known and self._known.trial
        if not found or found.conflict:
            return False
        return not found.written or recipe.builds_the_same_as(self.recipe)

    def note_open(self, envs: BlockEnvs) -> None:
        if envs.local and not self.standard:
            _open_here[envs] = self

    def briefing(self) -> Briefing:
        """For workers that have to see what the program sees."""
        found = (self._known and self._known.trial) or Trial()
        if self.standard:
            return Briefing()
        footprint = Footprint([self.recipe.code, found.classes])
        mirror = Mirror(footprint, found.written | footprint.written)
        return Briefing(self._packed, mirror, [*filter(is_importable, found.classes)])

    @property
    def shares_state(self) -> bool:
        """Whether throwaway copies would leave traces in the program, going by the code alone."""
        first = self.first
        if self.standard or not (isinstance(first, BlockEnvs) and first.local):
            return False
        return bool(first.local.footprint.written or first.local.footprint.held)

    def inspect(self, copies: int, *, thorough: bool = False) -> Inspection:
        """For that many copies at once. `thorough` does not take a standard env on trust."""
        if self._known and (self._known.trial or (copies == 1 and not self.occupant)):
            return self._known
        traits, occupant = self.traits, self.occupant
        wanted = (copies > 1 or occupant) and not self.recipe.config.is_instance
        found = self._try(occupant, thorough=thorough) if wanted else None
        self._known = Inspection(traits, self.standard, found)
        if found and occupant and self.recipe.builds_the_same_as(occupant.recipe):
            occupant._known = self._known
        return self._known

    def _try(self, occupant: "Inspector | None", *, thorough: bool) -> Trial:
        if registry.family_of(self.recipe.config.id) is registry.RETRO:
            return _ONE_EMULATOR
        first = self.first
        assert isinstance(first, BlockEnvs)
        if first.local and self.shares_state and self.placement != SERIAL:
            own = first.local.footprint
            self.close()
            with contextlib.suppress(ConfigError, EnvError):  # So the program sees nothing of it.
                found = self._try_in_worker(self.one_in_a_worker(), occupant)
                written = found.written | own.written | {*self._before.changes()}
                classes = tuple(own.classes)
                return dataclasses.replace(
                    found, written=written, held=(*own.held,), classes=classes
                )
            first = self.first
            assert isinstance(first, BlockEnvs)
        try:
            if not first.local:
                return self._try_in_worker(first, occupant)
            if self.standard and not thorough:
                return trial.time_steps(first, masks=self.masks)
            comparison = trial.Comparison(self.recipe, first, masks=self.masks)
            return comparison.run(first.local.footprint, self._before, first.local.build_seconds)
        finally:
            if first.resets:
                self.close()

    def _try_in_worker(self, envs: BlockEnvs, occupant: "Inspector | None") -> Trial:
        beside = occupant and not occupant.recipe.config.is_instance and occupant.recipe
        try:
            return envs.apply(trial.compare_in_worker, beside or None, self.masks)
        except (EnvError, worker.TransferError):  # If the real run fails too, it will say how.
            return Trial(conflict="its trial copies failed", unseeded="it was not tried")
        finally:
            envs.discard()

    def refuse_shared_instance(self) -> None:
        """Blocks of one env cannot see for themselves that a factory hands out one instance."""
        if isinstance(self.recipe.config.id, str | type):
            return
        seen = []
        for _ in range(2):
            seen += [env.unwrapped for env in getattr(self.first, "local_envs", ())]
            self.close()
        if len(set(map(id, seen))) < len(seen):
            raise same_instance_error(self.recipe.config.name)

    def shows_codes(self, starts: Sequence[Start]) -> bool:
        """Whether all that is declared as a large image starts as a board of codes."""
        leaves = Layout(self.traits.observation_space).leaves
        images = [index for index, leaf in enumerate(leaves) if is_large_image(leaf)]
        if self.standard or not images:
            return False
        observation = self.first.peek(starts)[0]
        return all(holds_codes(observation[index]) for index in images)

    def gives_masks(self, starts: Sequence[Start]) -> bool:
        """`starts` are the run's first, which an env that was not tried is not reset for twice."""
        found = self._known and self._known.trial
        if found and found.masked is not None:
            return found.masked
        return gives_masks(self.first, starts)

    def close(self) -> None:
        first = self.take_first()
        if isinstance(first, BlockEnvs) and first is not self.recipe.config.id:
            first.discard()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


_open_here: weakref.WeakKeyDictionary[BlockEnvs, Inspector] = weakref.WeakKeyDictionary()


def ready_made_error(name: str) -> ConfigError:
    return ConfigError(
        f"{name} is one ready-made env, so it runs alone in this process. "
        "For more, give an id, a class or a factory."
    )
