"""RL Zoo's `train` and `enjoy`, on the classes of this package."""

import contextlib
import itertools
import shlex
import statistics
import sys
import uuid
from argparse import Namespace
from pathlib import Path
from typing import Any

from canter import runs, sb3
from canter.envs import registry
from canter.errors import ConfigError
from canter.importing import find_callable
from canter.presets import find_preset
from canter.sb3 import model_file, zoo_folder
from canter.sb3.archive import find_zip
from canter.sb3.arguments import VARIANTS
from canter.sb3.callbacks import BaseCallback
from canter.sb3.evaluation import steps_of
from canter.sb3.making import make_vec_env
from canter.sb3.models import MODELS
from canter.sb3.recorders import CheckpointCallback, EvalCallback
from canter.sb3.vec_env import VecEnv
from canter.sb3.vec_wrappers import VecFrameStack, VecNormalize
from canter.sb3.zoo_config import Entry, find_entry, is_of_sb3, read_file, shipped_file
from canter.sb3.zoo_settings import build
from canter.seeds import fresh_seed
from canter.settings import merged
from canter.spaces import Layout
from canter.storage.atomic import write_atomically
from canter.storage.yaml_files import write_yaml
from canter.trust import Source, require_trusted

_REPLAY = "replay_buffer.pkl"


def read_entry(flags: Namespace) -> dict[str, Any]:
    """From `--conf-file`, or RL Zoo's own file, or where that is not installed canter's preset."""
    path = flags.conf_file or shipped_file(flags.algo)
    print(f"Settings from {path or 'the presets of canter'}")
    try:
        entry = find_entry(read_file(path), flags.env) if path else _preset(flags.algo, flags.env)
        entry |= flags.hyperparams or {}
        kwargs = {**Entry.parse(entry, flags.env).env.kwargs, **(flags.env_kwargs or {})}
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}" if path else error) from None
    entry |= {"env_kwargs": kwargs} if flags.env_kwargs else {}
    if path:
        _require_trusted(
            Entry.parse(entry, flags.env), runs.source_of(path, trust=flags.trust), flags
        )
    return entry | ({"n_timesteps": flags.n_timesteps} if flags.n_timesteps > 0 else {})


def _require_trusted(entry: Entry, source: Source, flags: Namespace) -> None:
    typed = {name: vars(flags).get(name) for name in ("hyperparams", "env_kwargs")}
    require_trusted(entry.names(), [(source, {}), (Source("the flags", trusted=True), typed)])


def _preset(variant: str, env_id: str) -> dict[str, Any]:
    atari = registry.family_of(env_id) is registry.ATARI
    wrapper = "stable_baselines3.common.atari_wrappers.AtariWrapper"
    entry: dict[str, Any] = {"env_wrapper": wrapper, "frame_stack": 4} if atari else {}
    with contextlib.closing(build(Entry.parse(entry, env_id))) as env:
        layout = Layout(env.observation_space)
    settings = dict(find_preset(VARIANTS[variant].algorithm, env_id, layout, atari)[1])
    if isinstance(normalize := settings.get("normalize"), dict):
        settings["normalize"] = dict(
            zip(("norm_obs", "norm_reward"), normalize.values(), strict=True)
        )
    if VARIANTS[variant].algorithm in ("ppo", "a2c"):
        settings.setdefault("log_std_init", 0.0)
    return entry | {"policy": "MultiInputPolicy", "n_timesteps": settings.pop("steps")} | settings


def open_envs(entry: Entry, n_envs: int, saved: Path | None, **options: Any) -> VecEnv:
    """In the Zoo's order of wrappers. `saved` is a model whose statistics may lie beside it."""
    runs.announce_imports(entry.env)
    build(entry).close()
    envs = make_vec_env(entry.env, n_envs, **options)
    for name, arguments in entry.vec_wrappers:
        envs = _ours(name, VecEnv)(envs, **arguments)
    kept = saved and (zoo_folder.settings_folder(saved) or saved.parent) / zoo_folder.NORMALIZER
    if (
        entry.normalize is not None
        and saved
        and kept
        and (kept.is_file() or not model_file.is_ours(saved))
    ):
        envs = VecNormalize.load(kept, envs)
    elif entry.normalize is not None:
        envs = VecNormalize(envs, **entry.normalize)
    return VecFrameStack(envs, entry.frame_stack) if entry.frame_stack else envs


def _ours(target: str, kind: type) -> Any:
    """A class of SB3's is taken from here. One of the user's own is imported."""
    if kind is BaseCallback and not is_of_sb3(target):
        return find_callable(target)
    name = target.rpartition(".")[2]
    ours = getattr(sb3, name) if name in sb3.__all__ else None
    if not (isinstance(ours, type) and issubclass(ours, kind)):
        raise ConfigError(f"canter.sb3 has nothing in place of {target}.")
    return ours


def train(flags: Namespace) -> None:
    raw = read_entry(flags)
    entry, seed = Entry.parse(raw, flags.env), flags.seed if flags.seed >= 0 else fresh_seed()
    if entry.steps is None:
        raise ConfigError("the settings have no n_timesteps. Give it there, or with -n.")
    name, parent = zoo_folder.file_name(flags.env), flags.log_folder.absolute() / flags.algo
    number = 1 + max(zoo_folder.run_folders(parent, flags.env), default=0)
    folder = parent / f"{name}_{number}{f'_{uuid.uuid4()}' * flags.uuid}"
    saved = find_zip(flags.trained_agent).absolute() if flags.trained_agent else None
    log = flags.tensorboard_log and str(Path(flags.tensorboard_log, name).absolute())
    backend = {None: None, "dummy": "DummyVecEnv", "subproc": "SubprocVecEnv"}[flags.vec_env]
    with contextlib.ExitStack() as closing:
        placement = {"vec_env_cls": backend} if backend else {"backend": "auto"}
        envs = open_envs(entry, entry.n_envs, saved, **placement)
        closing.callback(envs.close)
        model = _model(flags, entry, envs, saved, seed, log)
        callbacks = [_ours(target, BaseCallback)(**options) for target, options in entry.callbacks]
        closing.enter_context(runs.claim(folder))
        envs.record_in(folder, entry.env.monitor_keys)
        _describe(folder / name, raw, vars(flags) | {"seed": seed})
        if envs.normalizer and envs.normalizer.statistics:
            envs.normalizer.save(folder / name / zoo_folder.NORMALIZER)
        callbacks += _recorders(flags, entry, folder, saved, seed, closing)
        print(
            f"{flags.algo} on {flags.env}: {entry.steps:,} steps, seed {seed}\nLog path: {folder}"
        )
        interval = {-1: ..., -2: None}.get(flags.log_interval, flags.log_interval)
        try:
            model.learn(entry.steps, callbacks, interval, progress_bar=flags.progress)
        except (KeyboardInterrupt, SystemExit):
            _save(model, folder, name, flags)
            raise
        _save(model, folder, name, flags)


def _model(
    flags: Namespace, entry: Entry, envs: VecEnv, saved: Path | None, seed: int, log: Any
) -> Any:
    own = {"verbose": flags.verbose, "seed": seed, "device": flags.device, "tensorboard_log": log}
    if saved is None:
        return MODELS[flags.algo](entry.policy, envs, **entry.arguments | own)
    arguments = {name: x for name, x in entry.arguments.items() if name != "policy_kwargs"}
    model = MODELS[flags.algo].load(saved, envs, **arguments | own)
    if (replay := saved.with_name(_REPLAY)).is_file() and model_file.is_ours(saved):
        model.load_replay_buffer(replay)
    return model


def _describe(folder: Path, entry: dict[str, Any], flags: dict[str, Any]) -> None:
    folder.mkdir()
    write_yaml(folder / zoo_folder.CONFIG, entry)
    plain = {name: str(x) if isinstance(x, Path) else x for name, x in flags.items()}
    write_yaml(folder / zoo_folder.ARGUMENTS, plain)
    write_atomically(folder / "command.txt", shlex.join(["canter", *sys.argv[1:]]).encode())


def _recorders(
    flags: Namespace,
    entry: Entry,
    folder: Path,
    saved: Path | None,
    seed: int,
    closing: contextlib.ExitStack,
) -> list[Any]:
    """The flags count env steps, and the callbacks vector steps."""
    callbacks: list[Any] = []
    if flags.save_freq > 0:
        callbacks.append(CheckpointCallback(max(flags.save_freq // entry.n_envs, 1), str(folder)))
    if flags.eval_freq > 0:
        kwargs = merged(entry.env.kwargs, flags.eval_env_kwargs or {})
        envs = open_envs(entry, flags.n_eval_envs, saved, seed=seed, env_kwargs=kwargs)
        closing.callback(envs.close)
        callbacks.append(
            EvalCallback(
                envs,
                n_eval_episodes=flags.eval_episodes,
                eval_freq=max(flags.eval_freq // entry.n_envs, 1),
                log_path=str(folder),
                best_model_save_path=str(folder),
                deterministic=not _samples(flags.env),
                verbose=flags.verbose,
            )
        )
    return callbacks


def _samples(env_id: str) -> bool:
    return registry.family_of(env_id) is registry.ATARI or "MiniGrid" in env_id


def _save(model: Any, folder: Path, name: str, flags: Namespace) -> None:
    model.save(folder / f"{name}.zip")
    if flags.save_replay_buffer and hasattr(model, "buffer_size"):
        model.save_replay_buffer(folder / _REPLAY)
    print(f"Saved {model.num_timesteps:,} steps of training to {folder}")


def enjoy(flags: Namespace) -> None:
    path = _find_model(flags).absolute()
    folder = zoo_folder.settings_folder(path)
    if folder:
        entry = zoo_folder.saved_entry(folder, flags.env, flags.env_kwargs)
        within = Path.cwd().is_relative_to(flags.folder.resolve())  # Then it is the project too.
        received = path.parent if within else flags.folder.absolute()
        _require_trusted(entry, Source(folder / zoo_folder.CONFIG, flags.trust, received), flags)
    else:
        entry = Entry.parse({"env_kwargs": flags.env_kwargs}, flags.env)
    shown = {} if flags.no_render else {"render_mode": "human"}
    print(f"Loading {path}")
    options = {"seed": flags.seed, "monitor_dir": flags.reward_log or None, "env_kwargs": shown}
    with contextlib.closing(open_envs(entry, flags.n_envs, path, **options)) as envs:
        model = MODELS[flags.algo].load(path, envs, seed=flags.seed)
        sample = flags.stochastic or (_samples(flags.env) and not flags.deterministic)
        episodes = []
        for step in itertools.islice(steps_of(model, envs, not sample), flags.n_timesteps):
            for episode in (info["episode"] for info in step["infos"] if "episode" in info):
                episodes.append(episode)
                if flags.verbose:
                    print(f"Episode Reward: {episode['r']:.2f}\nEpisode Length {episode['l']}")
    print(f"{len(episodes)} Episodes")
    for key, title in {"r": "Mean reward", "l": "Mean episode length"}.items() if episodes else ():
        values = [episode[key] for episode in episodes]
        print(f"{title}: {statistics.fmean(values):.2f} +/- {statistics.pstdev(values):.2f}")
    if successes := [bool(each["is_success"]) for each in episodes if "is_success" in each]:
        print(f"Success rate: {statistics.fmean(successes):.2%}")


def _find_model(flags: Namespace) -> Path:
    folder = flags.folder / flags.algo
    if flags.exp_id >= 0:
        found = zoo_folder.run_folders(folder, flags.env)
        if (number := flags.exp_id or max(found, default=0)) not in found:
            raise ConfigError(
                f"{folder} has no run {zoo_folder.file_name(flags.env)}_{number or 'N'}. "
                "Name the log folder with -f. canter downloads no agents."
            )
        folder = found[number]
    checkpoints = zoo_folder.numbered(folder, r"rl_model_(\d+)_steps\.zip")
    steps = max(checkpoints, default="N") if flags.load_last_checkpoint else flags.load_checkpoint
    name = zoo_folder.file_name(flags.env) if steps is None else f"rl_model_{steps}_steps"
    return find_zip(folder / f"{'best_model' if flags.load_best else name}.zip")
