"""Runs that can be compared, and what has to be the same in their folders."""

import csv

import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import canter
from canter.runs import read_progress
from tests.algorithms.small import SMALL, classic


def small_run(name, folder=None, **options):
    settings = {"seed": 0, "n_envs": 2, "backend": "serial", "steps": 2000, "eval_freq": 700}
    settings |= {"log_freq": 150, "eval_episodes": 1, "run_dir": folder}
    return canter.Agent(SMALL[name], classic(SMALL[name]), **settings | options)


def untimed(rows):
    timed = "time/time_elapsed", "time/fps", "t"
    return [{key: value for key, value in row.items() if key not in timed} for row in rows]


def contents(folder):
    """All but wall times."""
    [monitor] = folder.glob("*.monitor.csv")
    events = EventAccumulator(str(folder), purge_orphaned_data=False).Reload()
    return {
        "policy": canter.load_policy(folder / "policy.safetensors").weights,
        "best": canter.load_policy(folder / "best.safetensors").weights,
        "json": untimed(read_progress(folder)),
        "csv": untimed(csv.DictReader((folder / "progress.csv").read_text().splitlines())),
        "monitor": untimed(csv.DictReader(monitor.read_text().splitlines()[1:])),
        "events": [(event.step, event.value) for event in events.Scalars("train/learning_rate")],
        "evaluations": dict(np.load(folder / "evaluations.npz")),
    }
