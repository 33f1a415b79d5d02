"""Studies that take a moment, and whose right result is known."""

import canter
from tests.algorithms.small import SMALL
from tests.probes import Paying

PPO = SMALL["ppo"]
QUICK = {"n_envs": 2, "steps": 128, "evaluations": 2, "eval_episodes": 2, "seeds": 2, "jobs": 1}
QUICK |= {"backend": "serial"}
PAY = {"defaults": False, "env.kwargs.pay": {"low": 0.0, "high": 1.0}}
"""A trial's score is its `pay`."""


def tune(env=Paying, algorithm=PPO, **options):
    return canter.tune(algorithm, env, **QUICK | {"space": PAY, "finalists": 0} | options)


def pay(trial):
    return trial.changes["env.kwargs.pay"]


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
