"""How a stochastic policy draws its action, in a form that a file can hold."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn


@dataclass
class Sampler:
    """For a `Report`. With discrete actions, the first outputs of `network` are the logits of a softmax.

    With continuous ones, they are a Gaussian's mean. Its log sigma is `log_std`, or else the outputs that follow, held
    within `limits`. Given a `variance_floor`, those outputs x set the variance instead, as softplus(x +
    `variance_shift`) + the floor. A tanh is applied to the sample if `squashed`.
    """

    network: nn.Module
    log_std: Tensor | None = None
    limits: tuple[float, float] = (-math.inf, math.inf)
    variance_floor: float | None = None
    squashed: bool = False
    variance_shift: float = 0.0

    def draw(self, observations: Tensor, size: int, discrete: bool) -> Tensor:
        """A sample for each row: the action itself, or scores whose argmax is the action."""
        outputs = self.network(observations)
        first, rest = outputs[:, :size], outputs[:, size : 2 * size]
        if discrete:  # the largest logit, after Gumbel noise, is a draw from their softmax
            return first - torch.empty_like(first).exponential_().log()
        if self.variance_floor is None:
            std = (rest if self.log_std is None else self.log_std).clamp(*self.limits).exp()
        else:
            std = (nn.functional.softplus(rest + self.variance_shift) + self.variance_floor).sqrt()
        sample = first + std * torch.randn_like(first)
        return sample.tanh() if self.squashed else sample
