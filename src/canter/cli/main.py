"""The commands and their options."""

import gc
import logging
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import canter
from canter.errors import CanterError, DivergedError, EnvError

app = typer.Typer(
    help="Fast reinforcement learning on ordinary Gymnasium environments.",
    add_completion=False,
    pretty_exceptions_enable=False,
)

ENV_HELP = "A registered id, module:Id, module:Class or module:factory."
# Numbers arrive as text, so that 1e6 and 1_000_000 mean here what they mean in a file.
Seed = Annotated[str | None, Option(metavar="S", help="The root of all randomness.")]
Config = Annotated[Path | None, Option(metavar="FILE", help="A YAML file of settings.")]
Set = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="One setting, as in gamma=0.9 or env.frame_stack=4."),
]


@app.callback(invoke_without_command=True)
def root(
    context: typer.Context,
    version: Annotated[bool, Option("--version", help="Show the version and exit.")] = False,
) -> None:
    if version or context.invoked_subcommand is None:
        print(f"canter {canter.__version__}" if version else context.get_help())
        raise typer.Exit


@app.command()
def train(
    algorithm: Annotated[
        str, Argument(metavar="ALGO", help="ppo, a2c, dqn, ddpg, td3, sac or tqc.")
    ],
    env: Annotated[str, Argument(metavar="ENV", help=ENV_HELP)],
    steps: Annotated[str | None, Option(metavar="N", help="Env steps, over all envs.")] = None,
    seed: Seed = None,
    n_envs: Annotated[str | None, Option(metavar="N", help="Envs stepped side by side.")] = None,
    backend: Annotated[
        str | None, Option(metavar="B", help="auto, serial, process or compiled.")
    ] = None,
    config: Config = None,
    assignments: Set = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The run folder, in place of runs/ALGO/ENV_N.")
    ] = None,
) -> None:
    """Train an agent. Settings come from the env's preset, then --config, then --set."""
    gc.disable()  # Importing JAX makes much that lasts and no garbage. This saves 0.3 s.
    from canter.cli.train import train

    gc.freeze()
    gc.enable()
    flags = {"steps": steps, "seed": seed, "n_envs": n_envs, "backend": backend}
    train(algorithm, env, flags, config, assignments or [], out)


@app.command("eval")
def evaluate(
    source: Annotated[Path, Argument(metavar="DIR|POLICY", help="A run folder or a policy file.")],
    env: Annotated[
        str | None, Option("--env", metavar="ENV", help="In place of the env it was trained on.")
    ] = None,
    episodes: Annotated[str, Option(metavar="N", help="Episodes to run.")] = "20",
    seed: Seed = None,
    best: Annotated[
        bool, Option("--best", help="Use the run's best policy, not its last.")
    ] = False,
    sample: Annotated[bool, Option("--sample", help="Sample actions, as in training.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print the result as JSON.")] = False,
    config: Config = None,
    assignments: Set = None,
) -> None:
    """Score a trained policy on whole episodes."""
    from canter.cli.evaluate import evaluate, find_policy

    policy, env_config = find_policy(source, env, config, assignments or [], best=best)
    evaluate(policy, env_config, episodes, seed, sample=sample, as_json=as_json)


@app.command()
def check(
    env: Annotated[str, Argument(metavar="ENV", help=ENV_HELP)],
    config: Config = None,
    assignments: Set = None,
) -> None:
    """Look for what would harm training on an env, and find its fastest backend."""
    from canter.cli.check import check

    if not check(env, config, assignments or []):
        raise typer.Exit(1)


def main() -> None:
    """Exits with 2 for bad input, 1 for a failure while running, and 130 after Ctrl-C."""
    sys.path.append(str(Path.cwd()))  # For `my_module:MyEnv`. Last, so that it shadows nothing.
    handler = logging.StreamHandler(_CurrentStderr())
    logging.getLogger("canter").addHandler(handler)
    logging.getLogger("canter").propagate = False
    try:
        sys.exit(app(prog_name="canter", standalone_mode=False))
    except (CanterError, OSError, MemoryError) as error:
        print(f"error: {str(error) or 'out of memory.'}", file=sys.stderr)
        sys.exit(1 if isinstance(error, EnvError | DivergedError) else 2)
    except (KeyboardInterrupt, typer.Abort):
        sys.exit(130)
    except typer.TyperException as error:
        print(f"error: {error.format_message()} See canter --help.", file=sys.stderr)
        sys.exit(2)


class _CurrentStderr:
    """Looks `sys.stderr` up on each write, since the progress bar replaces it while it shows."""

    def write(self, text: str) -> None:
        sys.stderr.write(text)
