"""What the tools for structured tasks achieve. Each repeat is a seed."""

import functools

import gymnasium
import numpy as np
from gymnasium.spaces import Box

import canter
from canter import Agent, EnvConfig, evaluate, tasks

REPEATS = [[0, 0, 0], [1, 1, 1]]
SHORTEST = {"Coffee": 15, "Mail": 29, "Both": 29, "Patrol": 30}


def office(seed):
    """Steps until the greedy policy has done the errand in three evaluations in a row."""
    learners = {
        "DQN": ("dqn", {}),
        "CRM": ("dqn", {"replay": "counterfactual"}),
        "HRM": ("hrm", {}),
    }
    for task in SHORTEST:
        cells = []
        for label, (algorithm, settings) in learners.items():
            results = []

            def watch(report, results=results):
                results.append(report.evaluation)
                return len(results) < 3 or min(each.mean for each in results[-3:]) < 1

            options = {"eval_freq": 2000, "eval_episodes": 1, "backend": "serial"}
            with Agent(
                algorithm, f"canter/Office{task}-v0", seed=seed, **settings | options
            ) as agent:
                agent.learn(callbacks=canter.OnEvaluation(watch))
            solved = min(each.mean for each in results[-3:]) == 1
            cells.append(
                f"{label} {agent.steps - 4000:,} ({results[-1].lengths[0]})"
                if solved
                else f"{label} unsolved"
            )
        yield f"{task}: {', '.join(cells)}"


def constraints(seed):
    """Violations in the whole of training, with the final return."""
    options = {
        "none": {},
        "cost": {"penalize": True},
        "dense cost": {"penalize": True, "dense": True},
        "mask": {"mask": True},
    }
    for label, chosen in options.items():
        env = EnvConfig(
            "CartPole-v1", wrappers=[(tasks.Constraint, {"forbidden": REPEATS, **chosen})]
        )
        counts = []
        with Agent("ppo", env, seed=seed, backend="serial") as agent:
            agent.learn(
                callbacks=canter.EveryStep(
                    lambda step, counts=counts: counts.extend(
                        info["violation"] for info in step.infos
                    )
                )
            )
        score = evaluate(agent.policy, env, 20, seed=seed).mean
        yield f"{label}: {sum(counts):,} violations, return {score:.0f}"


def skills(seed):
    env = EnvConfig("canter/PointMass-v0", wrappers=[tasks.Skills])
    with Agent("ppo", env, seed=seed, steps=100_000, gamma=0.5, backend="serial") as agent:
        seeker = tasks.goal_seeker(agent.learn().policy)
    yield str(evaluate(seeker, "canter/PointMass-v0", 100, seed=seed))


def randomization(seed):
    """Returns at each mass. The default is 1."""

    def pendulum(low, high, **options):
        wrapper = tasks.Randomize, {"parameters": {"m": [low, high]}, **options}
        return EnvConfig("Pendulum-v1", wrappers=[wrapper])

    for label, env in {"plain": pendulum(1, 1), "randomised": pendulum(0.2, 2.5)}.items():
        with Agent("ppo", env, seed=seed, backend="serial") as agent:
            policy = agent.learn().policy
        far = {m: pendulum(m, m, evaluation="random") for m in (0.25, 1, 2, 2.5)}
        yield f"{label}: " + ", ".join(
            f"{m}: {evaluate(policy, env, 100, seed=seed).mean:.0f}" for m, env in far.items()
        )


def padded(env):
    return gymnasium.wrappers.TransformObservation(
        env, lambda x: np.pad(x, (0, 2)), Box(-np.inf, np.inf, (6,))
    )


def several(seed):
    both = {"CartPole": EnvConfig("CartPole-v1", wrappers=[padded]), "Acrobot": "Acrobot-v1"}
    env = functools.partial(tasks.MultiTask, both)
    with Agent("ppo", env, seed=seed, heads="task", steps=300_000, backend="serial") as agent:
        results = tasks.evaluate_tasks(agent.learn().policy, both, 50, seed=seed)
    yield ", ".join(f"{name} {result.mean:.0f}" for name, result in results.items())


def frozen(seed):
    """A new agent's return after 20,000 steps, without and with a trained one as its adviser."""
    with Agent("ppo", "Acrobot-v1", seed=seed) as expert:
        adviser = expert.learn(200_000).freeze()
    for advisers in ([], [adviser]):
        with Agent("ppo", "Acrobot-v1", seed=seed, advisers=advisers) as agent:
            policy = agent.learn(20_000).policy
        kept = [x.weights for x in policy.actor.preprocessor.advisers]
        same = all(x[name].tobytes() == adviser.weights[name].tobytes() for x in kept for name in x)
        score = evaluate(policy, "Acrobot-v1", 50, seed=seed, deterministic=False).mean
        yield f"{len(advisers)} advisers: {score:.0f}" + f", their weights the same: {same}" * len(
            advisers
        )


def cloning(seed):
    for algorithm, env, steps in (("ppo", "CartPole-v1", 50_000), ("sac", "Pendulum-v1", 20_000)):
        with (
            Agent(algorithm, env, seed=seed) as expert,
            canter.Sampler(env, expert.learn().policy, seed=seed) as sampler,
        ):
            episodes = sampler.trajectories(20)
        policy, scores = tasks.clone(episodes, env, algorithm, seed=seed).policy, []
        with Agent(
            algorithm, env, seed=seed, start_from=policy, steps=steps, eval_freq=steps // 20
        ) as agent:
            agent.learn(
                callbacks=canter.OnEvaluation(
                    lambda x, scores=scores: scores.append(x.evaluation.mean)
                )
            )
            before = agent.evaluator()(policy).mean
        yield (
            f"{algorithm} on {env}: the clone {evaluate(policy, env, 100, seed=seed).mean:.0f}; on "
            f"the run's episodes {before:.0f}, then at least {min(scores):.0f}, "
            f"and at last {scores[-1]:.0f}"
        )


CASES = {
    f"tasks-{case.__name__}": case
    for case in (office, constraints, skills, randomization, several, frozen, cloning)
}


def compare(name: str, repeats: int, *, peers: bool) -> None:
    for seed in range(repeats):
        for line in CASES[name](seed):
            print(f"seed {seed}  {line}", flush=True)
