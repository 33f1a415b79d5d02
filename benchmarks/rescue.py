"""Tuning from deliberately poor settings. The winner is then trained on seeds of its own."""

import time

import canter

POOR = canter.PPO(learning_rate=1e-6, gamma=0.5, gae_lambda=0.5, n_epochs=1, ent_coef=0.5)
CASES = {"rescue-pendulum": ("Pendulum-v1", 100_000), "rescue-acrobot": ("Acrobot-v1", 100_000)}


def compare(name: str, repeats: int, *, peers: bool) -> None:
    (env, steps), start = CASES[name], time.perf_counter()
    found = canter.tune(POOR, env, steps=steps, trials=30, n_envs=8, normalize=True)
    seconds, scores = time.perf_counter() - start, []
    for seed in range(5):
        with canter.Agent(found.algorithm, env, **found.settings | {"seed": seed}) as agent:
            scores.append(canter.evaluate(agent.learn().policy, env, 100, seed=seed).mean)
    first = next(trial for trial in found.trials if trial.number == 0)
    print(f"{seconds:.0f} s: from {first.score:.0f} to {found.score:.0f}, with {found.changes}")
    print("On five more seeds, over 100 episodes each:", *(f"{score:.0f}" for score in scores))
