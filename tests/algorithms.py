"""The book's twelve algorithms by name, for tests that cover several."""

from functools import cache

from utils import in_turn, load_chapter, train

CONTENTS = {
    "primer": ["dqn"],
    "policy_gradients": ["reinforce", "ppo"],
    "asynchronous": ["async_q", "async_sarsa", "async_nstep_q", "a3c", "a2c"],
    "off_policy": ["ddpg", "td3", "sac"],
    "soft_actor_critic": ["sac_v"],
}
CHAPTER_OF = {name: chapter for chapter, names in CONTENTS.items() for name in names}
VALUE_BASED = ["dqn", "async_q", "async_sarsa", "async_nstep_q"]
EITHER = ["reinforce", "ppo", "a3c", "a2c"]
BOUNDED = ["ddpg", "td3", "sac", "sac_v"]
WITH_WORKERS = ["async_q", "async_sarsa", "async_nstep_q", "a3c"]

chapter = cache(load_chapter)


def algorithm(name):
    return getattr(chapter(CHAPTER_OF[name]), name)


def briefly(name, env, **options):
    settings = {"hidden": (8,)} | ({"schedule": in_turn} if name in WITH_WORKERS else {})
    settings |= {"rollout_steps": 2, "epochs": 1} if name == "ppo" else {}
    settings |= {"rollout_steps": 4} if name == "a2c" else {}
    settings |= {"n_envs": 2} if name == "dqn" else {}
    settings |= {"warmup_steps": 40 if name == "dqn" else 90, "batch_size": 8} if name in ["dqn", *BOUNDED] else {}
    return train(algorithm(name), env, progress=False, **{"steps": 100} | settings | options)
