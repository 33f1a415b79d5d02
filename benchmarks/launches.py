"""Short programs and commands from launch to exit, each beside its like for SB3 or RL Zoo."""

import os
import shlex
import statistics
import tempfile

from benchmarks.process import run_python

CASES = ["launches"]
_TRAIN = """-c '
from {0} import PPO
PPO("MlpPolicy", "CartPole-v1", n_steps=64).learn(64).save("{0}.zip")'"""
_ACT = """-c 'from {0} import PPO; PPO.load("{0}.zip").predict([0, 0, 0, 0])'"""
_LIBRARIES = "canter.sb3", "stable_baselines3"
_FIRST_UPDATE = (
    """-c '
from canter import PPO, Agent
Agent(PPO(n_steps=64), "CartPole-v1", backend="serial").learn(64).policy.save("p")'""",
    *map(_TRAIN.format, _LIBRARIES),
)
_EXPORT = """-c '
import stable_baselines3, torch
policy = stable_baselines3.PPO.load("stable_baselines3.zip").policy
torch.onnx.export(policy, torch.zeros(1, 4), "b.onnx", dynamo=False)'"""
_RUN, _FLAGS = "runs/ppo/CartPole-v1_1", "--algo ppo --env CartPole-v1"


def _zoo(command: str, flags: str) -> list[str]:
    """Each side has a folder of its own."""
    starts = {"a": f"-m canter zoo {command}", "b": f"-m rl_zoo3.{command}"}
    return [f"{start} {_FLAGS} -f {to} {flags.format(to)}" for to, start in starts.items()]


ROWS = {
    "a first update, cold cache": _FIRST_UPDATE,
    "a first update": _FIRST_UPDATE,
    "a first action": (
        """-c 'import canter; canter.load_policy("p")([0, 0, 0, 0])'""",
        *map(_ACT.format, _LIBRARIES),
    ),
    "train, 5,000 steps": (
        "-m canter train ppo CartPole-v1 --steps 5000 --backend serial",
        *_zoo("train", "-n 5000"),
    ),
    "resume, 256 more": (
        f"-m canter resume {_RUN} --steps {{total}}",
        *_zoo("train", "-n 256 -i {}/ppo/CartPole-v1_1/CartPole-v1.zip"),
    ),
    "eval, 20 episodes or 3,000 steps": (
        f"-m canter eval {_RUN}",
        *_zoo("enjoy", "--exp-id 1 -n 3000 --no-render"),
    ),
    "plot": (
        f"-m canter plot {_RUN}",
        None,
        "-m rl_zoo3.plots.plot_train -a ppo -e CartPole -f b -w 5",
    ),
    "export": (f"-m canter export {_RUN} a.onnx --overwrite", None, _EXPORT),
}


def compare(name: str, repeats: int, *, peers: bool) -> None:
    os.environ["MPLBACKEND"] = "agg"
    print(f"{'seconds':36}{'canter':>8}{'canter.sb3':>12}{'SB3':>8}{'x':>6}{'x':>6}")
    with tempfile.TemporaryDirectory() as folder:

        def seconds(line: str | None, repeat: int, cold: bool) -> float:
            if line is None:
                return float("nan")
            arguments = shlex.split(line.format(total=5376 + 256 * (repeat + 1)))
            cache = tempfile.mkdtemp(dir=folder) if cold else f"{folder}/cache"
            return run_python(*arguments, cache=cache, cwd=folder).seconds

        for label, lines in ROWS.items():
            lines, cold = (*lines[:2], lines[2] if peers else None), "cold" in label
            for line in (
                lines[:2] if label.startswith(("train", "a first update")) and not cold else ()
            ):
                seconds(line, -1, cold)
            rows = [[seconds(line, n, cold) for line in lines] for n in range(repeats)]
            own, through, other = map(statistics.median, zip(*rows, strict=True))
            ratios = f"{other / own:6.1f}{other / through:6.1f}"
            print(f"{label:36}{own:8.2f}{through:12.2f}{other:8.2f}{ratios}", flush=True)
