"""The smallest algorithm that a reader might write, for testing the helpers apart from the chapters."""

import torch

from utils import Report, mlp


def hill_climb(
    task, *, gamma=0.99, hidden=(8,), n_envs=2, learning_rate=0.1, normalize=True, after_step=lambda task: None
):
    envs = task.make_envs(n_envs, gamma, normalize)
    network = mlp(task.observation_size, hidden, task.action_size).to(task.device)
    optimizer = torch.optim.SGD(network.parameters(), learning_rate)
    while True:
        policy = torch.distributions.Categorical(logits=network(envs.observations))
        step = envs.step(policy.sample())
        after_step(task)
        optimizer.zero_grad()
        (-(policy.log_prob(step.actions) * step.rewards).mean()).backward()
        optimizer.step()
        yield Report(network, metrics={"entropy": policy.entropy().mean()})


def weights(policy):
    return torch.cat([parameter.flatten() for parameter in policy.network.parameters()])
