"""The git revision of the current folder, found without running what its `.git/config` names."""

import os
import subprocess

_NOTHING = "CANTER_NOTHING"
_ENVIRONMENT = {_NOTHING: "", "GIT_ALLOW_PROTOCOL": "", "GIT_OPTIONAL_LOCKS": "0"}
"""No protocol, or a partial clone would fetch. No locks, so no index is written and no hook run."""


def git_revision() -> str | None:
    """The commit, with `-dirty` if tracked files have changed. None outside a checkout."""
    try:
        commit = _git("rev-parse", "--verify", "HEAD").strip()
        keys = _git("config", "--list", "--name-only", "--null").split("\0")
        no_filters = [f"--config-env={key}={_NOTHING}" for key in keys if key.startswith("filter.")]
        # Looking inside a submodule would go by that submodule's own config.
        scope = "--untracked-files=no", "--ignore-submodules=dirty", "--no-renames"
        changes = _git(*no_filters, "status", "--porcelain", *scope)
    except (OSError, subprocess.SubprocessError):
        return None
    return f"{commit}-dirty" if changes else commit


def _git(*arguments: str) -> str:
    command = ["git", "-c", "core.fsmonitor=", "-c", f"core.hooksPath={os.devnull}", *arguments]
    environment = os.environ | _ENVIRONMENT
    done = subprocess.run(command, env=environment, capture_output=True, check=True, timeout=5)
    return os.fsdecode(done.stdout)
