"""canter as a Ray Tune trainable: python ray_tune.py HOST:PORT RESULTS_FOLDER

`canter tune --ray` needs none of this. It is for those who have Tune's schedulers or tooling in
place. On several machines, Tune needs a results folder that all of them share.
"""

import sys
import tempfile

import ray
from ray import tune

import canter

ENV, STEPS, ROUNDS = "CartPole-v1", 24_576, 3


def trainable(config):
    """It reports after each round, with a checkpoint from which Tune can restart it."""
    if checkpoint := tune.get_checkpoint():
        with checkpoint.as_directory() as folder:
            agent = canter.Agent.resume(folder, run_dir=None)
    else:
        agent = canter.Agent("ppo", ENV, seed=0, steps=STEPS, **config)
    with agent:
        evaluate = agent.evaluator()
        while agent.steps < STEPS:
            score = evaluate(agent.learn(STEPS // ROUNDS).policy).mean
            with tempfile.TemporaryDirectory() as folder:
                agent.save(folder)
                checkpoint = tune.Checkpoint.from_directory(folder)
                tune.report({"score": score, "steps": agent.steps}, checkpoint=checkpoint)


def main(address, results):
    ray.init(address=address)
    tuner = tune.Tuner(
        trainable,
        param_space={"learning_rate": tune.grid_search([1.0, 5e-3])},
        tune_config=tune.TuneConfig(metric="score", mode="max", reuse_actors=True),
        run_config=tune.RunConfig(storage_path=results, verbose=0),
    )
    best = tuner.fit().get_best_result()
    with best.checkpoint.as_directory() as folder:
        policy = canter.load_policy(f"{folder}/policy.safetensors")
    print(f"best: {best.config}, {canter.evaluate(policy, ENV, seed=1)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
