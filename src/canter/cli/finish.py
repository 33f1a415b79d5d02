"""Training agents to their planned length, with progress on show."""

import collections
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from canter import runs
from canter.cli.paths import shown
from canter.cli.settings import SET, env_config, eval_env_config
from canter.cli.watchdog import killed_if_stuck
from canter.errors import ConfigError
from canter.settings import merged
from canter.training.agent import Agent, learn_together
from canter.training.progress import show_progress
from canter.training.reports import Report
from canter.training.saved_run import require_run
from canter.trust import Source, require_trusted


def reopen(
    run: Path, env: str | None, assigned: Mapping[str, Any], *, group: Path, trust: bool
) -> Agent:
    """`assigned` holds what `--set` and `--steps` change. `group` is the folder that was named."""
    require_run(run)
    saved = runs.read_config(run / runs.CONFIG)
    settings = merged(saved, assigned)
    layers = [(Source(run / runs.CONFIG, trust, group), saved), (SET, assigned)]
    require_trusted(runs.names_in_settings(settings), layers)
    changes = {name: settings[name] for name in assigned.keys() - {"env", "eval_env"}}
    described, eval_env = env_config(layers, env), eval_env_config(layers)
    agent = Agent.resume(run, described, eval_env=eval_env, trust=True, **changes)
    total = agent.planned_steps
    if total is None or (total < agent.learned_steps and total != saved.get("steps")):
        agent.close()
        raise ConfigError(
            f"{shown(run)} has taken {agent.steps:,} steps. Give a higher total: --steps N."
        )
    return agent


def is_complete(agent: Agent) -> bool:
    if agent.learned_steps < (agent.planned_steps or 0):
        return False
    print(f"{shown(agent.run_dir)} is complete, at {agent.steps:,} steps. For more, raise --steps.")
    return True


def finish(agents: Sequence[Agent], group: Path, manner: str = "") -> bool:
    """The result is whether all got to their end. The progress on show is that of the first."""
    first, seeds = agents[0], ", ".join(str(agent.seed) for agent in agents)
    total, envs = first.planned_steps or 0, f"{first.n_envs} env{'s' * (first.n_envs > 1)}"
    manner = f", from step {first.steps:,}" if first.steps else manner
    print(
        f"{first.algorithm.name()} on {first.env.name}{manner}: {total:,} steps, {envs}, "
        f"{first.backend} backend, seed{'s' * (len(agents) > 1)} {seeds}",
        flush=True,
    )
    last: collections.deque[Report] = collections.deque(maxlen=1)
    try:
        with killed_if_stuck(way_on(group)), show_progress(first.steps, total) as show:
            diverged = learn_together(agents, None, [[show, last.append]])
    except (KeyboardInterrupt, SystemExit):
        say_stopped(group, first)
        raise
    for error in diverged.values():
        raise error
    for agent in agents:
        if agent.learned_steps < total:
            say_stopped(group, agent)
            return False
    print(f"Trained for {last[0].steps:,} steps in {last[0].seconds:.1f} s.")
    if last[0].evaluation and len(agents) == 1:
        print(f"Final evaluation: {last[0].evaluation}")
    print(f"The run is in {shown(group)}" if first.run_dir == group else "")
    return True


def say_stopped(group: Path, agent: Agent | None = None) -> None:
    at = f" at {agent.steps:,} steps" if agent else ""
    if agent and agent.saved_steps != agent.steps:
        saved = agent.saved_steps
        at += ", with no checkpoint" if saved is None else f", and saved at {saved:,}"
    print(f"Stopped{at}. The run so far is in {shown(group)}")
    if not agent or agent.saved_steps is not None:
        print(way_on(group))


def way_on(folder: Path) -> str:
    return f"To go on: canter resume {shlex.quote(shown(folder))}"
