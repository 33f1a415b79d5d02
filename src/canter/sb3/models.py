"""SB3's model classes. Each holds a `canter.Agent`, which does all the learning."""

import collections
import contextlib
import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from canter.algorithms import find_algorithm
from canter.algorithms.interface import Algorithm
from canter.errors import ConfigError
from canter.networks.network import MODULE_ROLES
from canter.policy import Policy
from canter.sb3 import model_file
from canter.sb3.archive import find_zip
from canter.sb3.arguments import VARIANTS, translate
from canter.sb3.bridge import Bridge
from canter.sb3.callbacks import as_callback
from canter.sb3.loading import check_normalizer, device_for, read_any, run_settings
from canter.sb3.logger import Logger
from canter.sb3.making import make_vec_env, set_random_seed
from canter.sb3.vec_env import VecEnv, as_vec_env
from canter.seeds import Stream, env_seeds
from canter.settings import Natural, checked
from canter.training.agent import Agent
from canter.training.progress import show_progress
from canter.training.transfer import REPLAY

_OF_THE_MODEL = "verbose", "seed", "tensorboard_log", "stats_window_size"
_TORCH_PARTS = "actor", "critic", "q_net", "replay_buffer", "rollout_buffer", "lr_schedule"


class Model:
    """Takes SB3's arguments, and any of canter's own settings beside them."""

    env: VecEnv | None
    variant: ClassVar[str]
    log_interval: ClassVar[int] = 4

    def __init__(
        self,
        policy: Any,
        env: Any,
        learning_rate: Any = None,
        *,
        verbose: int = 0,
        seed: int | None = None,
        device: Any = "auto",
        tensorboard_log: str | None = None,
        stats_window_size: int = 100,
        **arguments: Any,
    ) -> None:
        self._begin(device, verbose, seed, tensorboard_log, stats_window_size)
        self.env = vec_env = _vec_env(env)
        self.observation_space, self.action_space = vec_env.observation_space, vec_env.action_space
        arguments |= {} if learning_rate is None else {"learning_rate": learning_rate}
        self._settings = self._translated(policy, arguments)
        self._run = run_settings(vec_env, self._settings["gamma"])
        self.agent  # noqa: B018

    def _begin(
        self,
        device: Any,
        verbose: int = 0,
        seed: int | None = None,
        tensorboard_log: str | None = None,
        stats_window_size: int = 100,
    ) -> None:
        self.verbose, self.seed, self.tensorboard_log = verbose, seed, tensorboard_log
        self._directory = Path.cwd()  # An env may change it.
        self.device, self.stats_window_size = str(device), stats_window_size
        self.env = None
        self.logger, self.exploration_rate = Logger(), 0.0
        self.ep_info_buffer: collections.deque[Any] = collections.deque(maxlen=stats_window_size)
        self.ep_success_buffer: collections.deque[Any] = collections.deque(maxlen=stats_window_size)
        self._agent: Agent | None = None
        self._state: dict[str, np.ndarray] = {}
        self._policy: Policy | None = None
        """Without an agent, these two are what has been learned."""
        self._policy_at = self._offset = self._asked = self._restarts = 0
        self._outside_statistics = False
        """Whether it takes observations that the env has normalised."""
        self._learning, self._rng = False, np.random.default_rng(seed)
        if seed is not None:
            set_random_seed(seed)

    def _translated(self, policy: Any, arguments: Mapping[str, Any]) -> dict[str, Any]:
        spaces = self.observation_space, self.action_space
        return translate(self.variant, policy, arguments, spaces)

    def _changed(self, settings: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
        named = changes.get("policy_kwargs") or {}
        kept = {name: value for name, value in settings.items() if name not in named}
        result, actor = self._translated("MlpPolicy", kept | dict(changes)), self.policy.actor
        wanted = self._algorithm(result).architecture(actor.preprocessor)
        if wanted != dataclasses.replace(actor.architecture, critic=None):
            raise ConfigError(f"a model's network cannot change, as {dict(changes)} would make it.")
        return result

    def _algorithm(self, settings: Mapping[str, Any]) -> Algorithm:
        return find_algorithm(VARIANTS[self.variant].algorithm)(**settings)

    @property
    def agent(self) -> Agent:
        """The agent behind the model. A new env or a changed setting makes another."""
        if self._agent is None:
            if self.env is None:
                raise ConfigError("this model has no env. Give one to load or to set_env.")
            algorithm = self._algorithm(self._settings)
            start = None if self._state else self._policy
            run: Any = {
                "seed": self._next_seed(),
                "device": device_for(self.device),
                "action_masks": False,
                "image_axes": self._image_axes,
            } | self._run
            agent = Agent(algorithm, self.env.vector, start_from=start, **run)
            if start:
                logging.getLogger("canter").warning(
                    "An SB3 model brings its networks and its plain settings. Optimisers are new. "
                    "Schedules, train_freq and noise are the defaults, or what load was given."
                )
            if self._state or self._offset:
                agent.set_state(self._state, steps=self._offset)
            self._agent, self._state, self._policy = agent, {}, None
            self._offset, self._asked = self._offset - agent.steps, agent.steps
        return self._agent

    @property
    def _image_axes(self) -> int | None:
        """SB3 reads other arrays of bytes as plain numbers. A CNN asked for by name takes any."""
        if self._policy:
            return self._policy.actor.preprocessor.image_axes
        return None if self._settings.get("encoder") in ("nature", "small") else 3

    def _next_seed(self) -> int | None:
        """The first agent has the model's own, so that it equals a `canter.Agent` with that."""
        self._restarts += 1
        if self.seed is None or (self._restarts == 1 and not self._offset):
            return self.seed if self.seed is not None else int(self._rng.integers(2**31))
        return env_seeds(self.seed, Stream.UPDATES, 1, self._restarts, self.num_timesteps)[0]

    def _release(self, *, replay: bool) -> None:
        """Keep what is learned, for the next agent."""
        if self._learning:
            raise ConfigError("a model cannot be changed while it learns. Use a schedule, or stop.")
        if agent := self._agent:
            self._policy, self._state = agent.policy, agent.get_state(replay=replay)
            self._offset, self._agent = self.num_timesteps, None
            agent.close()
        self._state = self._state if replay else _without_replay(self._state)

    @property
    def num_timesteps(self) -> int:
        return self._offset + (self._agent.steps if self._agent else 0)

    @num_timesteps.setter
    def num_timesteps(self, steps: int) -> None:
        self._release(replay=True)
        self._offset = checked("num_timesteps", steps, Natural)

    @property
    def n_envs(self) -> int:
        return self.env.num_envs if self.env else 1

    @property
    def policy(self) -> Policy:
        """A `canter.Policy`, as it is now."""
        if self._agent and (self._policy is None or self._policy_at != self._agent.learned_steps):
            self._policy, self._policy_at = self._agent.policy, self._agent.learned_steps
        assert self._policy
        return self._policy

    def learn(
        self,
        total_timesteps: int,
        callback: Any = None,
        log_interval: Any = ...,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        steps, callback = (
            checked("total_timesteps", total_timesteps, Natural),
            as_callback(callback),
        )
        agent, name = self.agent, tb_log_name or type(self).__name__
        assert self.env
        check_normalizer(self.env, self._run)
        if reset_num_timesteps and self.num_timesteps:
            agent.set_state({}, steps=0, seed=self._next_seed())
            self._offset, self._asked, self._policy = 0, 0, None
            self.ep_info_buffer.clear()
            self.ep_success_buffer.clear()
        variables = {
            "self": self,
            "env": self.env,
            "callback": callback,
            "total_timesteps": self.num_timesteps + steps,
            "log_interval": self.log_interval if log_interval is ... else log_interval,
            "tb_log_name": name,
            "reset_num_timesteps": reset_num_timesteps,
        }
        target, self.logger.verbose = agent.steps + steps, self.verbose
        agent.planned_steps, callbacks = max(1, target), [Bridge(self, callback, variables)]
        with contextlib.ExitStack() as ending:
            if self.tensorboard_log:
                root = str(self._directory / self.tensorboard_log)
                self.logger.open(root, name, self.num_timesteps, new=reset_num_timesteps)
                ending.callback(self.logger.close)
            shown = (
                ending.enter_context(show_progress(agent.steps, target)) if progress_bar else None
            )
            try:
                self._learning = True
                agent.learn(target - self._asked, [callbacks, shown])
            finally:
                self._learning, self._asked = False, min(target, agent.steps)
            callback.on_training_end()
        return self

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
    ) -> tuple[Any, Any]:
        """The action for a raw observation or a batch, and a recurrent policy's next state."""
        if state is not None and episode_start is not None:
            state = np.atleast_2d(state) * ~np.asarray(episode_start, bool).reshape(-1, 1)
        action, state = self.policy.step(
            observation, state, deterministic=deterministic, rng=self._rng
        )
        if (
            not deterministic
            and self.exploration_rate
            and self._rng.random() < self.exploration_rate
        ):
            space: Any = self.action_space
            action = self._rng.integers(space.start, space.start + space.n, np.shape(action))[()]
        return action, state

    def get_env(self) -> VecEnv | None:
        return self.env

    def get_vec_normalize_env(self) -> Any:
        return self.env and self.env.normalizer

    def set_env(self, env: Any, force_reset: bool = True) -> None:
        """Replay is kept if the number of envs is the same."""
        new = _vec_env(env)
        layouts = new.vector.observation_layout, new.vector.action_layout
        self.policy.check_fits(*layouts, new.blocks.env_name or "the env")
        asked, own = run_settings(new), self._run["normalize"]["observations"]
        if own and new.normalizer and new.normalizer.statistics:
            raise ConfigError("this model has statistics of its own, so its env cannot have SB3's.")
        if asked["normalize"]["observations"] and not own:
            raise ConfigError(
                "the env is a VecNormalize, but this model was not trained with one. If it is from "
                "SB3, give it its statistics with VecNormalize.load(path, env)."
            )
        if not (self._agent or self._state):  # SB3's file does not say how rewards were scaled.
            self._run = asked
        self._release(replay=new.num_envs == self.n_envs)
        self.env = new

    def get_parameters(self) -> dict[str, np.ndarray]:
        """All that is learned, as `Agent.get_state` gives it."""
        return self._agent.get_state() if self._agent else _without_replay(self._state)

    def set_parameters(
        self, load_path_or_dict: Any, exact_match: bool = True, device: Any = None
    ) -> None:
        arrays = load_path_or_dict
        if not isinstance(arrays, Mapping):
            arrays = type(self).load(arrays, self.env).agent.get_state()
        if exact_match and (missing := self.agent.get_state().keys() - arrays.keys()):
            raise ConfigError(f"the parameters lack {min(missing)}. Pass exact_match=False.")
        self._set_state(arrays)

    def _set_state(self, arrays: Mapping[str, np.ndarray]) -> None:
        steps = self.num_timesteps
        self.agent.set_state(arrays)
        self._offset, self._asked, self._policy = steps - self.agent.steps, self.agent.steps, None

    def save(self, path: Any) -> None:
        """One zip file, with the normaliser's statistics and without replay."""
        algorithm = self._algorithm(self._settings)
        notes = {name: getattr(self, name) for name in ("num_timesteps", "exploration_rate")}
        notes |= {"algorithm": algorithm.name(), "settings": algorithm.to_dict(), "run": self._run}
        normalizer = self.get_vec_normalize_env()
        notes["outside_statistics"] = self._outside_statistics or bool(
            normalizer and normalizer.statistics
        )
        notes["model"] = {"verbose": self.verbose, "seed": self.seed}
        saved = model_file.Saved(self.policy, self.get_parameters(), notes)
        model_file.write_model(model_file.with_suffix(path, ".zip"), saved)

    @classmethod
    def load(
        cls,
        path: Any,
        env: Any = None,
        device: Any = "auto",
        custom_objects: Mapping[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **arguments: Any,
    ) -> Self:
        """From what `save` wrote, or from SB3's own zip file. `arguments` change its settings."""
        changes = {**(custom_objects or {}), **arguments}
        for name in ("lr_schedule", "observation_space", "action_space"):
            changes.pop(name, None)  # Scripts give these so that SB3 need not unpickle its own.
        makers = {role: changes[role] for role in MODULE_ROLES if role in changes}
        policy, state, notes = read_any(find_zip(path), VARIANTS[cls.variant].algorithm, makers)
        model = cls.__new__(cls)
        own = {name: changes.pop(name) for name in _OF_THE_MODEL if name in changes}
        model._begin(device, **notes["model"] | own)
        model._policy, model._state, model._run = policy, state, notes["run"]
        model._offset, model.exploration_rate = notes["num_timesteps"], notes["exploration_rate"]
        model.observation_space, model.action_space = policy.observation_space, policy.action_space
        model._settings = model._changed(notes["settings"], changes)
        model._outside_statistics = notes.get("outside_statistics", False)
        if env is not None:
            model.set_env(env)
        return model

    def save_replay_buffer(self, path: Any) -> None:
        arrays = {
            k: v for k, v in self.agent.get_state(replay=True).items() if k.startswith(REPLAY)
        }
        if not arrays:
            raise ConfigError(f"{type(self).__name__} has no replay buffer.")
        model_file.write_replay(model_file.with_suffix(path, ".pkl"), arrays)

    def load_replay_buffer(self, path: Any, truncate_last_traj: bool = True) -> None:
        self._set_state(model_file.read_replay(model_file.with_suffix(path, ".pkl")))

    def __getattr__(self, name: str) -> Any:
        if name in (settings := vars(self).get("_settings", {})):
            return settings[name]
        hint = " The networks and buffers are JAX arrays: see model.agent.get_state."
        raise AttributeError(
            f"{type(self).__name__} has no {name!r} in canter.{hint * (name in _TORCH_PARTS)}"
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _TORCH_PARTS:
            raise ConfigError(f"{name} cannot be set in canter. For a new rate, set learning_rate.")
        if name not in vars(self).get("_settings", {}):
            super().__setattr__(name, value)
            return
        settings = self._changed(self._settings, {name: value})
        self._release(replay=name != "buffer_size")
        self._settings = settings


def _vec_env(env: Any) -> VecEnv:
    return make_vec_env(env) if isinstance(env, str) else as_vec_env(env)


def _without_replay(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: array for name, array in arrays.items() if not name.startswith(REPLAY)}


class PPO(Model):
    variant, log_interval = "ppo", 1


class RecurrentPPO(Model):
    variant, log_interval = "ppo_lstm", 1


class A2C(Model):
    variant, log_interval = "a2c", 100


class DQN(Model):
    variant = "dqn"


class QRDQN(Model):
    variant = "qrdqn"


class DDPG(Model):
    variant = "ddpg"


class TD3(Model):
    variant = "td3"


class SAC(Model):
    variant = "sac"


class TQC(Model):
    variant = "tqc"


MODELS = {cls.variant: cls for cls in Model.__subclasses__()}
