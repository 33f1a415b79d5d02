import pytest

import canter
from tests.probes import run_python


@pytest.mark.parametrize("name", canter.__all__)
def test_every_public_name_loads(name):
    assert getattr(canter, name).__name__ == name


@pytest.mark.parametrize(
    "arguments",
    [
        ("-c", "import canter"),
        ("-m", "canter", "--help"),
        ("-m", "canter", "train", "--help"),
        ("-c", "from canter import EnvConfig, Sampler, evaluate, load_policy, make_vec"),
    ],
)
def test_jax_is_imported_only_to_train(arguments):
    lines = run_python("-X", "importtime", *arguments).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "canter" in imported
    assert "jax" not in imported
