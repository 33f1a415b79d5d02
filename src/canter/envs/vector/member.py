"""One env of a block, with what is kept about it from episode to episode."""

import collections
from typing import Any, NamedTuple

from gymnasium import Space

from canter.arrays import detached
from canter.envs.build import Recipe, stacked_frames
from canter.envs.generators import GlobalGenerators
from canter.envs.origins import Lasting
from canter.envs.wrappers import (
    GameOver,
    MaskInInfo,
    ResetResult,
    layers,
    score_of,
    time_limit,
)

_GENERATORS = "global generators"


class Start(NamedTuple):
    """The arguments of an episode's `reset`."""

    seed: int | None = None
    options: dict[str, Any] | None = None


class Traits(NamedTuple):
    """What an env says of itself, without a reset."""

    observation_space: Space[Any]
    action_space: Space[Any]
    time_limit: int | None = None
    registered_id: str | None = None
    metadata: dict[str, Any] = {}  # noqa: RUF012
    render_mode: str | None = None
    frame_stack: int = 1
    has_notes: bool = False
    has_mask_method: bool = False


class Member:
    def __init__(self, recipe: Recipe, index: int, seed: int | None, *, standard: bool) -> None:
        self.generators = None if standard else GlobalGenerators(seed)
        self.resets_use_random = True
        """Whether a reset may draw from Python's `random`, whose state is costly to swap."""
        self.env = self._start(recipe.build, index=index)
        self.score = score_of(self.env)
        self.began = 0
        """The block's steps when the episode began."""
        self.origin: tuple[int | None, dict[str, Any]] = None, {}
        """The seed of its reset, and the lasting state just before that."""
        self.queue: collections.deque[Start] = collections.deque()
        """The episodes that it is still to play."""
        self.awaits_reset = False
        self.carried: ResetResult | None = None
        """What `carry_on` gave, where the reset that it stands for is yet to be asked for."""
        self._lasting = Lasting(self.env)

    def traits(self) -> Traits:
        env = self.env
        return Traits(
            env.observation_space,
            env.action_space,
            time_limit(env),
            getattr(env.unwrapped.spec, "id", None),
            dict(env.metadata),
            env.render_mode,
            stacked_frames(env),
            env.has_wrapper_attr("get_policy_notes"),
            isinstance(env, MaskInInfo),
        )

    def _start(self, function: Any, **arguments: Any) -> Any:
        if self.generators is None:
            return function(**arguments)
        return self.generators.start(function, python=self.resets_use_random, **arguments)

    def call(self, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        """Call one of the env's methods, with its own global generators."""
        if self.generators is None:
            return function(*arguments, **keywords)
        return self.generators.call(function, *arguments, **keywords)

    def lasting(self) -> dict[str, Any]:
        lasting = self._lasting.get()
        if self.generators and self.generators.bits:
            lasting[_GENERATORS] = self.generators.position
        return lasting

    def bring_back(self, lasting: dict[str, Any]) -> None:
        own = {key: state for key, state in lasting.items() if key != _GENERATORS}
        self.env.np_random  # noqa: B018
        self._lasting = Lasting(self.env)
        if not own.keys() <= self._lasting.keys():  # A reset makes them.
            self.begin(Start(0))
        self._lasting.set(own)
        if self.generators and _GENERATORS in lasting:
            self.generators.position = lasting[_GENERATORS]

    def begin(self, start: Start) -> ResetResult:
        """A reset that was asked for, as against one that follows an ending by itself."""
        carried, self.carried, self.awaits_reset = self.carried, None, False
        if carried and start == Start():
            return carried
        self._lasting = Lasting(self.env)
        self.origin = start.seed, self.lasting()
        if self.generators:
            self.generators.seed(start.seed)
        result = self._start(self.env.reset, seed=start.seed, options=detached(start.options))
        self._lasting = Lasting(self.env)  # A reset may make generators.
        self.score.completed_score = None
        return result

    def reset(self) -> ResetResult:
        return self._start(self.env.reset)

    def carry_on(self, *, truncated: bool) -> ResetResult | None:
        """If only a wrapper ended the episode, as at a lost life, its reset. None if the game is
        over, in which case the env itself has not been reset.
        """
        last = self.score.last_step
        if truncated or last is None or last[2] or last[3]:
            return None
        self.score.blocks_resets = True
        try:
            return self.reset()
        except GameOver:
            return None
        finally:
            self.score.blocks_resets = False

    def set_attribute(self, name: str, value: Any) -> None:
        """On the layer that has it. A new one goes to the innermost env."""
        own = (x for x in layers(self.env) if hasattr(x, name) and not _passed_on(x, name))
        setattr(next(own, self.env.unwrapped), name, detached(value))


def _passed_on(layer: Any, name: str) -> bool:
    """As every wrapper does with `render_mode`."""
    return getattr(getattr(type(layer), name, None), "fset", True) is None and hasattr(layer, "env")
