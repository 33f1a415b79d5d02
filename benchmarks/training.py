"""Training speed, with the same env, settings, network and number of updates on every side."""

import json
import math
import statistics
import sys
import tempfile
import time
from typing import Any, NamedTuple

from benchmarks.peers import make_peer
from benchmarks.process import run_python


class Case(NamedTuple):
    algorithm: str
    env: str
    n_envs: int
    settings: dict[str, Any]
    warm_up: int
    steps: int
    normalize: bool = False
    compiled: bool = False
    """Whether canter also runs on its compiled copy of the env."""
    full_replay: bool = False
    """Whether canter also runs with its replay filled first."""
    variant: dict[str, Any] | None = None
    """Further settings, which the peers lack, that canter also runs with."""
    sbx: bool = True


CARTPOLE = {"n_steps": 32, "batch_size": 256, "n_epochs": 20, "gamma": 0.98, "gae_lambda": 0.8}
PENDULUM = {"n_steps": 1024, "batch_size": 256, "n_epochs": 2, "gamma": 0.9}
SMALL_SAC = {"net_arch": [64, 64], "batch_size": 100}
LANDER = {"net_arch": [256, 256], "batch_size": 128, "train_freq": 4, "gradient_steps": 4}
LANDER |= {"learning_rate": 6.3e-4, "target_update_interval": 250}
PONG = {"n_steps": 128, "batch_size": 256, "n_epochs": 4, "learning_rate": 2.5e-4}
FETCH = {"net_arch": [64, 64], "gamma": 0.95, "replay": "hindsight"}
LSTM = {"lstm_hidden_size": 64, "net_arch": [64], "activation_fn": "relu", "ortho_init": False}
FAST = {"learning_rate": 1e-3}
SB3 = "sb3-1-thread", "sb3-all-threads"
CASES = {
    "ppo-cartpole": Case("ppo", "CartPole-v1", 8, CARTPOLE | FAST, 512, 30_720),
    "ppo-pendulum": Case("ppo", "Pendulum-v1", 4, PENDULUM | FAST, 4096, 286_720, compiled=True),
    "ppo-halfcheetah": Case("ppo", "HalfCheetah-v5", 1, {}, 2048, 32_768, normalize=True),
    "sac-small": Case(
        "sac", "Pendulum-v1", 1, SMALL_SAC | FAST, 200, 5000, compiled=True, full_replay=True
    ),
    "sac-default": Case("sac", "Pendulum-v1", 1, {}, 200, 3800),
    "dqn-lunarlander": Case(
        "dqn", "LunarLander-v3", 1, LANDER, 200, 5000, variant={"replay": "prioritized"}
    ),
    "td3-default": Case("td3", "Pendulum-v1", 1, {"net_arch": [400, 300]}, 200, 1800),
    "ppo-pong": Case("ppo", "PongNoFrameskip-v4", 8, PONG, 1024, 3072),
    "her-fetch": Case("sac", "FetchReach-v4", 1, FETCH | FAST, 200, 1300, True, sbx=False),
    "lstm-cartpole": Case(
        "ppo", "benchmarks.envs:NoVelocity", 8, CARTPOLE | LSTM | FAST, 256, 5120, True, sbx=False
    ),
}


def compare(name: str, repeats: int, *, peers: bool) -> None:
    case = CASES[name]
    contenders = ["canter"] + ["canter-compiled"] * case.compiled
    contenders += ["canter-full-replay"] * case.full_replay
    contenders += ["canter-variant"] * bool(case.variant)
    contenders += [*SB3, *["sbx"] * case.sbx] * peers
    results: dict[str, list[dict[str, float]]] = {contender: [] for contender in contenders}
    with tempfile.TemporaryDirectory() as caches:
        for seed in range(repeats):  # The first round fills each contender's cache.
            for contender in contenders:
                arguments = "-m", __name__, name, contender, str(seed)
                finished = run_python(*arguments, cache=f"{caches}/{contender}")
                result = json.loads(finished.output.rpartition("RESULT")[2].splitlines()[0])
                results[contender].append(result | {"whole": result["ended"] - finished.launched})
            if seed == 0 and peers:  # SB3 goes on with whichever thread count was faster.
                slower = min(SB3, key=lambda who: results[who][0]["speed"])
                contenders.remove(slower)
                del results[slower]
    speeds = {who: statistics.median(run["speed"] for run in runs) for who, runs in results.items()}
    sb3 = max((speed for who, speed in speeds.items() if who.startswith("sb3")), default=math.nan)
    fastest = max(sb3, speeds.get("sbx", math.nan))
    print(f"{'':20}{'steps/s':>9}{'x best':>8}{'x SB3':>7}{'cold s':>8}{'warm s':>8}  returns")
    for who, runs in results.items():
        warm = statistics.median([run["whole"] for run in runs[1:]] or [math.nan])
        returns = " ".join(f"{run['before']:.0f}>{run['after']:.0f}" for run in runs)
        print(
            f"{who:20}{speeds[who]:9,.0f}{speeds[who] / fastest:8.2f}{speeds[who] / sb3:7.1f}"
            f"{runs[0]['whole']:8.1f}{warm:8.1f}  {returns}",
            flush=True,
        )


def canter_learner(case: Case, contender: str, seed: int) -> Any:
    import canter

    settings, filling = dict(case.settings), 0
    if case.algorithm == "ppo" and case.env == "Pendulum-v1":
        settings["log_std_init"] = math.log(0.5)  # [-1, 1] is stretched to the torque's [-2, 2].
    if contender == "canter-full-replay":
        filling = 1_000_000
        settings["learning_starts"] = filling + 100
    if contender == "canter-variant":
        settings |= case.variant or {}
    backend = (
        "compiled" if contender == "canter-compiled" else python_backend(case.env, case.n_envs)
    )
    algorithm = getattr(canter, case.algorithm.upper())(**settings)
    agent = canter.Agent(
        algorithm,
        case.env,
        n_envs=case.n_envs,
        seed=seed,
        backend=backend,
        normalize=case.normalize,
        steps=filling + case.warm_up + case.steps,
    )
    if filling:
        fill_replay(agent, filling)
    returns: list[float] = []

    def learn(steps: int) -> float:
        agent.learn(steps, lambda report: returns.extend(e.score for e in report.episodes))
        return recent(returns)

    return learn


def python_backend(env: Any, n_envs: int) -> str:
    """What `auto` picks for a Python env, whether or not there is a compiled copy of it."""
    import canter

    with canter.make_vec(env, n_envs) as envs:
        return envs.backend


def fill_replay(agent: Any, steps: int) -> None:
    """Take the first steps from a compiled twin, since a million Python steps take minutes."""
    import canter

    twin = canter.Agent(agent.algorithm, "Pendulum-v1", seed=agent.seed, backend="compiled")
    source, collector = twin.learn(steps)._run.collector, agent._run.collector
    collector.state, collector.cycles, agent._run.requested = source.state, source.cycles, steps


def peer_learner(case: Case, contender: str, seed: int) -> Any:
    import torch

    if contender != "sb3-all-threads":
        torch.set_num_threads(1)
    settings = case.settings | {"n_envs": case.n_envs, "normalize": case.normalize}
    model = make_peer(case.algorithm, case.env, settings, seed, sbx=contender == "sbx")

    def learn(steps: int) -> float:
        model.learn(steps, reset_num_timesteps=False)
        return recent([episode["r"] for episode in model.ep_info_buffer])

    return learn


def recent(returns: list[float]) -> float:
    """Shows whether a side learns: the mean return of its last five training episodes."""
    return statistics.fmean(returns[-5:] or [math.nan])


def measure(name: str, contender: str, seed: int) -> None:
    case = CASES[name]
    learn = (canter_learner if "canter" in contender else peer_learner)(case, contender, seed)
    before = learn(case.warm_up)
    start = time.perf_counter()
    after = learn(case.steps)
    speed = case.steps / (time.perf_counter() - start)
    result = {"speed": speed, "ended": time.time(), "before": before, "after": after}
    print("RESULT", json.dumps(result))


if __name__ == "__main__":
    measure(sys.argv[1], sys.argv[2], int(sys.argv[3]))
