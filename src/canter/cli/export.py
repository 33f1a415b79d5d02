"""`canter export`."""

from pathlib import Path

from canter.cli.evaluate import policy_path
from canter.cli.settings import require_new
from canter.errors import ConfigError
from canter.export.model import BUILT_IN_ONLY, export_onnx
from canter.policy import Policy
from canter.policy_file import PolicyFile


def export(source: Path, path: Path, *, best: bool, overwrite: bool) -> None:
    if path.suffix.lower() != ".onnx":
        raise ConfigError(f"the model's name must end in .onnx, and {path} does not.")
    require_new(path, overwrite=overwrite)
    file = PolicyFile(policy_path(source, best=best))
    if file.modules:
        raise ConfigError(BUILT_IN_ONLY)
    export = export_onnx(Policy(*file.restore({}), file.origin), path)
    print(f"The model is in {path}")
    for heading, ends in (("inputs", export.inputs), ("outputs", export.outputs)):
        for end in ends:
            print(f"  {heading:9}{end}")
            heading = ""
    within = f", within {export.difference:.1g}" * bool(export.difference)
    print(f"On 1,000 observations, ONNX Runtime agrees with the policy{within}.")
