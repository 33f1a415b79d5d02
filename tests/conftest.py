import gc
import importlib.metadata
import os
import signal
import sys
import types

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "canter",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("canter")

if importlib.metadata.version("jaxlib").startswith("0.10."):
    # Most of the tests' time goes on compiling, which XLA's older code generator does in a third.
    flags = "--xla_cpu_use_fusion_emitters=false --xla_backend_optimization_level=1"
    os.environ.setdefault("XLA_FLAGS", f"{flags} --xla_cpu_parallel_codegen_split_count=1")
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore it.
# Importing RL Zoo would replace Gymnasium's TimeLimit for every later test.
sys.modules["rl_zoo3.gym_patches"] = types.ModuleType("rl_zoo3.gym_patches")
gc.set_threshold(50_000, 20, 100)  # With torch and JAX loaded, a full collection takes 0.3 s.


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    """Tests share compiled programs with each other, and leave the user's cache alone."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(shared / "cache"))
        yield


@pytest.fixture(scope="module")
def with_users_flags(private_cache):
    """Calls a module's function in a process that has none of the tests' XLA flags."""
    from canter.pools.processes import Processes
    from tests.users_flags import Caller

    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("XLA_FLAGS", raising=False)
        pool = Processes(Caller, 1)
    pool.wait()

    def call(function, *arguments):
        pool.send(0, "call", function, arguments)
        _, log = pool.wait()
        assert isinstance(log, str), log
        return log

    yield call
    pool.close()


@pytest.fixture(params=["serial", "process", "workers only"])
def placement(request):
    """Keyword arguments of make_vec for each way in which blocks can be laid out."""
    if request.param == "workers only":
        return {"backend": "process", "timeout": 60}
    return {"backend": request.param}


@pytest.fixture
def quick_compilation():
    """For tests that compile much and run little: half the time to compile, and twice to run.

    The precision changes nothing on a CPU. It keeps these programs apart from other tests'.
    """
    import jax

    jax.config.update("jax_disable_most_optimizations", True)
    with jax.default_matmul_precision("highest"):
        yield
    jax.config.update("jax_disable_most_optimizations", False)
