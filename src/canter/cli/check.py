"""`canter check`."""

from collections.abc import Sequence
from pathlib import Path

from canter.cli.settings import env_config, read_layers, require_env_only
from canter.envs.build import Recipe
from canter.envs.check import findings, speeds
from canter.runs import announce_imports
from canter.spaces import MASK, Layout


def check(env: str, config: Path | None, assignments: Sequence[str], *, trust: bool) -> bool:
    """Whether the env has no serious fault."""
    layers = list(read_layers(config, assignments, env, trust=trust))
    require_env_only(layers)
    described = env_config(layers, env)
    announce_imports(described)
    recipe = Recipe(described)
    checked = findings.check(recipe)
    traits, found = checked.inspection.traits, checked.findings
    for finding in found:
        print(f"{'problem' if finding.serious else 'warning'}: {finding.text}")
    problems = sum(finding.serious for finding in found)
    print(f"{env}: {problems or 'no'} problem{'s' * (problems != 1)} found")
    print(f"  observations   {Layout(traits.observation_space)}")
    print(f"  actions        {Layout(traits.action_space)}")
    if checked.masked:
        print(f"  action masks   from {_mask_source(checked)}")
    print(f"  episode limit  {_episode_limit(checked)}")
    if not any(finding.fatal for finding in found):
        _report_speeds(recipe, checked)
    return not problems


def _mask_source(checked: findings.Checked) -> str:
    traits = checked.inspection.traits
    if traits.has_mask_method:
        return "action_masks()"
    return f"{'observation' if Layout(traits.observation_space).mask_leaves else 'info'}[{MASK!r}]"


def _episode_limit(checked: findings.Checked) -> str:
    if limit := checked.inspection.traits.time_limit:
        return f"{limit:,} steps"
    if not (episodes := checked.sample.episodes):
        return f"none declared, and no episode ended in {len(checked.sample.rewards):,} steps"
    how = "truncates" if checked.sample.truncations else "ends"
    return f"it {how} its own episodes, here after up to {max(x.length for x in episodes):,} steps"


def _report_speeds(recipe: Recipe, checked: findings.Checked) -> None:
    from canter.compiled.speed import steps_per_second
    from canter.training.plan import compiled_form
    from canter.training.run_settings import RunSettings

    measured: list[speeds.Speed] = []

    def add(speed: speeds.Speed) -> None:
        if not measured:
            print(f"\n  {'backend':10}{'n_envs':>6}{'steps/s':>13}")
        measured.append(speed)
        print(f"  {speed.backend:10}{speed.n_envs:6}{speed.steps_per_second:13,.0f}", flush=True)

    for speed in speeds.measure_speeds(recipe, checked):
        add(speed)
    if compiled := compiled_form(recipe.config, RunSettings()):
        add(speeds.Speed("compiled", 16, steps_per_second(compiled, 16)))
    if len(measured) > 1:
        best = speeds.recommend(measured)
        print(f"\nUse --n-envs {best.n_envs} --backend {best.backend}")
