"""Finding what an id or a `module:name` stands for, and which extra it needs."""

import contextlib
import dataclasses
import importlib
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from canter.errors import missing_extra, unknown
from canter.importing import import_module, plugins


class Family(NamedTuple):
    """Envs whose package registers them only once it is imported."""

    ids: str
    package: str
    extra: str


ATARI = Family(r"ALE/.+|.+NoFrameskip-v[04]", "ale_py", "atari")
RETRO = Family(r"retro/.+|.+-(Genesis|Nes|Snes|Sms|GameBoy)(-v\d+)?", "stable_retro", "retro")
ROBOTICS = Family(
    r"(Fetch|Hand|AdroitHand|PointMaze|AntMaze|FrankaKitchen).*", "gymnasium_robotics", "robotics"
)
PYBULLET = Family(r".+BulletEnv-v\d+", "pybullet_envs_gymnasium", "pybullet")
MOTORS = Family(r"(Cont|Finite)-(CC|SC|TC)-.+", "gym_electric_motor", "motors")
_GYMNASIUM_EXTRAS = {"gymnasium.envs.box2d": "box2d", "gymnasium.envs.mujoco": "mujoco"}


def family_of(env: object) -> Family | None:
    """The family of an id, unless the user has registered an env of their own under it."""
    if not isinstance(env, str):
        return None
    env_id = env.rpartition(":")[2]
    for family in (ATARI, RETRO, ROBOTICS, PYBULLET, MOTORS):
        if re.fullmatch(family.ids, env_id):
            spec = gymnasium.registry.get(env_id)
            if str(spec.entry_point if spec else env).startswith(family.package):
                return family
            return family if spec is None and ":" not in env else None
    return None


def find_env(name: str) -> EnvSpec | Callable[..., Any]:
    """The registered spec, or the class or factory, that `name` stands for."""
    module_name, _, env_id = name.rpartition(":")
    family = family_of(name)
    if family:
        with needs_extra(env_id, family.extra):
            importlib.import_module(family.package)
    module = import_module(module_name, name) if module_name else None
    namespace, slash, _ = env_id.partition("/")
    if slash and env_id not in gymnasium.registry and (load := plugins("envs").get(namespace)):
        load()
    if env_id in gymnasium.registry:
        return gymnasium.registry[env_id]
    if callable(factory := getattr(module, env_id, None)):
        return factory
    own_names = [key for key in dir(module) if not key.startswith("_")] if module else []
    raise unknown("env", env_id, [*gymnasium.registry, *own_names])


def make_registered(spec: EnvSpec, kwargs: Mapping[str, Any], limit: int | None) -> Any:
    """`gymnasium.make` without its two checking wrappers: the stepping loop has its own."""
    creator: Any = spec.entry_point
    if isinstance(creator, str):
        extra = _GYMNASIUM_EXTRAS.get(".".join(creator.split(".")[:3]))
        with needs_extra(spec.id, extra) if extra else contextlib.nullcontext():
            creator = load_env_creator(creator)
    if creator is not None:
        check_arguments(creator, kwargs, spec.id)
    spec = dataclasses.replace(spec, order_enforce=False, disable_env_checker=True)
    return gymnasium.make(spec, max_episode_steps=limit, **kwargs)


def check_arguments(target: Callable[..., Any], kwargs: Mapping[str, Any], owner: str) -> None:
    """Refuse a keyword that `target` does not take, before its own TypeError can blur the cause."""
    if not kwargs:
        return
    function = target.__init__ if isinstance(target, type) else target  # type: ignore[misc]
    parameters = inspect.signature(function).parameters
    if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters.values()):
        for name in kwargs:
            if name not in parameters:
                raise unknown("option", name, parameters.keys() - {"self", "env"}, owner)


@contextlib.contextmanager
def needs_extra(what: str, extra: str) -> Iterator[None]:
    try:
        yield
    except (ModuleNotFoundError, gymnasium.error.DependencyNotInstalled) as error:
        raise missing_extra(what, extra) from error
