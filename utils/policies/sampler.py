"""How a stochastic policy draws its action, in a form that a file can hold."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn


@dataclass
class Sampler:
    """For a `Report`. With discrete actions, the first outputs of `network` are the logits of a softmax.

    With continuous ones, they are a Gaussian's mean. Its log sigma is `log_std`, or else the outputs that follow, held
    within `limits`. Given a `variance_floor`, those outputs x set the variance instead, as softplus(x) + the floor.
    A `squashed` sample goes through a tanh.
    """

    network: nn.Module
    log_std: Tensor | None = None
    limits: tuple[float, float] = (-math.inf, math.inf)
    variance_floor: float | None = None
    squashed: bool = False

    def gaussian_sample(self, mean: Tensor, spread: Tensor) -> Tensor:
        """Draws around `mean`, given the network's remaining outputs."""
        if self.variance_floor is None:
            std = (spread if self.log_std is None else self.log_std).clamp(*self.limits).exp()
        else:
            std = (nn.functional.softplus(spread) + self.variance_floor).sqrt()
        sample = mean + std * torch.randn_like(mean)
        return sample.tanh() if self.squashed else sample
