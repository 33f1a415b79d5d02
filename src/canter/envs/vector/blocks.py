"""The serial, process and ray backends: blocks of envs, wherever they are, as one vector env."""

import contextlib
import itertools
import os
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode

from canter import cluster
from canter.arrays import Leaves
from canter.envs.build import Recipe
from canter.envs.mirror import Mirror
from canter.envs.monitor import Episode
from canter.envs.origins import Origin
from canter.envs.vector import infos, worker
from canter.envs.vector.block import Block, Outcome
from canter.envs.vector.buffers import Buffers, anonymous_file
from canter.envs.vector.channel import encode
from canter.envs.vector.cores import usable_cores
from canter.envs.vector.deadline import cut_short_after
from canter.envs.vector.interface import Envs, Step, checked_actions
from canter.envs.vector.member import Start, Traits
from canter.envs.vector.on_ray import RayRemote
from canter.envs.vector.remote import Remote
from canter.errors import CanterError, ConfigError, CopyError, EnvError
from canter.seeds import Stream, env_seeds
from canter.signals import interruptible
from canter.spaces import Layout

_STEP = {wanted: encode(("step", wanted)) for wanted in itertools.product((False, True), repeat=3)}
_copy = np.ndarray.copy
_SAME_STEP, _DISABLED = AutoresetMode.SAME_STEP, AutoresetMode.DISABLED


class Crew(NamedTuple):
    """The processes that step the envs."""

    n_workers: int = 0
    local: bool = True
    """Whether this process steps a block too."""
    timeout: float | None = None
    on_ray: bool = False


class Briefing(NamedTuple):
    """What workers are told besides the recipe."""

    packed: worker.Packed | None = None
    """The config as it was before any copy had run in this process."""
    mirror: Mirror | None = None
    classes: Sequence[type] = ()
    """Those of a built env, through which a worker finds the mirror's bindings."""


class BlockEnvs(Envs):
    def __init__(
        self,
        recipe: Recipe,
        n_envs: int,
        crew: Crew = Crew(),
        *,
        seed: int | None = None,
        mode: AutoresetMode = AutoresetMode.SAME_STEP,
        briefing: Briefing = Briefing(),
    ) -> None:
        self._ready_made = recipe.config.id.unwrapped if recipe.config.is_instance else None
        self.env_name, self.crew, self.autoreset_mode = recipe.config.name, crew, mode
        self.backend = "ray" if crew.on_ray else "process" if crew.n_workers else "serial"
        self.local: Block | None = None
        self._remotes: list[Any] = []
        close_all = RayRemote.close_all if crew.on_ray else Remote.close_all
        self._stop_workers = weakref.finalize(self, close_all, self._remotes, os.getpid())
        self._started = self._lent = False
        self._mirror = briefing.mirror if crew.n_workers else None
        self._awaiting_reset = np.zeros(n_envs, bool)
        self.advice = ""
        """Added to the error of a first reset that fails."""
        n_blocks = crew.n_workers + crew.local
        edges = [-(-n_envs * block // n_blocks) for block in range(n_blocks + 1)]
        blocks = list(itertools.starmap(range, itertools.pairwise(edges)))
        with self._closing_on_error(), contextlib.ExitStack() as cleanup:
            memory = anonymous_file()
            cleanup.callback(os.close, memory)
            if crew.n_workers:
                self._start_workers(recipe, blocks[crew.local :], memory, briefing)
            if crew.local:
                self.local = Block(recipe, blocks[0])
            traits = self.local.traits() if self.local else []
            self._adopt(traits + [item for block in self._replies() for item in block])
            self._buffers = Buffers(self.observation_layout, self.action_layout, n_envs, memory)
            self._ask("attach", n_envs, memory, mode)
            for remote in self._remotes:
                remote.attach(self._buffers)
        self.metadata["autoreset_mode"] = mode
        self.seed_first_reset(seed)

    def seed_first_reset(self, seed: int | None) -> None:
        self._first_seeds = None
        if seed is not None:
            self._first_seeds = env_seeds(seed, Stream.TRAINING_ENVS, self.num_envs)
            self.action_space.seed(seed)

    @property
    def is_ready_made(self) -> bool:
        return self._ready_made is not None

    def _start_workers(
        self, recipe: Recipe, blocks: Sequence[range], memory: int, briefing: Briefing
    ) -> None:
        crew, packed = self.crew, briefing.packed or worker.pack(recipe.config)
        purpose = recipe.evaluation, recipe.seed, recipe.directory
        mirrored = self._mirror and worker.pickled((briefing.classes, self._mirror.values()))
        sources = cluster.own_sources() if crew.on_ray else {}
        crowded = crew.n_workers + crew.local > max(2, usable_cores())
        for block in blocks:
            self._remotes.append(
                RayRemote(block, sources, crew.timeout, evaluation=recipe.evaluation)
                if crew.on_ray
                else Remote(
                    block,
                    memory,
                    crew.timeout,
                    recipe.directory,
                    beside_parent=crew.local,
                    crowded=crowded,
                )
            )
        for remote in self._remotes:
            remote.send(encode((packed, purpose, remote.indices, mirrored or None)))

    def _adopt(self, traits: list[Traits]) -> None:
        self.traits = first = traits[0]
        for index, other in enumerate(traits):
            for mine, theirs in zip(first[:2], other[:2], strict=True):
                if mine is not theirs and Layout(mine) != Layout(theirs):
                    raise ConfigError(f"env {index} has the space {theirs}, but env 0 has {mine}.")
        self.metadata, self.render_mode = first.metadata, first.render_mode
        self.time_limit = first.time_limit
        self._notes: dict[str, Any] = {}
        self._set_spaces(len(traits), first.observation_space, first.action_space)

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: Any = None
    ) -> tuple[Any, dict[str, Any]]:
        """As in Gymnasium, an integer seeds the envs with `seed`, `seed + 1` and so on."""
        seeds: Sequence[int | None]
        if seed is None:
            seeds = (not self._started and self._first_seeds) or [None] * self.num_envs
        elif isinstance(seed, int | np.integer):
            seeds = range(seed, seed + self.num_envs)
        else:
            seeds = [None if item is None else int(item) for item in seed]
        options = dict(options or {})
        chosen = options.pop("reset_mask", None)
        if chosen is None or not self._started:
            chosen = [True] * self.num_envs
        if not len(seeds) == len(chosen) == self.num_envs:
            raise ConfigError(
                f"seeds and reset_mask need one entry for each of {self.num_envs} envs."
            )
        starts = {
            env: Start(seeds[env], options or None) for env in np.flatnonzero(chosen).tolist()
        }
        observation, info = self._reset(starts, rest_others=False)
        return self.observation_layout.join(observation), info

    def _begin(self, starts: Sequence[Start]) -> tuple[Leaves, dict[str, Any]]:
        return self._reset(dict(enumerate(starts)), rest_others=True)

    @interruptible
    def _reset(self, starts: dict[int, Start], *, rest_others: bool) -> tuple[Leaves, Any]:
        self._require_open()
        with self._closing_on_error():
            self._update_workers()
            try:
                columns = self._ask("reset", starts, rest_others)
            except EnvError as error:
                if self._started or not self.advice:
                    raise
                raise CopyError(f"{error}\n{self.advice}") from None
        self._started, self._lent = True, False
        self._awaiting_reset[list(starts)] = False
        self._count_reset()
        return (*map(_copy, self._buffers.observation),), infos.batch(columns, self.num_envs)

    def enqueue(self, queues: Sequence[Sequence[Start]], *, whole_games: bool) -> None:
        self._ask("enqueue", queues, whole_games)
        self._lent = True

    def release(self) -> None:
        self._started &= not self._lent

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        layout, n_envs, mode = self.action_layout, self.num_envs, self.autoreset_mode
        leaves = checked_actions(layout, layout.split(actions), n_envs)
        if mode is _DISABLED and self._awaiting_reset.any():
            raise EnvError(
                f"the episode of env {self._awaiting_reset.argmax()} has ended, and autoreset is "
                "disabled. Call reset(options={'reset_mask': terminated | truncated}) first."
            )
        ended, _, columns, final_columns = self._step(
            leaves, (True, self.monitor is not None, True)
        )
        buffers, join = self._buffers, self.observation_layout.join
        info = infos.batch(columns, n_envs) if columns else {}
        terminated, truncated = buffers.terminated.copy(), buffers.truncated.copy()
        if ended and mode is _DISABLED:
            self._awaiting_reset[ended] = True
        elif ended and mode is _SAME_STEP:
            info["final_obs"] = final = np.empty(n_envs, object)
            for env in ended:
                final[env] = join([array[env].copy() for array in buffers.final_observation])
            info["_final_obs"] = mask = terminated | truncated
            info["final_info"] = infos.batch(final_columns, n_envs) if final_columns else {}
            info["_final_info"] = mask.copy()
        observation = join([*map(_copy, buffers.observation)])
        return observation, buffers.reward.copy(), terminated, truncated, info

    def advance(self, actions: Leaves) -> Step:
        ended, episodes, _, _ = self._step(actions, (False, True, False))
        return self._read_step(ended, episodes)

    def advance_with_infos(self, actions: Leaves) -> tuple[Step, dict[str, Any]]:
        ended, episodes, columns, final_columns = self._step(actions, (True, True, False))
        info = infos.batch(columns, self.num_envs) if columns else {}
        if ended:
            info["final_info"] = infos.batch(final_columns, self.num_envs) if final_columns else {}
        return self._read_step(ended, episodes), info

    def _read_step(self, ended: Sequence[int], episodes: Sequence[Episode]) -> Step:
        buffers = self._buffers
        successor = observation = (*map(_copy, buffers.observation),)
        if ended:
            successor = (*map(_copy, observation),)
            for leaf, final in enumerate(buffers.final_observation):
                for env in ended:
                    successor[leaf][env] = final[env]
        terminated, truncated = buffers.terminated.copy(), buffers.truncated.copy()
        return Step(observation, successor, buffers.reward.copy(), terminated, truncated, episodes)

    @interruptible
    def _step(self, actions: Leaves, wanted: tuple[bool, ...]) -> tuple[Any, Any, Any, Any]:
        """The blocks' outcomes as one. `wanted` is the arguments of `Block.step`."""
        if not self._started:
            self._require_open()
            if not self._lent:
                raise EnvError("call reset before step.")
            self.reset()  # An evaluation has left each env at the end of an episode.
        if self._mirror:
            self._update_workers()
        for leaf, buffer in enumerate(self._buffers.action):
            buffer[...] = actions[leaf]
        outcomes: list[Outcome] = []
        try:
            for remote in self._remotes:
                remote.send(_STEP[wanted])
            if self.local and (outcome := self.local.step(*wanted)):
                outcomes.append(outcome)
            for remote in self._remotes:
                succeeded, reply = remote.receive()
                if not succeeded:
                    raise reply
                if reply:
                    outcomes.append(reply)
        except BaseException:
            self.discard()
            raise
        if not outcomes:
            return (), (), (), ()
        episodes: list[Episode] = []
        ended, columns, final_columns = [], [], []
        for block_ended, block_episodes, block_columns, block_final_columns in outcomes:
            ended += block_ended
            if block_episodes:
                episodes += map(Episode._make, block_episodes)
            if block_columns:
                columns.append(block_columns)
            if block_final_columns:
                final_columns.append(block_final_columns)
        if episodes and self.monitor:
            self.monitor.record(episodes)
        return ended, episodes, columns, final_columns

    def _update_workers(self) -> None:
        """Pass on what the program has changed in the globals that the envs read."""
        if self._mirror and (changes := self._mirror.changes()):
            self.ask_workers("mirror", changes)

    def rest(self, envs: Sequence[int]) -> None:
        self._ask("rest", envs)

    def scores_so_far(self) -> Sequence[float]:
        return self._each("scores_so_far")

    def policy_notes(self) -> dict[str, Any]:
        if self.traits.has_notes and not self.closed:
            each = self.call("get_policy_notes")
            self._notes = {key: np.mean([x[key] for x in each], axis=0).tolist() for key in each[0]}
        return self._notes

    def origins(self) -> list[Origin] | None:
        return None if self.closed else list(self._each("origins"))

    def attribute_digests(self) -> Sequence[dict[str, int]]:
        return () if self.closed else self._each("attribute_digests")

    def replay(
        self, origins: Sequence[Origin], actions: Leaves, observation: Leaves, *, masked: bool
    ) -> bool:
        same = all(self._ask("replay", origins, actions, masked))
        self._started = True
        self._count_reset()
        return same and all(map(np.array_equal, self._buffers.observation, observation))

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Call a method of every env. An attribute that is no method is returned as it is."""
        return self._each("get", name, (args, kwargs))

    def get_attr(self, name: str) -> tuple[Any, ...]:
        return self._each("get", name, None)

    def set_attr(self, name: str, values: Any) -> None:
        """Set an attribute on every env: a list or tuple gives one value for each."""
        if not isinstance(values, list | tuple):
            values = [values] * self.num_envs
        if len(values) != self.num_envs:
            raise ConfigError(f"set_attr got {len(values)} values for {self.num_envs} envs.")
        self.set_on(dict(enumerate(values)), name)

    def get_from(self, envs: Sequence[int], name: str, arguments: Any = None) -> list[Any]:
        """`get_attr` of some envs, or with (args, kwargs) `call`."""
        found = dict(zip(sorted({*envs}), self._each("get", name, arguments, envs), strict=True))
        return [found[env] for env in envs]

    def set_on(self, values: Mapping[int, Any], name: str) -> None:
        self._ask("set", name, values)

    def layer_names(self) -> Sequence[list[str]]:
        """The classes of each env's wrappers, and of the env."""
        return self._each("layer_names")

    @property
    def local_envs(self) -> list[Any]:
        """Those in this process, which are the first."""
        return [member.env for member in self.local.members.values()] if self.local else []

    def render(self) -> tuple[Any, ...]:
        return self.call("render")

    def apply(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Run a function of the last block, in its process."""
        if self._remotes:
            return self.ask_workers("apply", function, *arguments, first=-1)[0]
        return function(self.local, *arguments)

    def ask_workers(self, method: str, *arguments: Any, first: int = 0) -> list[Any]:
        request, remotes = worker.pickled((method, arguments)), self._remotes[first:]
        with self._closing_on_error():
            for remote in remotes:
                remote.send(request)
        return self._replies(remotes=remotes)

    def _each(self, method: str, *arguments: Any) -> tuple[Any, ...]:
        self._update_workers()
        return tuple(itertools.chain.from_iterable(self._ask(method, *arguments)))

    def _ask(self, method: str, *arguments: Any) -> list[Any]:
        """Run a method of every block at once."""
        self._require_open()
        request = worker.pickled((method, arguments)) if self._remotes else b""
        with self._closing_on_error():
            for remote in self._remotes:
                remote.send(request)
            try:
                own = [(True, getattr(self.local, method)(*arguments))] if self.local else []
            except (CanterError, AttributeError) as error:
                own = [(False, error)]
        return self._replies(own)

    def _replies(self, own: Sequence[tuple[bool, Any]] = (), remotes: Any = None) -> list[Any]:
        """Every reply is read before an error is raised, so that the envs stay usable."""
        with self._closing_on_error():
            replies = [*own, *(remote.receive() for remote in remotes or self._remotes)]
        for succeeded, result in replies:
            if not succeeded:
                raise result
        return [result for _, result in replies]

    def _require_open(self) -> None:
        if self.closed:
            raise EnvError("these envs are closed.")

    @contextlib.contextmanager
    def _closing_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.discard()
            raise

    def discard(self) -> None:
        """Close envs whose failing or hanging to close must not end the run."""
        if not self.closed:
            alone = self.local and not self._remotes  # With workers, `close` has a limit itself.
            limit = cut_short_after(worker.CLOSE_SECONDS) if alone else contextlib.nullcontext()
            with limit, contextlib.suppress(Exception):
                self.close()

    def close_extras(self, **kwargs: Any) -> None:
        self.closed, self._started, self._mirror = True, False, None
        super().close_extras()
        local, self.local = self.local, None
        self.__dict__.pop("_buffers", None)
        self._stop_workers()
        bounded = bool(self._remotes)
        self._remotes.clear()
        if local:
            with cut_short_after(worker.CLOSE_SECONDS) if bounded else contextlib.nullcontext():
                local.close()
