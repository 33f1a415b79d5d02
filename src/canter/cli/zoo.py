"""`canter zoo`, which has RL Zoo's flags. Those such as `-conf` and `-params` need argparse."""

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from canter.cli.options import TRUST_HELP
from canter.errors import ConfigError
from canter.importing import import_module
from canter.sb3 import expressions
from canter.settings import checked
from canter.storage.yaml_files import write_yaml

_ALGORITHMS = "a2c", "ddpg", "dqn", "ppo", "ppo_lstm", "qrdqn", "sac", "td3", "tqc"
_NO_EFFECT = "Accepted, and has no effect."
_WANDB = "Give -tb, and have W&B sync that folder."
_STUDY = "canter tune keeps one study in a folder: see its --out."
_REFUSED = {
    "--track": _WANDB,
    "--wandb-project-name": _WANDB,
    "--wandb-entity": _WANDB,
    "--wandb-group": _WANDB,
    "--wandb-tags -tags": _WANDB,
    "--study-name": _STUDY,
    "--trial-id": "canter tune writes the winner as best.yaml, for canter train --config.",
    "--n-startup-trials": "canter tune has no such option.",
    "--norm-reward": "Returns are always raw.",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{message}. See {self.prog} --help.")


class _Refuse(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, flag: str | None = None) -> None:
        raise ConfigError(f"{flag} does not carry over to canter. {self.const}")


class _Assign(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, flag: str | None = None) -> None:
        found = {}
        for key, colon, text in (value.partition(":") for value in values):
            if not (key and colon and text.strip()):
                raise ConfigError(f"{flag} takes KEY:VALUE, as in gamma:0.9, not {key + colon!r}.")
            found[key] = expressions.parse(text, key, names=self.dest == "hyperparams")
        setattr(namespace, self.dest, found)


def integer(text: str) -> int:
    return checked("a number", text, int)


def _parser(command: str) -> _Parser:
    parser = _Parser(prog=f"canter zoo {command}", description=f"As rl_zoo3 {command} does.")
    add = parser.add_argument
    add("--algo", default="ppo", type=str.lower, choices=_ALGORITHMS)
    add("--env", default="CartPole-v1")
    add("--env-kwargs", nargs="+", action=_Assign, metavar="KEY:VALUE")
    add("--gym-packages", nargs="+", default=[], help="Modules that register envs.")
    add("--device", default="auto")
    add("--verbose", type=integer, default=1)
    add("--num-threads", type=integer, default=-1, help=_NO_EFFECT)
    add("-P", "--progress", action="store_true")
    add("--trust", action="store_true", help=TRUST_HELP)
    for names, advice in _REFUSED.items():
        hidden: Any = {"help": argparse.SUPPRESS, "default": argparse.SUPPRESS}
        add(*names.split(), nargs="*", action=_Refuse, const=advice, **hidden)
    (_add_training if command == "train" else _add_enjoying)(add)
    return parser


def _add_training(add: Any) -> None:
    add("-n", "--n-timesteps", type=integer, default=-1)
    add("--seed", type=integer, default=-1)
    add("--vec-env", choices=["dummy", "subproc"], help="By default, whichever is faster.")
    add("-conf", "--conf-file", type=Path, help="By default RL Zoo's own, if that is installed.")
    add("-params", "--hyperparams", nargs="+", action=_Assign, metavar="KEY:VALUE")
    add("--eval-env-kwargs", nargs="+", action=_Assign, metavar="KEY:VALUE")
    add("-f", "--log-folder", type=Path, default=Path("logs"))
    add("-tb", "--tensorboard-log", default="")
    add("--log-interval", type=integer, default=-1)
    add("-uuid", "--uuid", action="store_true")
    add("--save-freq", type=integer, default=-1)
    add("--save-replay-buffer", action="store_true")
    add("--eval-freq", type=integer, default=25_000)
    add("--eval-episodes", type=integer, default=5)
    add("--n-eval-envs", type=integer, default=1)
    add("-i", "--trained-agent", default="")
    add("--truncate-last-trajectory", help="A stored episode always ends where replay was saved.")
    add("-optimize", "--optimize-hyperparameters", action="store_true", help="Run canter tune.")
    add("--n-trials", "--max-total-trials", type=integer, default=500)
    add("--n-jobs", type=integer)
    add("--sampler", choices=["random", "tpe"], default="tpe")
    add("--pruner", choices=["halving", "median", "none"], default="median")
    add("--n-evaluations", type=integer)
    add("--storage")
    add("--optimization-log-path", type=Path)
    add("--no-optim-plots", action="store_true", help=_NO_EFFECT)


def _add_enjoying(add: Any) -> None:
    add("-f", "--folder", type=Path, default=Path("rl-trained-agents"))
    add("-n", "--n-timesteps", type=integer, default=1000)
    add("--n-envs", type=integer, default=1)
    add("--exp-id", type=integer, default=0, help="0 is the latest, and -1 no run folder.")
    add("--seed", type=integer, default=0)
    add("--load-checkpoint", type=integer)
    add("--reward-log", default="")
    for name in ("no-render", "deterministic", "stochastic", "load-best", "load-last-checkpoint"):
        add(f"--{name}", action="store_true")
    add("--custom-objects", action="store_true", help=_NO_EFFECT)


def run(command: str, arguments: Sequence[str]) -> None:
    flags = _parser(command).parse_args(arguments)
    for package in flags.gym_packages:
        import_module(package, "--gym-packages")

    from canter.sb3 import zoo

    if command == "enjoy":
        zoo.enjoy(flags)
    elif flags.optimize_hyperparameters:
        _tune(flags, zoo.read_entry(flags))
    else:
        zoo.train(flags)


def _tune(flags: argparse.Namespace, entry: dict[str, Any]) -> None:
    from canter.envs.registry import needs_extra
    from canter.sb3.arguments import VARIANTS
    from canter.sb3.zoo_folder import file_name

    with needs_extra("Tuning", "tune"):
        from canter.cli.tune import tune

    options = {"trials": flags.n_trials, "jobs": flags.n_jobs, "evaluations": flags.n_evaluations}
    options |= {"sampler": flags.sampler, "pruner": flags.pruner, "seeds": 1}
    options |= {"seed": flags.seed if flags.seed >= 0 else None}
    out = flags.log_folder / flags.algo / f"study_{file_name(flags.env)}"
    with tempfile.TemporaryDirectory() as folder:
        write_yaml(config := Path(folder, f"{flags.algo}.yml"), entry)
        name, out = VARIANTS[flags.algo].algorithm, flags.optimization_log_path or out
        trust = {"trust": flags.trust, "trust_config": True}  # The entry has been checked.
        tune(name, flags.env, options, config, [], None, out, flags.storage, None, **trust)
