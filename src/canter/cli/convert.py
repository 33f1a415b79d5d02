"""`canter import`."""

import shlex
from pathlib import Path

from canter.cli.settings import require_new
from canter.errors import ConfigError
from canter.sb3.zoo_folder import import_policy


def convert(
    model: Path, path: Path, normalizer: Path | None, env: str | None, *, overwrite: bool
) -> None:
    if path.suffix.lower() != ".safetensors":
        raise ConfigError(f"the policy's name must end in .safetensors, and {path} does not.")
    require_new(path, overwrite=overwrite)
    policy = import_policy(model, normalizer, env)
    policy.save(path)
    origin, preprocessor = policy.origin, policy.actor.preprocessor
    print(f"The {origin['algorithm'].upper()} policy, of {origin['steps']:,} steps, is in {path}")
    print(f"  observations   {preprocessor.layout}")
    print(f"  actions        {policy.actor.decoder.layout}")
    statistics = origin.get("normalizer", "its own") if preprocessor.normalize else "none"
    print(f"  statistics     {statistics}")
    named = isinstance(origin["env"], dict) and isinstance(origin["env"].get("id"), str)
    print(f"To score it: canter eval {shlex.quote(str(path))}{' --env ENV' * (not named)}")
