"""Whether presets learn: the mean return over 100 episodes of Gymnasium's env, for five seeds."""

import logging

import canter

CASES = {
    "score-ppo-cartpole": ("ppo", "CartPole-v1"),
    "score-ppo-pendulum": ("ppo", "Pendulum-v1"),
    "score-ppo-acrobot": ("ppo", "Acrobot-v1"),
    "score-ppo-mountaincar": ("ppo", "MountainCar-v0"),
    "score-ppo-mountaincarcontinuous": ("ppo", "MountainCarContinuous-v0"),
    "score-ppo-lunarlander": ("ppo", "LunarLander-v3"),
    "score-ppo-lunarlandercontinuous": ("ppo", "LunarLanderContinuous-v3"),
    "score-sac-pendulum": ("sac", "Pendulum-v1"),
}


def compare(name: str, repeats: int, *, peers: bool) -> None:
    algorithm, env = CASES[name]
    logging.getLogger("canter").setLevel(logging.ERROR)
    for seed in range(5):
        with canter.Agent(algorithm, env, seed=seed) as agent:
            agent.learn()
        result = canter.evaluate(agent.policy, env, 100, seed=seed)
        print(f"seed {seed}: {result}, trained on the {agent.backend} backend", flush=True)
