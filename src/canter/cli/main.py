"""The commands and their options."""

import collections
import contextlib
import gc
import logging
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import canter
from canter.cli.options import (
    ENV_HELP,
    Algorithm,
    Backend,
    Best,
    Config,
    Env,
    Jobs,
    NEnvs,
    Overwrite,
    Ray,
    Sample,
    Seed,
    Set,
    Source,
    Together,
    Trust,
    number,
)
from canter.cli.project import add_current_folder
from canter.errors import CanterError, DivergedError, EnvError, ExportError, WorkerError, unknown
from canter.signals import interrupts_fatal

_UsageError: Any = typer.BadParameter.__base__  # Typer 0.27.0 has no public name for it.
app = typer.Typer(
    help="Fast reinforcement learning on ordinary Gymnasium environments.",
    add_completion=False,
    pretty_exceptions_enable=False,
)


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
    algorithm: Algorithm,
    env: Annotated[str, Argument(metavar="ENV", help=ENV_HELP)],
    steps: Annotated[str | None, Option(metavar="N", help="Env steps, over all envs.")] = None,
    seed: Seed = None,
    n_envs: NEnvs = None,
    backend: Backend = None,
    config: Config = None,
    assignments: Set = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The run folder, in place of runs/ALGO/ENV_N.")
    ] = None,
    seeds: Annotated[
        str | None,
        Option(metavar="N", help="Train N seeds, from 0 or --seed on, and give their mean."),
    ] = None,
    jobs: Jobs = None,
    ray: Ray = None,
    together: Together = None,
    trust: Trust = False,
) -> None:
    """Train an agent. Settings come from the env's preset, then --config, then --set."""
    with _importing_jax():
        from canter.cli.seeds import Spread
        from canter.cli.train import train

    flags = {"steps": steps, "seed": seed, "n_envs": n_envs, "backend": backend}
    spread = Spread.of(jobs, ray, together)
    train(algorithm, env, flags, config, assignments or [], out, seeds, spread, trust=trust)


@app.command()
def resume(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run folder.")],
    steps: Annotated[str | None, Option(metavar="N", help="The new total of env steps.")] = None,
    budget: Annotated[str | None, number("For a search, the new total of candidates.")] = None,
    env: Env = None,
    assignments: Set = None,
    jobs: Jobs = None,
    ray: Ray = None,
    together: Together = None,
    trust: Trust = False,
) -> None:
    """Go on with a run from its newest checkpoint."""
    with _importing_jax():
        from canter.cli.seeds import Spread
        from canter.cli.train import resume

    resume(
        folder, steps, budget, env, assignments or [], Spread.of(jobs, ray, together), trust=trust
    )


@app.command()
def tune(
    algorithm: Algorithm,
    env: Annotated[str, Argument(metavar="ENV", help=ENV_HELP)],
    trials: Annotated[str | None, number("Trials to finish, in all. 50 by default.")] = None,
    steps: Annotated[str | None, number("Env steps of each run.")] = None,
    seeds: Annotated[str | None, number("Runs in each trial. 3 by default.")] = None,
    jobs: Jobs = None,
    ray: Ray = None,
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="The study's folder, in place of studies/ALGO/ENV_N."),
    ] = None,
    space: Annotated[
        Path | None, Option(metavar="FILE", help="YAML to lay over the default search space.")
    ] = None,
    target: Annotated[
        str | None, Option(metavar="RETURN", help="Tune for the wall time to this return.")
    ] = None,
    sampler: Annotated[str | None, Option(metavar="NAME", help="tpe or random.")] = None,
    pruner: Annotated[str | None, Option(metavar="NAME", help="median, halving or none.")] = None,
    evaluations: Annotated[str | None, number("Scores of each trial. 4 by default.")] = None,
    finalists: Annotated[str | None, number("Trials to score again. 3 by default.")] = None,
    final_seeds: Annotated[str | None, number("Runs of each finalist. 5 by default.")] = None,
    storage: Annotated[
        str | None, Option(metavar="URL", help="An Optuna storage, in place of a journal file.")
    ] = None,
    together: Together = None,
    seed: Seed = None,
    n_envs: NEnvs = None,
    backend: Backend = None,
    config: Config = None,
    assignments: Set = None,
    trust: Trust = False,
) -> None:
    """Search for good settings. --config gives the first trial, and --set holds for all."""
    from canter.envs.registry import needs_extra

    with _importing_jax(), needs_extra("Tuning", "tune"):
        from canter.cli.tune import tune

    flags = {"steps": steps, "seed": seed, "n_envs": n_envs, "backend": backend, "trials": trials}
    flags |= {"seeds": seeds, "jobs": jobs, "sampler": sampler, "pruner": pruner}
    flags |= {"evaluations": evaluations, "finalists": finalists, "final_seeds": final_seeds}
    flags |= {"together": together, "target": target}
    tune(algorithm, env, flags, config, assignments or [], space, out, storage, ray, trust=trust)


@app.command()
def search(
    method: Annotated[str, Argument(metavar="METHOD", help="lamcts, ars, cma, neat or random.")],
    env: Annotated[str, Argument(metavar="ENV", help=ENV_HELP)],
    budget: Annotated[str | None, number("Candidates to score. 1,000 by default.")] = None,
    seed: Seed = None,
    n_envs: NEnvs = None,
    backend: Backend = None,
    config: Config = None,
    assignments: Set = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The run folder, in place of runs/METHOD/ENV_N.")
    ] = None,
    trust: Trust = False,
) -> None:
    """Search for a policy without gradients."""
    with _importing_jax():
        from canter.cli.search import search

    flags = {"budget": budget, "seed": seed, "n_envs": n_envs, "backend": backend}
    search(method, env, flags, config, assignments or [], out, trust=trust)


@contextlib.contextmanager
def _importing_jax() -> Iterator[None]:
    """That makes much that lasts and no garbage. Not collecting it saves 0.3 s."""
    gc.disable()
    with interrupts_fatal():
        yield
    gc.freeze()
    gc.enable()


@app.command("eval")
def evaluate(
    source: Source,
    env: Env = None,
    episodes: Annotated[str, Option(metavar="N", help="Episodes to run.")] = "20",
    seed: Seed = None,
    best: Best = False,
    sample: Sample = False,
    n_envs: NEnvs = None,
    as_json: Annotated[bool, Option("--json", help="Print the result as JSON.")] = False,
    config: Config = None,
    assignments: Set = None,
    trust: Trust = False,
) -> None:
    """Score a trained policy on whole episodes."""
    from canter.cli.evaluate import evaluate, find_policy, options_of_run

    options = options_of_run(source) | {"seed": seed} | ({"n_envs": n_envs} if n_envs else {})
    policy, env_config = find_policy(source, env, config, assignments or [], best=best, trust=trust)
    evaluate(policy, env_config, episodes, as_json=as_json, deterministic=not sample, **options)


@app.command()
def play(
    source: Source,
    video: Annotated[
        Path | None, Option(metavar="FILE", help="Record to a .gif or .mp4, with no window.")
    ] = None,
    env: Env = None,
    episodes: Annotated[str, Option(metavar="N", help="Episodes to show.")] = "1",
    max_steps: Annotated[str | None, Option(metavar="N", help="Cut each episode here.")] = None,
    seed: Seed = None,
    best: Best = False,
    sample: Sample = False,
    config: Config = None,
    assignments: Set = None,
    overwrite: Overwrite = False,
    trust: Trust = False,
) -> None:
    """Watch a trained policy."""
    from canter.cli.evaluate import find_policy
    from canter.cli.settings import require_new
    from canter.playing import play

    if video:
        require_new(video, overwrite=overwrite)
    path = video and video.absolute()  # Importing the env may change the working directory.
    policy, described = find_policy(source, env, config, assignments or [], best=best, trust=trust)
    options: Any = {"episodes": episodes, "seed": seed, "max_steps": max_steps}
    result = play(policy, described, video=path, deterministic=not sample, **options)
    print(f"{described.name}: {result}" + f"\nThe recording is in {video}" * bool(video))


@app.command()
def plot(
    folders: Annotated[
        list[Path], Argument(metavar="DIR...", help="Run folders, or folders that hold some.")
    ],
    x: Annotated[str, Option("--x", metavar="AXIS", help="steps or time.")] = "steps",
    y: Annotated[
        str, Option("--y", metavar="KEY", help="A column of progress.csv, as in eval/mean_reward.")
    ] = "rollout/ep_rew_mean",
    out: Annotated[
        Path | None, Option(metavar="FILE", help="A .png, .svg or .pdf, in place of curves.png.")
    ] = None,
    show: Annotated[bool, Option("--show", help="Open a window, and write no file.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Draw learning curves. Runs that differ only in their seeds make one curve with a band."""
    from canter.cli.plot import plot

    plot(folders, x, y, out, show=show, overwrite=overwrite)


@app.command()
def export(
    source: Source,
    file: Annotated[Path, Argument(metavar="FILE.onnx", help="The model to write.")],
    best: Best = False,
    overwrite: Overwrite = False,
) -> None:
    """Write a policy as an ONNX model, and check it against ONNX Runtime."""
    from canter.cli.export import export

    export(source, file, best=best, overwrite=overwrite)


@app.command()
def check(
    env: Annotated[str, Argument(metavar="ENV", help=ENV_HELP)],
    config: Config = None,
    assignments: Set = None,
    trust: Trust = False,
) -> None:
    """Look for what would harm training on an env, and find its fastest backend."""
    from canter.cli.check import check

    if not check(env, config, assignments or [], trust=trust):
        raise typer.Exit(1)


@app.command("import")
def convert(
    model: Annotated[Path, Argument(metavar="MODEL.zip", help="An agent that SB3 saved.")],
    policy: Annotated[Path, Argument(metavar="POLICY.safetensors", help="The policy to write.")],
    normalizer: Annotated[
        Path | None, Option(metavar="FILE", help="Its vecnormalize.pkl, if that is not beside it.")
    ] = None,
    env: Annotated[
        str | None, Option("--env", metavar="ENV", help="The env to note in it.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Convert a Stable-Baselines3 agent to a policy that takes raw observations."""
    from canter.cli.convert import convert

    convert(model, policy, normalizer, env, overwrite=overwrite)


@app.command(
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
    add_help_option=False,
)
def zoo(context: typer.Context) -> None:
    """RL Zoo's train and enjoy, with its flags and folders."""
    from canter.cli.zoo import run

    if context.args[:1] in (["train"], ["enjoy"]):
        run(context.args[0], context.args[1:])
    elif context.args[:1] in ([], ["--help"], ["-h"]):
        print("Usage: canter zoo train|enjoy [RL Zoo's flags]. Each takes --help.")
    else:
        raise unknown("command", context.args[0], ["train", "enjoy"], "canter zoo")


def main() -> None:
    """Exits with 2 for bad input, 1 for a failure while running, and 130 or 143 on a signal."""
    add_current_folder(sys.argv[1:])
    handler = logging.StreamHandler(_CurrentStderr())
    said: collections.Counter[str] = collections.Counter()

    def is_news(record: logging.LogRecord) -> bool:
        said.update([record.getMessage()])
        return said[record.getMessage()] == 1

    handler.addFilter(is_news)
    logging.getLogger("canter").addHandler(handler)
    logging.getLogger("canter").propagate = False
    try:
        sys.exit(app(prog_name="canter", standalone_mode=False))
    except (CanterError, OSError, MemoryError) as error:
        print(f"error: {str(error) or 'out of memory.'}", file=sys.stderr)
        sys.exit(
            1 if isinstance(error, EnvError | DivergedError | ExportError | WorkerError) else 2
        )
    except (KeyboardInterrupt, typer.Abort):
        sys.exit(130)
    except _UsageError as error:
        print(f"error: {error.format_message()} See canter --help.", file=sys.stderr)
        sys.exit(2)


class _CurrentStderr:
    """Looks `sys.stderr` up on each write, since the progress bar replaces it while it shows."""

    def write(self, text: str) -> None:
        sys.stderr.write(text)
