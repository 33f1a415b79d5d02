"""The arguments and options that commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

ENV_HELP = "A registered id, module:Id, module:Class or module:factory."
TRUST_HELP = "Let the files that are read name any class or function."
# Numbers arrive as text, so that 1e6 and 1_000_000 mean here what they mean in a file.
Seed = Annotated[str | None, Option(metavar="S", help="The root of all randomness.")]
Config = Annotated[Path | None, Option(metavar="FILE", help="A YAML file of settings.")]
Set = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="One setting, as in gamma=0.9 or env.frame_stack=4."),
]
Source = Annotated[Path, Argument(metavar="DIR|POLICY", help="A run folder or a policy file.")]
Env = Annotated[
    str | None, Option("--env", metavar="ENV", help="In place of the env it was trained on.")
]
Best = Annotated[bool, Option("--best", help="Use the run's best policy, not its last.")]
Sample = Annotated[bool, Option("--sample", help="Sample actions, as in training.")]
Algorithm = Annotated[
    str, Argument(metavar="ALGO", help="ppo, a2c, dqn, ddpg, td3, sac, tqc or hrm.")
]
NEnvs = Annotated[str | None, Option(metavar="N", help="Envs stepped side by side.")]
Backend = Annotated[str | None, Option(metavar="B", help="auto, serial, process, compiled or ray.")]
Jobs = Annotated[str | None, Option(metavar="N", help="Processes that train side by side.")]
Ray = Annotated[str | None, Option(metavar="ADDRESS", help="Train on this Ray cluster.")]
Together = Annotated[
    str | None, Option(metavar="N", help="Runs on a compiled env that train as one program.")
]
Trust = Annotated[bool, Option("--trust", help=TRUST_HELP)]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the file if it exists.")]


def number(text: str) -> Any:
    return Option(metavar="N", help=text)
