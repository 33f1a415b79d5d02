"""`canter check`."""

from collections.abc import Sequence
from pathlib import Path

from canter.cli.settings import env_config, read_layers, require_env_only
from canter.envs import check as checks
from canter.envs.build import Recipe
from canter.envs.config import EnvConfig
from canter.runs import announce_imports
from canter.spaces import Layout


def check(env: str, config: Path | None, assignments: Sequence[str]) -> bool:
    """Whether the env has no serious fault."""
    layers = list(read_layers(config, assignments, env))
    require_env_only(layers)
    described = env_config(layers, env)
    announce_imports(described)
    traits, findings = checks.check(Recipe(described))
    for finding in findings:
        print(f"{'problem' if finding.serious else 'warning'}: {finding.text}")
    problems = sum(finding.serious for finding in findings)
    print(f"{env}: {problems or 'no'} problem{'s' * (problems != 1)} found")
    print(f"  observations   {Layout(traits.observation_space)}")
    print(f"  actions        {Layout(traits.action_space)}")
    print(f"  episode limit  {f'{traits.time_limit:,} steps' if traits.time_limit else 'none'}")
    if not any(finding.fatal for finding in findings):
        _report_speeds(described)
    return not problems


def _report_speeds(config: EnvConfig) -> None:
    from canter.compiled.speed import steps_per_second
    from canter.training.plan import RunSettings, compiled_form

    print(f"\n  {'backend':10}{'n_envs':>6}{'steps/s':>13}")
    speeds = []

    def add(speed: checks.Speed) -> None:
        speeds.append(speed)
        print(f"  {speed.backend:10}{speed.n_envs:6}{speed.steps_per_second:13,.0f}", flush=True)

    for speed in checks.measure_speeds(Recipe(config)):
        add(speed)
    if compiled := compiled_form(config, RunSettings()):
        add(checks.Speed("compiled", 16, steps_per_second(compiled, 16)))
    best = checks.recommend(speeds)
    print(f"\nUse --n-envs {best.n_envs} --backend {best.backend}")
