"""One agent for several tasks."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from canter.envs.build import Recipe
from canter.envs.config import EnvConfig
from canter.envs.origins import Lasting
from canter.envs.random_play import RandomPlay
from canter.envs.wrappers import (
    Env,
    ObservedMaskInInfo,
    ResetResult,
    StepResult,
    TaskScore,
    score_of,
)
from canter.errors import CanterError, ConfigError, unknown
from canter.evaluation import Evaluation, evaluate
from canter.policy import Policy
from canter.spaces import MASK, Layout, is_image
from canter.tasks.entries import with_entry

TASK = "task"


class _Tasks(gymnasium.Env[Any, Any]):
    def __init__(self, tasks: Mapping[str, Any], only: str | None) -> None:
        if not (isinstance(tasks, Mapping) and tasks):
            raise ConfigError(f"tasks is a mapping from names to envs, not {tasks!r}.")
        if only is not None and only not in tasks:
            raise unknown("task", only, tasks)
        self.names, self._only = list(map(str, tasks)), only
        self._configs = [
            EnvConfig.from_dict(x) if isinstance(x, Mapping) else EnvConfig.of(x)
            for x in tasks.values()
        ]
        self.envs: list[Env] = []
        try:
            self.build(evaluation=False)
            self.observation_space, self._extend = with_entry(
                self._observations(), TASK, Discrete(len(tasks))
            )
            self.action_space = self._actions()
        except BaseException:
            self.close()
            raise
        self.taken, self.current = np.zeros(len(tasks), np.int64), 0

    def build(self, *, evaluation: bool) -> None:
        """Each is stepped once, so that a fault shows now, and under its task's name."""
        self.close()
        self.envs, masked = [], []
        for name, config in zip(self.names, self._configs, strict=True):
            try:
                if config.is_instance:
                    raise ConfigError(
                        "each copy needs its own env: give an id, a class or a factory."
                    )
                with contextlib.closing(RandomPlay(Recipe(config, evaluation, seed=0))) as trial:
                    trial.begin(0)
                    trial.step()
                env = Recipe(config, evaluation).build()
                if trial.masked and Layout(env.observation_space).mask_leaves:
                    env = ObservedMaskInInfo(env)
                self.envs.append(env)
                masked.append(trial.masked)
            except CanterError as error:
                raise type(error)(f"task {name!r}: {error}") from None
        counts = {getattr(env.action_space, "n", None) for env in self.envs}
        self._masked = any(masked) or len(counts) > 1

    def _observations(self) -> gymnasium.Space[Any]:
        layouts = [Layout(env.observation_space) for env in self.envs]
        for name, layout in zip(self.names, layouts, strict=True):
            if not (layout.fits(layouts[0]) and layout.shapes == layouts[0].shapes):
                raise ConfigError(
                    f"task {name!r} observes {layout}, but {self.names[0]!r} {layouts[0]}."
                )
        leaves = [
            Box(-np.inf, np.inf, leaf.shape)
            if isinstance(leaf, Box) and not is_image(leaf)
            else leaf
            for leaf in layouts[0].leaves
        ]
        return layouts[0].with_leaves(leaves)

    def _actions(self) -> gymnasium.Space[Any]:
        spaces: list[Any] = [env.action_space for env in self.envs]
        if all(isinstance(space, Discrete) for space in spaces):
            return Discrete(max(space.n for space in spaces))
        if not all(isinstance(x, Box) and x.is_bounded() and len(x.shape) == 1 for x in spaces):
            listed = ", ".join(
                f"{name!r} has {x}" for name, x in zip(self.names, spaces, strict=True)
            )
            raise ConfigError(
                f"actions must all be Discrete, or all bounded vectors, but {listed}."
            )
        return Box(-1, 1, max(space.shape for space in spaces))

    def reset(self, *, seed: int | None = None, options: Any = None) -> ResetResult:
        """The task that has had the fewest steps is next, so that each gets its share."""
        super().reset(seed=seed)
        if seed is not None:
            self.taken[:] = 0
        self.current = int(self.np_random.choice(np.flatnonzero(self.taken == self.taken.min())))
        self.current = self.current if self._only is None else self.names.index(self._only)
        own_seed = int(self.np_random.integers(2**31))
        observation, info = self.envs[self.current].reset(seed=own_seed, options=options)
        return self._extend(observation, self.current), self._described(info)

    def step(self, action: Any) -> StepResult:
        env = self.envs[self.current]
        self.taken[self.current] += 1
        observation, reward, terminated, truncated, info = env.step(
            own_action(env.action_space, action)
        )
        return (
            self._extend(observation, self.current),
            reward,
            terminated,
            truncated,
            self._described(info),
        )

    def _described(self, info: dict[str, Any]) -> dict[str, Any]:
        info = {**info, TASK: self.names[self.current]}
        if self._masked:
            own, shared = (getattr(x.action_space, "n") for x in (self.envs[self.current], self))  # noqa: B009
            mask, info[MASK] = info.get(MASK, 1), np.zeros(shared, np.int8)
            info[MASK][:own] = mask
        return info

    def close(self) -> None:
        with contextlib.ExitStack() as closing:
            for env in self.envs:
                closing.callback(env.close)


def own_action(space: Any, action: Any) -> Any:
    """A task's action, from one of the space that all tasks share."""
    if isinstance(space, Discrete):
        return action + space.start
    share = (np.clip(action[: space.shape[0]], -1, 1) + 1) / 2
    return (
        (space.low + share * (space.high - space.low))
        .astype(space.dtype)
        .clip(space.low, space.high)
    )


class MultiTask(TaskScore):
    """An env that plays one of several tasks in each episode, and says which in its observation.

    Args:
        tasks: Names, each with an id, a class, a factory, an `EnvConfig` or its settings.
        only: The name of the one task to play.
    """

    def __init__(self, tasks: Mapping[str, Any], only: str | None = None) -> None:
        self._tasks = _Tasks(tasks, only)
        super().__init__(self._tasks)

    def step(self, action: Any) -> StepResult:
        result = self.env.step(action)
        self.score_so_far = score_of(self._tasks.envs[self._tasks.current]).score_so_far
        return result

    def begin_evaluation(self) -> None:
        self._tasks.build(evaluation=True)

    def get_lasting_state(self) -> Any:
        return self._tasks.taken, [Lasting(env).get() for env in self._tasks.envs]

    def set_lasting_state(self, state: Any) -> None:
        self._tasks.taken[:] = state[0]
        for env, lasting in zip(self._tasks.envs, state[1], strict=True):
            Lasting(env).set(lasting)


def evaluate_tasks(
    policy: Policy, tasks: Mapping[str, Any], episodes: int = 10, **options: Any
) -> dict[str, Evaluation]:
    """`canter.evaluate` on each task. `tasks` are those of the training, in their order."""
    configs = {name: EnvConfig(MultiTask, kwargs={"tasks": tasks, "only": name}) for name in tasks}
    return {name: evaluate(policy, env, episodes, **options) for name, env in configs.items()}


def for_task(policy: Policy, tasks: Mapping[str, Any], name: str) -> Callable[..., Any]:
    """A function from that task's own observation, and any mask of its own, to its own action."""
    with contextlib.closing(_Tasks(tasks, name)) as shared:
        policy.check_fits(
            Layout(shared.observation_space), Layout(shared.action_space), "MultiTask"
        )
        shared.current = shared.names.index(name)

    def act(observation: Any, action_mask: Any = 1) -> Any:
        mask = shared._described({MASK: action_mask})[MASK] if policy.masked else None
        action = policy(shared._extend(observation, shared.current), action_mask=mask)
        return own_action(shared.envs[shared.current].action_space, action)

    return act
